"""Small red, green and blue axes that show a pose where there is no geometry."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdLux, Vt

from simtake.usd.meshes import CUBE_FACES
from simtake.usd.names import unique_identifiers
from simtake.usd.stages import units_of

_LENGTH, _THICKNESS = 0.1, 0.008
_COLOURS = [(0.9, 0.1, 0.1), (0.1, 0.7, 0.1), (0.1, 0.25, 0.95)]
_SHARED = "/SimtakeMarker"


def has_geometry(prim: Usd.Prim) -> bool:
    """Whether a viewer draws anything for a prim or below it."""
    return any(
        each.IsA(UsdGeom.Boundable) or each.IsA(UsdGeom.Camera) or each.HasAPI(UsdLux.LightAPI)
        for each in Usd.PrimRange(prim, Usd.TraverseInstanceProxies())
    )


def is_marker(prim: Usd.Prim) -> bool:
    """Whether a shape is the axes that stand for a body without geometry."""
    return prim.GetName() == "axes" and any(spec.path.HasPrefix(_SHARED) for spec in prim.GetPrimStack())


def add_markers(stage: Usd.Stage, paths: Sequence[str]) -> None:
    """Give each prim a `marker` child, in the session layer. All are instances of one mesh."""
    if not paths:
        return
    _define_shared(stage)
    names = [unique_identifiers(["marker"], stage.GetPrimAtPath(path).GetAllChildrenNames())[0] for path in paths]
    layer, reference = stage.GetSessionLayer(), Sdf.Reference(primPath=_SHARED)
    with Sdf.ChangeBlock():
        for path, name in zip(paths, names, strict=True):
            marker = Sdf.PrimSpec(Sdf.CreatePrimInLayer(layer, path), name, Sdf.SpecifierDef, "Xform")
            marker.referenceList.Prepend(reference)
            marker.instanceable = True


def _define_shared(stage: Usd.Stage) -> None:
    corners = np.array(list(product((-0.5, 0.5), repeat=3))) * _THICKNESS
    bars = [np.where(np.eye(3)[axis] > 0, np.where(corners > 0, _LENGTH, -corners), corners) for axis in range(3)]
    points = (np.concatenate(bars) / units_of(stage).meters_per_unit).astype(np.float32)
    stage.CreateClassPrim(_SHARED)
    mesh = UsdGeom.Mesh.Define(stage, f"{_SHARED}/axes")
    mesh.CreatePointsAttr(Vt.Vec3fArray.FromNumpy(points))
    mesh.CreateExtentAttr(Vt.Vec3fArray.FromNumpy(np.array([points.min(axis=0), points.max(axis=0)])))
    mesh.CreateFaceVertexCountsAttr([4] * 18)
    mesh.CreateFaceVertexIndicesAttr(np.concatenate([CUBE_FACES + 8 * axis for axis in range(3)]).ravel().tolist())
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    mesh.CreateDisplayColorPrimvar(UsdGeom.Tokens.uniform).Set([colour for colour in _COLOURS for _ in range(6)])
