"""Choosing a grasp and a drop that the arm can make without running into anything."""

import math
from dataclasses import dataclass

import mujoco
import numpy as np

from simtake.evaluation.scripted.drops import area_of, box_of, find_drops, fits_in
from simtake.evaluation.scripted.grasps import Grasp, find_grasps
from simtake.evaluation.scripted.rehearsal import Rehearsal
from simtake.evaluation.scripted.shapes import cloud, outline
from simtake.layouts.environment import Asset, Environment
from simtake.physics.arms.anatomy import subtree
from simtake.physics.arms.arm import Arm
from simtake.physics.arms.chain import body_frame, frames, inverted, pointing_down
from simtake.physics.arms.surfaces import collision_geoms

_STEP = 0.01  # Between the poses of an upright line. All lengths are in metres.
_HEADROOM = 0.05
_LEAST_LIFT = 0.04
_RELEASE = 0.002  # From an object to its destination as the fingers open.
_SPREADS = (0.03, 0.014, 0.007)  # How much wider than the object the fingers open, in order of preference.
_RELEASE_SPREAD = 0.014
_TURN_COST = 0.02  # A radian of travel counts as this much height.
_MOST_GRASPS, _MOST_DROPS = 150, 60


@dataclass(frozen=True)
class Plunge:
    """A straight way down."""

    path: np.ndarray  # (K, J) joint angles, from the top.
    openness: float  # Of the fingers when they hold nothing, from 0 to 1.


