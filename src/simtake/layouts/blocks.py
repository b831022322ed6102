"""A layout as the JSON block that both of Arena's envelopes hold."""

import json
import math
import reprlib
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from simtake.core.errors import InputError, listing
from simtake.core.pose import Pose
from simtake.layouts.layout import Foreign, Layout

VERSION = 1
"""Of what is under the block's `simtake` key."""

_STATES = ("joints", "targets", "activations")
_POSE_KEYS = {"position_xyz", "rotation_xyzw"}


def write_block(layout: Layout, with_source: bool) -> dict[str, Any]:
    """A layout's block. Where the envelope has no `source`, that is kept among the extras."""
    block: dict[str, Any] = {"layout_id": layout.layout_id}
    extras: dict[str, Any] = {}
    if layout.source is not None:
        (block if with_source else extras)["source"] = layout.source
    block["poses"] = {key: _pose_numbers(layout, key) for key in layout.poses}
    if layout.validation is not None:
        block["validation"] = dict(layout.validation)
    if layout.rejection is not None:
        extras["rejection"] = layout.rejection
    for name in _STATES:
        if state := getattr(layout, name):
            extras[name] = {key: [float(value) for value in values] for key, values in state.items()}
    extras.update(layout.provenance)
    if extras:
        block["simtake"] = {"version": VERSION, **extras}
    return block | {key: value for key, value in layout.foreign.block.items() if key not in block}


def read_block(block: Any, default_id: str, row: Mapping[str, Any]) -> Layout:
    """The layout in a block. `row` is the rest of its row."""
    if not isinstance(block, dict):
        raise InputError(f"the layout must be an object with 'poses', not {reprlib.repr(block)}.")
    rest = dict(block)
    written = rest.pop("poses", None)
    poses = _poses(written)
    extras = _extras(rest.pop("simtake", {"version": VERSION}))
    name = rest.pop("layout_id", None)
    return Layout(
        layout_id=default_id if name in (None, "") else name if isinstance(name, str) else json.dumps(name),
        poses=poses,
        joints=_state(extras, "joints"),
        targets=_state(extras, "targets"),
        activations=_state(extras, "activations"),
        source=rest.pop("source") if isinstance(rest.get("source"), str) else extras.pop("source", None),
        validation=rest.pop("validation") if isinstance(rest.get("validation"), dict) else None,
        rejection=extras.pop("rejection", None),
        provenance=extras,
        foreign=Foreign(row, rest, {key: (poses[key], written[key]) for key in poses}),
    )


def _pose_numbers(layout: Layout, key: str) -> Mapping[str, Any]:
    pose, read = layout.poses[key], layout.foreign.numbers.get(key)
    if read is not None and read[0] is pose:
        return read[1]
    w, x, y, z = pose.wxyz.tolist()
    return {"position_xyz": pose.position.tolist(), "rotation_xyzw": [x, y, z, w]}


def _poses(written: Any) -> dict[str, Pose]:
    if not isinstance(written, dict) or not written:
        raise InputError("'poses' must be an object with a pose for at least one name.")
    if not all(key.strip() for key in written):
        raise InputError("a name in 'poses' is empty.")
    return {key: _pose(pose, f"poses.{key}") for key, pose in written.items()}


def _pose(written: Any, where: str) -> Pose:
    if not isinstance(written, dict) or written.keys() != _POSE_KEYS:
        has = listing(written) if isinstance(written, dict) else reprlib.repr(written)
        raise InputError(f"{where} must have position_xyz and rotation_xyzw and nothing else. It has: {has}.")
    position = _numbers(written["position_xyz"], f"{where}.position_xyz", 3)
    x, y, z, w = _numbers(written["rotation_xyzw"], f"{where}.rotation_xyzw", 4)
    if abs((squared := x * x + y * y + z * z + w * w) - 1) > 1e-4:
        raise InputError(f"{where}.rotation_xyzw is not a unit quaternion: its squared norm is {squared:.6g}.")
    return Pose(position, (w, x, y, z))


def _numbers(values: Any, where: str, length: int | None = None) -> tuple[float, ...]:
    if isinstance(values, list) and length in (None, len(values)):
        with suppress(OverflowError):
            if all(type(value) in (int, float) and math.isfinite(value) for value in values):
                return tuple(map(float, values))
    count = f"{length} " if length else ""
    raise InputError(f"{where} must be a list of {count}finite numbers, not {reprlib.repr(values)}.")


def _extras(written: Any) -> dict[str, Any]:
    version = written.get("version") if isinstance(written, dict) else None
    if isinstance(version, bool) or not isinstance(version, int | float) or not version >= 1:
        raise InputError("'simtake' must be an object whose 'version' is a number from 1 up.")
    if version > VERSION:
        raise InputError(f"the layout has format version {version}, and this simtake reads {VERSION}. Upgrade simtake.")
    kinds = dict.fromkeys(("source", "rejection", "env_spec", "registry"), (str, "text"))
    for key, (kind, words) in (kinds | dict.fromkeys((*_STATES, "assets", "versions"), (dict, "an object"))).items():
        if written.get(key) is not None and not isinstance(written[key], kind):
            raise InputError(f"simtake.{key} must be {words}, not {reprlib.repr(written[key])}.")
    if odd := [key for key in ("env_spec", "registry") if "\0" in (written.get(key) or "")]:
        raise InputError(f"simtake.{odd[0]} must be the path of a file, not {reprlib.repr(written[odd[0]])}.")
    return {key: value for key, value in written.items() if key != "version"}


def _state(extras: dict[str, Any], name: str) -> dict[str, tuple[float, ...]]:
    return {key: _numbers(values, f"simtake.{name}.{key}") for key, values in (extras.pop(name, None) or {}).items()}
