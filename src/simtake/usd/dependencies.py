"""Every file that a stage could lead to, whichever variants are chosen and whatever is laid over it."""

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


def confine(stage: Usd.Stage, confinement: Confinement, theirs: Path | None = None) -> None:
    """Refuse a stage that names files which are not permitted. The layer `theirs`, the user's own, may name any."""
    is_theirs = theirs is not None and os.path.realpath(theirs) == os.path.realpath(name_of(stage))
    if confinement.allowed is not None and not is_theirs:
        with usd_errors(name_of(stage)), Ar.ResolverContextBinder(stage.GetPathResolverContext()):
            files = list(_files(stage, confinement, theirs))
        confinement.allowing(theirs).check(files)


def confine_file(file: Path, confinement: Confinement) -> None:
    """The same for a file. One that does not open leads nowhere, and whoever needs it will be told why."""
    if confinement.allowed is not None:
        try:
            stage = open_stage(file)
        except InputError:
            return
        confine(stage, confinement)


def _files(stage: Usd.Stage, confinement: Confinement, theirs: Path | None) -> Iterator[str]:
    seen = {os.path.normpath(theirs)} if theirs else set()
    layers = [stage.GetRootLayer()]
    yield Ar.SplitPackageRelativePathOuter(name_of(stage))[0]
    is_evaluated = False
    for layer in layers:
        paths = list(_named_by(layer))
        if not is_evaluated and layer.HasExpressionVariables():
            paths, is_evaluated = [*paths, *_evaluated(stage)], True
        for path in paths:
            file = Ar.SplitPackageRelativePathOuter(path)[0]
            if path not in seen:
                seen.add(path)
                yield from (file, os.path.normpath(file))  # These differ if `..` follows a link.
                if confinement.permits(file) and (below := layer_at(path)):
                    layers.append(below)


def _named_by(layer: Sdf.Layer) -> Iterator[str]:
    """Both where OpenUSD finds each path, which may be in the working folder, and its place beside the layer."""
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


def _evaluated(stage: Usd.Stage) -> list[str]:
    """What paths with variables in them come to, which only the composed stage knows."""
    assets = [file for path in named_assets(flatten_stage(stage)) for file in asset_files.files_behind(path)]
    return [*assets, *filter(None, (layer.realPath for layer in stage.GetUsedLayers()))]
