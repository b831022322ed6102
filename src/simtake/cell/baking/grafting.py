"""Referencing prims of other stages, with the materials that a reference alone would lose."""

import codecs
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdShade

from simtake.cell.baking.paths import LOOKS, siblings
from simtake.core import poses
from simtake.core.errors import SimtakeError
from simtake.physics.to_usd import specs
from simtake.usd.bundling import flattened
from simtake.usd.stages import open_stage, units_of, usd_errors

_BINDING = "material:binding"


class SourceStage:
    """A stage that a robot or scenery was read from, as it is at its first time code."""

    def __init__(self, file: Path) -> None:
        self.file, self.stage = file, open_stage(file)
        self._cache = UsdGeom.XformCache(self.stage.GetStartTimeCode())
        self._to_world = np.eye(4)
        self._to_world[:3, :3] = units_of(self.stage).positions_from_stage(np.eye(3))

    def placement(self, path: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A prim's position, `wxyz` and (3, 3) stretch in metres with Z up, so the stretch holds the stage's unit."""
        return poses.decompose(
            np.array(self._cache.GetLocalToWorldTransform(self.stage.GetPrimAtPath(path))) @ self._to_world
        )


class Grafts:
    """Adds references to a layer, which is then either saved or composed.

    Attributes:
        lost: The files that could not be read, or that no longer have the prims that were asked for.
    """

    def __init__(self, layer: Sdf.Layer) -> None:
        self._layer = layer
        self._sources: dict[Path, SourceStage | None] = {}
        self._materials: dict[tuple[Path, Sdf.Path], Sdf.Path] = {}
        self.lost: dict[Path, None] = {}

    def source(self, file: Path, *paths: str) -> SourceStage | None:
        """The stage, if it still has these prims."""
        if file not in self._sources:
            try:
                self._sources[file] = SourceStage(file)
            except SimtakeError:
                self._sources[file] = None
        source = self._sources[file]
        if source and all(map(source.stage.GetPrimAtPath, paths)):
            return source
        self.lost[file] = None
        return None

    def add(self, source: SourceStage, targets: Mapping[str, str]) -> None:
        """Refer to each prim of the stage from its target in the layer, which is defined already."""
        moved = {Sdf.Path(path): Sdf.Path(target) for path, target in targets.items()}
        for path, target in moved.items():
            self._layer.GetPrimAtPath(target).referenceList.Prepend(Sdf.Reference(str(source.file), path))
            top = source.stage.GetPrimAtPath(path)
            for prim, relationship in _leaving(top):
                found = (self._found(source, each, moved) for each in relationship.GetTargets())
                self._relate(prim.GetPath().ReplacePrefix(path, target), relationship.GetName(), [*filter(None, found)])
            material, binding = UsdShade.MaterialBindingAPI(top).ComputeBoundMaterial()
            if material and binding.GetPrim() != top:
                self._relate(target, _BINDING, [self._found(source, material.GetPath(), moved)])
                schemas = Sdf.TokenListOp.Create(prependedItems=["MaterialBindingAPI"])
                self._layer.GetPrimAtPath(target).SetInfo("apiSchemas", schemas)

    def save(self, file: Path) -> None:
        """Write the layer into a folder of its own, with a copy of each source that OpenUSD alone could not read."""
        with usd_errors(file, writing=True):
            for number, source in enumerate(filter(None, self._sources.values())):
                if _has_byte_order_mark(source.file):
                    flattened(source.stage).Export(copy := str(file.with_name(f"source{number}.usdc")))
                    self._layer.UpdateCompositionAssetDependency(str(source.file), copy)
            self._layer.Export(str(file))

    def composed(self) -> Usd.Stage:
        """The layer as a stage, on the very layers that were read. It cannot be saved after this.

        OpenUSD would read each file again, or hand back an older copy of it that someone still holds.
        """
        with usd_errors("the cell"):
            muted = []
            for source in filter(None, self._sources.values()):
                self._layer.UpdateCompositionAssetDependency(str(source.file), source.stage.GetRootLayer().identifier)
                muted += source.stage.GetMutedLayers()
            stage = Usd.Stage.Open(self._layer)
            stage.MuteAndUnmuteLayers(muted, [])
        return stage

    def _relate(self, prim: Sdf.Path, name: str, targets: list[Sdf.Path]) -> None:
        owner = Sdf.CreatePrimInLayer(self._layer, prim)
        spec = owner.relationships.get(name) or Sdf.RelationshipSpec(owner, name, custom=False)
        spec.targetPathList.explicitItems = targets

    def _found(self, source: SourceStage, path: Sdf.Path, moved: Mapping[Sdf.Path, Sdf.Path]) -> Sdf.Path | None:
        """Where something is in the layer. A material is brought along; anything else outside the grafts is not."""
        for old, new in moved.items():
            if path.HasPrefix(old):
                return path.ReplacePrefix(old, new)
        if not (path.IsPrimPath() and UsdShade.Material(source.stage.GetPrimAtPath(path))):
            return None
        if (source.file, path) not in self._materials:
            looks = self._layer.GetPrimAtPath(LOOKS) or specs.define(self._layer, specs.Place(LOOKS), "Scope")
            (place,) = siblings(LOOKS, [path.name], looks.nameChildren.keys())
            specs.define(self._layer, place, "").referenceList.Prepend(Sdf.Reference(str(source.file), path))
            self._materials[source.file, path] = Sdf.Path(place.path)
        return self._materials[source.file, path]


def _has_byte_order_mark(file: Path) -> bool:
    with file.open("rb") as stream:
        return stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8


def _leaving(top: Usd.Prim) -> Iterator[tuple[Usd.Prim, Usd.Relationship]]:
    """The relationships at or below a prim that point outside it."""
    inside = top.GetPath()
    for prim in Usd.PrimRange(top):
        for relationship in prim.GetAuthoredRelationships():
            if not all(target.HasPrefix(inside) for target in relationship.GetTargets()):
                yield prim, relationship
