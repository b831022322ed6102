"""A cell and its motion as a take, on a stage of its own."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from pxr import Sdf, Usd

from simtake.cell import rigid
from simtake.cell.baking import paths, scenery
from simtake.cell.baking.grafting import Grafts
from simtake.cell.baking.motion import CellMotion
from simtake.cell.baking.overview import add_overview
from simtake.cell.baking.robots import RobotPrims, add_robot
from simtake.cell.baking.scratch import Scratch
from simtake.cell.kinematics import link_tracks
from simtake.cell.parts import Attachment, Camera, RobotInstance
from simtake.cell.state import State
from simtake.core.checks import check_poses, check_shape, checked_rate
from simtake.core.errors import InputError, listing
from simtake.core.pose import Pose
from simtake.core.poses import Poses
from simtake.core.series import Series, checked_times
from simtake.core.take import DEFAULT_FPS, JointPrim, Take
from simtake.physics.to_usd import specs


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class CellTake(Take):
    """A take whose stage is in temporary `folders`, which last as long as the take or any part cut from it."""

    folders: tuple[Scratch, ...]


def cell_take(scene: State, motion: CellMotion | None = None, fps: float | None = None) -> Take:
    """The take of a motion, or of the cell as it stands. Later changes to the scene do not reach it.

    Its bodies are every link, and the obstacles and cameras that can move. Its joints are named as in the robot's
    file, after `<instance>/` if there are several robots.
    """
    take, baking = _baked(scene, motion, fps)
    folder = Scratch()
    baking.grafts.save(file := folder.path / "cell.usdc")
    return replace(take, stage=file, folders=(*take.folders, folder))


def take_on_stage(scene: State, motion: CellMotion | None, fps: float) -> tuple[Take, Usd.Stage]:
    """As `cell_take`, but the stage stays in memory, and the take names none."""
    take, baking = _baked(scene, motion, fps)
    return take, baking.grafts.composed()


def _baked(scene: State, motion: CellMotion | None, fps: float | None) -> tuple[CellTake, "_Baking"]:
    rate, motion = checked_rate(DEFAULT_FPS if fps is None else fps), motion or CellMotion(np.zeros(1))
    _check(scene, motion)
    baking = _Baking(scene, motion)
    for name, place in paths.robot_places(scene.robots).items():
        baking.add_robot(scene.instance(name), place)
    baking.add_obstacles()
    scenery.add_toolpaths(baking.layer, scene.toolpaths)
    baking.add_cameras()
    return baking.take(rate), baking


class _Baking:
    """The stage and the tracks so far. A track has one frame if it is still, else all of them."""

    def __init__(self, scene: State, motion: CellMotion) -> None:
        self._scene, self._motion = scene, motion
        self.layer = Sdf.Layer.CreateAnonymous(".usdc")
        self.layer.defaultPrim = specs.define(self.layer, specs.Place(paths.WORLD), "Xform").name
        self.grafts = Grafts(self.layer)
        self._folders: list[Scratch] = []
        self._links: dict[str, list[Poses]] = {}
        self._tracks: dict[str, Poses] = {}
        self._joints: dict[str, np.ndarray] = {}
        self._joint_prims: dict[str, JointPrim] = {}
        self._properties: dict[str, Series] = {}
        self._warnings: list[str] = []

    def add_robot(self, instance: RobotInstance, place: specs.Place) -> None:
        name, robot, motion = instance.name, instance.robot, self._motion
        prims = add_robot(self.layer, place, robot, self.grafts)
        self._folders += [prims.folder] if prims.folder else []
        self._warnings += prims.warnings
        q, base = motion.joints.get(name, instance.q[None]), motion.bases.get(name, rigid.still(instance.base))
        qpos = robot.qpos_of(q)
        if name in motion.links:
            links = [rigid.column(motion.links[name], index) for index in range(len(prims.links))]
        else:
            links = link_tracks(robot.model, qpos, base)
        self._links[name] = links
        if prims.root_offset:
            self._tracks[prims.root] = rigid.compose(base, rigid.still(prims.root_offset))
        self._tracks |= zip(prims.links, links, strict=True)
        self._add_joints(instance, prims, qpos)

    def _add_joints(self, instance: RobotInstance, prims: RobotPrims, qpos: np.ndarray) -> None:
        robot, prefix = instance.robot, f"{instance.name}/" * (len(self._scene.robots) > 1)
        endings = [name.rpartition("/")[2] for name in robot.joint_ids]
        keys = endings if len(set(endings)) == len(endings) else [name.lstrip("/") for name in robot.joint_ids]
        for key, (name, joint) in zip(keys, robot.joint_ids.items(), strict=True):
            values = qpos[:, robot.model.jnt_qposadr[joint]]
            self._joints[prefix + key] = np.broadcast_to(values, len(self._motion.times))
            if name in prims.joints:
                self._joint_prims[prefix + key] = prims.joints[name]

    def add_obstacles(self) -> None:
        scene, motion = self._scene, self._motion
        shown = {name: each for name, each in scene.obstacles.items() if each.visible or name in motion.visibility}
        for name, (posed, shaped) in scenery.add_obstacles(self.layer, shown, self.grafts).items():
            if name in motion.objects:
                self._tracks[posed] = motion.objects[name]
            elif held := scene.attachments.get(name):
                self._tracks[posed] = self._riding(held, held.offset)
            elif any(above in self._tracks for above in paths.lineage(posed)):
                self._tracks[posed] = rigid.still(shown[name].pose)  # Or it would go along with its parent prim.
            if (series := motion.visibility.get(name)) is not None:
                times, values = series.times, list(series.values)
                if not len(series) or times[0] > 0:
                    times, values = np.append(0.0, times), [shown[name].visible, *values]
                tokens = ["inherited" if value else "invisible" for value in values]
                self._properties[f"{shaped}.visibility"] = Series(times, tokens, "held", "token")

    def add_cameras(self) -> None:
        for name, path in scenery.add_cameras(self.layer, self._scene.cameras).items():
            if (camera := self._scene.cameras[name]).robot:
                self._tracks[path] = self._riding(camera, camera.pose)

    def _riding(self, rider: Attachment | Camera, offset: Pose) -> Poses:
        instance = self._scene.instance(rider.robot)
        link = self._links[instance.name][instance.robot.link_index(rider.link)]
        return rigid.carried(link, offset.position, offset.wxyz)

    def take(self, fps: float) -> CellTake:
        layer, times = self.layer, np.array(self._motion.times, np.float64)
        positions, wxyzs = rigid.stacked(list(self._tracks.values()), len(times))
        add_overview(layer, positions, (each for each in self._scene.obstacles.values() if each.visible))
        layer.timeCodesPerSecond = layer.framesPerSecond = fps
        layer.pseudoRoot.SetInfo("metersPerUnit", 1.0)
        layer.pseudoRoot.SetInfo("upAxis", "Z")
        if lost := self.grafts.lost:
            self._warnings.append(
                f"{listing(lost)} has gone or changed since it was read, so what came from it has plain shapes."
            )
        return CellTake(
            paths=tuple(self._tracks),
            times=times,
            positions=positions,
            wxyzs=wxyzs,
            fps=fps,
            joints=self._joints,
            joint_prims=self._joint_prims,
            properties=self._properties,
            events=list(self._motion.events),
            warnings=list(dict.fromkeys(self._warnings)),
            folders=tuple(self._folders),
        )


def _check(scene: State, motion: CellMotion) -> None:
    times = checked_times(motion.times, "A motion's times")
    if not len(times) or times[0]:
        raise InputError(f"A motion's times must start at 0, not be {times[:3].tolist()}.")
    for name, q in motion.joints.items():
        check_shape(q.shape, (len(times), scene.instance(name).robot.dof), f"The joints of {name!r}", "frames, joints")
    for name in (*motion.objects, *motion.visibility):
        scene.obstacle(name)
    for name in (*motion.bases, *motion.links):
        scene.instance(name)
    for name, (positions, wxyzs) in (*motion.bases.items(), *motion.objects.items()):
        check_shape(positions.shape, (len(times), 3), f"The positions of {name!r}", "frames, xyz")
        check_shape(wxyzs.shape, (len(times), 4), f"The orientations of {name!r}", "frames, wxyz")
        check_poses(positions, wxyzs, partial("{!r} at frame {}".format, name))
