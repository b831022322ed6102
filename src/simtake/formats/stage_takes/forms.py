"""What a stage recorder's journal holds, beyond what any journal does."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from pxr import Sdf

from simtake.core.errors import InputError
from simtake.core.forms import ANYTHING, POSITIVE, TEXT, Plain, fault_in
from simtake.formats.session.from_takes import CLOCK
from simtake.formats.session.model import Episode
from simtake.usd.stages import usd_errors

FACTS = "stage_takes"
"""The key in the journal's facts that says which files to make of it."""
PRIM_EVENT = "prim"


def _path(text: Any) -> Sdf.Path:
    """An absolute path, or else the empty one."""
    is_valid = TEXT.fits(text) and text.startswith("/") and Sdf.Path.IsValidPathString(text)
    return Sdf.Path(text) if is_valid else Sdf.Path.emptyPath


def _declares(text: Any) -> bool:
    layer = Sdf.Layer.CreateAnonymous(".usda")
    with suppress(InputError), usd_errors("a declaration"):
        return bool(TEXT.fits(text) and layer.ImportFromString(text) and layer.GetPrimAtPath("/Prim"))
    return False


_DECLARATION = Plain("the USD text of a prim", _declares)
_PRIM = Plain("the path of a prim", lambda text: _path(text).IsAbsoluteRootOrPrimPath())
_PROPERTY = Plain("the path of a property", lambda text: _path(text).IsPrimPropertyPath())
_FACTS = {
    "fps": POSITIVE,
    FACTS: {
        "takes": [{"target": _PRIM, "scope": [(_PRIM, ANYTHING)], "file": TEXT, "animation": TEXT}],
        "sources": [TEXT],
        "graphs": [_PRIM],
        "period": POSITIVE,
        "apply_root_anim": ANYTHING,
        "restate": ANYTHING,
    },
}


def fault_in_take(facts: Mapping[str, Any], episode: Episode) -> str | None:
    """The first thing that keeps a journal's episode from being written as a take."""
    times = np.asarray(episode.tracks.get(CLOCK, {}).get("sim_time", ()))
    if times.ndim != 1 or not len(times) or times.dtype.kind != "f" or not np.isfinite(times).all():
        return "it has no frames, or no finite time for each"
    declarations = [event.data for event in episode.events if event.name == PRIM_EVENT]
    return (
        fault_in(facts, _FACTS, "facts")
        or fault_in(declarations, [{"path": _PRIM, "usda": _DECLARATION.or_null()}], "declarations")
        or fault_in(list(episode.series["properties"]), [_PROPERTY], "properties")
    )
