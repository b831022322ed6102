"""Lights, the sky, and a stand-in for the headlight.

MuJoCo's lights are factors on a surface's colour that do not fade with distance. USD's are physical. So each light
gets the power that gives the same factor where its subject is, and then all are scaled together to one exposure.
"""

import math

import mujoco
import numpy as np
from pxr import Gf, Sdf

from simtake.core.colours import linear
from simtake.geometry import transforms
from simtake.geometry.transforms import unit
from simtake.physics.compat import DIRECTIONAL_LIGHT, IMAGE_LIGHT, POINT_LIGHT, SPOT_LIGHT, light_softness, light_types
from simtake.physics.to_usd import cameras, materials, model_arrays
from simtake.physics.to_usd.prim_paths import WORLD, PrimPaths, is_tracking
from simtake.usd import specs
from simtake.usd.specs import Place, Types

_DOWN = (0.0, 0.0, -1.0)
_Y_UP_TO_Z_UP = transforms.Units(up_axis="Y").wxyzs_from_stage(transforms.IDENTITY_WXYZ)

_FILL_DIRECTIONS = transforms.rotate(
    np.array([math.cos(0.35), -math.sin(0.35), 0.0, 0.0]),
    np.array([[0, 0, -3], [0, 8**0.5, 1], [6**0.5, -(2**0.5), 1], [-(6**0.5), -(2**0.5), 1]]) / 3,
)
"""In the camera's frame, from the corners of a tetrahedron, which lights every side almost equally.

The first comes from 40 degrees above the camera, so as not to pile onto a viewer's own headlight.
"""

_EXPOSURE = 0.7
"""What all lights together multiply the best-lit colour by. It leaves some room for a viewer's own headlight."""

_MOST_GAIN = 3.0


def light_poses(data: mujoco.MjData, ids: np.ndarray) -> transforms.Poses:
    """World poses of lights, which in USD shine down -Z."""
    return data.light_xpos[ids], model_arrays.rotations_onto(_DOWN, data.light_xdir[ids])


def write_lights(
    layer: Sdf.Layer,
    model: mujoco.MjModel,
    data: mujoco.MjData,
    paths: PrimPaths,
    files: materials.TextureFiles,
    gain: float | None = None,
) -> float:
    """Write the model's lights, its sky, and lights that make up for the headlight and the ambient light.

    Returns the `gain` that all were scaled by. Unless one is given, it is that which exposes the scene well.
    """
    own = _ModelLights(model, data, paths)
    sky = _write_sky(layer, model, paths, files)
    ambient, headlight = _headlight(model, own.on)
    around = linear(ambient + headlight / 2)  # The view may move, so half of the headlight comes from all round.
    ahead, around = linear(ambient + headlight) - around, np.maximum(around - sky, 0)
    exposure = _EXPOSURE if own.on.any() else 0.6 * _EXPOSURE  # Nothing but a viewer's headlight over again.
    gain = gain or min(_MOST_GAIN, max(exposure - sky, 0.2) / max((around + ahead).max() + own.peak(), 1e-6))
    _write_fill(layer, model, paths, gain * around, gain * ahead)
    positions, wxyzs = model.light_pos.copy(), model_arrays.rotations_onto(_DOWN, model.light_dir)
    free = np.flatnonzero(is_tracking(model, "light"))
    positions[free], wxyzs[free] = light_poses(data, free)
    for light, place in enumerate(paths.places["light"]):
        if own.types[light] == IMAGE_LIGHT:
            prim = _dome(layer, place, int(model.light_texid[light]), files)[0]
            specs.pose(prim, positions[light], _Y_UP_TO_Z_UP)
        else:
            prim = own.write(layer, place, light, gain)
            specs.pose(prim, positions[light], wxyzs[light])
        if not own.on[light]:
            specs.attribute(prim, "visibility", Types.Token, "invisible")
    return gain


