"""What a scene has besides its assets: a floor, lights and a camera."""

import mujoco
import numpy as np

from simtake.core.poses import wxyzs_of
from simtake.layouts.specs.types import Vector

FLOOR = "simtake/floor"
CAMERA = "overview"

_FOVY = 40
_FROM = np.array([0.78, -0.42, 0.56])


def add_floor(spec: mujoco.MjSpec, height: float) -> mujoco.MjsGeom:
    """An endless plane."""
    spec.add_material(name=FLOOR, rgba=(0.62, 0.65, 0.7, 1), specular=0)
    plane = mujoco.mjtGeom.mjGEOM_PLANE
    return spec.worldbody.add_geom(name=FLOOR, type=plane, size=(0, 0, 1), pos=(0, 0, height), material=FLOOR)


def add_view(spec: mujoco.MjSpec, low: np.ndarray, high: np.ndarray, viewer: tuple[Vector, Vector] | None) -> None:
    """Lights and a camera for the box between two corners."""
    centre, radius = (low + high) / 2, max(float(np.linalg.norm(high - low)) / 2, 0.3)
    centre[2] += (high[2] - low[2]) / 10
    _add_lights(spec, centre, radius)
    _add_camera(spec, centre, 0.8 * radius, viewer)


def _add_lights(spec: mujoco.MjSpec, centre: np.ndarray, radius: float) -> None:
    """A sky, a sun that casts shadows, and a weaker light from the other side."""
    sky = {"type": mujoco.mjtTexture.mjTEXTURE_SKYBOX, "builtin": mujoco.mjtBuiltin.mjBUILTIN_GRADIENT}
    spec.add_texture(name="simtake/sky", rgb1=(0.8, 0.86, 0.94), rgb2=(0.62, 0.65, 0.7), width=32, height=192, **sky)
    for name, towards, strength in (("sun", (-0.3, -0.35, -1), 0.5), ("fill", (0.4, 0.7, -0.6), 0.18)):
        light = spec.worldbody.add_light(name=f"simtake/{name}", pos=centre - 2 * radius * np.array(towards))
        light.dir, light.diffuse, light.specular = towards, [strength] * 3, [strength / 3] * 3
        light.castshadow = name == "sun"
        if hasattr(light, "directional"):
            light.directional = True
        else:
            light.type = mujoco.mjtLightType.mjLIGHT_DIRECTIONAL
    spec.visual.headlight.ambient, spec.visual.headlight.diffuse = [0.28] * 3, [0.25] * 3
    spec.visual.headlight.specular = [0, 0, 0]
    spec.stat.center, spec.stat.extent = centre, 2 * radius
    spec.visual.map.shadowclip = 2  # The floor is speckled past the edge of the shadow map.


def _add_camera(spec: mujoco.MjSpec, centre: np.ndarray, radius: float, viewer: tuple[Vector, Vector] | None) -> None:
    """The camera `overview`, which is `viewer` or else takes in a sphere. It becomes the free camera's start too."""
    eye, target = np.array(viewer or (centre + _FROM * radius / np.sin(np.radians(_FOVY / 2)), centre))
    back = (eye - target) / (np.linalg.norm(eye - target) or 1) if (eye != target).any() else np.array([0.0, 0, 1])
    right = np.cross([0, 0, 1], back) if back[:2].any() else np.array([1.0, 0, 0])
    right /= np.linalg.norm(right)
    wxyz = wxyzs_of(np.array([right, np.cross(back, right), back]))
    spec.worldbody.add_camera(name=CAMERA, pos=eye, quat=wxyz, fovy=_FOVY)
    spec.visual.global_.azimuth = np.degrees(np.arctan2(-back[1], -back[0]))
    spec.visual.global_.elevation = -np.degrees(np.arcsin(back[2]))
    spec.visual.global_.offwidth, spec.visual.global_.offheight = 1920, 1080
