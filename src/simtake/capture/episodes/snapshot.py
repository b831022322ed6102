"""A copy of the stage beside the sessions that were recorded on it."""

import json
from pathlib import Path

from pxr import Sdf, Usd, UsdUtils

from simtake.core.diagnostics import deferring
from simtake.core.errors import InputError
from simtake.core.files import PathLike, replacing, writing
from simtake.formats.session.model import timestamp
from simtake.usd.bundling import flattened, gather_assets
from simtake.usd.stages import usd_errors

BASENAME = "stage_snapshot"


def export_stage_snapshot(
    output_dir: PathLike,
    *,
    stage: Usd.Stage | None = None,
    basename: str = BASENAME,
    flatten: bool = True,
    include_sidecar: bool = True,
) -> str:
    """Write the stage as it is now to `<basename>.usd`, in place of an earlier snapshot, and return that path.

    Args:
        flatten: The whole stage, with its textures in `<basename>_assets`. Otherwise only the root layer, which goes on
            naming the layers and textures where they are.
        include_sidecar: Also describe it in `<basename>.sidecar.json`.
    """
    if not isinstance(stage, Usd.Stage):
        raise InputError("A snapshot needs stage=, an open Usd.Stage: outside Kit there is no current stage.")
    if not basename or Path(basename).name != basename:
        raise InputError(f"basename is a file's name without its folder, not {basename!r}.")
    file = Path(output_dir).expanduser().absolute() / f"{basename}.usd"
    if flatten:
        layer = flattened(stage)
        with deferring(), writing(file):
            gather_assets(layer, file, file.with_name(f"{basename}_assets"))
    else:
        root, layer = stage.GetRootLayer(), Sdf.Layer.CreateAnonymous()
        layer.TransferContent(root)
        UsdUtils.ModifyAssetPaths(layer, root.ComputeAbsolutePath)
    with replacing(file) as change, usd_errors(file, writing=True):
        if include_sidecar:
            facts = {"format_version": 1, "stage_snapshot": file.name, "stage_snapshot_flattened": flatten}
            text = json.dumps(facts | {"created_at": timestamp()}, indent=2, sort_keys=True)
            change.draft(file.with_name(f"{basename}.sidecar.json")).write_text(text, "utf-8")
        layer.Export(str(change.draft(file)))
    return str(file)
