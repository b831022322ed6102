"""A model's bodies posed by a log: by its joints, and by whatever poses it has."""

import copy
from collections.abc import Mapping, Sequence

import mujoco
import numpy as np

from simtake.geometry import transforms
from simtake.geometry.transforms import Poses
from simtake.physics.compat import SLEEP
from simtake.physics.kinematics import FREE, body_poses


def mimics(model: mujoco.MjModel) -> dict[int, int]:
    """For each joint that an equality makes follow another, the number of that equality."""
    joined = (model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)) & (model.eq_obj2id >= 0) & model.eq_active0.astype(bool)
    return {int(model.eq_obj1id[equality]): int(equality) for equality in np.flatnonzero(joined)}


class Poser:
    """Forward kinematics for rows of a log.

    A body with a logged pose has exactly that. Any other follows the nearest such body above it, or else the first in
    its tree, or else stays where the model mounts it. An unbound joint keeps its default, unless it mimics a bound one.

    Args:
        bodies: The ids of the bodies that are wanted.
        joints: The joint id of each column of values.
        logged: By body id, the place of its logged pose.
    """

    def __init__(
        self, model: mujoco.MjModel, bodies: Sequence[int], joints: Sequence[int], logged: Mapping[int, int]
    ) -> None:
        self._model = model = copy.copy(model)
        model.opt.enableflags &= ~SLEEP  # With sleeping, fixed bodies are placed only once.
        self._data, self._bodies = mujoco.MjData(model), list(bodies)
        self._addresses = model.jnt_qposadr[list(joints)]
        self._mimics = [each for joint, each in mimics(model).items() if joint not in joints]
        self._roots = {body: place for body, place in logged.items() if self._destination(body)}
        self._anchors: dict[tuple[int, int], list[int]] = {}  # A logged body and its place, to the columns that follow.
        for column, body in enumerate(self._bodies):
            if (anchor := self._anchor(body, logged)) and anchor not in self._roots:
                self._anchors.setdefault((self._bodies.index(anchor), logged[anchor]), []).append(column)

    def poses(self, values: np.ndarray, logged: Poses) -> Poses:
        """(T, B) poses for (T, J) joint values in radians and metres, and (T, L) logged poses."""
        model = self._model
        qposes = np.tile(model.qpos0, (len(values), 1))
        qposes[:, self._addresses] = values
        for equality in self._mimics:
            own, other = model.jnt_qposadr[[model.eq_obj1id[equality], model.eq_obj2id[equality]]]
            offsets = np.polyval(model.eq_data[equality, 4::-1], qposes[:, other] - model.qpos0[other])
            qposes[:, own] = model.qpos0[own] + offsets
        inputs: list[tuple[np.ndarray, np.ndarray]] = []
        for body, place in self._roots.items():  # Placing a root in the kinematics saves moving its tree afterwards.
            pose = transforms.select(logged, place)
            if model.body_jntnum[body]:
                start = model.jnt_qposadr[model.body_jntadr[body]]
                qposes[:, start : start + 7] = np.hstack(pose)
            else:
                inputs += zip(self._destination(body), pose, strict=True)
        positions, wxyzs = body_poses(model, qposes, self._bodies, self._data, inputs)
        for (anchor, place), columns in self._anchors.items():
            local = transforms.relative(*(transforms.select((positions, wxyzs), each) for each in ([anchor], columns)))
            positions[:, columns], wxyzs[:, columns] = transforms.compose(transforms.select(logged, [place]), local)
        return positions, wxyzs

    def _destination(self, body: int) -> tuple[np.ndarray, ...]:
        """The position and the quaternion that alone place a child of the world; nothing for any other body."""
        model, data = self._model, self._data
        if model.body_parentid[body]:
            return ()
        if (mocap := model.body_mocapid[body]) >= 0:
            return data.mocap_pos[mocap], data.mocap_quat[mocap]
        is_placed = not model.body_jntnum[body] or model.jnt_type[model.body_jntadr[body]] == FREE
        return (model.body_pos[body], model.body_quat[body]) if is_placed else ()

    def _anchor(self, body: int, logged: Mapping[int, int]) -> int:
        """The logged body that this one follows, or 0."""
        above, roots = body, self._model.body_rootid
        while above and above not in logged:
            above = int(self._model.body_parentid[above])
        return above or min((each for each in logged if roots[each] == roots[body]), default=0)
