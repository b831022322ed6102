"""Noticing edits of a model, quickly enough to look before every step."""

import re
import sys
import weakref
from collections.abc import Callable
from enum import IntEnum
from functools import partial
from time import perf_counter
from typing import NamedTuple

import mujoco
import numpy as np

from simtake.capture import array_hooks
from simtake.core.edit_series import Edits
from simtake.physics.model_edits import ModelEditor, fields, read_field
from simtake.physics.raw_memory import Run, memory, runs_of

_RARELY_EDITED = re.compile(r"(bvh|oct|mesh|key|B|M|D)_|map[A-Z]|skin_(vert|tex|face|bone)|tex_data|hfield_data")
_DERIVED = re.compile(r"(bvh|oct)_|mesh_(face|poly|hull|graph)")
"""What the compiler works out for meshes. It is most of a robot's bytes."""
_SWITCHES = {"opt.density", "opt.viscosity", "flg_surfacevel"}
"""These bring arrays into use that are otherwise idle."""
_SMALL_TERRAINS_BYTES = 256 << 10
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

    A model's arrays lie in one buffer, so all that programs usually edit is compared as a few runs of memory. A
    large array is compared after the program has asked for it, and for as long as the program holds a view of it.

    Attributes:
        views, copies: Those runs, and what they held at the last look. While the two lists are equal, nothing usual
            has been edited.
        touched: The large fields that the program has asked for since the last look.
        next_scan: By `perf_counter`, from when there is time to spare for a look at the whole model.
    """

    def __init__(self, model: mujoco.MjModel, base: ModelCopy) -> None:
        self._base, self._seen = base.fields, dict(base.fields)
        self._totals: Edits = {}
        self._stale: dict[str, None] = {}  # The fields whose totals are out of date, in order.
        self.next_scan = 0.0
        self.views: list[memoryview] = []
        self.copies: list[bytearray] = []
        self.touched: set[str] = set()
        self._on_touch: Callable[[], None] | None = None
        self._large: list[tuple[weakref.ref[np.ndarray], Run]] = []
        self.use(model)

    def start(self, on_touch: Callable[[], None]) -> None:
        """Keep `touched`, and call `on_touch` when it grows. What the program has asked for so far is not known."""
        self._on_touch = on_touch
        array_hooks.attach(self, {start: partial(self._touch, field) for _, (start, _, (field,)) in self._large})
        for _, (_, _, (field,)) in self._large:
            self._touch(field)

    def stop(self) -> None:
        self._on_touch = None
        array_hooks.detach(self, [start for _, (start, _, _) in self._large])

    def use(self, model: mujoco.MjModel) -> None:
        """Watch another model, which `base` fits. Its differences from the last are edits."""
        on_touch = self._on_touch
        self.stop()
        self._editor, self._is_new = ModelEditor(model), True
        arrays = ((field, read_field(model, field)) for field in fields() if not _is_in_struct(field))
        self._arrays = {field: memory(each.ctypes.data, each.nbytes) for field, each in arrays if each.size}
        self._large = [
            (weakref.ref(each), (each.ctypes.data, each.ctypes.data + each.nbytes, [field]))
            for field, each in array_hooks.large_arrays(model)
        ]
        self._held: list[Run] = []
        self._assets = [field for field in self._arrays if _RARELY_EDITED.match(field) and not _DERIVED.match(field)]
        self._plan()
        if on_touch:
            self.start(on_touch)

    def changes(self, depth: Depth = Depth.USUAL) -> Change:
        """What has been edited since the last call."""
        change = Change({}, {})
        if self.copies != self.views:
            for copy, view, inside in zip(self.copies, self.views, self._inside, strict=True):
                if copy != view:
                    copy[:] = view
                    self._compare(inside, change)
        if not (depth or change.new or self.touched or self._is_new):
            return change
        is_switched, is_new, self._is_new = not _SWITCHES.isdisjoint(change.new), self._is_new, False
        touched, self.touched = self.touched, set()
        held = [run for array, run in self._large if _is_held(array)]
        if is_switched or held != self._held:
            self._held = held
            self._plan()
        if depth is Depth.ALL or is_switched or is_new:
            start = perf_counter()
            self._compare(list(self._seen), change)
            self.next_scan = start + (perf_counter() - start) / _SCAN_SHARE
        else:
            self._compare(sorted(touched.union(self._assets if depth else ())), change)
        return change

    def total(self) -> Edits:
        """All that differed from `base` at the last look."""
        for field in self._stale:
            now = np.frombuffer(self._seen[field], read_field(self._editor.model, field).dtype)
            names = self._editor.changed(field, self._base[field], now)
            self._totals[field] = self._editor.values_of(field, names, now)
        self._stale.clear()
        return {field: values for field, values in self._totals.items() if values}

    def _touch(self, field: str) -> None:
        self.touched.add(field)
        if self._on_touch:
            self._on_touch()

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
        """Choose the runs: the model's own struct with its options, its usual arrays, and the large ones in use."""
        model = self._editor.model
        last = model.stat.center
        runs = [(model._address, last.ctypes.data + last.nbytes, list(filter(_is_in_struct, fields())))]
        is_dry = not (model.opt.density or model.opt.viscosity)
        idle = ["geom_fluid"] * is_dry + ["geom_surfacevel"] * (not getattr(model, "flg_surfacevel", True))
        usual = [field for field in self._arrays if not _RARELY_EDITED.match(field) and field not in idle]
        usual += ["hfield_data"] * (0 < len(self._base["hfield_data"]) <= _SMALL_TERRAINS_BYTES)
        runs += runs_of({field: np.asarray(self._arrays[field]) for field in usual})
        runs += [run for run in self._held if run[2][0] not in usual]
        self.views = [memory(start, stop - start) for start, stop, _ in runs]
        self.copies = [bytearray() if self._is_new else bytearray(view) for view in self.views]
        self._inside = [inside for _, _, inside in runs]


def _is_held(array: "weakref.ref[np.ndarray]") -> bool:
    """Whether anything refers to an array but the binding, and this call."""
    return sys.getrefcount(array()) > 2


def _is_in_struct(field: str) -> bool:
    return "." in field or field.startswith("flg_")


def _bytes_of(model: mujoco.MjModel, field: str) -> memoryview:
    return read_field(model, field).reshape(-1).view(np.uint8).data
