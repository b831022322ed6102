"""The values of a model that can affect its motion, by field and element name, and how two sets of them differ."""

import math
import re
import zlib
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import compress
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simtake.physics.callbacks import without_callbacks
from simtake.physics.model_edits import ModelEditor, fields, read_field

Values = dict[str, dict[str, Any]]
"""Field, then element name, to a flat list of numbers; or for a mesh and the like, their `count`, `norm` and `crc`.

An empty list stands for values that do not matter.
"""

PLACING = ("body_pos", "body_quat", "jnt_pos", "jnt_axis", "qpos0")
"""The fields that say where the bodies are, given the joints."""

_LEFT_OUT = re.compile(
    r"(light|cam|mat|tex|skin|key|bvh|oct|tree|efm\w*|ten_J|flg|B|M|D)_|map[A-Z]|vis\.|stat\.(?!meaninertia)"
    r"|mesh_(?!vert$|scale$)|.*(adr|num|_rgba|_matid|_castshadow|_aabb|_rbound|colind|rownnz|texcoord)$|(?!actuator).*_group$"
)
"""Looks, keyframes, and the compiler's tables."""
_DERIVED = re.compile(
    r".*(id|weight0|length0|_acc0|_M0|_sameframe|_simple|_subtreemass|signature|meaninertia)$"
    r"|dof_length|body_(contype|conaffinity|margin)|pair_geom|plugin"
)
_MESHES = re.compile(r"(mesh|flex)_(vert|node|elem|edge|shell)0?$|hfield_data")
_POSE_OF_GEOM = ("geom_pos", "geom_quat", "geom_size")
_MESH = int(mujoco.mjtGeom.mjGEOM_MESH)
_MOST_LISTED = 32
_VERSION_ROUNDING = 1e-5
"""The share by which two versions of the compiler may differ in a value."""
_KINDS = {"jnt": "joint", "dof": "joint", "qpos": "joint", "qpos0": "joint", "eq": "equality", "hfield": "height field"}


class ModelChange(NamedTuple):
    """One element's values in one field. `was` or `now` is None if that run's model lacks the element."""

    field: str
    name: str
    was: Any
    now: Any

    @property
    def is_derived(self) -> bool:
        """Whether the compiler works this field out from others."""
        return bool(_DERIVED.match(self.field))

    def __str__(self) -> str:
        kind = self.field.partition("_")[0]
        element = f"{_KINDS.get(kind, kind)} {self.name!r}"
        if self.name and (self.was is None or self.now is None):
            return f"{element} was {'added' if self.was is None else 'removed'}"
        subject = f"{self.field} of {element}" if self.name else self.field
        if isinstance(self.was, list) and isinstance(self.now, list):
            return f"{subject} {was_and_is(self.was, self.now)}"
        return f"{subject} has other values"


def was_and_is(was: Iterable[float], now: Iterable[float]) -> str:
    """Such as `was 1 and is 1.5`, with as many digits as it takes to tell them apart."""
    sides = list(was), list(now)
    while len(sides[0]) == len(sides[1]) > 6 and not (sides[0][-1] or sides[1][-1]):  # Unused parameters.
        del sides[0][-1], sides[1][-1]
    for digits in (6, 10, 17):
        texts = [" ".join(f"{each:.{digits}g}" for each in side) for side in sides]
        if texts[0] != texts[1]:
            break
    return "was {} and is {}".format(*(text if len(sides[0]) == 1 else f"[{text}]" for text in texts))


def values_of(editor: ModelEditor, wanted: Mapping[str, Iterable[str]] | None = None) -> Values:
    """All of a model's values, or the `wanted` elements of some fields."""
    wanted = {field: editor.spans(field) for field in fields() if _is_kept(field)} if wanted is None else wanted
    found: Values = {}
    for field in filter(_is_kept, wanted):
        flat, spans = read_field(editor.model, field).reshape(-1), editor.spans(field)
        found[field] = {name: _stored(field, flat[spans[name]]) for name in wanted[field]}
    for name in _visual_meshes(editor) if found.keys() & _POSE_OF_GEOM else ():
        for field in (field for field in _POSE_OF_GEOM if name in found.get(field, ())):
            found[field][name] = []
    return found


@cache
def default_options() -> Values:
    with without_callbacks():  # The compiler takes a step of its own.
        editor = ModelEditor(mujoco.MjModel.from_xml_string("<mujoco/>"))
        return values_of(editor, {field: [""] for field in fields() if field.startswith("opt.")})


def is_same(was: Any, now: Any, rounding: float) -> bool:
    """Whether one element's values differ by no more than a share of the largest."""
    if was == now or ([] in (was, now) and None not in (was, now)):
        return True
    if isinstance(was, dict) and isinstance(now, dict):
        return bool(rounding) and was["count"] == now["count"] and is_same([was["norm"]], [now["norm"]], rounding)
    if not (isinstance(was, list) and isinstance(now, list) and len(was) == len(now)):
        return False
    largest = max((abs(each) for each in was if isinstance(each, float) and math.isfinite(each)), default=0)
    return bool(np.allclose(was, now, rtol=0, atol=rounding * (largest + rounding), equal_nan=True))


def is_due_to_version(change: ModelChange, model: Values, defaults: tuple[Values, Values]) -> bool:
    """Whether two versions of MuJoCo may well have compiled one model into these two values."""
    field, name, was, now = change
    if was is None or now is None:
        return change.is_derived or not name
    is_mesh = model.get("geom_type", {}).get(name) == [_MESH]
    return (
        change.is_derived
        or field.startswith("sensor_")
        or (is_mesh and field in ("geom_quat", "geom_size"))  # Those of its principal axes.
        or (isinstance(was, list) and len(was) != len(now))
        or [was, now] == [each.get(field, {}).get(name) for each in defaults]
        or is_same(was, now, _VERSION_ROUNDING)
    )


def _visual_meshes(editor: ModelEditor) -> list[str]:
    """The mesh geoms that collide with nothing. Their poses would be a third of a robot's values."""
    model = editor.model
    is_visual = (model.geom_type == _MESH) & (model.geom_contype == 0) & (model.geom_conaffinity == 0)
    is_visual[model.pair_geom1] = is_visual[model.pair_geom2] = False
    return list(compress(editor.spans("geom_type"), is_visual))


def _is_kept(field: str) -> bool:
    return not _LEFT_OUT.match(field)


def _stored(field: str, values: np.ndarray) -> Any:
    values = values.view(np.uint8) if values.dtype == bool else values  # As older versions hold flags.
    if values.size <= _MOST_LISTED and not _MESHES.match(field):
        return values.tolist()
    norm = math.sqrt(np.square(values, dtype=np.float64).sum())
    return {"count": values.size, "norm": norm, "crc": zlib.crc32(values.tobytes())}
