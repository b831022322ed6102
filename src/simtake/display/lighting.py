"""How a stage's lights differ from their state at rest, for renderers that have a sun and a sky of their own."""

from collections.abc import Collection

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdLux

from simtake.display.nodes import REST, NodeTree, as_matrices
from simtake.geometry.transforms import unit

UNCHANGED = np.array([1.0, 1, 1, 0, 0, 0])
"""The lighting of a stage at rest: a gain for red, green and blue, and a vector to add to the way to the sun."""

_UP = np.array([0.0, 0, 1])
_MOST_GAIN = 4.0
_STRAY_LIGHT = 0.05
"""The share of the light that is never switched off, so that a dark scene can still be made out."""
_SKY_IMAGE = 0.2
"""The mean brightness that a dome's texture is taken to have."""


class LightMeter:
    """Measures the light that reaches the middle of a scene, and where it comes from. Make it with the stage at rest.

    Attributes:
        lights: The paths of the stage's lights.
    """

    def __init__(self, tree: NodeTree) -> None:
        self._tree = tree
        self.lights = [prim.GetPath() for prim in tree.prims() if prim.HasAPI(UsdLux.LightAPI)]
        if self.lights:
            bodies = self._worlds([tree.paths[node] for node in tree.bodies], REST)[:, 3, :3]
            self._middle = np.median(bodies, axis=0) if len(bodies) else np.zeros(3)
            self._places = self._worlds(self.lights, REST)
            self._resting = self._measure(REST, ())

    def read(self, code: Usd.TimeCode, moved: Collection[Sdf.Path]) -> np.ndarray:
        """Six numbers like `UNCHANGED`. Lights other than the `moved` ones count as staying where they rest."""
        (colour, way), (resting_colour, resting_way) = self._measure(code, moved), self._resting
        stray = _STRAY_LIGHT * (resting_colour.max() or colour.max() or 1)
        return np.concatenate([np.minimum((colour + stray) / (resting_colour + stray), _MOST_GAIN), way - resting_way])

    def _measure(self, code: Usd.TimeCode, moved: Collection[Sdf.Path]) -> tuple[np.ndarray, np.ndarray]:
        """The summed colour, and the mean direction towards the lights that cast shadows."""
        colour, ways, weight = np.zeros(3), np.zeros(3), 0.0
        for path, world in zip(self.lights, self._places, strict=True):
            prim = self._tree.stage.GetPrimAtPath(path)
            if UsdGeom.Imageable(prim).ComputeVisibility(code) != UsdGeom.Tokens.invisible:
                own, way = self._arriving(prim, self._worlds([path], code)[0] if path in moved else world, code)
                colour += own * (0.25 + 0.75 * max(way @ _UP, 0))  # Most of what is seen faces upwards.
                if "Dome" not in prim.GetTypeName() and _input(prim, "shadow:enable", code, 1):
                    ways, weight = ways + own.max() * way, weight + own.max()
        return colour, ways / weight if weight else _UP

    def _arriving(self, prim: Usd.Prim, world: np.ndarray, code: Usd.TimeCode) -> tuple[np.ndarray, np.ndarray]:
        """A light's irradiance in the middle of the scene, and the direction from there to the light."""
        power = _input(prim, "intensity", code, 1) * 2 ** _input(prim, "exposure", code, 0).clip(-64, 64)
        colour, axis = np.maximum(power * _input(prim, "color", code, np.ones(3)), 0), unit(world[2, :3])
        if "Dome" in prim.GetTypeName():
            return np.pi * colour * (_SKY_IMAGE if prim.GetAttribute("inputs:texture:file").HasValue() else 1), _UP
        if prim.IsA(UsdLux.DistantLight):
            return colour, axis
        offset = world[3, :3] - self._middle
        aim = max(unit(offset) @ axis, 0.1) if _input(prim, "shaping:cone:angle", code, 180) <= 90 else 1
        return aim * colour / max(offset @ offset, 1e-6), unit(offset)

    def _worlds(self, paths: list[Sdf.Path], code: Usd.TimeCode) -> np.ndarray:
        cache, prims = UsdGeom.XformCache(code), map(self._tree.stage.GetPrimAtPath, paths)
        return as_matrices([cache.GetLocalToWorldTransform(prim) for prim in prims]) @ self._tree.to_world


def _input(prim: Usd.Prim, name: str, code: Usd.TimeCode, default: float | np.ndarray) -> np.ndarray:
    """A light's input, or `default` in place of a value that is missing or unsuitable."""
    attribute = prim.GetAttribute(f"inputs:{name}")
    value = np.asarray(attribute.Get(code) if attribute else None)
    fits = value.dtype.kind in "biuf" and value.shape == np.shape(default) and np.isfinite(value).all()
    return np.asarray(value if fits else default, np.float64)
