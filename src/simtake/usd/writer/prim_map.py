"""Mapping recorded paths to a stage's prims, and creating axis markers for the prims that the stage lacks."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdLux, Vt

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, listing
from simtake.geometry.primitives import CUBE_FACES
from simtake.usd.names import is_identifier, unique_identifiers
from simtake.usd.specs import enclosing_instances
from simtake.usd.stages import name_of, open_stage, units_of

_LENGTH, _THICKNESS = 0.1, 0.008
_COLOURS = [(0.9, 0.1, 0.1), (0.1, 0.7, 0.1), (0.1, 0.25, 0.95)]
_MARKER_CLASS = "/SimtakeMarker"


def scratch_stage(source: Path | Usd.Stage | None) -> Usd.Stage:
    """A stage whose edits go to its session layer: a file's, an open one, or a new one in metres with Z up."""
    if source is None:
        stage = Usd.Stage.CreateInMemory()
        UsdGeom.SetStageMetersPerUnit(stage, 1.0)
        UsdGeom.SetStageUpAxis(stage, UsdGeom.Tokens.z)
    else:
        stage = source if isinstance(source, Usd.Stage) else open_stage(source)
    stage.SetEditTarget(stage.GetSessionLayer())
    return stage


class PrimMap:
    """Gives each of `paths` a prim that can be posed, adding what is needed to the stage's session layer.

    Each part of a path is matched by prim name, then by `displayName`. `/World/name` that matches nothing there also
    finds the one prim of that name anywhere. A path that the stage lacks is made, with a marker: small
    axes, which in a stage that has shapes of its own are a guide, and so are drawn only on request.

    Args:
        mark_empty: Also give a marker to a prim that the stage has, if there is nothing to see below it.
        name: What to call the stage in messages, if not its file.

    Attributes:
        prim_paths: The prim for each path.
    """

    def __init__(
        self, stage: Usd.Stage, paths: Sequence[str], *, mark_empty: bool = False, name: object = None
    ) -> None:
        self._stage = stage
        self._name = name or name_of(stage)
        self._layer = stage.GetSessionLayer()
        self._known = {"": ""}
        had_content = bool(stage.GetPseudoRoot().GetChildren())
        missing = [path for path in paths if self.find(path) is None]
        found = [stage.GetPrimAtPath(self._known[path]) for path in paths if path in self._known]
        self._check(found)
        empty = [prim for prim in found if mark_empty and not prim.IsInstanceProxy() and not _has_geometry(prim)]
        marked = [str(prim.GetPath()) for prim in empty if not prim.IsInstance()]
        retyped = [prim.GetPath() for prim in found if not prim.IsA(UsdGeom.Xformable)]
        with Sdf.ChangeBlock():
            for path in retyped:
                Sdf.CreatePrimInLayer(self._layer, path).typeName = "Xform"
            self._create(missing)
        self.prim_paths = tuple(self._known[path] for path in paths)
        _add_markers(stage, marked + [self._known[path] for path in missing])
        self._missing = missing if had_content else []

    def warn_of_missing(self) -> None:
        """Warn of the paths that had no prim, unless the stage was empty."""
        if self._missing:
            warn(f"{self._name} has no prim for {listing(self._missing)}; the studio can show their axes.")

    def find(self, path: str) -> str | None:
        """The prim that a path means, if there is one."""
        if path not in self._known:
            parent, _, name = path.rpartition("/")
            above = self.find(parent)
            match = None if above is None else self._child(above, name)
            if match is None and parent == "/World" and len(self._by_name.get(name, ())) == 1:
                (match,) = self._by_name[name]
            if match is None:
                return None
            self._known[path] = match
        return self._known[path]

    def find_attribute(self, path: str) -> tuple[Usd.Prim, str] | None:
        """The prim and attribute name for a recorded attribute path, or None if the stage has no such prim."""
        source, _, name = path.rpartition(".")
        if not source or not Sdf.Path.IsValidNamespacedIdentifier(name):
            return None
        # `find` matches a name in Unicode only if its prim can move.
        exact = not source.isascii() and Sdf.Path.IsValidPathString(source) and self._stage.GetPrimAtPath(source)
        found = source if exact else self.find(source)
        return (self._stage.GetPrimAtPath(found), name) if found else None

    def _child(self, parent: str, name: str) -> str | None:
        if is_identifier(name) and self._stage.GetPrimAtPath(f"{parent}/{name}"):
            return f"{parent}/{name}"
        return next((path for path in self._by_name.get(name, ()) if path.rpartition("/")[0] == parent), None)

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for prim in self._stage.Traverse(Usd.TraverseInstanceProxies()):
            if prim.IsA(UsdGeom.Xformable):
                for name in {prim.GetName(), prim.GetMetadata("displayName")} - {None}:
                    paths[name].append(str(prim.GetPath()))
        return paths

    def _check(self, prims: list[Usd.Prim]) -> None:
        for prim in prims:
            if not prim.IsA(UsdGeom.Xformable) and prim.GetTypeName() not in ("", "Scope"):
                raise InputError(
                    f"{prim.GetPath()} in {self._name} is a {prim.GetTypeName()}, which cannot have a pose."
                )
        if len(set(prims)) < len(prims):
            repeated = next(prim.GetPath() for prim in prims if prims.count(prim) > 1)
            raise InputError(f"Two of the paths mean the same prim, {repeated} in {self._name}.")

    def _create(self, paths: Sequence[str]) -> None:
        """Define prims a level at a time, so that siblings are named together and valid names have first pick."""
        wanted: dict[str, dict[str, None]] = defaultdict(dict)
        for path in paths:
            while path not in self._known:
                path, _, name = path.rpartition("/")
                wanted[path][name] = None
        for source in sorted(wanted, key=len):
            parent = self._known[source]
            taken: list[str] = []
            if prim := self._stage.GetPrimAtPath(parent or "/"):
                taken = prim.GetAllChildrenNames()
                for instance in enclosing_instances(prim) + ([parent] if prim.IsInstance() else []):
                    Sdf.CreatePrimInLayer(self._layer, instance).instanceable = False
            for name, valid in zip(wanted[source], unique_identifiers(list(wanted[source]), taken), strict=True):
                self._known[f"{source}/{name}"] = f"{parent}/{valid}"
                spec = Sdf.CreatePrimInLayer(self._layer, f"{parent}/{valid}")
                spec.specifier, spec.typeName = Sdf.SpecifierDef, "Xform"
                if valid != name:
                    spec.SetInfo("displayName", name)


