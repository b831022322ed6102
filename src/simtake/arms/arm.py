"""An arm in a scene, with all that is needed to steer it."""

import itertools

import mujoco
import numpy as np

from simtake.arms.anatomy import examine
from simtake.arms.ik_batch import BatchChain, body_frame, inverted, pointing_down
from simtake.physics.compiler import reporting
from simtake.physics.state import initial_data

_SAMPLES = 2048
_GUESSES = 12
_RADII, _HEIGHTS = np.linspace(0.15, 0.95, 7), np.linspace(-0.95, 0.55, 9)  # In reaches, from the shoulder.


class Postures:
    """Poses of an arm at a range of distances and heights. Its first and last joints turn them to any side.

    Args:
        chain: The arm.
        base: (4, 4), its base in the world, which tells which way is down.
    """

    def __init__(self, chain: BatchChain, base: np.ndarray) -> None:
        self._chain = chain
        lower, upper = np.maximum(chain.lower, chain.home - np.pi), np.minimum(chain.upper, chain.home + np.pi)
        samples = np.random.default_rng(0).uniform(lower, upper, (_SAMPLES, len(lower)))
        poses = chain.forward(samples)[:, :, :3, 3]
        first, second = chain.forward(chain.home[None])[0, :2]
        self._to_first = inverted(first)
        self.centre: np.ndarray = first[:3, 3] + first[:3, 2] * ((second - first)[:3, 3] @ first[:3, 2])
        """(3,): the shoulder, in the base's frame."""
        self.reach = float(np.linalg.norm(poses[:, -1] - self.centre, axis=1).max())
        """Metres from there to the fingertips at full stretch."""

        middle = (lower + upper) / 2
        self._angles = self._spread(np.array([chain.home, *(middle + 0.6 * (samples[:_GUESSES] - middle))]), base)
        self._places = self._cylindrical(chain.forward(self._angles)[:, -1])

    def solve(self, goals: np.ndarray, rank: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Angles for each of `goals` (N, 4, 4); whether they meet it; and the goal as it was taken.

        A gripper grasps the same after half a turn, so a goal is turned if that suits the wrist. Each `rank` starts
        from another guess, the best being 0.
        """
        distances = ((self._cylindrical(goals)[:, None, :2] - self._places[:, :2]) ** 2).sum(axis=2)
        picks = np.argsort(distances, axis=1, kind="stable")[:, min(rank, len(self._angles) - 1)]
        angles, goals = self.aim(self._angles[picks], goals, either_way=True)
        return *self._chain.solve(angles, goals), goals

    def aim(self, angles: np.ndarray, goals: np.ndarray, *, either_way: bool) -> tuple[np.ndarray, np.ndarray]:
        """`angles` with the first and last joints turned towards `goals`, and the goals as they were taken."""
        turn = self._cylindrical(goals)[:, 2] - self._cylindrical(self._chain.forward(angles)[:, -1])[:, 2]
        angles = self._turned(angles, 0, turn, 2 * np.pi)
        poses = self._chain.forward(angles)
        wrist = inverted(poses[:, -2])
        (x, y), (goal_x, goal_y) = ((wrist @ tips)[:, :2, 1].T.copy() for tips in (poses[:, -1], goals))
        turn = np.arctan2(goal_y, goal_x) - np.arctan2(y, x)
        turned = self._turned(angles, -1, turn, np.pi if either_way else 2 * np.pi)
        is_swapped = either_way & (np.cos(turned[:, -1] - angles[:, -1] - turn) < 0)
        return turned, np.where(is_swapped[:, None, None], goals * [-1, -1, 1, 1], goals)

    def _spread(self, guesses: np.ndarray, base: np.ndarray) -> np.ndarray:
        """For each place on a grid, the pose nearest the arm's own that the guesses lead to."""
        chain = self._chain
        grid = np.array([(r, 0, z) for r, z in itertools.product(_RADII, _HEIGHTS) if np.hypot(r, z) < 1])
        shoulder = base[:3, :3] @ self.centre + base[:3, 3]
        goals = inverted(base) @ pointing_down(shoulder + self.reach * grid, np.zeros(len(grid)))
        goals, angles = np.repeat(goals, len(guesses), axis=0), np.tile(guesses, (len(grid), 1))
        angles, found = chain.solve(*self.aim(angles, goals, either_way=True), iterations=20)
        costs = np.where(found, ((angles - chain.home)[:, 1:-1] ** 2).sum(axis=1), np.inf).reshape(len(grid), -1)
        best = costs.argmin(axis=1) + len(guesses) * np.arange(len(grid))
        return angles[best[found[best]]] if found.any() else guesses

    def _cylindrical(self, tips: np.ndarray) -> np.ndarray:
        """(N, 3): distance from the first joint's axis, height along it, and angle about it."""
        x, y, z = (self._to_first @ tips)[:, :3, 3].T.copy()
        return np.stack([np.sqrt(x * x + y * y), z, np.arctan2(y, x)], axis=1)

    def _turned(self, angles: np.ndarray, joint: int, turns: np.ndarray, period: float) -> np.ndarray:
        """With one joint turned, give or take whole periods, to end nearest the middle of its range."""
        chain, angles = self._chain, angles.copy()
        if chain.is_hinge[joint]:
            is_limited = np.isfinite(chain.lower[joint])
            middle = (chain.lower[joint] + chain.upper[joint]) / 2 if is_limited else chain.home[joint]
            angles[:, joint] = middle + (angles[:, joint] + turns - middle + period / 2) % period - period / 2
        return angles


class Arm:
    """The arm whose root is the body `root`. `source` and `user` are for messages, as in `examine`."""

    def __init__(self, model: mujoco.MjModel, root: int, source: object, user: str) -> None:
        with reporting(str(source)):
            self.anatomy = examine(model, source, user, root=root)
        self.chain = BatchChain(model, self.anatomy)
        self.postures = Postures(self.chain, body_frame(initial_data(model), root))
