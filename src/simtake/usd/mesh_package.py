"""A stage's meshes as a sublayer in a package, which recordings of one scene can share by hard links.

OpenUSD saves a crate file in place, and so under all of its names. It never saves a package.
"""

import tempfile
from collections.abc import Container
from pathlib import Path

from pxr import Sdf

from simtake.core.errors import InputError
from simtake.core.files import atomic
from simtake.usd.bundle import package
from simtake.usd.specs import attribute_specs, listed, prim_specs
from simtake.usd.stages import usd_errors

MESHES = "assets/meshes.usdz"
"""The package, from the stage's folder."""
_FEW = 16
"""An array of no more items stays in the stage, as does the floor, whose size depends on the poses."""


def package_meshes(stage: Path, except_for: Container[str]) -> None:
    """Move the large arrays of a flattened stage's meshes into `MESHES`. `except_for` are paths of attributes."""
    layer, meshes = Sdf.Layer.OpenAsAnonymous(str(stage)), Sdf.Layer.CreateAnonymous()
    with Sdf.ChangeBlock():
        for prim in [each for each in prim_specs(layer) if each.typeName == "Mesh"]:
            for each in listed(prim.attributes):
                if each.typeName.isArray and len(each.default or ()) > _FEW and str(each.path) not in except_for:
                    _copy(each, meshes)
                    prim.RemoveProperty(each)
    if meshes.empty:
        return
    file = stage.parent / MESHES
    meshes.timeCodesPerSecond = layer.timeCodesPerSecond
    with tempfile.TemporaryDirectory(prefix="simtake-") as scratch, atomic(file) as draft:
        with usd_errors(file, writing=True):
            meshes.Export(str(crate := Path(scratch, "meshes.usdc")))
        package(crate, draft)
    layer.subLayerPaths.append(f"./{MESHES}")
    with atomic(stage) as draft, usd_errors(stage, writing=True):
        layer.Export(str(draft))


def whole_layer(stage: Path) -> Sdf.Layer:
    """A flattened stage as an anonymous layer, with any meshes that `package_meshes` has moved out of it."""
    with usd_errors(stage):
        if not (layer := Sdf.Layer.OpenAsAnonymous(str(stage))):
            raise InputError("Its stage is damaged.")
        if f"./{MESHES}" in layer.subLayerPaths:
            if not (meshes := Sdf.Layer.OpenAsAnonymous(str(stage.parent / MESHES))):
                raise InputError(f"Its {MESHES} is missing or damaged.")
            layer.subLayerPaths.remove(f"./{MESHES}")
            for each in attribute_specs(meshes):
                if not layer.GetAttributeAtPath(each.path):  # A user may have overridden it.
                    _copy(each, layer)
    return layer


def _copy(attribute: Sdf.AttributeSpec, layer: Sdf.Layer) -> None:
    Sdf.CreatePrimInLayer(layer, attribute.path.GetPrimPath())
    Sdf.CopySpec(attribute.layer, attribute.path, layer, attribute.path)
