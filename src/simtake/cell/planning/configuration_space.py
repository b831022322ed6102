"""Collision checks of one robot's poses and paths while the rest of its scene stands still."""

from collections import Counter
from dataclasses import replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from simtake.cell.collisions import TOUCHING, CollisionWorld, Part, Solid, overlaps, robot_solids, shape_solids
from simtake.cell.parts import RobotInstance
from simtake.geometry import transforms
from simtake.geometry.pose import Pose
from simtake.geometry.primitives import CUBE_CORNERS

if TYPE_CHECKING:
    from simtake.cell.scene import Scene

_CLEARANCE = 2.5e-4
"""Metres. A curve is given up where it comes nearer than this to anything, which bounds the work of a proof."""

_PROOF_MARGIN = 0.05
"""Metres within which a proof measures distances. More means fewer steps, each slower."""
_SEARCH_MARGIN = 0.012
"""Metres that the search keeps from things, so that what it finds is likely to be free between its samples."""
_STRIDE = 0.3
"""The farthest that any point of the robot can move between two of those samples."""


class ConfigurationSpace:
    """Checks of poses, edges and curves, on a model in which only that robot has joints.

    Attributes:
        bounds: (dof, 2) the joint limits, or pi radians or a metre beyond the stops where there are none.
        blocked: How often each pair of geoms has stopped a check.
    """

    def __init__(self, scene: "Scene", instance: RobotInstance, stops: np.ndarray) -> None:
        robot = self._robot = instance.robot
        self._scene, world = scene, _world(scene, instance)
        model = self._model = world.compile(scene)
        model.opt.enableflags |= int(mujoco.mjtEnableBit.mjENBL_OVERRIDE)
        self._parts, self._data, self._option = world.parts, mujoco.MjData(model), model.opt
        self._qpos, self._bodies = self._data.qpos, model.geom_bodyid.tolist()
        beyond = np.where(np.array(robot.joint_kinds) == "prismatic", 1.0, np.pi)
        around = np.column_stack([stops.min(axis=0) - beyond, stops.max(axis=0) + beyond])
        self.bounds = np.where(np.isfinite(robot.joint_limits), robot.joint_limits, around)
        travel = np.abs(robot.qpos_of(self.bounds.T) - model.qpos0).max(axis=0)
        self._rates = approach_rates(model, travel) @ np.abs(robot.coupling)
        self._strides = self._rates.max(axis=(0, 1)) / _STRIDE
        self._rest, self._coupling = robot.qpos_of(np.zeros(robot.dof)), robot.coupling.T.copy()
        self._nearest: dict[tuple[int, int], float] = {}
        self._proved: dict[bytes, bool] = {}
        self.blocked: Counter[tuple[int, int]] = Counter()

    def admit(self, q: np.ndarray) -> list[tuple[Part, Part]]:
        """The collisions at a start or goal. Pairs that are merely near there may come as near again on the path."""
        self._option.o_margin = _SEARCH_MARGIN
        for distance, pair in self._near(self._robot.qpos_of(q)):
            self._nearest[pair] = min(distance, self._nearest.get(pair, _SEARCH_MARGIN))
        return overlaps(self._data, self._parts)

    def seems_free(self, start: np.ndarray, end: np.ndarray, *, end_is_free: bool = False) -> bool:
        """Whether an edge is clear at sampled points, which are tried in bisection order to fail early."""
        self._option.o_margin = _SEARCH_MARGIN
        weights = _bisection(int(abs(end - start).dot(self._strides)) + 1)
        for qpos in (weights[1:] if end_is_free else weights).dot(self._qposes(np.array((start, end)))):
            for distance, pair in self._near(qpos):
                if pair not in self._nearest or distance < self._nearest[pair] / 2 - TOUCHING:
                    self.blocked[pair] += 1
                    return False
        return True

    def is_free(self, start: np.ndarray, end: np.ndarray, control: np.ndarray | None = None) -> bool:
        """Prove an edge free, or the parabola that leaves `start` towards `control` and arrives from there.

        Nothing can close a gap faster than its levers allow, so the gaps at one pose clear a stretch on either side of
        it. The middle of what is left is looked at next, until nothing is left.
        """
        points = np.array([start, (start + end) / 2 if control is None else control, end])
        if (key := points.tobytes()) not in self._proved:
            self._proved[key] = self._prove(points)
        return self._proved[key]

    def culprit(self) -> str:
        """The two parts that have stopped most checks."""
        geoms = self.blocked.most_common(1)[0][0]
        parts = sorted((self._parts[geom] for geom in geoms), key=lambda part: part[0] is None)
        return " with ".join(repr(self._scene.label(part)) for part in parts)

    def _prove(self, points: np.ndarray) -> bool:
        self._option.o_margin = _PROOF_MARGIN
        table = self._rates.dot(2 * abs(points[1:] - points[:-1]).max(axis=0)) + 1e-12
        rates, unseen, bodies = table.tolist(), _PROOF_MARGIN / float(table.max()), self._bodies
        qposes, gaps = self._qposes(points).T, [(0.0, 1.0)]
        for low, high in gaps:
            at, cleared = (low + high) / 2, unseen
            for distance, pair in self._near(qposes.dot(((1 - at) ** 2, 2 * at * (1 - at), at**2))):
                if distance < _CLEARANCE:
                    if distance < -TOUCHING or self._nearest.get(pair, _SEARCH_MARGIN) > 2 * _CLEARANCE:
                        self.blocked[pair] += 1
                        return False
                    distance = max(distance + TOUCHING, TOUCHING)
                cleared = min(cleared, distance / rates[bodies[pair[0]]][bodies[pair[1]]])
            if at - cleared > low:
                gaps += [(low, at - cleared), (at + cleared, high)]
        return True

    def _qposes(self, points: np.ndarray) -> np.ndarray:
        """As `Robot.qpos_of`, without its checks. On arrays this small, `dot` takes half as long as `@`."""
        return points.dot(self._coupling) + self._rest

    def _near(self, qpos: np.ndarray) -> list[tuple[float, tuple[int, int]]]:
        """The distance and the geoms of each pair that is within the margin."""
        data = self._data
        self._qpos[:] = qpos
        mujoco.mj_kinematics(self._model, data)
        mujoco.mj_collision(self._model, data)
        if not data.ncon:
            return []
        contacts = data.contact
        return list(zip(contacts.dist.tolist(), map(tuple, contacts.geom.tolist()), strict=True))


