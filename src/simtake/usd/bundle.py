"""Making a stage stand alone: one flattened layer, the files that it names beside it, and a package of both."""

import shutil
import struct
import zipfile
from collections.abc import Callable, Container, Iterator
from functools import partial
from pathlib import Path

from pxr import Sdf, Usd, UsdUtils

from simtake.core.checks import checked_rate
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, WriteError, listing
from simtake.core.files import PathLike
from simtake.usd import asset_files, compat
from simtake.usd.specs import attribute_specs, prim_specs
from simtake.usd.stages import fps_of, name_of, open_stage, rate_of, units_of, usd_errors

_ALIGNMENT = 64
_LOCAL_HEADER_BYTES = 30
_PADDING_FIELD = struct.Struct("<HH")
_PADDING_ID = 0x1986


def flatten_stage(
    path_or_stage: PathLike | Usd.Stage, *, fps: float | None = None, start_time: float = 0.0
) -> Sdf.Layer:
    """The whole composed stage as one anonymous layer that states its unit, up axis and both rates.

    Instances stay instances, value clips and layer offsets are baked, and asset paths are absolute. The stage's
    animation is retimed so that `start_time` (seconds) falls on code 0, with `fps` codes and frames a second; without
    `fps` it keeps its own rates.
    """
    stage = path_or_stage if isinstance(path_or_stage, Usd.Stage) else open_stage(path_or_stage)
    units, source_rate = units_of(stage), rate_of(stage)
    rate = source_rate if fps is None else checked_rate(fps)
    with usd_errors(name_of(stage)):
        layer = stage.Flatten(addSourceFileComment=False)
        _anchor_assets(layer, stage)
        if not compat.FLATTENS_SPLINES:
            _copy_splines(layer, stage)
        if rate != source_rate or start_time:
            layer = _retime(layer, Sdf.LayerOffset(-start_time * rate, rate / source_rate))
    layer.pseudoRoot.SetInfo("metersPerUnit", units.meters_per_unit)
    layer.pseudoRoot.SetInfo("upAxis", units.up_axis)
    layer.timeCodesPerSecond = rate
    layer.framesPerSecond = fps_of(stage) if fps is None else rate
    _drop_source_comments(layer)
    return layer


def named_assets(layer: Sdf.Layer) -> set[str]:
    """The paths that a flattened layer's attributes hold."""
    return {path for attribute in _asset_attributes(layer) for path in asset_files.paths_in(attribute) if path}


def gather_assets(layer: Sdf.Layer, file: Path, assets: Path, among: Container[str] | None = None) -> None:
    """Copy the files that a flattened layer's attributes name into `assets`, and name them relative to `file`.

    Args:
        among: Copy only these paths. A stage's own paths have been checked, but a recorded value may name any file.
    """
    copier = asset_files.AssetCopier(file.absolute().parent, assets.absolute())
    omit = [] if among is None else sorted(path for path in named_assets(layer) if path not in among)
    for attribute in _asset_attributes(layer):
        _repath(attribute, lambda path, _: path if path in omit else copier.copy(path))
    asset_files.warn_of_missing(copier.missing)
    if omit:
        warn(f"These files are named by recorded values and not by the stage, so they are not copied: {listing(omit)}.")


def package(layer_file: Path, usdz: Path) -> None:
    """Write a `.usdz` of a layer and of all else in and below its folder. Files are streamed, and never parsed."""
    folder = layer_file.parent
    others = sorted(each for each in folder.rglob("*") if each.is_file() and each not in (layer_file, usdz))
    try:
        with zipfile.ZipFile(usdz, "w", allowZip64=False) as archive:
            for file in (layer_file, *others):
                _store_aligned(archive, file, file.relative_to(folder).as_posix())
    except zipfile.LargeZipFile:
        raise WriteError(f"Cannot write {usdz}: it would pass the 2 GiB that a package holds. Write .usdc.") from None


def _store_aligned(archive: zipfile.ZipFile, file: Path, name: str) -> None:
    """Add a file uncompressed, with its header padded so that its data starts where the usdz format requires."""
    entry = zipfile.ZipInfo(name)
    entry.file_size = file.stat().st_size
    entry.external_attr = 0o644 << 16
    padding = -(archive.start_dir + _LOCAL_HEADER_BYTES + len(name.encode()) + _PADDING_FIELD.size) % _ALIGNMENT
    entry.extra = _PADDING_FIELD.pack(_PADDING_ID, padding) + bytes(padding)
    with file.open("rb") as source, archive.open(entry, "w") as target:
        shutil.copyfileobj(source, target, 1 << 20)


