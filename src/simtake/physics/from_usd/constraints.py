"""What a tree cannot hold: closed loops, distances, the cones of spherical joints, and joints that mimic others."""

from collections.abc import Iterator

import mujoco
import numpy as np
from pxr import Usd, UsdPhysics

from simtake.physics.compat import set_numbers
from simtake.physics.from_usd.joints import Axis, StageJoint
from simtake.physics.from_usd.stage_source import PhysicsStage, pose_fields, schemas
from simtake.physics.from_usd.tree import FIRM, BodyTree
from simtake.physics.spec_builder import FAR

HIDDEN_GROUP = 5

_EQUALITY, _OBJECT = mujoco.mjtEq, mujoco.mjtObj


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
