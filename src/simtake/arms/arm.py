"""An arm in a model: its anatomy, its kinematic chain, and postures from which IK finds any grasp from above."""

import itertools

import mujoco
import numpy as np

from simtake.arms.anatomy import examine
from simtake.arms.ik_batch import BatchChain, pointing_down
from simtake.geometry.transforms import inverse_matrices
from simtake.physics.compiler import reporting
from simtake.physics.kinematics import body_matrix
from simtake.physics.state import initial_data

_SAMPLES = 2048
_GUESSES = 12
_RADII, _HEIGHTS = np.linspace(0.15, 0.95, 7), np.linspace(-0.95, 0.55, 9)  # In reaches, from the shoulder.


class Postures:
    """Poses of an arm at a range of distances and heights. They are the initial guesses of the batched IK.

    Args:
        chain: The arm.
        base: (4, 4), the arm's base in the world, which tells which way is down.
    """

    def __init__(self, chain: BatchChain, base: np.ndarray) -> None:
        self._chain = chain
        lower, upper = np.maximum(chain.lower, chain.home - np.pi), np.minimum(chain.upper, chain.home + np.pi)
        samples = np.random.default_rng(0).uniform(lower, upper, (_SAMPLES, len(lower)))
        poses = chain.forward(samples)[:, :, 3, :3]
        first, second = chain.forward(chain.home[None])[0, :2]
        self._to_first = inverse_matrices(first)
        self.centre: np.ndarray = first[3, :3] + first[2, :3] * ((second - first)[3, :3] @ first[2, :3])
        """(3,): the shoulder, in the base's frame."""
        self.reach = float(np.linalg.norm(poses[:, -1] - self.centre, axis=1).max())
        """Metres from the shoulder to the fingertips at full stretch."""

        middle = (lower + upper) / 2
        self._angles = self._spread(np.array([chain.home, *(middle + 0.6 * (samples[:_GUESSES] - middle))]), base)
        self._places = self._cylindrical(chain.forward(self._angles)[:, -1])

    def solve(self, goals: np.ndarray, rank: int = 0) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Angles for each of (N, 4, 4) `goals`; whether each goal is met; and the goals as they were solved.

        A gripper grasps the same after rotating by 180 degrees, so a goal is flipped if that suits the wrist. Each
        `rank` starts from another guess, the best being 0.
        """
        distances = ((self._cylindrical(goals)[:, None, :2] - self._places[:, :2]) ** 2).sum(axis=2)
        picks = np.argsort(distances, axis=1, kind="stable")[:, min(rank, len(self._angles) - 1)]
        angles, goals = self.aim(self._angles[picks], goals, either_way=True)
        return *self._chain.solve(angles, goals), goals

    def aim(self, angles: np.ndarray, goals: np.ndarray, *, either_way: bool) -> tuple[np.ndarray, np.ndarray]:
        """`angles` with the first and last joints rotated towards `goals`; and the goals, flipped if `either_way`."""
        rotation = self._cylindrical(goals)[:, 2] - self._cylindrical(self._chain.forward(angles)[:, -1])[:, 2]
        angles = self._rotate_joint(angles, 0, rotation, 2 * np.pi)
        poses = self._chain.forward(angles)
        wrist = inverse_matrices(poses[:, -2])
        (x, y), (goal_x, goal_y) = ((tips @ wrist)[:, 1, :2].T.copy() for tips in (poses[:, -1], goals))
        rotation = np.arctan2(goal_y, goal_x) - np.arctan2(y, x)
        rotated = self._rotate_joint(angles, -1, rotation, np.pi if either_way else 2 * np.pi)
        is_swapped = either_way & (np.cos(rotated[:, -1] - angles[:, -1] - rotation) < 0)
        return rotated, np.where(is_swapped[:, None, None], goals * np.vstack([-1, -1, 1, 1]), goals)

    def _spread(self, guesses: np.ndarray, base: np.ndarray) -> np.ndarray:
        """For each place on a grid, the pose nearest the arm's own that the guesses lead to."""
        chain = self._chain
        grid = np.array([(r, 0, z) for r, z in itertools.product(_RADII, _HEIGHTS) if np.hypot(r, z) < 1])
        shoulder = self.centre @ base[:3, :3] + base[3, :3]
        goals = pointing_down(shoulder + self.reach * grid, np.zeros(len(grid))) @ inverse_matrices(base)
        goals, angles = np.repeat(goals, len(guesses), axis=0), np.tile(guesses, (len(grid), 1))
        angles, found = chain.solve(*self.aim(angles, goals, either_way=True), iterations=20)
        costs = np.where(found, ((angles - chain.home)[:, 1:-1] ** 2).sum(axis=1), np.inf).reshape(len(grid), -1)
        best = costs.argmin(axis=1) + len(guesses) * np.arange(len(grid))
        return angles[best[found[best]]] if found.any() else guesses

    def _cylindrical(self, tips: np.ndarray) -> np.ndarray:
        """(N, 3): distance from the first joint's axis, height along it, and angle about it."""
        x, y, z = (tips @ self._to_first)[:, 3, :3].T.copy()
        return np.stack([np.sqrt(x * x + y * y), z, np.arctan2(y, x)], axis=1)

    def _rotate_joint(self, angles: np.ndarray, joint: int, rotations: np.ndarray, period: float) -> np.ndarray:
        """With one joint rotated, give or take whole periods, to end nearest the middle of its range."""
        chain, angles = self._chain, angles.copy()
        if chain.is_hinge[joint]:
            is_limited = np.isfinite(chain.lower[joint])
            middle = (chain.lower[joint] + chain.upper[joint]) / 2 if is_limited else chain.home[joint]
            angles[:, joint] = middle + (angles[:, joint] + rotations - middle + period / 2) % period - period / 2
        return angles


class Arm:
    """The arm whose root is the body `root`. `source` and `user` are for messages, as in `examine`."""

    def __init__(self, model: mujoco.MjModel, root: int, source: object, user: str) -> None:
        with reporting(str(source)):
            self.anatomy = examine(model, source, user, root=root)
        self.chain = BatchChain(model, self.anatomy)
        self.postures = Postures(self.chain, body_matrix(initial_data(model), root))
