"""Checking that every file which a stage can reference, under any variant selection, is a permitted file."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from pxr import Ar, Sdf, Usd, UsdUtils

from simtake.core.errors import InputError
from simtake.core.file_access import Confinement
from simtake.usd import asset_files
from simtake.usd.bundle import flatten_stage, named_assets
from simtake.usd.stages import layer_at, name_of, open_stage, usd_errors


def confine(stage: Usd.Stage, confinement: Confinement, trusted: Path | None = None) -> None:
    """Refuse a stage that references forbidden files. The layer `trusted`, which the user named, may reference any."""
    is_trusted = trusted is not None and os.path.realpath(trusted) == os.path.realpath(name_of(stage))
    if confinement.allowed is not None and not is_trusted:
        with usd_errors(name_of(stage)), Ar.ResolverContextBinder(stage.GetPathResolverContext()):
            files = list(_reachable_files(stage, confinement, trusted))
        confinement.allowing(trusted).check(files)


def confine_file(file: Path, confinement: Confinement) -> None:
    """Like `confine`, for a file. A file that cannot be opened references nothing, so it passes."""
    if confinement.allowed is not None:
        try:
            stage = open_stage(file)
        except InputError:
            return
        confine(stage, confinement)


def _reachable_files(stage: Usd.Stage, confinement: Confinement, trusted: Path | None) -> Iterator[str]:
    seen = {os.path.normpath(trusted)} if trusted else set()
    layers = [stage.GetRootLayer()]
    yield Ar.SplitPackageRelativePathOuter(name_of(stage))[0]
    is_evaluated = False
    for layer in layers:
        paths = list(_named_by(layer))
        if not is_evaluated and layer.HasExpressionVariables():
            paths, is_evaluated = [*paths, *_expression_paths(stage)], True
        for path in paths:
            file = Ar.SplitPackageRelativePathOuter(path)[0]
            if path not in seen:
                seen.add(path)
                yield from (file, os.path.normpath(file))  # These differ if `..` follows a link.
                if confinement.permits(file) and (below := layer_at(path)):
                    layers.append(below)


def _named_by(layer: Sdf.Layer) -> Iterator[str]:
    """The files that a layer references: where OpenUSD resolves each path, and where it lies beside the layer."""
    for names in UsdUtils.ExtractExternalReferences(layer.identifier):
        for name in (Sdf.Layer.SplitIdentifier(each)[0] for each in names if each):
            anchored = layer.ComputeAbsolutePath(name)
            found = Ar.GetResolver().Resolve(anchored).GetPathString()
            as_written = name if Path(name).is_absolute() else ""
            for path in {found, as_written, asset_files.beside_layer(layer, name)} - {""}:
                yield from (path, *asset_files.files_behind(path), *_clips(path))


def _clips(template: str) -> list[str]:
    """The files that a template of value clips, such as `clip.###.usd`, may stand for."""
    folder, name = os.path.split(template)
    with suppress(ValueError):
        if "#" in name and not Ar.IsPackageRelativePath(template):
            return [str(file) for file in Path(folder).glob(re.sub("#+", "*", glob.escape(name)))]
    return []


def _expression_paths(stage: Usd.Stage) -> list[str]:
    """The files behind paths with expression variables, which only the composed stage can evaluate."""
    assets = [file for path in named_assets(flatten_stage(stage)) for file in asset_files.files_behind(path)]
    return [*assets, *filter(None, (layer.realPath for layer in stage.GetUsedLayers()))]
