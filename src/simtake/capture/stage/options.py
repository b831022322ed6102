"""The Stage Recorder's arguments, checked before anything is touched."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from pxr import Sdf, Usd

from simtake.core.checks import checked_rate
from simtake.core.errors import InputError, suggestion
from simtake.usd.stage_edits.scope import is_present
from simtake.usd.stages import fps_of, name_of

_TARGETS = "target_paths is a list of (prim path, whether to include its children), such as [('/World', True)]"


@dataclass(frozen=True, kw_only=True)
class TakeOptions:
    """The checked arguments of `StageRecorder.start`.

    Attributes:
        targets: Prim path to whether its children are included.
        first: The first frame to keep, or minus infinity; `last` likewise.
        stem: The take's name, fit for a file.
    """

    targets: dict[str, bool]
    live: bool
    fps: float
    first: float
    last: float
    new_layer: bool
    stem: str
    increment: bool
    apply_root_anim: bool


def checked_targets(stage: Usd.Stage, target_paths: Any) -> dict[str, bool]:
    """Each target's path, and whether its children are included, as they are for a bare path or prim."""
    if isinstance(target_paths, str | Sdf.Path | Usd.Prim) or _is_pair(target_paths):
        target_paths = [target_paths]
    if not isinstance(target_paths, Iterable):
        raise InputError(f"{_TARGETS}, not {target_paths!r}.")
    targets: dict[str, bool] = {}
    for entry in target_paths.items() if isinstance(target_paths, dict) else target_paths:
        target, children = entry if _is_pair(entry) else (entry, True)
        path = _checked_prim(stage, target)
        targets[path] = bool(children) or targets.get(path, False)
    if not targets:
        raise InputError(f"There is nothing to record: {_TARGETS}, and it is empty.")
    return targets


def checked_fps(stage: Usd.Stage, fps: Any) -> float:
    return fps_of(stage) if isinstance(fps, Real) and fps == 0 else checked_rate(fps)


def checked_range(frames: tuple[Any, Any] | None, preroll: Any | None) -> tuple[float, float]:
    """The first and last frame to keep, given the range and the end of the pre-roll where they are in use."""
    first, last = -math.inf, math.inf
    if frames is not None:
        first, last = _frame(frames[0], "start_frame"), _frame(frames[1], "end_frame")
        if last < first:
            raise InputError(f"end_frame ({last}) is before start_frame ({first}), so no frame would be recorded.")
    if preroll is not None:
        first = max(first, _frame(preroll, "preroll_frame"))
        if last < first:
            raise InputError(f"end_frame ({last}) is before preroll_frame ({first}), so no frame would be recorded.")
    return first, last


def is_new_layer(record_to: Any) -> bool:
    choice = str(record_to).upper().replace(" ", "_")
    if choice not in ("FILE", "NEW_LAYER"):
        raise InputError(f"record_to is 'FILE' or 'NEW_LAYER' (also spelled 'New Layer'), not {record_to!r}.")
    return choice == "NEW_LAYER"


def _is_pair(entry: Any) -> bool:
    return isinstance(entry, Sequence) and len(entry) == 2 and isinstance(entry[1], int | np.bool_)


def _frame(value: Any, name: str) -> int:
    if not isinstance(value, Real) or not float(value).is_integer():
        raise InputError(f"{name} must be a whole number of frames, not {value!r}.")
    return int(float(value))


def _checked_prim(stage: Usd.Stage, target: Any) -> str:
    if not isinstance(target, str | Sdf.Path | Usd.Prim):
        raise InputError(f"{_TARGETS}, and it holds {target!r}.")
    text = str(target.GetPath() if isinstance(target, Usd.Prim) else target)
    trimmed = text.rstrip("/") or text
    path = Sdf.Path(trimmed) if Sdf.Path.IsValidPathString(trimmed) else Sdf.Path.emptyPath
    if not (path.IsAbsolutePath() and path.IsAbsoluteRootOrPrimPath()) or path.ContainsPrimVariantSelection():
        raise InputError(f"The target {text!r} is not the path of a prim, such as '/World/cube'.")
    parent = stage.GetPseudoRoot()
    for step in path.GetPrefixes():
        prim = stage.GetPrimAtPath(step)
        if not prim:
            names = [each.GetName() for each in parent.GetFilteredChildren(Usd.TraverseInstanceProxies())]
            cause = f"{parent.GetPath()} has no child {step.name!r}. {suggestion(step.name, names)}"
        elif not is_present(prim):
            cause = f"{step} is {'only a class or an over' if prim.IsActive() else 'deactivated'}. Record its parent."
        else:
            parent = prim
            continue
        raise InputError(f"The target {path} matches nothing in {name_of(stage)}: {cause}")
    return str(path)
