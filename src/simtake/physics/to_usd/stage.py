"""A model's stage: writing its bodies and joints, and reading the values that animate it at each frame."""

import math
from functools import partial
from pathlib import Path

import mujoco
import numpy as np
from pxr import Gf, Sdf, Tf

from simtake.core.diagnostics import warn_all
from simtake.core.errors import WriteError, listing
from simtake.core.files import atomic
from simtake.core.take import JointPrim
from simtake.geometry import transforms
from simtake.geometry.transforms import NEAR, Poses, Units
from simtake.physics.compat import distorted_cameras
from simtake.physics.kinematics import HINGE, SLIDE, run_kinematics
from simtake.physics.names import free_name
from simtake.physics.to_usd.cameras import camera_poses, write_cameras
from simtake.physics.to_usd.deformables import Deformables
from simtake.physics.to_usd.geoms import drawable, write_geoms
from simtake.physics.to_usd.lights import light_poses, write_lights
from simtake.physics.to_usd.materials import Materials, TextureFiles
from simtake.physics.to_usd.model_arrays import element_labels, is_shown, rotations_onto
from simtake.physics.to_usd.prim_paths import WORLD, PrimPaths, is_tracking
from simtake.physics.to_usd.tendons import is_spatial
from simtake.usd import specs
from simtake.usd.specs import Types

_RATE = 60.0