def _retime(layer: Sdf.Layer, offset: Sdf.LayerOffset) -> Sdf.Layer:
    """A flattened layer with every time moved. Flattening a layer stack does that without a Python call a sample."""
    root = Sdf.Layer.CreateAnonymous()
    root.timeCodesPerSecond = layer.timeCodesPerSecond
    root.subLayerPaths.append(layer.identifier)
    root.subLayerOffsets[0] = offset
    stack = Usd.Stage.OpenMasked(root, Usd.StagePopulationMask())
    moved = UsdUtils.FlattenLayerStack(stack, lambda _, path: path)
    if any(each.HasInfo("spline") for each in attribute_specs(layer)):
        stack.SetPopulationMask(Usd.StagePopulationMask.All())
        _copy_splines(moved, stack)
    for prim in prim_specs(moved):
        if prim.hasReferences:  # An instance: its prototype has been moved, and must not be moved again.
            targets = prim.referenceList.GetAddedOrExplicitItems()
            prim.referenceList.ClearEdits()
            prim.referenceList.prependedItems = [Sdf.Reference(primPath=each.primPath) for each in targets]
    for key in layer.pseudoRoot.ListInfoKeys():
        value = layer.pseudoRoot.GetInfo(key)
        is_time = key in ("startTimeCode", "endTimeCode", "startFrame", "endFrame")
        moved.pseudoRoot.SetInfo(key, offset * value if is_time else value)
    return moved


def _drop_source_comments(layer: Sdf.Layer) -> None:
    """Remove the documentation lines that earlier flattenings left, which name files on the author's machine."""
    lines = layer.documentation.splitlines()
    kept = "\n".join(line for line in lines if not line.startswith("Generated from Composed Stage")).strip()
    if kept:
        layer.documentation = kept
    else:
        layer.pseudoRoot.ClearInfo("documentation")


def _anchor_assets(layer: Sdf.Layer, stage: Usd.Stage) -> None:
    """Make absolute the paths that flattening leaves relative: time samples, and `maps/wood.<UDIM>.png`."""
    specs = {each.path: each for each in _asset_attributes(layer) if any(asset_files.paths_in(each))}
    origins = [(spec, stage.GetAttributeAtPath(path)) for path, spec in specs.items()]
    if not all(source for _, source in origins):
        origins = [(spec, source) for spec, source in _source_attributes(layer, stage) if spec.path in specs]
    for spec, source in origins:
        if asset_files.is_disguised(source):
            raise InputError(f"Cannot read {name_of(stage)}: {source.GetPath()} holds a path, but is not an asset.")
        if any(map(asset_files.needs_anchor, asset_files.paths_in(spec))):
            _repath(spec, partial(asset_files.anchored, source))


def _copy_splines(layer: Sdf.Layer, stage: Usd.Stage) -> None:
    """Give a flattened layer the splines of its stage, as the stage's layer offsets have moved them."""
    splines = {
        spec.path: source.GetSpline()
        for spec, source in _source_attributes(layer, stage)
        # Where the stage has the prototype itself, an instance of it may add the same offset a second time.
        if source.HasSpline() and (source.GetPath() == spec.path or not stage.GetAttributeAtPath(spec.path))
    }
    flat = Usd.Stage.Open(layer)
    for path, spline in splines.items():
        flat.GetAttributeAtPath(path).SetSpline(spline)


def _source_attributes(layer: Sdf.Layer, stage: Usd.Stage) -> Iterator[tuple[Sdf.AttributeSpec, Usd.Attribute]]:
    """Each attribute spec of a flattened layer with its source in the stage; for a prototype, in an instance."""
    flat = Usd.Stage.Open(layer)
    for prim in flat.Traverse(Usd.TraverseInstanceProxies(Usd.PrimAllPrimsPredicate)):
        for attribute in prim.GetAuthoredAttributes():
            if source := stage.GetAttributeAtPath(attribute.GetPath()):
                yield attribute.GetPropertyStack()[0], source


def _asset_attributes(layer: Sdf.Layer) -> Iterator[Sdf.AttributeSpec]:
    return (each for each in attribute_specs(layer) if each.typeName in asset_files.ASSET_TYPES)


def _repath(attribute: Sdf.AttributeSpec, change: Callable[[str, Usd.TimeCode], str]) -> None:
    """Replace each asset path in an attribute's default and time samples with `change(path, code)`."""

    def changed(value: object, code: Usd.TimeCode) -> object:
        if isinstance(value, Sdf.AssetPathArray):
            return Sdf.AssetPathArray([changed(item, code) for item in value])
        named = isinstance(value, Sdf.AssetPath) and value.path
        return Sdf.AssetPath(change(named, code)) if named else value

    layer, path = attribute.layer, attribute.path
    if attribute.HasDefaultValue():
        attribute.default = changed(attribute.default, Usd.TimeCode.Default())
    for code in layer.ListTimeSamplesForPath(path):
        layer.SetTimeSample(path, code, changed(layer.QueryTimeSample(path, code), Usd.TimeCode(code)))
