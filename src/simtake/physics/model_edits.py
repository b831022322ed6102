"""Edits of a compiled model, by field and element name, so that they outlive a MuJoCo version.

Edits are JSON: `{"geom_size": {"cube": [0.1, 0.1, 0.2]}, "opt.gravity": {"": [0, 0, -1.6]}}`. An element's values are
one flat list, or if there are many, their bytes. The name "" stands for the whole of a field.
"""

import base64
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from simtake.core.edit_series import Edits, checked_edits
from simtake.core.errors import InputError
from simtake.core.lazy import LazyList
from simtake.core.series import Series
from simtake.physics.compat import control_addresses, output_addresses
from simtake.physics.elements import Elements
from simtake.physics.names import names_of
from simtake.physics.stored_model import check_references, load_compiled

KINDS = ("body", "jnt", "geom", "site", "cam", "light", "mat", "tendon", "actuator", "eq", "pair", "sensor", "flex")
ASSET_KINDS = ("tex", "hfield", "mesh", "skin", "key", "numeric")
_TEXTS = re.compile(r"name|text_|paths$|.*_pathadr$|.*_contenttypeadr$")
_NOT_INDICES = re.compile(r".*_(contype|conaffinity|group|priority)$")
_MOST_LISTED = 256


@cache
def fields() -> tuple[str, ...]:
    """The names, such as `geom_friction` and `opt.gravity`, of all that a user can edit in a compiled model."""
    model = mujoco.MjModel.from_xml_string("<mujoco/>")
    own = [name for name in _public(model) if not _TEXTS.match(name)]
    arrays = [name for name in own if isinstance(getattr(model, name), np.ndarray) or name.startswith("flg_")]
    structs = ["opt", "stat", *(f"vis.{name}" for name in _public(model.vis))]
    return (*arrays, *(f"{struct}.{name}" for struct in structs for name in _public(attrgetter(struct)(model))))


def read_field(model: mujoco.MjModel, field: str) -> np.ndarray:
    """The model's own array, or a number as a new array without axes."""
    return np.asarray(attrgetter(field)(model))


def write_field(model: mujoco.MjModel, field: str, value: np.ndarray) -> None:
    if value.ndim:
        read_field(model, field)[...] = value
    else:
        struct, _, name = field.rpartition(".")
        setattr(attrgetter(struct)(model) if struct else model, name, value.item())


def same_structure(a: mujoco.MjModel, b: mujoco.MjModel) -> bool:
    """Whether two models have the same parts in the same order, so that they can differ only in their numbers."""
    return all(names_of(a, kind) == names_of(b, kind) for kind in KINDS) and all(
        read_field(a, field).shape == read_field(b, field).shape for field in fields()
    )


def differing(a: mujoco.MjModel, b: mujoco.MjModel) -> list[str]:
    """The fields in which two models of the same structure differ."""
    return [field for field in fields() if read_field(a, field).tobytes() != read_field(b, field).tobytes()]


def recorded_edits(simulation: Mapping[str, Series], file: Path | None) -> Series | None:
    """A take's edits of its compiled model, `file`. Each sample has what changed since the last.

    Version 1 stored, as `model_edits`, the words that differ from `file`. Those can be read only if that loads.
    """
    if "edits" in simulation or (words := simulation.get("model_edits")) is None or file is None:
        return simulation.get("edits")

    def by_name(row: int) -> Edits:
        earlier = load_compiled(file, np.asarray(words.values[row - 1]) if row else None)
        return ModelEditor(load_compiled(file, np.asarray(words.values[row]))).differences_from(earlier)

    return replace(words, values=LazyList(len(words), cache(by_name)))


