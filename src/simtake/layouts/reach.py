"""What an environment's robot can reach, for `within_reach` and `ik_reachable`."""

from weakref import WeakKeyDictionary

import numpy as np

from simtake.arms.arm import Arm
from simtake.arms.ik_batch import pointing_down
from simtake.core.errors import InputError, suggestion
from simtake.geometry.transforms import inverse_matrices, matrices_from_axes, rotation_matrices
from simtake.layouts.environment import Environment

_DEPTH = 0.03  # Metres that the fingertips go below an object's top, at most.
_HOVER = 0.1  # Metres above the grasp.
_TRIES = ((0, 0), (1, 1), (0, 2))  # Which side of the object, the narrowest being 0, and which first guess.
_ARMS: WeakKeyDictionary[Environment, Arm] = WeakKeyDictionary()


def find_arm(environment: Environment, user: str) -> Arm:
    """The arm of an environment's robot. If there is none, an `InputError` says why `user` cannot work."""
    source = environment.files[0] if environment.files else environment.name
    if (robot := environment.embodiment) is None:
        raise InputError(f"{source}: {user} needs a robot, and there is no `embodiment`.")
    if environment not in _ARMS:
        root = environment.model.body(robot.body).id
        _ARMS[environment] = Arm(environment.model, root, f"{source}: {robot.key!r}", user)
    return _ARMS[environment]


class Reach:
    """Asks whether the robot can get its gripper to things. It looks at joint limits, and not at collisions."""

    def __init__(self, environment: Environment) -> None:
        self._assets = environment.assets
        self._arm: Arm | None = None
        self.reason = ""
        """Why it is not `available`."""
        try:
            self._arm = find_arm(environment, "a reach check")
        except InputError as error:
            self.reason = str(error)

    @property
    def available(self) -> bool:
        """Whether the environment has an arm with a gripper."""
        return self._arm is not None

    @property
    def spheres(self) -> np.ndarray:
        """(S, 4): centres and radii, in the robot root's frame, of the space that the fingertips reach."""
        if self._arm is None:
            return np.empty((0, 4))
        return np.array([[*self._arm.postures.centre, self._arm.postures.reach]])

    def graspable(
        self,
        key: str,
        object_position: np.ndarray,
        object_wxyz: np.ndarray,
        robot_position: np.ndarray,
        robot_wxyz: np.ndarray,
    ) -> np.ndarray:
        """(N,) whether the gripper can point down at the middle of an asset, across a side, and rise 10 cm from there.

        Positions are (N, 3) and quaternions (N, 4), in the world. A row's answer does not depend on the other rows.
        """
        if (arm := self._arm) is None:
            raise InputError(self.reason)
        if key not in self._assets:
            raise InputError(f"There is no asset {key!r} to reach for. {suggestion(key, list(self._assets))}")
        points, yaws = _grasps(self._assets[key].bounds, np.asarray(object_position, float), _axes(object_wxyz))
        to_robot = inverse_matrices(matrices_from_axes(np.asarray(robot_position, float), _axes(robot_wxyz)))
        from_shoulder = (pointing_down(points, yaws[:, 0]) @ to_robot)[:, 3, :3] - arm.postures.centre
        is_near = (from_shoulder**2).sum(axis=1) < arm.postures.reach**2
        found = np.zeros(len(points), bool)
        for side, rank in _TRIES:
            if len(rows := np.flatnonzero(is_near & ~found)):
                goals = pointing_down(points[rows], yaws[rows, side]) @ to_robot[rows]
                angles, met, goals = arm.postures.solve(goals, rank)
                goals[:, 3, :3] -= _HOVER * goals[:, 2, :3]
                found[rows[met]] = arm.chain.solve(angles[met], goals[met])[1]
        return found


def _axes(wxyzs: np.ndarray) -> np.ndarray:
    """A product for each row, since one for the whole batch may round differently as the batch changes size."""
    return rotation_matrices(np.asarray(wxyzs, float)[:, None])[:, 0]


def _grasps(bounds: np.ndarray, positions: np.ndarray, axes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Where the fingertips go (N, 3), and the headings (N, 2) of the box's two most level sides, narrowest first."""
    size = bounds[1] - bounds[0]
    points = positions + (axes * bounds.mean(axis=0)[:, None]).sum(axis=1)
    points[:, 2] += np.maximum(0.0, (np.abs(axes[..., 2]) * size).sum(axis=1) / 2 - _DEPTH)
    is_upright = np.arange(3) == np.abs(axes[..., 2]).argmax(axis=1)[:, None]
    sides = np.argsort(np.where(is_upright, np.inf, size), axis=1, kind="stable")[:, :2]
    return points, np.take_along_axis(np.arctan2(axes[..., 1].copy(), axes[..., 0].copy()), sides, axis=1)
