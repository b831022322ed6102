"""USD's primitives (cubes, planes, spheres, cones, cylinders and capsules) as quads."""

import numpy as np
from pxr import Usd

from simtake.geometry.primitives import CUBE_CORNERS, CUBE_FACES, revolved_quads

_SIDES = 48
_ARC = np.linspace(0, np.pi / 2, 13)
SIZES = ("size", "radius", "radiusTop", "radiusBottom", "height", "width", "length")
PRIMITIVES = ("Cube", "Plane", "Sphere", "Cone", "Cylinder", "Cylinder_1", "Capsule", "Capsule_1")
_AXES = {"X": [2, 0, 1], "Y": [1, 2, 0], "Z": [0, 1, 2]}


def primitive_quads(prim: Usd.Prim, code: Usd.TimeCode | float) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 3) points and (F, 4) quads of one of the `PRIMITIVES`."""
    kind, own = prim.GetTypeName(), prim.GetPrimDefinition().GetPropertyNames()
    sizes = {name: prim.GetAttribute(name).Get(code) or 0.0 for name in SIZES if name in own}
    axis = _AXES.get(prim.GetAttribute("axis").Get() if "axis" in own else "Z", _AXES["Z"])
    if kind == "Cube":
        return CUBE_CORNERS / 2 * sizes["size"], CUBE_FACES
    if kind == "Plane":  # Its width runs along X, or along Z where it faces X.
        sides = [sizes["width"], sizes["length"]][:: 1 if axis == _AXES["Z"] else -1]
        corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * [*sides, 0] / 2
        return corners[:, axis], np.arange(4)[None]
    bottom, top = (sizes.get(name, sizes.get("radius", 0.0)) for name in ("radiusBottom", "radiusTop"))
    half = sizes.get("height", 0.0) / 2
    if kind.startswith(("Cylinder", "Cone")):
        rim = [] if kind == "Cone" else [(top, half)]
        profile = np.array([(0, -half), (bottom, -half), *rim, (0, half)])
    else:
        lower = np.column_stack([bottom * np.sin(_ARC), -half - bottom * np.cos(_ARC)])
        upper = np.column_stack([top * np.cos(_ARC), half + top * np.sin(_ARC)])
        profile = np.concatenate([lower, upper[1:] if kind == "Sphere" else upper])
    points, faces = revolved_quads(profile, _SIDES)
    return points[:, axis], faces
