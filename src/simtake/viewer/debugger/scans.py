"""Values at every step of a take, worked out in blocks of time, a little at a time, beginning near the playhead."""

import math
import time
from abc import ABC, abstractmethod
from collections import OrderedDict, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simtake.core.errors import InputError
from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME
from simtake.physics.state import can_sleep
from simtake.resimulation.contacts import pair_forces, party_names, touch_of
from simtake.resimulation.simulation import Resimulation
from simtake.viewer.plots import MOST_LINES, extremes

_LEAST_STEPS, _MOST_BLOCKS = 500, 500
_COARSE_RUNS = 60
"""Of each block, the least and greatest values of so many runs of steps are kept for good."""
_FINE_BLOCKS = 12
"""A span of up to so many blocks is shown with every step. Twice as many blocks are kept like that."""
_LANE_PIXELS = 2000


class Samples(NamedTuple):
    """(N,) times at which steps began, and (N, columns) values."""

    times: np.ndarray
    rows: np.ndarray


class Scan(ABC):
    """One row of numbers for each step. Memory is bounded, however long the take is. It is for one thread.

    Attributes:
        problem: Why some steps are missing, if any are.
    """

    def __init__(self, take: Take) -> None:
        self.simulation, self.problem = Resimulation(take), ""
        self._timestep = timestep = self.simulation.model.opt.timestep
        self._length = timestep * max(_LEAST_STEPS, math.ceil(take.duration / timestep / _MOST_BLOCKS))
        self._count = max(1, math.ceil((take.duration - timestep / 2) / self._length))
        self._coarse: dict[int, Samples] = {}
        self._fine: OrderedDict[int, Samples] = OrderedDict()
        self._run: Iterator[bool] | None = None
        self._next, self._is_between = 0, True  # The block that the run is at, and whether it has only just begun that.

    def block_at(self, seconds: float) -> int:
        """Blocks meet half-way between two steps, where rounding cannot move a step from one to the other."""
        return int(min(max((seconds + self._timestep / 2) / self._length, 0), self._count - 1))

    def blocks(self, start: float, end: float) -> range:
        return range(self.block_at(start), self.block_at(end) + 1)

    def missing(self, blocks: range, near: float) -> list[int]:
        """The blocks that `samples` lacks: those from just before the time `near` on, and then the earlier ones."""
        store, first = self._store(blocks), self.block_at(near) - 1
        return sorted((each for each in blocks if each not in store), key=lambda each: (each < first, each))

    def work(self, block: int, seconds: float) -> None:
        """Work towards a block for about `seconds`. One that is under way is finished first."""
        # No state says which bodies sleep, so such a take can only be simulated from its start.
        in_order = can_sleep(self.simulation.model)
        if self._run is None or (self._is_between and (self._next > block if in_order else self._next != block)):
            self._run = self._steps(0 if in_order else block)
        deadline = time.monotonic() + seconds
        run, self._run = self._run, None  # A run that fails is not taken up again.
        for self._is_between in run:
            if self._is_between or time.monotonic() > deadline:
                self._run = run
                return

    def samples(self, blocks: range, columns: slice) -> tuple[Samples, bool]:
        """What is known of some blocks, with NaN where the rest will be; and whether it is thinned."""
        store, width = self._store(blocks), columns.stop - columns.start
        parts = []
        for block in blocks:
            if (part := store.get(block)) is None:
                parts.append(Samples(np.array([block * self._length]), np.full((1, width), np.nan)))
            elif len(part.times):
                parts.append(Samples(part.times, part.rows[:, columns]))
            if block in self._fine:
                self._fine.move_to_end(block)
        times, rows = zip(Samples(np.empty(0), np.empty((0, width))), *parts, strict=True)
        return Samples(np.concatenate(times), np.concatenate(rows)), store is self._coarse

    @abstractmethod
    def _read(self, began: float) -> Sequence[float] | np.ndarray:
        """The row of the step that has just been taken."""

    def _begin(self, block: int, *, follows: bool) -> None:  # noqa: B027
        """The next rows are of this block. It `follows` the previous row's step, or else begins a run."""

    def _store(self, blocks: range) -> dict[int, Samples]:
        return self._fine if len(blocks) <= _FINE_BLOCKS else self._coarse

    def _steps(self, block: int) -> Iterator[bool]:
        """Go on from a block to the take's end. After each step, say whether that finished a block."""
        times: list[float] = []
        rows: list[Any] = []
        self._next = block
        self._begin(block, follows=False)
        try:
            for began in self.simulation.steps(max(0, block * self._length - 1.5 * self._timestep)):
                if is_past := (reached := self.block_at(began)) > self._next:
                    self._keep(times, rows, reached)
                    times, rows = [], []
                    self._begin(reached, follows=True)
                row = self._read(began)
                if reached == self._next:  # The step before the first block only shows what was touching.
                    times.append(began)
                    rows.append(row)
                yield is_past
        except InputError as error:
            self.problem = str(error)
            if rows:
                times, rows = [*times, times[-1] + self._timestep], [*rows, np.full(len(rows[-1]), np.nan)]
            self._keep(times, rows, self._count if can_sleep(self.simulation.model) else self._next + 1)
        else:
            self._keep(times, rows, self._count)

    def _keep(self, times: list[float], rows: list[Any], until: int) -> None:
        """Store the block under way. Those after it and before `until` have no steps."""
        fine = Samples(np.array(times), np.array(rows, float))
        run = math.ceil(len(times) / _COARSE_RUNS)
        self._coarse[self._next], self._fine[self._next] = Samples(*extremes(*fine, run)) if run > 2 else fine, fine
        self._fine.move_to_end(self._next)
        for block in range(self._next + 1, until):
            self._coarse[block] = Samples(np.empty(0), np.empty(0))
        filled = [block for block, part in self._fine.items() if len(part.times)]
        for block in filled[: -2 * _FINE_BLOCKS]:
            del self._fine[block]
        self._fine.update({block: part for block, part in self._coarse.items() if not len(part.times)})
        self._next = until