def _has_geometry(prim: Usd.Prim) -> bool:
    """Whether a viewer draws anything for a prim or below it."""
    return any(
        each.IsA(UsdGeom.Boundable) or each.IsA(UsdGeom.Camera) or each.HasAPI(UsdLux.LightAPI)
        for each in Usd.PrimRange(prim, Usd.TraverseInstanceProxies())
    )


def is_marker(prim: Usd.Prim) -> bool:
    """Whether a shape is the axes that stand for a body without geometry."""
    return prim.GetName() == "axes" and prim.IsInstanceProxy() and prim.GetParent().GetName().startswith("marker")


def _add_markers(stage: Usd.Stage, paths: Sequence[str]) -> None:
    """Give each prim a `marker` child, in the session layer. All are instances of one mesh."""
    if not paths:
        return
    _define_marker_class(stage)
    names = [unique_identifiers(["marker"], stage.GetPrimAtPath(path).GetAllChildrenNames())[0] for path in paths]
    layer, reference = stage.GetSessionLayer(), Sdf.Reference(primPath=_MARKER_CLASS)
    with Sdf.ChangeBlock():
        for path, name in zip(paths, names, strict=True):
            marker = Sdf.PrimSpec(Sdf.CreatePrimInLayer(layer, path), name, Sdf.SpecifierDef, "Xform")
            marker.referenceList.Prepend(reference)
            marker.instanceable = True


def _define_marker_class(stage: Usd.Stage) -> None:
    corners = np.array(list(product((-0.5, 0.5), repeat=3))) * _THICKNESS
    bars = [np.where(np.eye(3)[axis] > 0, np.where(corners > 0, _LENGTH, -corners), corners) for axis in range(3)]
    points = (np.concatenate(bars) / units_of(stage).meters_per_unit).astype(np.float32)
    has_shapes = any(
        prim.IsA(UsdGeom.Gprim) and not is_marker(prim) for prim in stage.Traverse(Usd.TraverseInstanceProxies())
    )
    stage.CreateClassPrim(_MARKER_CLASS)
    mesh = UsdGeom.Mesh.Define(stage, f"{_MARKER_CLASS}/axes")
    if has_shapes:
        mesh.CreatePurposeAttr(UsdGeom.Tokens.guide)
    mesh.CreatePointsAttr(Vt.Vec3fArray.FromNumpy(points))
    mesh.CreateExtentAttr(Vt.Vec3fArray.FromNumpy(np.array([points.min(axis=0), points.max(axis=0)])))
    mesh.CreateFaceVertexCountsAttr([4] * 18)
    mesh.CreateFaceVertexIndicesAttr(np.concatenate([CUBE_FACES + 8 * axis for axis in range(3)]).ravel().tolist())
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    mesh.CreateDisplayColorPrimvar(UsdGeom.Tokens.uniform).Set([colour for colour in _COLOURS for _ in range(6)])
