"""Finding where a body or a joint moves as nothing real can: teleported, reset, or thrown by an explosion."""

from collections.abc import Iterator

import numpy as np

from simtake.core.lazy import blocks, row_bytes
from simtake.core.series import Series
from simtake.core.take import Jump, Take

_LEAST_METRES = 0.05
_LEVER = 0.15
"""Metres. An angle is judged as the arc at this radius."""
_RATIO = 3.5
"""A jump is this many times as fast as the motion before and after it."""
_ACCELERATION = 200.0
"""In m/s². A move that can start and stop between two frames with less than this is ordinary."""
_BODY_BLAST, _JOINT_BLAST = 40.0, 300.0
"""In m/s: the speed that only an explosion adds from one frame to the next. Light wheels spin up very quickly."""
_DRIVEN = 8.0
"""In m/s. A slower move that physics made, with no edit of the state, is ordinary."""
_NEAR = 8
"""How many frames on each side are compared with a jump."""
_LEAST_ROWS = 64


class MotionScan:
    """One pass over a take's positions and joints, a block at a time.

    Attributes:
        jump: The first, with the body that went furthest in it, or else the joint.
        is_finite: False if a position or a joint is NaN or infinite.
        longest_step: The greatest change of a coordinate between two frames, in metres.
    """

    def __init__(self, take: Take) -> None:
        self.jump: Jump | None = None
        self.is_finite, self.longest_step = True, 0.0
        self._take, frames = take, len(take.times)
        if frames < 2:
            return
        with np.errstate(all="ignore"):
            rows = max(_LEAST_ROWS, next(blocks(frames, row_bytes(take.positions))).stop)
            for start in range(0, frames - 1 if take.paths else 0, rows):
                first = max(start - _NEAR, 0)
                points = take.positions[first : start + rows + _NEAR + 1]
                self._scan(points[1:] - points[:-1], first, range(start - first, start - first + rows), take.paths)
            names = tuple(take.joints)
            for group in blocks(len(names), 8 * frames):
                self._scan_joints(names[group])

    def _scan_joints(self, names: tuple[str, ...]) -> None:
        values, prims = np.array([self._take.joints[name][:] for name in names], np.float64).T, self._take.joint_prims
        steps = values[1:] - values[:-1]
        is_angle = np.array([name not in prims or prims[name].kind == "angular" for name in names])
        if np.abs(steps).max() > np.pi:
            wraps = is_angle & (np.abs(values).max(axis=0) < 2 * np.pi + 1e-3)
            steps[:, wraps] = (steps[:, wraps] + np.pi) % (2 * np.pi) - np.pi
        levers = np.where(is_angle, _LEVER, 1.0)
        self._scan((steps * levers)[..., None], 0, range(len(steps)), names, levers)

    def _scan(
        self, steps: np.ndarray, first: int, judged: range, names: tuple[str, ...], levers: np.ndarray | None = None
    ) -> None:
        """`steps` is (N, len(names), axes) metres, from the frame `first` on. Only joints have `levers`."""
        longest = float(np.abs(steps).max())
        self.is_finite &= longest < np.inf
        self.longest_step = max(self.longest_step, longest)
        times = self._take.times[first : first + len(steps) + 1]
        if longest * 3**0.5 < _LEAST_METRES or (self.jump and self.jump.time <= times[judged.start + 1]):
            return
        blast = _BODY_BLAST if levers is None else _JOINT_BLAST
        for row, column, is_thrown in _jumps(steps, times[1:] - times[:-1], blast):
            time, step = float(times[row + 1]), steps[row, column]
            if self.jump and self.jump.time <= time:
                return
            if row in judged and not self._is_explained(first + row, step, is_thrown):
                size = float(np.linalg.norm(step.astype(np.float64)))
                if levers is None:
                    self.jump = Jump(time, "body", names[column], size, "m")
                else:
                    lever = float(levers[column])
                    self.jump = Jump(time, "joint", names[column], size / lever, "m" if lever == 1 else "rad")
                return

    def _is_explained(self, frame: int, step: np.ndarray, is_thrown: bool) -> bool:
        """Whether MuJoCo's inputs show it to be a target that was put there, or a quick move between two frames."""
        simulation, times = self._take.simulation, self._take.times
        start, end = times[max(frame - 1, 0)], times[frame + 1]

        def has(name: str) -> bool:
            return name in simulation and _has_sample(simulation[name], start, end)

        is_driven = has("steps") and np.linalg.norm(step) < _DRIVEN * (end - times[frame])
        if not (is_thrown or has("checkpoint")) and (is_driven or has("applied") or has("edits")):
            return True
        if len(step) != 3 or (states := simulation.get("state")) is None or len(states) != len(times):
            return False
        before, after = states.values[frame : frame + 2]
        change = (after - before)[len(after) * 2 // 5 :]  # Mocap poses lie in this part, and `qpos` never does.
        triples = np.stack([change[:-2], change[1:-1], change[2:]], axis=1)
        return bool((np.abs(triples - step).max(axis=1) < 1e-4).any())


def _has_sample(series: Series, start: float, end: float) -> bool:
    """Apart from one at the take's very start, which describes the first frame."""
    first, stop = np.searchsorted(series.times, [max(start - 1e-9, 1e-9), end + 1e-9])
    return bool(first < stop)


def _jumps(steps: np.ndarray, gaps: np.ndarray, blast: float) -> Iterator[tuple[int, int, bool]]:
    """Each jump's row and column, and whether it is explosive: the earliest first, and of those the longest."""
    lengths = np.sqrt(np.square(steps) @ np.ones(steps.shape[2], steps.dtype))
    if len(steps) < 2 or lengths.max() < _LEAST_METRES:
        return
    gaps = np.maximum(gaps, 1e-9).astype(lengths.dtype)[:, None]
    padded = np.zeros((len(steps) + 2 * _NEAR, steps.shape[1]), lengths.dtype)
    speeds = np.divide(lengths, gaps, out=padded[_NEAR:-_NEAR])
    before = padded[_NEAR - 1 : -_NEAR - 1]
    suspects = (speeds > np.minimum(_RATIO * before, before + blast)) & (lengths < np.inf)
    suspects &= lengths > np.maximum(_LEAST_METRES, _ACCELERATION / 4 * gaps**2)
    rows, columns = np.nonzero(suspects)
    if not len(rows):
        return
    near = padded[rows + np.arange(2 * _NEAR + 1)[:, None], columns]
    speed, after = near[_NEAR].copy(), near[_NEAR + 1]
    near[_NEAR] = 0
    is_thrown = (rows > 0) & (speed > near[:_NEAR].max(axis=0) + blast) & (after > blast / 2)
    alike = (near > speed / 3).sum(axis=0)  # Shaking has many, as have poses that are updated only now and then.
    is_alone = (alike == 0) | ((alike == 1) & (near.max(axis=0) > 0.8 * speed))  # That one may be the way back.
    found = np.flatnonzero(is_thrown | (is_alone & (speed > _RATIO * near[_NEAR - 1])))
    for each in found[np.lexsort((-speed[found], rows[found]))]:
        row, column = int(rows[each]), int(columns[each])
        comes_back = np.linalg.norm(steps[row : row + 2, column].sum(axis=0)) < lengths[row, column] / 2
        if is_thrown[each] or comes_back or speed[each] > _RATIO * after[each]:
            yield row, column, bool(is_thrown[each])