def approach_rates(model: mujoco.MjModel, travel: np.ndarray) -> np.ndarray:
    """(nbody, nbody, njnt) metres by which two bodies can near each other, for each radian or metre of each joint.

    `travel` (njnt,) is the farthest that each slide gets from its reference.
    """
    is_slide = model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE)
    anchors = np.linalg.norm(model.jnt_pos, axis=1)
    # A body's own joints take its origin this far from where its parent has it.
    play = np.bincount(model.jnt_bodyid, np.where(is_slide, travel, 2 * anchors), model.nbody)
    radii, own = np.zeros(model.nbody), np.zeros((model.nbody, model.njnt))
    np.maximum.at(radii, model.geom_bodyid, np.linalg.norm(model.geom_pos, axis=1) + model.geom_rbound)
    np.maximum.at(own, model.geom_bodyid, _from_axes(model, model.geom_pos, play) + model.geom_rbound[:, None])
    carries = model.jnt_bodyid == np.arange(model.nbody)[:, None]
    levers, swings = own * carries, _from_axes(model, model.body_pos, play)
    offsets, parents = np.linalg.norm(model.body_pos, axis=1) + play, model.body_parentid.tolist()
    joints = [np.flatnonzero(row).tolist() for row in carries]
    for body in np.flatnonzero(radii).tolist():
        below, reach = body, radii[body]
        while above := parents[below]:
            for joint in joints[above]:
                levers[body, joint] = swings[below, joint] + play[below] + reach
            below, reach = above, reach + offsets[below]
    levers[is_slide & (levers > 0)] = 1
    ours, theirs = levers[:, None], levers[None]
    return np.where((ours > 0) & (theirs > 0), 0, ours + theirs)  # A joint that carries both moves them as one.


def _from_axes(model: mujoco.MjModel, points: np.ndarray, play: np.ndarray) -> np.ndarray:
    """(N, njnt) the farthest that (N, 3) points get from each joint's axis, if they are fixed in its body."""
    arms = points[:, None] - model.jnt_pos
    across = np.linalg.norm(arms - transforms.dot(arms, model.jnt_axis)[..., None] * model.jnt_axis, axis=2)
    is_alone = model.body_jntnum[model.jnt_bodyid] == 1  # Else the others rotate the body against this axis.
    return np.where(is_alone, across, np.linalg.norm(arms, axis=2) + play[model.jnt_bodyid])


@cache
def _bisection(count: int) -> np.ndarray:
    """(count, 2) weights of an edge's ends at even steps: its end, and then each as far as can be from those before."""
    steps = sorted(range(1, count), key=lambda step: -(step & -step))
    return np.array([(count - step, step) for step in (count, *steps)]) / count


@lru_cache(maxsize=1024)
def _box_as_mesh(solid: Solid) -> Solid:
    """A box as a mesh. Between two boxes that do not touch, MuJoCo's contacts are millimetres out, or missing."""
    if solid.kind != int(mujoco.mjtGeom.mjGEOM_BOX):
        return solid
    return replace(solid, kind=int(mujoco.mjtGeom.mjGEOM_MESH), points=CUBE_CORNERS * solid.size)


def _world(scene: "Scene", mover: RobotInstance) -> CollisionWorld:
    """What stands still is part of the world's body, where MuJoCo finds it soonest, unless it is allowed to touch."""
    world = CollisionWorld(_box_as_mesh)
    ground = world.spec.worldbody
    world.add_robot(mover, ground, mover.base)
    apart = {part for pair in scene.allowed for part in pair}

    def add_still(part: Part, solids: list[Solid], pose: Pose) -> None:
        world.add_solids(part, world.add_body(part, ground) if part in apart else ground, solids, pose, moves=False)

    for other in (scene.instance(name) for name in scene.robots if name != mover.name):
        positions, wxyzs = other.base.apply(*other.robot.link_poses(other.q))
        for body, solids in robot_solids(other.robot).bodies.items():
            add_still(
                (other.name, other.robot.link_names[body - 1]), solids, Pose(positions[body - 1], wxyzs[body - 1])
            )
    for name, obstacle in scene.obstacles.items():
        held = scene.attachments.get(name)
        if obstacle.enabled and held and held.robot == mover.name:
            hand = world.add_body((None, name), world.bodies[held.robot, held.link])
            world.add_solids((None, name), hand, shape_solids(obstacle.shape), held.offset, moves=True)
        elif obstacle.enabled:
            add_still((None, name), shape_solids(obstacle.shape), obstacle.pose)
    return world
