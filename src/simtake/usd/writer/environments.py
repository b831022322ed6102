"""Copies of a one-environment stage side by side, as `/World/envs/env_<i>`."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdLux

from simtake.usd.names import unique_identifiers
from simtake.usd.specs import listed, prim_specs
from simtake.usd.stages import units_of
from simtake.usd.xform_ops import set_order

_TEMPLATE = "/SimtakeEnvironment"


def home_of(env: int) -> str:
    """The path of an environment's own prim."""
    return f"/World/envs/env_{env}"


class Environments:
    """Lays out `stage` at each origin (metres, Z up). `posed` are the prims that will be animated.

    A plain `/World` becomes the environment's own prim, so `/World/cube` is at `/World/envs/env_3/cube`. Any other
    root prim becomes its child.
    """

    def __init__(self, stage: Usd.Stage, posed: Sequence[str], origins: Mapping[int, np.ndarray]) -> None:
        self._stage = stage
        self._origins = origins
        world = stage.GetPrimAtPath("/World")
        unwrap = bool(world) and "/World" not in posed and _is_plain_group(world)
        others = [prim.GetName() for prim in stage.GetPseudoRoot().GetAllChildren() if not (unwrap and prim == world)]
        names = unique_identifiers(others, world.GetAllChildrenNames() if unwrap else ())
        self._homes = {"World": ""} if unwrap else {}
        self._homes |= {root: f"/{name}" for root, name in zip(others, names, strict=True)}

    def placement(self, env: int) -> Callable[[str], str]:
        """Gives the path in one environment for a path in the stage."""
        return lambda path: self._move_path(path, home_of(env))

    def layer(self, flat: Sdf.Layer) -> Sdf.Layer:
        """The laid-out scene, from the flattened stage. It holds the stage once, as a class for all the copies."""
        layer = Sdf.Layer.CreateAnonymous()
        for key in flat.pseudoRoot.ListInfoKeys():
            layer.pseudoRoot.SetInfo(key, flat.pseudoRoot.GetInfo(key))
        layer.defaultPrim = "World"
        Sdf.CreatePrimInLayer(layer, _TEMPLATE)
        for root in sorted(flat.rootPrims, key=lambda prim: self._homes.get(prim.name) != ""):
            Sdf.CopySpec(flat, root.path, layer, self._move_path(str(root.path), _TEMPLATE))
        template = layer.GetPrimAtPath(_TEMPLATE)
        template.specifier = Sdf.SpecifierClass
        self._retarget(layer)
        world = Sdf.PrimSpec(layer, "World", Sdf.SpecifierDef, "Xform")
        envs = Sdf.PrimSpec(world, "envs", Sdf.SpecifierDef, "Xform")
        units = units_of(self._stage)
        shared = [str(prim.GetPath()) for prim in self._stage.Traverse() if fills_the_world(prim)]
        with Sdf.ChangeBlock():
            for place, (env, origin) in enumerate(self._origins.items()):
                prim = Sdf.PrimSpec(envs, f"env_{env}", Sdf.SpecifierDef, "Xform")
                prim.referenceList.Prepend(Sdf.Reference(primPath=_TEMPLATE))
                translate = Sdf.AttributeSpec(prim, "xformOp:translate:origin", Sdf.ValueTypeNames.Double3)
                translate.default = Gf.Vec3d(*units.positions_to_stage(origin).tolist())
                set_order(prim, [translate.name])
                for path in shared if place else ():
                    Sdf.CreatePrimInLayer(layer, self.placement(env)(path)).active = False
        return layer

    def _move_path(self, path: str, home: str) -> str:
        """A path of the stage, moved below `home`. Instance prototypes, which flattening adds, stay at the root."""
        if not path.startswith("/") or path == "/":
            return path
        root = _root_of(path)
        return home + self._homes[root] + path[len(root) + 1 :] if root in self._homes else path

    def _retarget(self, layer: Sdf.Layer) -> None:
        """Fix the targets and connections that cross between root prims, which `Sdf.CopySpec` leaves unchanged."""
        for prim in prim_specs(layer):
            lists = [each.targetPathList for each in prim.relationships]
            for paths in lists + [each.connectionPathList for each in listed(prim.attributes)]:
                paths.ModifyItemEdits(lambda path: Sdf.Path(self._move_path(str(path), _TEMPLATE)))


@lru_cache(maxsize=4096)
def _root_of(path: str) -> str:
    return Sdf.Path(path).GetPrefixes()[0].name


def _is_plain_group(prim: Usd.Prim) -> bool:
    if prim.GetTypeName() not in ("", "Scope", "Xform") or prim.IsInstance():
        return False
    xformable = UsdGeom.Xformable(prim)
    return not xformable or (
        not xformable.TransformMightBeTimeVarying()
        and xformable.GetLocalTransformation(Usd.TimeCode.EarliestTime()) == Gf.Matrix4d(1)
    )


def fills_the_world(prim: Usd.Prim) -> bool:
    """Whether a prim is a sun, a sky or an infinite floor. Copies of such a prim would glare or flicker."""
    kinds = (UsdLux.DistantLight, UsdLux.DomeLight, UsdGeom.Plane)
    return any(map(prim.IsA, kinds)) or bool(prim.GetCustomDataByKey("simtake:shared"))
