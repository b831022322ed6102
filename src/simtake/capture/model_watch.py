"""Noticing edits of a model, quickly enough to look before every step."""

import re
from enum import IntEnum
from time import perf_counter
from typing import NamedTuple

import mujoco
import numpy as np

from simtake.core.edit_series import Edits
from simtake.physics.model_edits import ModelEditor, fields, read_field
from simtake.physics.raw_memory import memory, runs_of

_RARELY_EDITED = re.compile(r"(bvh|oct|mesh|key|B|M|D)_|map[A-Z]|skin_(vert|tex|face|bone)|tex_data|hfield_data")
_DERIVED = re.compile(r"(bvh|oct)_|mesh_(face|poly|hull|graph)")
"""What the compiler works out for meshes. It is most of a robot's bytes."""
_HINTS = {"geom_aabb", "mesh_vert", "opt.density", "opt.viscosity", "flg_surfacevel"}
"""A program that edits one of these may well have edited what is rarely looked at."""
_WHOLE_BYTES = {"hfield": 256 << 10, "tex": 16 << 10}
"""A terrain or texture up to this size is compared before every step. Of a larger one, a stretch in the middle is."""
_SMALL_MESHES_BYTES = 16 << 10
_PROBE_BYTES = 256
_LARGEST_BYTES = 256 << 10
_SCAN_SHARE = 0.004
"""The share of wall time that is spent comparing the whole of a model."""


class Depth(IntEnum):
    """How much of a model to compare."""

    USUAL = 0
    ASSETS = 1
    ALL = 2


class ModelCopy:
    """The bytes of a model at one time. Any number of watches can share it, and it can be pickled."""

    def __init__(self, model: mujoco.MjModel) -> None:
        self.fields = {field: bytearray(_bytes_of(model, field)) for field in fields()}
        self._names = model.names

    def fits(self, model: mujoco.MjModel) -> bool:
        """Whether a model has the same parts, so that edits can make one of the other."""
        sizes = (read_field(model, field).nbytes == len(content) for field, content in self.fields.items())
        return model.names == self._names and all(sizes)


class Change(NamedTuple):
    """The same places of a model, with their values after and before an edit."""

    new: Edits
    old: Edits


class ModelWatch:
    """Finds what has been edited in a model since the last look. The first look is against `base`.

    A model's arrays lie in one buffer, so all that programs usually edit is compared as a few runs of memory.

    Attributes:
        views, copies: Those runs, and what they held at the last look. While the two lists are equal, nothing usual
            has been edited.
        next_scan: By `perf_counter`, from when there is time to spare for a look at the whole model.
    """

    def __init__(self, model: mujoco.MjModel, base: ModelCopy) -> None:
        self._base, self._seen = base.fields, dict(base.fields)
        self._totals: Edits = {}
        self._stale: dict[str, None] = {}  # The fields whose totals are out of date, in order.
        self.next_scan = 0.0
        self.views: list[memoryview] = []
        self.copies: list[bytearray] = []
        self.use(model)

    def use(self, model: mujoco.MjModel) -> None:
        """Watch another model, which `base` fits. Its differences from the last are edits."""
        self._editor, self._is_new = ModelEditor(model), True
        self._arrays = {field: _bytes_of(model, field) for field in fields() if not _is_in_struct(field)}
        self._assets = [field for field in self._arrays if _RARELY_EDITED.match(field) and not _DERIVED.match(field)]
        self._plan()

    def changes(self, depth: Depth = Depth.USUAL) -> Change:
        """What has been edited since the last call."""
        change = Change({}, {})
        for copy, view, inside in zip(self.copies, self.views, self._inside, strict=True):
            if copy != view:
                copy[:] = view
                self._compare(inside, change)
        if has_hint := not _HINTS.isdisjoint(change.new):
            self._plan()
        if depth is Depth.ALL or has_hint or self._is_new:
            start, self._is_new = perf_counter(), False
            self._compare(list(self._seen), change)
            self.next_scan = start + (perf_counter() - start) / _SCAN_SHARE
        elif depth is Depth.ASSETS:
            self._compare(self._assets, change)
        return change

    def total(self) -> Edits:
        """All that differed from `base` at the last look."""
        for field in self._stale:
            now = np.frombuffer(self._seen[field], read_field(self._editor.model, field).dtype)
            names = self._editor.changed(field, self._base[field], now)
            self._totals[field] = self._editor.values_of(field, names, now)
        self._stale.clear()
        return {field: values for field, values in self._totals.items() if values}

    def _compare(self, names: list[str], change: Change) -> None:
        editor = self._editor
        for field in names:
            now = self._arrays.get(field)
            if (earlier := self._seen[field]) != (now := _bytes_of(editor.model, field) if now is None else now):
                elements, dtype = editor.changed(field, earlier), read_field(editor.model, field).dtype
                change.new[field] = editor.values_of(field, elements)
                change.old[field] = editor.values_of(field, elements, np.frombuffer(earlier, dtype))
                self._seen[field] = bytearray(now)
                self._stale[field] = None

    def _plan(self) -> None:
        """Choose the runs: the model's own struct with its options, its usual arrays, and its textures and terrains."""
        model = self._editor.model
        last = model.stat.center
        runs = [(model._address, last.ctypes.data + last.nbytes, list(filter(_is_in_struct, fields())))]
        is_dry = not (model.opt.density or model.opt.viscosity)
        idle = ["geom_fluid"] * is_dry + ["geom_surfacevel"] * (not getattr(model, "flg_surfacevel", True))
        usual = {
            field: read_field(model, field)
            for field, view in self._arrays.items()
            if len(view) <= _LARGEST_BYTES and not _RARELY_EDITED.match(field) and field not in idle
        }
        runs += runs_of(usual)
        if 0 < model.mesh_vert.nbytes <= _SMALL_MESHES_BYTES:
            runs += runs_of({"mesh_vert": model.mesh_vert})
        for kind, most in _WHOLE_BYTES.items():
            array = read_field(model, field := f"{kind}_data")
            for span in self._editor.spans(field).values():
                start, stop = (array.ctypes.data + array.itemsize * each for each in (span.start, span.stop))
                middle = (start + stop) // 2
                runs.append(
                    (start, stop, [field]) if stop - start <= most else (middle, middle + _PROBE_BYTES, [field])
                )
        self.views[:] = [memory(start, stop - start) for start, stop, _ in runs]
        self.copies[:] = [bytearray() if self._is_new else bytearray(view) for view in self.views]
        self._inside = [inside for _, _, inside in runs]


def _is_in_struct(field: str) -> bool:
    return "." in field or field.startswith("flg_")


def _bytes_of(model: mujoco.MjModel, field: str) -> memoryview:
    return read_field(model, field).reshape(-1).view(np.uint8).data
