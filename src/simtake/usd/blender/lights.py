"""A camera that frames the motion, for a scene that has none, and lights that expose the subject well in Blender.

Authors differ a thousandfold on what an intensity means, and Blender takes them as they come. So the light that each
one throws on the subject is worked out, and set again in Blender's terms.
"""

import math

import numpy as np
from pxr import Gf, Usd, UsdGeom, UsdLux

from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.geometry import transforms
from simtake.geometry.transforms import aimed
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
    wxyz = transforms.aimed(_AZIMUTH, _ELEVATION)
    seen = transforms.rotate(transforms.conjugate(wxyz), subject)
    middle = (seen.min(axis=0) + seen.max(axis=0)) / 2
    offsets = seen - middle
    slopes = _FILM / 2 / _FOCAL_LENGTH / _MARGIN
    distance = float((offsets[:, 2:] + np.abs(offsets[:, :2]) / slopes).max())
    camera = UsdGeom.Camera(scene.define("Camera", "Camera"))
    place(scene, camera.GetPrim(), transforms.rotate(wxyz, middle + np.array([0, 0, distance])), wxyz)
    unit = scene.units.meters_per_unit
    lens_unit = unit / 10
    camera.CreateFocalLengthAttr(_FOCAL_LENGTH / lens_unit)
    camera.CreateHorizontalApertureAttr(_FILM[0] / lens_unit)
    camera.CreateVerticalApertureAttr(_FILM[1] / lens_unit)
    camera.CreateClippingRangeAttr(Gf.Vec2f(distance / 100 / unit, distance * 1000 / unit))


_WHITE = math.pi
"""The irradiance under which a white surface that faces the light is white."""
_LEAST, _MOST = _WHITE, 2 * _WHITE
_SUN_GAIN = 4.0
"""Blender multiplies a distant light's intensity by this."""
_SUNS = {"Key": (-10, 50, 0.8, 8.0), "Fill": (100, 25, 0.15, 60.0), "Back": (200, 35, 0.15, 60.0)}
"""Azimuth, elevation, share of white, and width in degrees."""
_SKY = 0.15
_DOMES = ("DomeLight", "DomeLight_1")
_LOCAL = ("SphereLight", "CylinderLight", "RectLight", "DiskLight")


def adapt_lights(scene: Scene, subject: np.ndarray) -> None:
    """Bring the scene's lights to an exposure that Blender shows well, or add some."""
    lights = [prim for prim in scene.drawn if prim.GetTypeName() in ("DistantLight", *_DOMES, *_LOCAL)]
    middle = (subject.min(axis=0) + subject.max(axis=0)) / 2
    nearest = float(np.linalg.norm(np.ptp(subject, axis=0))) / 4
    reaches = [_reach(scene, prim, middle, nearest) for prim in lights]
    given = np.array([_intensity(scene, prim) * reach for prim, reach in zip(lights, reaches, strict=True)])
    wanted = np.minimum(given, _WHITE)
    # A sky alone gives no shadows, and nothing at all in a scene that has no world.
    if not any(share > 0 and prim.GetTypeName() not in _DOMES for prim, share in zip(lights, given, strict=True)):
        _add_lights(scene, sky=not given.any())
        wanted *= min(1.0, _SKY * _WHITE / (wanted.sum() or 1.0))
    else:
        wanted *= np.clip(wanted.sum(), _LEAST, _MOST) / wanted.sum()
    for prim, reach, irradiance in zip(lights, reaches, wanted.tolist(), strict=True):
        _set_intensity(scene, prim, irradiance / reach)
    changed = [
        prim.GetPath() for prim, old, new in zip(lights, given, wanted, strict=True) if not old / 4 <= new <= old * 4
    ]
    if changed:
        warn(f"These lights would be far too bright or too dim in Blender, and are adjusted: {listing(changed, 3)}.")


def _add_lights(scene: Scene, sky: bool) -> None:
    for name, (azimuth, elevation, share, angle) in _SUNS.items():
        sun = UsdLux.DistantLight(scene.define(name, "DistantLight"))
        place(scene, sun.GetPrim(), np.zeros(3), aimed(azimuth, elevation))
        sun.CreateAngleAttr(angle)
        _set_intensity(scene, sun.GetPrim(), share * _WHITE)
    if sky:
        dome = UsdLux.DomeLight(scene.define("Sky", "DomeLight"))
        dome.CreateColorAttr(Gf.Vec3f(0.85, 0.92, 1.0))
        dome.CreateIntensityAttr(_SKY)


def _value(prim: Usd.Prim, name: str) -> float:
    """An input at the start. Stages from before 2021 name it without the `inputs:`."""
    new, old = prim.GetAttribute(f"inputs:{name}"), prim.GetAttribute(name)
    return float((old if old and old.HasAuthoredValue() and not new.HasAuthoredValue() else new).Get(0) or 0)


def _intensity(scene: Scene, prim: Usd.Prim) -> float:
    """The intensity that the light would have if it were normalized, with its exposure included."""
    intensity, kind = max(_value(prim, "intensity"), 0) * 2 ** _value(prim, "exposure"), prim.GetTypeName()
    if kind in _DOMES or _value(prim, "normalize"):
        return intensity
    if kind == "DistantLight":
        return intensity * (math.pi * math.sin(math.radians(min(_value(prim, "angle"), 180)) / 2) ** 2 or 1)
    if kind == "RectLight":
        area = _value(prim, "width") * _value(prim, "height")
    elif kind == "CylinderLight":
        area = 2 * math.pi * _value(prim, "radius") * _value(prim, "length")
    else:
        area = (4 if kind == "SphereLight" else 1) * math.pi * _value(prim, "radius") ** 2
    return intensity * (area * _metres(scene, prim) ** 2 or 1)


def _reach(scene: Scene, prim: Usd.Prim, middle: np.ndarray, nearest: float) -> float:
    """The irradiance at the subject for a normalized intensity of 1."""
    kind = prim.GetTypeName()
    if kind not in _LOCAL:
        return math.pi if kind in _DOMES else 1.0
    origin = np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(0).ExtractTranslation())
    distance = max(float(np.linalg.norm(scene.units.positions_from_stage(origin) - middle)), nearest)
    return (1.0 if kind in ("RectLight", "DiskLight") else 0.25) / distance**2


def _metres(scene: Scene, prim: Usd.Prim) -> float:
    """The length of one of the prim's own units."""
    scale = abs(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(0).GetDeterminant3()) ** (1 / 3)
    return float(scale * scene.units.meters_per_unit)


def _set_intensity(scene: Scene, prim: Usd.Prim, intensity: float) -> None:
    kind = prim.GetTypeName()
    values = {"intensity": intensity / (_SUN_GAIN if kind == "DistantLight" else 1), "exposure": 0.0}
    if kind not in _DOMES:
        values["normalize"] = True
    if kind in ("SphereLight", "CylinderLight"):  # Blender does not scale a point light's radius.
        values["radius"] = _value(prim, "radius") * _metres(scene, prim)
    for name, value in values.items():
        attribute = prim.GetAttribute(f"inputs:{name}")
        attribute.Clear()
        attribute.Set(value)
