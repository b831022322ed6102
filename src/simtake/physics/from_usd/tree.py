"""Bodies and joints as MuJoCo's trees. The stage's own hierarchy plays no part: only the joints do.

The model's reference pose is the starting pose, and each joint's `ref` is its value there. So fresh `MjData` stands as
the stage does, and `qpos` has the sign and the zero of the USD joint.
"""

from collections import defaultdict
from collections.abc import Iterable

import mujoco
import numpy as np
from pxr import Usd, UsdPhysics
from scipy.cluster.hierarchy import DisjointSet

from simtake.physics.from_usd.joints import Axis, StageJoint
from simtake.physics.from_usd.stage_source import PhysicsStage, pose_fields, schemas, short_names
from simtake.physics.spec_builder import joint_range

FIRM = [0.99, 0.999, 0.001, 0.5, 2.0]
"""The `solimp` of what UsdPhysics means to be rigid."""

_APART = 1e-3
_JOINT = mujoco.mjtJoint


class BodyTree:
    """Adds every rigid body of a stage to a spec. The key None is the world.

    Attributes:
        frames: Where each body starts.
        carriers: The joint from which each body hangs.
        closers: The joints that would close a loop, and so are in no tree.
        axes: The hinges and slides.
        doubles: For each body that only closes a loop, by name, the body that it is welded to.
    """

    def __init__(self, source: PhysicsStage, spec: mujoco.MjSpec, joints: list[StageJoint]) -> None:
        self._source = source
        self.names = short_names(source.bodies)
        self.bodies: dict[Usd.Prim | None, mujoco.MjsBody] = {None: spec.worldbody}
        self.frames: dict[Usd.Prim | None, np.ndarray] = {None: np.eye(4)}
        self.carriers: dict[Usd.Prim, StageJoint] = {}
        self.axes: dict[Axis, mujoco.MjsJoint] = {}
        self.balls: dict[StageJoint, mujoco.MjsJoint] = {}
        self.doubles: dict[str, Usd.Prim] = {}
        self.closers: list[StageJoint] = []
        self._edges: dict[Usd.Prim | None, list[StageJoint]] = defaultdict(list)
        self._stacked: dict[StageJoint, list[StageJoint]] = defaultdict(list)
        self._span([joint for joint in joints if joint.holds])

        self._grow(None)
        for prim in self._roots():
            if prim not in self.bodies:
                body = self._add_body(prim, None, source.frame(prim))
                body.mocap = source.is_kinematic(prim)
                if source.is_dynamic(prim):
                    body.add_joint(type=_JOINT.mjJNT_FREE, name=f"{body.name}:free")
                self._grow(prim)

    def ends(self, joint: StageJoint) -> list[np.ndarray]:
        """Where a joint's two frames start, in the world."""
        return [frame @ self.frames[body] for frame, body in zip(joint.frames, joint.bodies, strict=True)]

    def add_double(self, joint: StageJoint, side: int) -> mujoco.MjsBody:
        """Hang a second body for one side of a joint from the other side, as near to the first as the joint lets it."""
        first, second = self.ends(joint)
        relative = second @ np.linalg.inv(first)
        values, parent = joint.measure(relative), joint.bodies[1 - side]
        frame = self._child_frame(joint, side, joint.move(values, relative)[0])
        body = self.bodies[parent].add_body(name=f"{joint.name}:loop", **pose_fields(frame, self.frames[parent]))
        self._add_axes(body, joint, side, values, relative)
        self.doubles[body.name] = joint.bodies[side]
        return body

    def check_fit(self, joint: StageJoint, relative: np.ndarray) -> None:
        """Warn if a joint cannot put its second frame at `relative`."""
        if np.abs(joint.move(joint.measure(relative), relative)[0] - relative).max() > _APART:
            self._source.lose("these joints do not fit where their bodies stand, and move them into place", joint.prim)

    def _span(self, joints: list[StageJoint]) -> None:
        """Choose the joints of the trees. A loop is cut where the stage says, else at a joint that nothing drives."""
        groups = DisjointSet([None, *self._source.bodies])
        for body in self._source.bodies:
            if not self._source.is_dynamic(body):
                groups.merge(None, body)
        chosen: dict[tuple[Usd.Prim, ...], StageJoint] = {}
        order = sorted(joints, key=lambda each: (each.is_excluded, not any(axis.is_driven for axis in each.axes)))
        for joint in order:
            if groups.merge(*joint.bodies):
                chosen[joint.bodies] = joint
            elif joint.bodies in chosen and "MjcJointAPI" in schemas(joint.prim) and not joint.is_excluded:
                self._stacked[chosen[joint.bodies]].append(joint)  # As in MJCF, where a body may have several.
            else:
                self.closers.append(joint)
        for joint in joints:
            for body in joint.bodies if chosen.get(joint.bodies) is joint else ():
                self._edges[body].append(joint)

    def _roots(self) -> Iterable[Usd.Prim]:
        """Every body, those first that are the best to hang others from."""

        def rank(body: Usd.Prim) -> tuple[bool, ...]:
            is_child = any(joint.bodies[1] == body for joint in self._edges[body])
            is_named_root = body.HasAPI(UsdPhysics.ArticulationRootAPI)
            return self._source.is_dynamic(body), bool(self._edges[body]) and not is_named_root, is_child

        return sorted(self._source.bodies, key=rank)

    def _add_body(self, prim: Usd.Prim, parent: Usd.Prim | None, frame: np.ndarray) -> mujoco.MjsBody:
        body = self.bodies[parent].add_body(name=self.names[prim], **pose_fields(frame, self.frames[parent]))
        body.gravcomp = float(self._source.get(prim, "physxRigidBody:disableGravity", False))
        self.bodies[prim], self.frames[prim] = body, frame
        return body

    def _grow(self, root: Usd.Prim | None) -> None:
        pending = [root]
        while pending:
            parent = pending.pop()
            for joint in self._edges[parent]:
                side = int(joint.bodies[0] == parent)
                if joint.bodies[side] not in self.bodies:
                    self._hang(joint, side)
                    pending.append(joint.bodies[side])

    def _hang(self, joint: StageJoint, side: int) -> None:
        source, child, parent = self._source, joint.bodies[side], joint.bodies[1 - side]
        self.carriers[child] = joint
        if joint.is_fixed and parent is None:  # A robot that was moved into place keeps its anchor's old frame.
            self._add_body(child, None, source.frame(child))
            return
        body = None
        for each in (joint, *self._stacked[joint]):
            first, second = (frame @ source.frame(prim) for frame, prim in zip(each.frames, each.bodies, strict=True))
            relative = second @ np.linalg.inv(first)
            values = each.measure(relative)
            if body is None:
                self.check_fit(joint, relative)
                stated = [axis.state(source, "position") for axis in joint.axes]
                values = np.array([own if said is None else said for own, said in zip(values, stated, strict=True)])
                body = self._add_body(child, parent, self._child_frame(joint, side, joint.move(values, relative)[0]))
            self._add_axes(body, each, side, values, relative)

    def _child_frame(self, joint: StageJoint, side: int, moved: np.ndarray) -> np.ndarray:
        mount = joint.frames[1 - side] @ self.frames[joint.bodies[1 - side]]
        return np.linalg.inv(joint.frames[side]) @ (moved if side else np.linalg.inv(moved)) @ mount

    def _add_axes(
        self, body: mujoco.MjsBody, joint: StageJoint, side: int, values: np.ndarray, relative: np.ndarray
    ) -> None:
        """When the child is the joint's first body, the same motions are undone: backwards, and in reverse order."""
        moved, directions = joint.move(values, relative)
        first = np.linalg.inv(moved) @ joint.frames[1] if side else joint.frames[0]
        anchor = (moved @ first)[3, :3]
        steps = list(zip(joint.axes, values, directions, strict=True))
        for axis, value, direction in steps if side else steps[::-1]:
            kind = _JOINT.mjJNT_HINGE if axis.angular else _JOINT.mjJNT_SLIDE
            along = direction @ first[:3, :3] * (1 if side else -1)
            added = self.axes[axis] = body.add_joint(name=axis.name, type=kind, pos=anchor, axis=along, ref=value)
            if np.isfinite(axis.limits).any():
                added.range, added.solimp_limit = joint_range(axis.limits), FIRM
        if joint.is_ball:
            if steps and not side:
                self._source.lose("these joints slide along the axes of physics:body1, not of body0", joint.prim)
            self.balls[joint] = body.add_joint(name=joint.name, type=_JOINT.mjJNT_BALL, pos=anchor)
