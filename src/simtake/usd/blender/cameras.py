"""A camera that frames the motion, for a scene that has none."""

import numpy as np
from pxr import Gf, Usd, UsdGeom

from simtake.core import poses
from simtake.usd.blender.scene import Scene

_FOCAL_LENGTH = 0.05
_FILM = np.array([0.036, 0.02025])
"""Metres. It has the shape of a new Blender scene's picture."""
_MARGIN = 1.3
_AZIMUTH, _ELEVATION = 35.0, 22.0


def place(scene: Scene, prim: Usd.Prim, position: np.ndarray, wxyz: np.ndarray) -> None:
    """Give a new prim a pose that is in metres with Z up."""
    xformable = UsdGeom.Xformable(prim)
    xformable.AddTranslateOp().Set(Gf.Vec3d(*scene.units.positions_to_stage(position).tolist()))
    xformable.AddOrientOp(UsdGeom.XformOp.PrecisionDouble).Set(Gf.Quatd(*scene.units.wxyzs_to_stage(wxyz).tolist()))


def add_camera(scene: Scene, subject: np.ndarray) -> None:
    """Add a still camera that has all of the (N, 3) points `subject` in view."""
    if any(prim.IsA(UsdGeom.Camera) for prim in scene.drawn):
        return
    wxyz = poses.aimed(_AZIMUTH, _ELEVATION)
    seen = poses.rotate(poses.conjugate(wxyz), subject)
    middle = (seen.min(axis=0) + seen.max(axis=0)) / 2
    offsets = seen - middle
    slopes = _FILM / 2 / _FOCAL_LENGTH / _MARGIN
    distance = float((offsets[:, 2:] + np.abs(offsets[:, :2]) / slopes).max())
    camera = UsdGeom.Camera(scene.define("Camera", "Camera"))
    place(scene, camera.GetPrim(), poses.rotate(wxyz, middle + np.array([0, 0, distance])), wxyz)
    unit = scene.units.meters_per_unit
    lens_unit = unit / 10
    camera.CreateFocalLengthAttr(_FOCAL_LENGTH / lens_unit)
    camera.CreateHorizontalApertureAttr(_FILM[0] / lens_unit)
    camera.CreateVerticalApertureAttr(_FILM[1] / lens_unit)
    camera.CreateClippingRangeAttr(Gf.Vec2f(distance / 100 / unit, distance * 1000 / unit))
