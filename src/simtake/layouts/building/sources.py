"""An asset's source, whatever its kind, as a spec of its own."""

from dataclasses import dataclass, field
from pathlib import Path

import mujoco

from simtake.core.files import USD_SUFFIXES
from simtake.layouts.building.builtins import BUILTINS
from simtake.layouts.building.pieces import MAIN
from simtake.layouts.specs.types import AssetSpec, BuiltinSource, ShapeSource
from simtake.physics.loading import load_spec, source_files

_MESHES = (".obj", ".stl", ".glb", ".gltf", ".dae", ".ply", ".off")
_COLOURS = ((0.85, 0.3, 0.22), (0.2, 0.47, 0.78), (0.95, 0.72, 0.2), (0.27, 0.62, 0.4), (0.56, 0.4, 0.74))
_BACKGROUND_COLOUR = (0.8, 0.66, 0.48)


@dataclass
class Loaded:
    """A source as it was read."""

    spec: mujoco.MjSpec
    files: list[Path] = field(default_factory=list)
    mass: float | None = None
    """Kilograms before scaling, if the spec does not say."""
    prims: dict[str, str] = field(default_factory=dict)
    """For a USD file, the prim path of each collision geom."""
    is_cut: bool = False
    """Whether `collision` has been seen to."""


def load_source(asset: AssetSpec, index: int) -> Loaded:
    """Read the source of a scene's asset number `index`, which picks a colour for a shape that has none."""
    source = asset.source
    colour = (*(_BACKGROUND_COLOUR if asset.role == "background" else _COLOURS[index % len(_COLOURS)]), 1.0)
    if isinstance(source, ShapeSource):
        return Loaded(_shape(source, colour))
    if isinstance(source, BuiltinSource):
        builtin = BUILTINS[source.name]
        text = builtin.source
        return Loaded(
            load_spec(text) if isinstance(text, Path) else mujoco.MjSpec.from_string(text()), [], builtin.mass
        )
    if source.path.suffix.lower() in USD_SUFFIXES:
        from simtake.layouts.building.stages import read_stage  # OpenUSD takes a second to import.

        spec, prims = read_stage(source.path, asset)
        return Loaded(spec, source_files(source.path), prims=prims, is_cut=True)
    if source.path.suffix.lower() in _MESHES:
        from simtake.layouts.building.meshes import read_mesh_file  # So do the mesh libraries.

        return Loaded(*read_mesh_file(source.path, colour))
    return Loaded(load_spec(source.path), source_files(source.path))


def _shape(source: ShapeSource, colour: tuple[float, ...]) -> mujoco.MjSpec:
    spec = mujoco.MjSpec()
    x, y, z = (extent / 2 for extent in source.size)
    size = {"box": (x, y, z), "sphere": (x, 0, 0), "cylinder": (x, z, 0), "capsule": (x, z - x, 0)}[source.kind]
    kind = "sphere" if source.kind == "capsule" and z <= x else source.kind
    spec.add_material(name=MAIN, rgba=colour, specular=0.2)
    spec.worldbody.add_geom(
        name=source.kind, type=getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}"), size=size, material=MAIN
    )
    return spec


def paint(spec: mujoco.MjSpec, asset: AssetSpec) -> None:
    """Give an asset its `colour`: all of a file's shapes, and the main material of a built-in."""
    main = [each for each in spec.materials if each.name in (MAIN, "shell")]
    if isinstance(asset.source, BuiltinSource | ShapeSource):
        main[0].rgba = asset.colour
        return
    for geom in spec.geoms:
        geom.material, geom.rgba = "", asset.colour