class ReadingScan(Scan):
    """A row is `actuator_force`, and then `sensordata`."""

    def _read(self, began: float) -> np.ndarray:
        data = self.simulation.data
        return np.concatenate([data.actuator_force, data.sensordata])


class Change(NamedTuple):
    """A contact with the party `other` begins or ends. It ends at the first step without it."""

    time: float
    other: int
    begins: bool


@dataclass
class _Contacts:
    """Those of one block: by the other party, the starts and ends of the spans that lie in it; and the changes."""

    spans: defaultdict[int, list[list[float]]] = field(default_factory=lambda: defaultdict(list))
    changes: list[Change] = field(default_factory=list)


class ContactScan(Scan):
    """One body's contacts. A row is its net contact force, and then the size of the force from each of `partners`.

    Attributes:
        partners: The other parties, in the order that they were found. Those that lack a line share the last one.
    """

    def __init__(self, take: Take, body: int) -> None:
        super().__init__(take)
        self._body, self._names = body, party_names(self.simulation.model)
        self.partners: dict[int, int] = {}
        self._contacts: dict[int, _Contacts] = {}
        self._block, self._touching, self._is_first = 0, set[int](), True

    @property
    def lines(self) -> list[str]:
        names = [self._names[other] for other in self.partners]
        return names if len(names) <= MOST_LINES else [*names[: MOST_LINES - 1], "others"]

    def lane(self, start: float, end: float) -> dict[str, Any]:
        """For each of `lines`, the spans that are known between two times; and the stretches that are not known.

        Spans that the page could not tell apart are joined.
        """
        blocks, gap = self.blocks(start, end), max((end - start) / _LANE_PIXELS, self._timestep / 2)
        rows: list[list[list[float]]] = [[] for _ in self.lines]
        for block in filter(self._coarse.__contains__, blocks):
            for other, spans in self._contacts.get(block, _Contacts()).spans.items():
                rows[self.partners[other]] += spans
        unknown = [[each * self._length, (each + 1) * self._length] for each in blocks if each not in self._coarse]
        return {"rows": [_joined(spans, gap) for spans in rows], "unknown": _joined(unknown, gap)}

    def next_changes(self, since: float, direction: int) -> list[Change] | int:
        """The nearest changes after `since`, or with -1 before it; or else the block that must be known first."""
        for block in range(self.block_at(since), self._count if direction > 0 else -1, direction):
            if block not in self._coarse:
                return block
            changes = self._contacts.get(block, _Contacts()).changes[::direction]
            if beyond := [each for each in changes if direction * (each.time - since) > SAME_TIME]:
                return [each for each in beyond if each.time == beyond[0].time]
        return []

    def describe(self, changes: list[Change]) -> str:
        def partners(begins: bool) -> str:
            return ", ".join(self._names[each.other] for each in sorted(changes) if each.begins == begins)

        kinds = {"Ends": partners(False), "Begins": partners(True)}
        return ". ".join(f"{kind}: {names}" for kind, names in kinds.items() if names)

    def _begin(self, block: int, *, follows: bool) -> None:
        self._block, self._found = block, _Contacts()
        if block not in self._coarse:  # A block that is simulated again for its every step keeps the contacts it has.
            self._contacts[block] = self._found
        if not follows:
            self._touching, self._is_first = set(), True

    def _read(self, began: float) -> list[float]:
        model, row = self.simulation.model, [0.0] * (3 + MOST_LINES)
        touch = touch_of(model, self.simulation.data, self._body)
        forces = {other: force for (_, other), (force, _) in pair_forces(touch, self._body).items()}
        for (first, second), force in zip(touch.parties.tolist(), touch.forces.tolist(), strict=True):
            sign = (second == self._body) - (first == self._body)
            row[:3] = row[0] + sign * force[0], row[1] + sign * force[1], row[2] + sign * force[2]
        if self.block_at(began) == self._block:
            if not self._is_first and forces.keys() != self._touching:
                self._found.changes += [Change(began, each, each in forces) for each in self._touching ^ forces.keys()]
            for other, size in forces.items():
                line = 3 + self.partners.setdefault(other, min(len(self.partners), MOST_LINES - 1))
                row[line] = max(row[line], size)
                spans = self._found.spans[other]
                if not spans or began - spans[-1][1] > model.opt.timestep / 2:
                    spans.append([began, began])
                spans[-1][1] = began + model.opt.timestep
        self._touching, self._is_first = set(forces), False
        return row


def _joined(spans: list[list[float]], gap: float) -> list[list[float]]:
    joined: list[list[float]] = []
    for start, end in sorted(spans):
        if joined and start - joined[-1][1] < gap:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start, end])
    return joined
