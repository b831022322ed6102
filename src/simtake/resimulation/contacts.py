"""`contacts`: what touched what in a take, when and how hard."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import tee
from typing import NamedTuple

import mujoco
import numpy as np

from simtake.core import progress, rich_output
from simtake.core.diagnostics import collecting
from simtake.core.errors import SimtakeError, UnknownNameError, count, suggestion
from simtake.core.take import Take
from simtake.physics.compiler import mujoco_warnings
from simtake.physics.elements import Elements
from simtake.resimulation.recorded_model import recorded_bodies
from simtake.resimulation.simulation import Resimulation


@dataclass(frozen=True)
class ContactSpan:
    """A stretch of steps in each of which two bodies touched.

    Attributes:
        start: Seconds into the take at which the first of the steps began.
        end: When the last of them ended.
        body: The body that was asked about, or else the later of the two in the model.
        other: The other body, such as `world`, or a flex.
        peak_force: The largest force between the two in any step, in newtons: the length of the sum over their points.
        peak_time: When that step began.
        other_geom: The name of the other body's geom that bore most of that force; empty if it has none.
    """

    start: float
    end: float
    body: str
    other: str
    peak_force: float
    peak_time: float
    other_geom: str = ""

    @property
    def partner(self) -> str:
        """The other body and its geom, for a message."""
        return self.other + (f" ({self.other_geom})" if self.other_geom not in ("", self.other) else "")


class _Spans(list[ContactSpan]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        header = ["Start (s)", "End (s)", "Body", "Touches", "Geom", "Peak (N)"]
        rows = (
            (f"{each.start:.4f}", f"{each.end:.4f}", each.body, each.other, each.other_geom, f"{each.peak_force:.4g}")
            for each in self
        )
        return rich_output.card("Contacts", count(len(self), "span"), rich_output.table(header, rows, len(self)))


class Touch(NamedTuple):
    """The contact points of one state. A party is a body's id, or for a flex the number of bodies plus its id.

    Attributes:
        parties: (N, 2).
        geoms: (N, 2), with -1 for a flex.
        positions: (N, 3) in the world frame.
        forces: (N, 3) on the second party, in the world frame. The first gets the opposite.
    """

    parties: np.ndarray
    geoms: np.ndarray
    positions: np.ndarray
    forces: np.ndarray

    def net_forces(self, count: int) -> np.ndarray:
        """(count, 3) the sum of the forces on each party."""
        sums = np.zeros((count, 3))
        if len(self.forces):
            np.add.at(sums, self.parties[:, 1], self.forces)
            np.subtract.at(sums, self.parties[:, 0], self.forces)
        return sums


_NO_TOUCH = Touch(np.empty((0, 2), int), np.empty((0, 2), int), np.empty((0, 3)), np.empty((0, 3)))


def touch_of(model: mujoco.MjModel, data: mujoco.MjData, party: int | None = None) -> Touch:
    """The points at which things touch or push, after a step or `mj_forward`; with `party`, only its own."""
    if not data.ncon:
        return _NO_TOUCH
    contact = data.contact
    geoms = contact.geom
    parties = model.geom_bodyid.take(geoms) if model.ngeom else geoms
    if model.nflex:
        parties = np.where(geoms < 0, model.nbody + contact.flex, parties)
    # This runs on every step, and for the usual few points a loop takes half as long as masks do.
    local, addresses, distances, rows = np.empty((len(geoms), 6)), contact.efc_address, contact.dist, list[int]()
    for row, pair in enumerate(parties.tolist()):
        if (party is None or party in pair) and addresses[row] >= 0:
            mujoco.mj_contactForce(model, data, row, force := local[len(rows)])
            if distances[row] <= 0 or force[0] != 0:  # The rest are only within the margin.
                rows.append(row)
    if not rows:
        return _NO_TOUCH
    kept = np.array(rows)
    forces = (local[: len(rows), None, :3] @ contact.frame.take(kept, 0).reshape(-1, 3, 3))[:, 0]
    return Touch(parties.take(kept, 0), geoms.take(kept, 0), contact.pos.take(kept, 0), forces)


def party_names(model: mujoco.MjModel) -> list[str]:
    elements = Elements(model)
    return [*elements.names("body"), *elements.names("flex")]


def find_party(take: Take, model: mujoco.MjModel, name: str) -> int:
    """A body or flex by its name in the model, or a body by its path in the take."""
    names = party_names(model)
    if name in names:
        return names.index(name)
    if name in take.paths and len(ids := recorded_bodies(model, take)):
        return int(ids[take.paths.index(name)])
    raise UnknownNameError(f"The model has no body {name!r}. {suggestion(str(name), names)}")


def contacts(
    take: Take, body: str | None = None, *, start: float | None = None, end: float | None = None
) -> list[ContactSpan]:
    """The spans in which bodies touched, in order of their start. The take is simulated again, so no step is missed.

    Args:
        body: Only the contacts of this body, by its name in the model or its path in the take.
        start: Only the steps that begin from so many seconds into the take.
        end: Only the steps that begin before so many.

    Raises:
        InputError: MuJoCo did not make the take, or a step does not give what was recorded.
        UnknownNameError: The model has no such body.
    """
    simulation = Resimulation(take)
    party = None if body is None else find_party(take, simulation.model, body)
    spans = spans_of(
        simulation, progress.through("Finding contacts", simulation.steps(start, end), take.duration), party
    )
    return _Spans(sorted(spans, key=lambda span: (span.start, span.body, span.other)))


def changes_within(take: Take, start: float, end: float) -> list[str]:
    """For a report, the contacts that began or ended in some steps. There are none if the take cannot be simulated."""
    try:
        with collecting(), mujoco_warnings():
            simulation = Resimulation(take)
            slack = simulation.model.opt.timestep / 2
            steps, copies = tee(simulation.steps(min(max(0, start - 2 * slack), take.duration), max(end, start)))
            spans, times = list(spans_of(simulation, steps, None)), list(copies)
    except SimtakeError:
        return []
    changes = [
        (span.start, f"began to touch {span.partner!r}", span) for span in spans if span.start > times[0] + slack
    ]
    changes += [(span.end, f"left {span.partner!r}", span) for span in spans if span.end < times[-1] + slack]
    return [f"{span.body!r} {what} at {time:g} s" for time, what, span in sorted(changes, key=lambda each: each[:2])]


def touching(model: mujoco.MjModel, data: mujoco.MjData) -> set[tuple[str, ...]]:
    """The names of each two bodies that touch, in alphabetical order."""
    names = party_names(model)
    return {tuple(sorted(names[each] for each in pair)) for pair in touch_of(model, data).parties.tolist()}


def spans_of(simulation: Resimulation, steps: Iterator[float], party: int | None) -> Iterator[ContactSpan]:
    """The spans within some of a simulation's `steps`, each as it ends. A pause in the recording ends them all."""
    model, data, names = simulation.model, simulation.data, party_names(simulation.model)
    under_way: dict[tuple[int, int], list[float]] = {}  # The start, the peak force, its time and its geom.
    end = 0.0

    def ended(pairs: list[tuple[int, int]]) -> Iterator[ContactSpan]:
        for pair in pairs:
            start, force, time, geom = under_way.pop(pair)
            geom_name = model.geom(int(geom)).name if geom >= 0 else ""
            yield ContactSpan(start, end, names[pair[0]], names[pair[1]], force, time, geom_name)

    for time in steps:
        timestep = model.opt.timestep
        if time - end > timestep / 2:
            yield from ended(list(under_way))
        pairs = pair_forces(touch_of(model, data, party), party)
        yield from ended([pair for pair in under_way if pair not in pairs])
        for pair, (force, geom) in pairs.items():
            if force > (span := under_way.setdefault(pair, [time, -1.0, time, geom]))[1]:
                span[1:] = force, time, geom
        end = time + timestep
    yield from ended(list(under_way))


def pair_forces(touch: Touch, party: int | None) -> dict[tuple[int, int], tuple[float, int]]:
    """For each body and other party: the length of the force between them, and the other's most loaded geom."""
    sums: dict[tuple[int, int], list[float]] = {}
    points = zip(touch.parties.tolist(), touch.geoms.tolist(), touch.forces.tolist(), strict=True)
    for (first, second), geoms, (x, y, z) in points:
        is_reversed = first > second if party is None else first == party
        pair, sign = ((first, second), -1) if is_reversed else ((second, first), 1)
        total = sums.setdefault(pair, [0.0, 0.0, 0.0, -1.0, -1])
        total[:3] = total[0] + sign * x, total[1] + sign * y, total[2] + sign * z
        if (load := x * x + y * y + z * z) > total[3]:
            total[3:] = load, geoms[is_reversed]
    return {pair: (math.hypot(*total[:3]), int(total[4])) for pair, total in sums.items()}
