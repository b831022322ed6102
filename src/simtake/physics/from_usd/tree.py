"""Bodies and joints as MuJoCo's trees. The stage's own hierarchy plays no part: only the joints do.

The model's reference pose is the starting pose, and each joint's `ref` is its value there. So fresh `MjData` stands as
the stage does, and `qpos` has the sign and the zero of the USD joint.

What a tree cannot hold becomes constraints: closed loops, distances, the cones of spherical joints, and mimic joints.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import mujoco
import numpy as np
from pxr import Usd, UsdPhysics
from scipy.cluster.hierarchy import DisjointSet

from simtake.physics.compat import set_numbers
from simtake.physics.from_usd.joints import Axis, StageJoint
from simtake.physics.from_usd.stage_source import PhysicsStage, pose_fields, schemas, short_names
from simtake.physics.spec_builder import FAR, joint_range

FIRM = [0.99, 0.999, 0.001, 0.5, 2.0]
"""The `solimp` of what UsdPhysics means to be rigid."""

_APART = 1e-3
_JOINT = mujoco.mjtJoint

HIDDEN_GROUP = 5

_EQUALITY, _OBJECT = mujoco.mjtEq, mujoco.mjtObj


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


class Constraints:
    """Adds equalities and tendons to a spec. They tie sites, so they hold the joints' own frames together."""

    def __init__(self, source: PhysicsStage, spec: mujoco.MjSpec, tree: BodyTree) -> None:
        self._source, self._spec, self._tree = source, spec, tree
        self._solref = [2 * spec.option.timestep, 1.0]

    def add(self, joints: list[StageJoint]) -> None:
        for joint in self._tree.closers:
            self._close(joint)
        for joint in joints:
            if joint.prim.IsA(UsdPhysics.DistanceJoint):
                self._keep_distance(joint, "physics:minDistance", "physics:maxDistance")
            elif "PhysicsLimitAPI:distance" in schemas(joint.prim):
                self._keep_distance(joint, "limit:distance:physics:low", "limit:distance:physics:high")
            elif joint.prim.IsA(UsdPhysics.SphericalJoint):
                self._keep_in_cone(joint)
        for axis in self._tree.axes:
            for leader, coefficients in self._leaders(axis):
                self._couple(axis, leader, coefficients)

    def _equality(
        self, name: str, kind: mujoco.mjtEq, of: mujoco.mjtObj, first: str, second: str
    ) -> mujoco.MjsEquality:
        return self._spec.add_equality(
            name=name, type=kind, objtype=of, name1=first, name2=second, solref=self._solref, solimp=FIRM
        )

    def _site(self, body: mujoco.MjsBody, name: str, frame: np.ndarray) -> str:
        return body.add_site(name=name, group=HIDDEN_GROUP, **pose_fields(frame)).name

    def _sites(self, joint: StageJoint, role: str, offset: np.ndarray | float = 0.0) -> list[str]:
        shift = np.eye(4)
        shift[3, :3] = offset
        return [
            self._site(self._tree.bodies[body], f"{joint.name}:{role}{side}", shift @ joint.frames[side])
            for side, body in enumerate(joint.bodies)
        ]

    def _close(self, joint: StageJoint) -> None:
        """A joint with axes gets a double of one body to carry, so that it keeps its limits, drives and value."""
        first, second = self._tree.ends(joint)
        self._tree.check_fit(joint, second @ np.linalg.inv(first))
        sites = self._sites(joint, "end")
        if joint.axes:
            side = int(self._source.is_dynamic(joint.bodies[1]))
            double = self._tree.add_double(joint, side)
            sites = [sites[side], self._site(double, double.name, joint.frames[side])]
        kind = _EQUALITY.mjEQ_CONNECT if joint.is_ball and not joint.axes else _EQUALITY.mjEQ_WELD
        self._equality(joint.name, kind, _OBJECT.mjOBJ_SITE, *sites)

    def _tendon(self, name: str, sites: list[str]) -> mujoco.MjsTendon:
        tendon = self._spec.add_tendon(name=name, group=HIDDEN_GROUP, solref_limit=self._solref, solimp_limit=FIRM)
        for site in sites:
            tendon.wrap_site(site)
        return tendon

    def _keep_distance(self, joint: StageJoint, lower: str, upper: str) -> None:
        source, prim = self._source, joint.prim
        low, high = (source.get(prim, name, -1.0) * source.metres for name in (lower, upper))
        low, high = max(low, 0.0), min(high, FAR) if high >= 0 else FAR
        if low > high:
            raise source.error(prim, f"has a {lower} above its {upper}")
        tendon = self._tendon(joint.name, self._sites(joint, "tie"))
        if source.get(prim, "physxPhysicsDistanceJoint:springEnabled"):
            tendon.springlength = [low, high]
            for name in ("stiffness", "damping"):
                value = source.get(prim, f"physxPhysicsDistanceJoint:spring{name.title()}", 0.0)
                set_numbers(tendon, name, value * source.kilograms)
        elif high - low > 1e-9:
            tendon.range = [low or -1.0, high]
        else:
            first, second = self._tree.ends(joint)
            rod = self._equality(f"{joint.name}:rod", _EQUALITY.mjEQ_TENDON, _OBJECT.mjOBJ_TENDON, tendon.name, "")
            rod.data[:5] = [low - np.linalg.norm(first[3] - second[3]), 0, 0, 0, 0]

    def _keep_in_cone(self, joint: StageJoint) -> None:
        """MuJoCo's own limit on a ball counts twist too. A cord between the tips of the two axes does not."""
        stated = [self._source.get(joint.prim, f"physics:coneAngle{index}Limit") for index in "01"]
        angles = [180.0 if angle < 0 else min(angle, 180.0) for angle in stated]
        if angles[0] != angles[1]:
            self._source.lose("the cones of these spherical joints are round, at the wider of their angles", joint.prim)
        if max(angles) < 180:
            tips = self._sites(joint, "cone", np.eye(3)[self._source.axis(joint.prim, "physics:axis")])
            self._tendon(f"{joint.name}:cone", tips).range = [-1.0, 2 * np.sin(np.radians(max(angles)) / 2)]

    def _leaders(self, axis: Axis) -> Iterator[tuple[Axis, list[float]]]:
        """Each axis that this one follows, and the polynomial in SI that gives this one's value, lowest power first."""
        source, prim = self._source, axis.prim
        own, is_alone = source.unit(axis.angular)[0], axis.token in ("angular", "linear")
        for schema in schemas(prim):
            family, _, token = schema.partition(":")
            if family == "PhysxMimicJointAPI" and (is_alone or token == axis.token):
                prefix = f"physxMimicJoint:{token}:"
                wanted = source.get(prim, f"{prefix}referenceJointAxis", "rotX")
                leader = self._leader(prim, f"{prefix}referenceJoint", wanted)
                offset, ratio = -source.get(prim, f"{prefix}offset", 0.0), -source.get(prim, f"{prefix}gearing", 1.0)
            elif family == "NewtonMimicAPI" and source.get(prim, "newton:mimicEnabled", True):
                leader = self._leader(prim, "newton:mimicJoint", axis.token)
                offset, ratio = source.get(prim, "newton:mimicCoef0", 0.0), source.get(prim, "newton:mimicCoef1", 1.0)
            elif family == "MjcEqualityJointAPI" and "NewtonMimicAPI" not in schemas(prim):
                if leader := self._leader(prim, "mjc:target", axis.token):
                    yield leader, [source.get(prim, f"mjc:coef{power}", float(power == 1)) for power in range(5)]
                continue
            else:
                continue
            if leader:
                yield leader, [offset * own, ratio * own / source.unit(leader.angular)[0]]

    def _leader(self, prim: Usd.Prim, relationship: str, token: str) -> Axis | None:
        targets = self._source.targets(prim, relationship)
        axes = [axis for axis in self._tree.axes if axis.prim in targets and axis.prim != prim]
        found = next((axis for axis in axes if len(axes) == 1 or axis.token == token), None)
        if found is None:
            self._source.lose("these joints mimic nothing that moves, so they are free", prim)
        return found

    def _couple(self, axis: Axis, leader: Axis, coefficients: list[float]) -> None:
        """MuJoCo's polynomial relates how far each joint is from its `ref`."""
        polynomial = np.polynomial.Polynomial
        shifted = polynomial(coefficients)(polynomial([self._tree.axes[leader].ref, 1])) - self._tree.axes[axis].ref
        name = f"{axis.name}:follows:{leader.name}"
        equality = self._equality(name, _EQUALITY.mjEQ_JOINT, _OBJECT.mjOBJ_JOINT, axis.name, leader.name)
        equality.data[:5] = np.pad(shifted.coef, (0, 5 - len(shifted.coef)))