class Planner:
    """Plans for one arm in one simulation."""

    def __init__(self, environment: Environment, arm: Arm, data: mujoco.MjData) -> None:
        self._model, self._assets, self._arm, self._data = environment.model, environment.assets, arm, data
        self._rehearsal = Rehearsal(self._model, arm.anatomy)
        self._opening = arm.anatomy.gripper.opening

    def pick(self, target: Asset, destination: Asset, failed: list[Grasp]) -> tuple[Plunge, Grasp] | None:
        """The best grasp that the arm can make and rise from, with those like the `failed` ones last."""
        model, data = self._model, self._data
        body, points = model.body(target.body).id, cloud(model, data, target.geoms)
        axes = data.xmat[body].reshape(3, 3)
        grasps = find_grasps(points, data.subtree_com[body], axes, self._opening, self._finger_depth())
        grasps = sorted(grasps, key=lambda grasp: sum(_is_like(grasp, other) for other in failed))[:_MOST_GRASPS]
        if not grasps:
            return None
        goals = pointing_down(np.array([each.position for each in grasps]), np.array([each.yaw for each in grasps]))
        lift = max(self._skyline(target, destination) - points[:, 2].min(), np.ptp(points[:, 2])) + _HEADROOM
        self._rehearsal.copy(data)
        for rank in range(2):
            solutions = self._arm.postures.solve(self._from_world(goals), rank)
            for grasp, angles, found, goal in zip(grasps, *solutions, strict=True):
                if found and (plunge := self._descent(grasp, angles, goal, lift)):
                    return plunge, grasp
        return None

    def fits(self, target: Asset, destination: Asset) -> bool:
        """Whether some turn of the object, as it is held, goes into the hollow of its destination, if that has one."""
        points = outline(self._model, self._data, target.geoms)
        return destination.cavity is None or fits_in(points, area_of(self._model, self._data, destination))

    def place(self, target: Asset, destination: Asset, width: float, *, is_shared: bool) -> Plunge | None:
        """The way down that leaves the held object lowest in its destination, with the least turn of the wrist."""
        model, data, anatomy = self._model, self._data, self._arm.anatomy
        body, points = model.body(target.body).id, outline(model, data, target.geoms)
        area, bottom = area_of(model, data, destination), points[:, 2].min()
        drops = find_drops(points, data.subtree_com[body], area, is_shared=is_shared)
        goals = np.array([drop.motion for drop in drops]) @ self._tip()
        goals[:, 2, 3] += area.floor + _RELEASE - bottom
        now = data.qpos[model.jnt_qposadr[anatomy.joints]]
        guesses, goals = self._arm.postures.aim(
            np.tile(now, (len(goals), 1)), self._from_world(goals), either_way=False
        )
        angles, found = self._arm.chain.solve(guesses, goals, 20)
        costs = np.array([drop.cost for drop in drops]) + _TURN_COST * np.abs(angles - now).max(axis=1)
        rows = np.flatnonzero(found)[np.argsort(costs[found], kind="stable")][:_MOST_DROPS]

        self._rehearsal.copy(data, body)
        openness, best, least = self._openness(width + _RELEASE_SPREAD), None, np.inf
        for row in rows:
            if costs[row] >= least:
                break
            line = self._line(angles[row], goals[row], max(bottom, area.rim + _LEAST_LIFT) - area.floor)
            clear = self._clear_poses(line, openness)
            cost = costs[row] + _STEP * (len(line) - clear)
            if clear and cost < least and _STEP * len(line) > area.rim - area.floor + _STEP:
                best, least = Plunge(line[:clear], openness), cost
        return best

    def _descent(self, grasp: Grasp, angles: np.ndarray, goal: np.ndarray, lift: float) -> Plunge | None:
        line = None
        for spread in _SPREADS:
            if self._rehearsal.is_clear(angles, openness := self._openness(grasp.width + spread)):
                line = self._line(angles, goal, lift) if line is None else line
                is_high_enough = _STEP * (len(line) - 1) >= max(_LEAST_LIFT, lift - _HEADROOM + _STEP)
                if is_high_enough and self._clear_poses(line, openness) == len(line):
                    return Plunge(line, openness)
        return None

    def _line(self, angles: np.ndarray, goal: np.ndarray, height: float) -> np.ndarray:
        """Poses straight down to `goal`, which `angles` meet, from `height` above it or as high as the arm can go."""
        goals = np.tile(goal, (int(np.ceil(height / _STEP)) + 1, 1, 1))
        goals[:, :3, 3] += (
            _STEP * np.arange(len(goals))[:, None] * body_frame(self._data, self._arm.anatomy.base)[2, :3]
        )
        path, found = self._arm.chain.solve(np.tile(angles, (len(goals), 1)), goals, 20)
        return path[np.logical_and.accumulate(found)][::-1]

    def _clear_poses(self, line: np.ndarray, openness: float) -> int:
        """How many of a line's poses come before the first that touches something."""
        blocked = (place for place, angles in enumerate(line) if not self._rehearsal.is_clear(angles, openness))
        return next(blocked, len(line))

    def _skyline(self, target: Asset, destination: Asset) -> float:
        """The top of the destination and of every other object within reach."""
        base = body_frame(self._data, self._arm.anatomy.base)[:3, 3]
        others = [asset for asset in self._assets.values() if asset.role == "object" and asset is not target]
        boxes = [box_of(self._model, self._data, asset, asset.bounds) for asset in (destination, *others)]
        gaps = [math.dist(base.clip(box.min(axis=0), box.max(axis=0))[:2], base[:2]) for box in boxes]
        return max(
            box[:, 2].max()
            for box, gap in zip(boxes, gaps, strict=True)
            if gap <= max(gaps[0], self._arm.postures.reach)
        )

    def _finger_depth(self) -> float:
        """How far an object can go in between the fingers before it meets the palm."""
        model, gripper = self._model, self._arm.anatomy.gripper
        palm = set(subtree(model, gripper.hand)) - {*gripper.fingers[0], *gripper.fingers[1]}
        geoms, tip = collision_geoms(model, sorted(palm)), self._tip()
        heights = (tip[:3, 3] - outline(model, self._data, geoms)) @ tip[:3, 2] if geoms else [self._opening]
        return max(float(min(heights)) - _STEP / 2, 2 * _STEP)

    def _openness(self, width: float) -> float:
        return min(1.0, width / self._opening)

    def _tip(self) -> np.ndarray:
        gripper = self._arm.anatomy.gripper
        return body_frame(self._data, gripper.hand) @ frames(gripper.tip, gripper.axes)

    def _from_world(self, goals: np.ndarray) -> np.ndarray:
        return inverted(body_frame(self._data, self._arm.anatomy.base)) @ goals


def _is_like(grasp: Grasp, other: Grasp) -> bool:
    return bool(np.linalg.norm(grasp.position - other.position) < _STEP and abs(np.sin(grasp.yaw - other.yaw)) < 0.4)