class ModelEditor:
    """Reads and writes a model's values by field and element name.

    Attributes:
        model: The model, which `apply` changes in place.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self._elements = Elements(model)
        self._spans: dict[str, dict[str, slice]] = {}

    def apply(self, edits: Edits) -> list[str]:
        """Make the edits. Returns the fields of which some have no place in this model, and were left out.

        Raises:
            InputError: A value is not of its field's type, or an index now points outside the model.
        """
        unplaced, has_indices = [], False
        for field, values in checked_edits(edits).items():
            spans = self.spans(field)
            if not spans:
                unplaced.append(field)
                continue
            array = read_field(self.model, field)
            flat, placed = array.reshape(-1), 0
            for name, value in values.items():
                if (span := spans.get(name)) and (numbers := _decode(value, flat[span], field)) is not None:
                    flat[span], placed = numbers, placed + 1
            if not array.ndim:
                write_field(self.model, field, array)
            if placed < len(values):
                unplaced.append(field)
            has_indices |= array.dtype.kind == "i" and "." not in field and not _NOT_INDICES.match(field)
        if has_indices:
            check_references(self.model)
        return unplaced

    def values_at(self, edits: Edits) -> Edits:
        """What the model has now in the places that `edits` would change, and so what undoes them."""
        return {
            field: self.values_of(field, [name for name in values if name in spans])
            for field, values in checked_edits(edits).items()
            if (spans := self.spans(field))
        }

    def values_of(self, field: str, names: Iterable[str], array: np.ndarray | None = None) -> dict[str, Any]:
        """Some elements' values in a field, as edits hold them. `array` stands in for the model's own."""
        flat, spans = (read_field(self.model, field) if array is None else array).reshape(-1), self.spans(field)
        return {name: _encode(flat[spans[name]]) for name in names}

    def changed(self, field: str, earlier: bytes | bytearray, array: np.ndarray | None = None) -> list[str]:
        """The elements whose values in a field, or in `array`, have other bits than in an `earlier` copy."""
        array, spans = (read_field(self.model, field) if array is None else array).reshape(-1), self.spans(field)
        bits = np.dtype(f"u{array.itemsize}")
        differs = array.view(bits) != np.frombuffer(earlier, bits)
        names, starts = list(spans), [span.start for span in spans.values()]
        return [names[place] for place in np.flatnonzero(np.logical_or.reduceat(differs, starts))]

    def differences_from(self, base: mujoco.MjModel) -> Edits:
        """The edits that make this model of `base`, which has the same structure."""
        return {
            field: self.values_of(field, self.changed(field, read_field(base, field).tobytes()))
            for field in differing(base, self.model)
        }

    def spans(self, field: str) -> dict[str, slice]:
        """Where each element's values lie in a flattened field. It is empty if this MuJoCo has no such field."""
        if field not in self._spans:
            self._spans[field] = self._find_spans(field) if field in fields() else {}
        return self._spans[field]

    def _find_spans(self, field: str) -> dict[str, slice]:
        array = read_field(self.model, field)
        if not array.size:
            return {}
        if field.startswith("bvh_") and len(array) == self.model.nbvh:  # A body's nodes are few, and a mesh's many.
            size = array.size // len(array)
            return {name: slice(start * size, stop * size) for name, start, stop in self._tree_nodes()}
        kind, addresses = _owners(self.model, field)
        owned = np.flatnonzero(addresses >= 0)
        if not len(owned) or addresses[owned[0]] or (np.diff(addresses[owned]) < 0).any():
            return {"": slice(0, array.size)}
        edges = (np.append(addresses[owned], len(array)) * (array.size // len(array))).tolist()
        names = self._elements.names(kind)
        spans = zip(owned.tolist(), edges, edges[1:], strict=False)
        return {names[owner]: slice(start, stop) for owner, start, stop in spans if start < stop}

    def _tree_nodes(self) -> list[tuple[str, int, int]]:
        """Each mesh's, body's and flex's rows of the bounding volumes, in order."""
        starts = {
            start: f"{kind}/{name}"
            for kind in ("mesh", "body", "flex")
            for name, start in zip(
                self._elements.names(kind), getattr(self.model, f"{kind}_bvhadr").tolist(), strict=True
            )
            if 0 <= start < self.model.nbvh
        }
        edges = [*sorted({0, *starts}), self.model.nbvh]
        return [(starts.get(start, ""), start, stop) for start, stop in pairwise(edges)]


def _owners(model: mujoco.MjModel, field: str) -> tuple[str, np.ndarray]:
    """The kind of element that a field is about, and each one's first row in it. There are none for an option."""
    kind, array = field.partition("_")[0], read_field(model, field)
    if kind in ("dof", "qpos0", "qpos"):
        return "jnt", model.jnt_dofadr if kind == "dof" else model.jnt_qposadr
    if kind not in KINDS + ASSET_KINDS:
        return "", np.empty(0, int)
    count = len(getattr(model, f"name_{kind}adr"))
    if len(array) == count:
        return kind, np.arange(count)
    if kind == "actuator":
        return kind, control_addresses(model) if len(array) == model.nu else output_addresses(model)
    return kind, getattr(model, f"{kind}_adr" if field.endswith("_data") else f"{field}adr", np.empty(0, int))


def _encode(values: np.ndarray) -> Any:
    if values.size <= _MOST_LISTED:
        return values.tolist()
    return {"dtype": values.dtype.str, "zlib": base64.b64encode(zlib.compress(values.tobytes(), 1)).decode()}


def _decode(value: Any, place: np.ndarray, field: str) -> np.ndarray | None:
    """Stored values for a `place`; None if it has room for another number of them."""
    try:
        if isinstance(value, dict):
            room = 8 * (place.size + 1)
            content = zlib.decompressobj().decompress(base64.b64decode(value["zlib"]), room)
            value = np.frombuffer(content, np.dtype(value["dtype"]))
        numbers = np.asarray(value, place.dtype)
    except (LookupError, OverflowError, TypeError, ValueError, zlib.error) as error:
        raise InputError(f"A recorded edit of the model's {field} does not hold numbers of its type: {error}") from None
    if field == "eq_data" and numbers.ndim == 1 and len(numbers) < len(place):  # A newer MuJoCo has added a column.
        return np.concatenate([numbers, place[len(numbers) :]])
    return numbers if numbers.shape == place.shape else None


def _public(owner: object) -> Iterator[str]:
    return (name for name in dir(owner) if isinstance(getattr(type(owner), name, None), property) and name[0] != "_")
