"""`measure`: sensors, forces and the like at every physics step of a take, although they were never logged."""

import tempfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

import mujoco
import numpy as np

from simtake.core import progress, rich_output
from simtake.core.lazy import BLOCK_BYTES
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.physics.callbacks import without_callbacks
from simtake.physics.state import Snapshot
from simtake.resimulation.contacts import find_party, party_names
from simtake.resimulation.probes import Probe, Probes
from simtake.resimulation.simulation import Resimulation

_BYTES_IN_MEMORY = 8 << 20
_MOST_PLOTS = 8
_ENERGY = int(mujoco.mjtEnableBit.mjENBL_ENERGY)


class _Measurements(dict[str, Series]):
    """A dictionary that a notebook shows as plots."""

    def _repr_html_(self) -> str:
        plots = [series._repr_html_(name) for name, series in list(self.items())[:_MOST_PLOTS]]
        return "".join(plots) + (rich_output.note(f"and {more:,} more") if (more := len(self) - len(plots)) else "")


def measure(
    take: Take, names: str | Iterable[str], *, start: float | None = None, end: float | None = None
) -> dict[str, Series]:
    """Simulate a take again, and read values after each physics step, as the program could have.

    A sample's time is when its step began, since MuJoCo works out sensors and forces for that state. Values have the
    shape (steps, N). Large results lie in a temporary file, not in memory.

    Args:
        names: `sensor/<name>`; `actuator_force`, `joint_force` (that of the actuators), `limit_force` and
            `center_of_mass`, each whole or as `.../<name>`; `equality_force/<name>`, `site_pose/<name>`,
            `contact_force/<body>`; `energy`; or one of MuJoCo's own `qfrc_...` arrays. `sensor` and
            `contact_force/finger*` stand for all that match.
        start: Only the steps that begin from so many seconds into the take.
        end: Only the steps that begin before so many.

    Returns:
        A series for each name.

    Raises:
        InputError: MuJoCo did not make the take, or a step does not give what was recorded.
        UnknownNameError: The model has no such thing.
    """
    return _measure(take, names, lambda simulation: simulation.steps(start, end))


def observations(take: Take, names: Iterable[str], *, start: float, end: float | None) -> dict[str, Series]:
    """`measure` for training: at each state from a frame at `start` on, under the inputs that led to it.

    What a step works out depends on its own action, which a policy that is to choose that action cannot have seen.
    """

    def states(simulation: Resimulation) -> Iterator[float]:
        model, data, state = simulation.model, simulation.data, Snapshot(simulation.model)
        simulation.observe(start)
        yield start
        for time in simulation.steps(start, end):
            state.read(data)
            with without_callbacks():
                mujoco.mj_forward(model, data)
            yield time + model.opt.timestep
            state.write(data)

    return _measure(take, names, states)


def _measure(
    take: Take, names: str | Iterable[str], moments: Callable[[Resimulation], Iterator[float]]
) -> dict[str, Series]:
    patterns = [names] if isinstance(names, str) else list(names)
    simulation = Resimulation(take, own_model=any(isinstance(each, str) and _is_energy(each) for each in patterns))
    model = simulation.model
    by_path = {
        each: f"contact_force/{party_names(model)[find_party(take, model, path)]}"
        for each, path in _paths(take, patterns)
    }
    probes = Probes(model, simulation.data).chosen([by_path.get(each, each) for each in patterns])
    steps = progress.through("Measuring", moments(simulation), take.duration)
    found = sample(simulation, steps, probes)
    return _Measurements(found | {asked: found[name] for asked, name in by_path.items()})


def _is_energy(pattern: str) -> bool:
    return fnmatchcase("energy", pattern)


def _paths(take: Take, patterns: list[str]) -> Iterator[tuple[str, str]]:
    """The names that give a body by its path in the take, such as `contact_force/World/cube`, each with that path."""
    for each in patterns:
        if isinstance(each, str) and (path := "/" + each.removeprefix("contact_force/").lstrip("/")) in take.paths:
            yield each, path


def sample(simulation: Resimulation, steps: Iterator[float], probes: Mapping[str, Probe]) -> dict[str, Series]:
    """Read some probes after each of a simulation's `steps`. For `energy` the simulation must have its own model."""
    model, data = simulation.model, simulation.data
    spans: dict[object, list[int]] = {}  # Of each source, the part that is wanted.
    for probe in probes.values():
        span = spans.setdefault(probe.source, [probe.start, probe.stop])
        span[:] = min(span[0], probe.start), max(span[1], probe.stop)
    arrays = {source: span for source, span in spans.items() if isinstance(source, str)}
    functions = {source: span for source, span in spans.items() if callable(source)}
    views = [getattr(data, source).reshape(-1)[first:stop].data for source, (first, stop) in arrays.items()]
    if "energy" in arrays:
        simulation.enable(_ENERGY)
    times, rows = array("d"), bytearray()
    with tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY) as file:
        for time in steps:
            times.append(time)
            for view in views:
                rows += view
            for function, (first, stop) in functions.items():
                rows += function(model, data)[first:stop].tobytes()
            if len(rows) > BLOCK_BYTES:
                file.write(rows)
                rows.clear()
        file.write(rows)
        table = _table(file, len(times), sum(stop - first for first, stop in spans.values()))
    shifts, width = {}, 0
    for source, (first, stop) in (*arrays.items(), *functions.items()):
        shifts[source], width = width - first, width + stop - first
    clock = np.frombuffer(times) if times else np.empty(0)
    return {
        name: Series(
            clock,
            table[:, shifts[each.source] + each.start : shifts[each.source] + each.stop],
            "held",
            parts=each.parts,
        )
        for name, each in probes.items()
    }


def _table(file: "tempfile.SpooledTemporaryFile[bytes]", rows: int, width: int) -> np.ndarray:
    if file.tell() > _BYTES_IN_MEMORY:
        file.flush()
        return np.asarray(np.memmap(file, np.float64, "r", shape=(rows, width)))
    file.seek(0)
    return np.frombuffer(bytearray(file.read())).reshape(rows, width)
