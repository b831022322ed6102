"""One block of a golden test: watching it, and then writing its golden file or reporting how it differs from that."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import mujoco

from simtake.capture.mujoco_recorder import check_simulation
from simtake.core.errors import InputError, MissingFileError, SimtakeError, StateError, listing
from simtake.golden.causes import Cause, causes_of, model_lines
from simtake.golden.differences import Excess, RunPair
from simtake.golden.recordings import save_both
from simtake.golden.run import Run
from simtake.golden.run_file import is_same_run, read_run, write_run
from simtake.golden.run_log import RunLog
from simtake.replay.tolerance import Tolerance, as_tolerance

_MOST_QUANTITIES = 4
_BOUND_EARLIER = "Call `mujoco.mj_step`: a name that `from mujoco import mj_step` bound before the block is not seen."


class GoldenCheck:
    """Use `watching` around the block, and then `update` or `compare`.

    Attributes:
        label: The golden file's path, from the working folder if it is within that.
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, path: Path, tolerance: float | Tolerance) -> None:
        check_simulation(model, data, "simtake_golden")
        self._path, self._tolerance, self._log = path, as_tolerance(tolerance), RunLog(model, data)
        self._data = data  # The watch does not keep it alive.
        self.label = str(path)
        with suppress(OSError, ValueError):
            self.label = str(path.relative_to(Path.cwd()))

    @contextmanager
    def watching(self) -> Iterator[None]:
        self._log.watch.start()
        try:
            yield
        finally:
            self._log.watch.stop()

    def update(self) -> bool:
        """Write the golden file, unless it holds this very run. Returns whether it was written."""
        run = self._run()
        if self._log.diverged is not None:
            raise StateError(f"{self._divergence()} Such a run is not written to {self.label}.")
        with suppress(InputError):
            if is_same_run(read_run(self._path, self.label), run):
                return False
        write_run(run, self._path)
        return True

    def compare(self, new_folder: Callable[[], Path]) -> str | None:
        """The report of a failure, for which both runs are saved in a `new_folder`; or None if the run passes."""
        run = self._run()
        if not os.path.lexists(self._path):
            raise MissingFileError(
                f"The golden file {self.label} is missing. Run pytest with --simtake-update to write it, and commit it."
            )
        golden = read_run(self._path, self.label)
        lines = [] if is_same_run(golden, run) else self._report(RunPair(golden, run, self._log.layout))
        if self._log.diverged is not None:
            lines.append(self._divergence())
        if not lines:
            return None
        if self._log.has_missed_steps:
            lines.append(f"Some steps were not seen, so they count as a state that the program set. {_BOUND_EARLIER}")
        try:
            command = save_both(golden, self._log, new_folder(), self._tolerance)
            lines += ["To see both runs in the studio, the golden one as a ghost:", f"  {command}"]
        except (SimtakeError, OSError) as error:
            lines.append(f"The runs could not be saved for the studio. {error}")
        return "\n".join([*lines, "If the change is meant, run pytest again with --simtake-update."])

    def _run(self) -> Run:
        if "another model" in self._log.unseen:
            raise StateError("The data was stepped with a model of other parts. Give that model to simtake_golden.")
        if not self._log.steps:
            raise StateError(
                "No step of this data was seen in the block, so there is nothing to check. Step the data that "
                f"simtake_golden was given. {_BOUND_EARLIER}"
            )
        return self._log.finish()

    def _divergence(self) -> str:
        return f"The simulation diverged at step {self._log.diverged}: MuJoCo met huge or invalid numbers."

    def _report(self, pair: RunPair) -> list[str]:
        """Lines on how the run differs, or none if it passes."""
        if alone := {*pair.golden.states.parts} ^ {*pair.run.states.parts}:
            lines = model_lines(next(pair.model_changes(0, 0.0))[1])
            names = listing(sorted({repr(part.name) for part in alone}))
            return [*self._cause_lines([Cause("the model", 0, lines)]), f"These move in only one of the runs: {names}."]
        if (excess := pair.excess(self._tolerance)) is None:
            return []
        causes = causes_of(pair, excess.last, is_exact=not self._tolerance)
        lines = [*self._cause_lines(causes), *self._excess_lines(pair, excess, causes[0])]
        if causes[0].subject == "the engine":
            if self._log.unseen:
                lines.append(f"The steps ran with {listing(self._log.unseen)}, which a golden file does not hold.")
            elif not self._tolerance:
                lines.append("To allow for other versions and processors, give simtake_golden a tolerance.")
        elif pair.golden.engine != pair.run.engine:
            lines.append(f"MuJoCo was {pair.golden.engine} and is {pair.run.engine}, which may play a part.")
        return lines

    def _cause_lines(self, causes: list[Cause]) -> list[str]:
        first, *others = causes
        lines = [
            f"{first.subject.capitalize()} changed first, at step {first.step}, compared with {self.label}:",
            *(f"  {each}" for each in first.details),
        ]
        for other in others:
            idle = ", with no effect until then" if other.step < first.step else ""
            lines.append(f"{other.subject.capitalize()} changed too, at step {other.step}{idle}:")
            lines += [f"  {each}" for each in other.details]
        return lines

    def _excess_lines(self, pair: RunPair, excess: Excess, cause: Cause) -> list[str]:
        first, last, mark, differences = excess
        first = min(max(first, cause.step), last)
        steps = f"step {last}" if first == last else f"one of the steps {first} to {last}"
        lines = []
        if self._tolerance and last < pair.steps:
            lines.append(f"The run leaves the tolerance ({self._tolerance}) at {steps}.")
        elif not self._tolerance and pair.first_result is not None:
            lines.append(f"The motion first differs at step {pair.first_result}.")
        if mark:
            when = f"Before step {mark.steps}" if mark.is_set else f"After step {mark.steps - 1}"
            lines.append(f"{when} ({pair.run.clock()[pair.marks[mark][1]]:g} s):")
            lines += [f"  {each}" for each in differences[:_MOST_QUANTITIES]]
        return lines
