"""A model's cameras, and the view that MuJoCo's viewer opens with."""

import math

import mujoco
import numpy as np
from pxr import Gf, Sdf

from simtake.geometry import transforms
from simtake.physics import compat
from simtake.physics.to_usd.prim_paths import WORLD, PrimPaths, is_tracking
from simtake.usd import specs
from simtake.usd.specs import Types

OPENING_VIEW = "main_cam"

_LENS_UNITS_PER_METRE = 10
"""USD measures lenses and film in tenths of the stage's unit."""

_FILM_HEIGHT = 0.024


def camera_poses(data: mujoco.MjData, ids: np.ndarray) -> transforms.Poses:
    """World poses of cameras. In both MuJoCo and USD they look down -Z with +Y up."""
    return data.cam_xpos[ids], transforms.wxyzs_of(data.cam_xmat[ids].reshape(-1, 3, 3).swapaxes(1, 2))


def write_cameras(layer: Sdf.Layer, model: mujoco.MjModel, data: mujoco.MjData, paths: PrimPaths) -> str:
    """Write every camera, and `main_cam`, which OpenUSD's tools look through by default. Returns its path."""
    positions, wxyzs = model.cam_pos.copy(), model.cam_quat.copy()
    free = np.flatnonzero(is_tracking(model, "cam"))
    positions[free], wxyzs[free] = camera_poses(data, free)
    view = model.vis.global_
    for camera, place in enumerate(paths.places["cam"]):
        prim = specs.define(layer, place, "Camera")
        specs.pose(prim, positions[camera], wxyzs[camera])
        width, height = model.cam_resolution[camera].tolist()
        aspect = width / height if min(width, height) > 1 else view.offwidth / view.offheight
        orthographic = compat.orthographic_cameras(model)[camera]
        if model.cam_sensorsize[camera].all() and not orthographic:
            lens = _calibrated_lens(model, data, camera)
        else:
            lens = _lens(float(model.cam_fovy[camera]), aspect, orthographic)
        _write_optics(prim, model, lens, orthographic)
    prim = specs.define(layer, paths.claim(WORLD, OPENING_VIEW), "Camera")
    specs.pose(prim, *opening_view(model))
    _write_optics(prim, model, _lens(view.fovy, view.offwidth / view.offheight, view.orthographic), view.orthographic)
    return str(prim.path)


def opening_view(model: mujoco.MjModel) -> transforms.Poses:
    """The pose of MuJoCo's free camera before anyone moves it."""
    camera = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, camera)
    wxyz = transforms.aimed(camera.azimuth - 90, -camera.elevation)
    return camera.lookat + transforms.rotate(wxyz, np.array([0, 0, camera.distance])), wxyz


def _lens(fovy: float, aspect: float, orthographic: bool) -> dict[str, float]:
    """Camera attributes, in metres, for a field of view in degrees; an orthographic one is in metres itself."""
    height = fovy if orthographic else _FILM_HEIGHT
    lens = {"horizontalAperture": height * aspect, "verticalAperture": height}
    return lens if orthographic else {**lens, "focalLength": height / 2 / math.tan(math.radians(fovy) / 2)}


def _calibrated_lens(model: mujoco.MjModel, data: mujoco.MjData, camera: int) -> dict[str, float]:
    """USD has one focal length where MuJoCo has two, so the film's width makes up the difference."""
    focal_x, focal_y, principal_x, _ = model.cam_intrinsic[camera].tolist()
    sensor = model.cam_sensorsize[camera].tolist()
    # Versions of MuJoCo differ on which way the principal point's y runs, so ask this one.
    view, scene = mujoco.MjvCamera(), mujoco.MjvScene(model, 0)
    view.type, view.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, camera
    mujoco.mjv_updateCamera(model, data, view, scene)
    eye = scene.camera[0]
    stretch = focal_y / focal_x
    return {
        "focalLength": focal_y,
        "horizontalAperture": sensor[0] * stretch,
        "verticalAperture": sensor[1],
        "horizontalApertureOffset": principal_x * stretch,
        "verticalApertureOffset": focal_y * (eye.frustum_top + eye.frustum_bottom) / (2 * eye.frustum_near),
    }


def _write_optics(prim: Sdf.PrimSpec, model: mujoco.MjModel, lens: dict[str, float], orthographic: bool) -> None:
    specs.attribute(prim, "projection", Types.Token, "orthographic" if orthographic else "perspective")
    for name, metres in lens.items():
        specs.attribute(prim, name, Types.Float, metres * _LENS_UNITS_PER_METRE)
    clipping = Gf.Vec2f(model.vis.map.znear * model.stat.extent, model.vis.map.zfar * model.stat.extent)
    specs.attribute(prim, "clippingRange", Types.Float2, clipping)