class _ModelLights:
    """The model's own lights, each with the distance to its subject and the colour that arrives there."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData, paths: PrimPaths) -> None:
        self._model, self._data = model, data
        self.types = light_types(model)
        self.on = model.light_active.astype(bool)
        envs = [paths.environment(place) for place in paths.places["light"]]
        suns: dict[bytes, str] = {}
        for light in np.flatnonzero(self.on & (self.types == DIRECTIONAL_LIGHT)).tolist():
            # Each copy of a scene brings its own sun, and each of those shines on all of them.
            sun = data.light_xdir[light].round(6).tobytes() + model.light_diffuse[light].tobytes()
            self.on[light] = suns.setdefault(sun, envs[light]) == envs[light]
        self._local = np.isin(self.types, [SPOT_LIGHT, POINT_LIGHT])
        self._distances = np.ones(model.nlight)
        if self._local.any():
            geom_envs = np.array([paths.environment(place) for place in paths.places["geom"]], str)
            for light in np.flatnonzero(self._local).tolist():
                self._distances[light] = self._throw(light, (geom_envs == envs[light]) | (not envs[light]))
        fading = transforms.dot(model.light_attenuation, self._distances[:, None] ** np.arange(3))
        self._colours = model.light_diffuse / np.where(self._local & (fading > 0), fading, 1)[:, None]

    def _throw(self, light: int, nearby: np.ndarray) -> float:
        """The distance to a light's subject: the nearer of the geoms, except those that carry it."""
        body = self._model.light_bodyid[light]
        subjects = self._data.geom_xpos[nearby & ((self._model.geom_bodyid != body) | (body == 0))]
        distances = np.linalg.norm(subjects - self._data.light_xpos[light], axis=1)
        distances = distances[distances > 1e-6]
        return float(np.quantile(distances, 0.25)) if len(distances) else float(self._model.stat.extent)

    def peak(self) -> float:
        """The most light on a surface that faces one of the lights, where that light's subject is."""
        lit = self.on & (self.types != IMAGE_LIGHT)
        local, distances, types = self._local[lit], self._distances[lit], self.types[lit]
        origins, beams = self._data.light_xpos[lit], self._data.light_xdir[lit]
        spots = np.where(local[:, None], origins + distances[:, None] * beams, self._model.stat.center)
        rays = np.where(local[:, None], spots[:, None] - origins, beams)  # (surface, light, 3)
        falloff = distances**2 / np.maximum(transforms.dot(rays, rays), distances**2)
        rays = unit(rays)
        within = (types != SPOT_LIGHT) | (
            transforms.dot(rays, beams) >= np.cos(np.radians(self._model.light_cutoff[lit]))
        )
        shares = np.maximum(transforms.dot(rays, beams[:, None]), 0) * falloff * within
        return float((shares @ self._colours[lit]).max(initial=0))

    def write(self, layer: Sdf.Layer, place: Place, light: int, gain: float) -> Sdf.PrimSpec:
        """Define a directional, spot or point light."""
        model, colour, shadows = self._model, gain * self._colours[light], bool(self._model.light_castshadow[light])
        spot = self.types[light] == SPOT_LIGHT
        type_name = "SphereLight" if self._local[light] else "DistantLight"
        prim = _light(layer, place, type_name, colour * self._distances[light] ** 2, shadows, shaped=spot)
        glint = model.light_specular[light].max() / max(model.light_diffuse[light].max(), 1e-6)
        specs.attribute(prim, "inputs:specular", Types.Float, min(float(glint), 1.0))
        if self._local[light]:
            specs.attribute(prim, "inputs:radius", Types.Float, max(float(model.light_bulbradius[light]), 1e-3))
        if spot:
            specs.attribute(prim, "inputs:shaping:cone:angle", Types.Float, float(model.light_cutoff[light]))
            specs.attribute(prim, "inputs:shaping:cone:softness", Types.Float, light_softness(model, light))
            specs.attribute(prim, "inputs:shaping:focus", Types.Float, float(model.light_exponent[light]))
        return prim


def _headlight(model: mujoco.MjModel, on: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The ambient and the headlight's colour. A model with no light at all keeps its headlight, to be seen by."""
    ambient, headlight = model.light_ambient[on].sum(axis=0), model.vis.headlight
    if headlight.active or not on.any():
        return ambient + headlight.ambient, headlight.diffuse
    return ambient, np.zeros(3)


def _light(
    layer: Sdf.Layer, place: Place, type_name: str, colour: np.ndarray, shadows: bool, *, shaped: bool = False
) -> Sdf.PrimSpec:
    """Define a light. It makes a white surface that faces it, a metre away, `colour`."""
    prim = specs.define(layer, place, type_name, ["ShadowAPI", "ShapingAPI"] if shaped else ["ShadowAPI"])
    strength = float(colour.max())
    specs.attribute(prim, "inputs:color", Types.Color3f, Gf.Vec3f(*(colour / (strength or 1)).tolist()))
    specs.attribute(prim, "inputs:intensity", Types.Float, math.pi * strength)
    specs.attribute(prim, "inputs:normalize", Types.Bool, True)
    specs.attribute(prim, "inputs:shadow:enable", Types.Bool, shadows)
    return prim


def _write_fill(
    layer: Sdf.Layer, model: mujoco.MjModel, paths: PrimPaths, around: np.ndarray, ahead: np.ndarray
) -> None:
    colours = {"front": around + ahead, "below": around, "left": around, "right": around}
    if not colours["front"].any():
        return
    group = paths.claim(WORLD, "Headlight")
    specs.pose(specs.define(layer, group, "Xform"), *cameras.opening_view(model))
    for (name, colour), wxyz in zip(colours.items(), model_arrays.rotations_onto(_DOWN, _FILL_DIRECTIONS), strict=True):
        if colour.any():
            prim = _light(layer, paths.claim(group.path, name), "DistantLight", colour, shadows=False)
            specs.attribute(prim, "inputs:specular", Types.Float, 0.3 if name == "front" else 0.0)
            specs.pose(prim, np.zeros(3), wxyz)


def _write_sky(layer: Sdf.Layer, model: mujoco.MjModel, paths: PrimPaths, files: materials.TextureFiles) -> float:
    """Write the first skybox, if any, as a dome light. Returns how much light it gives."""
    skies = np.flatnonzero(model.tex_type == int(mujoco.mjtTexture.mjTEXTURE_SKYBOX))
    if not len(skies):
        return 0.0
    prim, brightness = _dome(layer, paths.claim(WORLD, "Sky"), int(skies[0]), files)
    specs.pose(prim, np.zeros(3), _Y_UP_TO_Z_UP)
    return brightness


def _dome(layer: Sdf.Layer, place: Place, texture: int, files: materials.TextureFiles) -> tuple[Sdf.PrimSpec, float]:
    """Define a dome light that shows a texture, or white for -1. Also returns its mean brightness."""
    prim = specs.define(layer, place, "DomeLight")
    if texture < 0:
        return prim, 1.0
    file, brightness = files.sky(texture)
    specs.attribute(prim, "inputs:texture:file", Types.Asset, Sdf.AssetPath(file))
    specs.attribute(prim, "inputs:texture:format", Types.Token, "latlong")
    return prim, brightness