class ModelStage:
    """Ties a model to the stage that was written for it.

    Attributes:
        paths: The prims whose world pose is recorded: every body but the world, by id, then the cameras and the
            lights that track or aim at something. No ancestor of these prims has a transform.
        body_ids: The bodies that `paths` starts with.
        joint_ids: The hinges and slides.
        joints: In the same order, each one's name, or `joint_<id>` if it has none, and its prim.
        units: The units of the stage, in which `poses` answers: metres, with Z up.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        paths: PrimPaths,
        joint_ids: np.ndarray,
        joints: dict[str, JointPrim],
        deformables: Deformables,
        data: mujoco.MjData,
    ) -> None:
        self.body_ids = np.arange(1, model.nbody)
        self.joint_ids = joint_ids
        self.joints = joints
        self.units = Units()
        self._model = model
        self._deformables = deformables
        self._far = {path for path, each in deformables.values(data).items() if np.abs(each["extent"]).max() >= NEAR}
        self._cameras, self._lights = (
            np.flatnonzero(is_tracking(model, "cam")),
            np.flatnonzero(is_tracking(model, "light")),
        )
        recorded = {"body": self.body_ids, "cam": self._cameras, "light": self._lights}
        self.paths = tuple(paths.places[kind][index].path for kind, ids in recorded.items() for index in ids)

    def update(self, data: mujoco.MjData) -> None:
        """Run the kinematics that the stage needs on a scratch `data` whose `qpos` and mocap poses were just set."""
        run_kinematics(self._model, data, optics=len(self.paths) > len(self.body_ids))

    def poses(self, data: mujoco.MjData) -> Poses:
        """World positions (B, 3) and `wxyz` orientations (B, 4) of `paths`, after `update`. The arrays are new."""
        parts = [(data.xpos[1:], data.xquat[1:])]
        if len(self._cameras):
            parts.append(camera_poses(data, self._cameras))
        if len(self._lights):
            parts.append(light_poses(data, self._lights))
        positions, wxyzs = zip(*parts, strict=True)
        return np.concatenate(positions), np.concatenate(wxyzs)

    def deformed(self, data: mujoco.MjData) -> dict[str, np.ndarray]:
        """By attribute path, the float32 (N, 3) points, extents and normals of flexes, skins and tendons.

        USD has no float64 points, so one that starts far from the origin gets a translation, and points relative to it.
        """
        found = {}
        for path, values in self._deformables.values(data).items():
            if path in self._far:
                centre = found[f"{path}.xformOp:translate"] = values["extent"].mean(axis=0)
                values |= {name: values[name] - centre for name in ("points", "extent")}
            found |= {f"{path}.{name}": each.astype(np.float32) for name, each in values.items()}
        return found


def write_model_stage(
    model: mujoco.MjModel, data: mujoco.MjData, path: Path, assets: Path, *, tendons: bool = True
) -> ModelStage:
    """Write a still stage of a model, in metres with Z up and physics off.

    Args:
        model: The model, which is only read.
        data: The pose to write. Kinematics are run on it, so pass a copy of one that is being simulated.
        path: The stage's file, which is replaced if it exists.
        assets: The folder whose `textures/` gets the images, if there are any.
        tendons: False hides them, for takes of poses alone, in which they would stay behind as the bodies move.

    Raises:
        WriteError: The stage or a texture could not be written.
    """
    run_kinematics(model, data, optics=True)
    paths, files = PrimPaths(model), TextureFiles(model, path, assets)
    layer = Sdf.Layer.CreateAnonymous(".usdc")
    materials, deformables = Materials(layer, model, paths, files), Deformables(model, paths)
    with Sdf.ChangeBlock():
        write_bodies(layer, data, paths)
        write_geoms(layer, model, data, paths, materials)
        untextured = deformables.write(layer, data, materials)
        hidden = is_spatial(model) & is_shown(model, "tendon") & (not tendons)
        for tendon in np.flatnonzero(hidden):
            specs.hide(layer.GetPrimAtPath(paths.places["tendon"][tendon].path))
        joint_ids, joints = _write_joints(layer, model, paths)
        write_cameras(layer, model, data, paths)
        write_lights(layer, model, data, paths, files)
    _export(layer, path)
    _warn_of_omissions(model, untextured, hidden)
    return ModelStage(model, paths, joint_ids, joints, deformables, data)


def write_bodies(layer: Sdf.Layer, data: mujoco.MjData, paths: PrimPaths) -> None:
    """Start an empty layer: its metadata, `/World`, the environments and the bodies."""
    world = specs.define(layer, specs.Place(WORLD), "Xform")
    world.kind = "component"
    layer.defaultPrim = world.name
    layer.timeCodesPerSecond = layer.framesPerSecond = _RATE
    layer.pseudoRoot.SetInfo("metersPerUnit", 1.0)
    layer.pseudoRoot.SetInfo("upAxis", "Z")
    for place in paths.groups:
        specs.define(layer, place, "Xform")
    for place, position, wxyz in zip(paths.places["body"][1:], data.xpos[1:], data.xquat[1:], strict=True):
        specs.pose(specs.define(layer, place, "Xform"), position, wxyz)


def _export(layer: Sdf.Layer, path: Path) -> None:
    with atomic(path) as draft:
        try:
            if layer.Export(str(draft)):
                return
            reason = "OpenUSD gave no reason"
        except Tf.ErrorException as error:
            reason = error.args[0].commentary.strip().rstrip(".")
        raise WriteError(f"Cannot write {path}: {reason}. Check that the disk has free space.")


def _write_joints(layer: Sdf.Layer, model: mujoco.MjModel, paths: PrimPaths) -> tuple[np.ndarray, dict[str, JointPrim]]:
    """Write each hinge and slide under its body. Returns their ids and, in that order, their prims by name.

    The prims are Scopes with UsdPhysics' attributes, and the joint type in `customData`. OpenUSD's validators reject a
    real joint, even a disabled one, unless one of its bodies is an enabled rigid body, and this stage has physics off.
    """
    ids = np.flatnonzero(np.isin(model.jnt_type, [HINGE, SLIDE]))
    frames = [[part.tolist() for part in frame] for frame in _frames(model, ids)]
    bodies, places = paths.places["body"], paths.places["jnt"]
    taken = {place.label for place in places}
    prims = {}
    for row, joint in enumerate(ids.tolist()):
        name = places[joint].label or free_name(f"joint_{joint}", taken)
        hinge, body = model.jnt_type[joint] == HINGE, model.jnt_bodyid[joint]
        type_name = "PhysicsRevoluteJoint" if hinge else "PhysicsPrismaticJoint"
        prim = specs.define(layer, places[joint]._replace(label=name), "Scope")
        prim.SetInfo("customData", {"simtake": {"jointType": type_name}})
        specs.attribute(prim, "physics:jointEnabled", Types.Bool, False)
        specs.uniform(prim, "physics:axis", Types.Token, "X")
        for side, (owner, (positions, wxyzs)) in enumerate(zip((model.body_parentid[body], body), frames, strict=True)):
            if owner:
                specs.relate(prim, f"physics:body{side}", bodies[owner].path)
            specs.attribute(prim, f"physics:localPos{side}", Types.Point3f, Gf.Vec3f(*positions[row]))
            specs.attribute(prim, f"physics:localRot{side}", Types.Quatf, Gf.Quatf(*wxyzs[row]))
        if model.jnt_limited[joint]:
            for limit, value in zip(("lower", "upper"), model.jnt_range[joint].tolist(), strict=True):
                specs.attribute(prim, f"physics:{limit}Limit", Types.Float, math.degrees(value) if hinge else value)
        prims[name] = JointPrim(places[joint].path, "angular" if hinge else "linear")
    return ids, prims


def _frames(model: mujoco.MjModel, ids: np.ndarray) -> tuple[transforms.Poses, transforms.Poses]:
    """Each joint's frame, with X along its axis, in the parent body and in its own. They meet where `qpos` is 0."""
    bodies, axes, anchors = model.jnt_bodyid[ids], model.jnt_axis[ids], model.jnt_pos[ids]
    rotations = rotations_onto((1.0, 0.0, 0.0), axes)
    back = -model.qpos0[model.jnt_qposadr[ids]][:, None]  # A model is drawn with each joint at its `ref`.
    hinges = (model.jnt_type[ids] == HINGE)[:, None]
    unwound = np.where(hinges, np.hstack([np.cos(back / 2), np.sin(back / 2) * axes]), transforms.IDENTITY_WXYZ)
    origins = model.body_pos[bodies] + transforms.rotate(model.body_quat[bodies], anchors + ~hinges * back * axes)
    in_parent = transforms.multiply(model.body_quat[bodies], transforms.multiply(unwound, rotations))
    return (origins, in_parent), (anchors, rotations)


def _warn_of_omissions(model: mujoco.MjModel, untextured: list[str], tendons: np.ndarray) -> None:
    """A warning for each kind of thing that is missing. `untextured` names the deformables that lost a texture."""
    geoms = ~drawable(model, "geom") & is_shown(model, "geom")
    cameras, flexes = distorted_cameras(model), _has_several_materials(model)
    labels = partial(element_labels, model)
    kinds = {
        "Tendons are drawn only in a recording of MuJoCo's own steps": labels("tendon", tendons),
        "Geoms that have no mesh to draw are left out of the stage": labels("geom", geoms),
        "USD cameras have no fisheye or distortion, so these are plain pinholes": labels("cam", cameras),
        "Flexes with several materials are drawn in their first": labels("flex", flexes),
        "A flex, skin or tendon needs a 2D texture and texture coordinates, so these have a plain colour": untextured,
    }
    warn_all(f"{problem}: {listing(names)}." for problem, names in kinds.items() if names)


def _has_several_materials(model: mujoco.MjModel) -> np.ndarray:
    if len(model.flex_matid) == model.nflex:
        return np.zeros(model.nflex, bool)
    return np.array([np.ptp(ids) > 0 for ids in np.split(model.flex_matid, model.flex_elemadr[1:])])
