"""A layer of overs in a crate: its prims and attributes, and the tables that close the file."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import BinaryIO, NamedTuple

import numpy as np

from simtake.core.lazy import LazyArray, blocks
from simtake.usd.crate.placeholders import WithheldSamples
from simtake.usd.crate.tables import HEADER_BYTES, compressed, counts, integers, write_tables
from simtake.usd.crate.values import OVER, UNIFORM, ValueWriter, value_type

_ATTRIBUTE, _PRIM, _ROOT = 1, 6, 7

ROUNDING = 1e-12
"""A value within this of the first one has not changed: arithmetic on a still pose leaves that much noise."""


class _Attribute(NamedTuple):
    """An attribute's type, and the reps of its other fields, with 0 for an absent field."""

    type_name: str
    variability: int
    default: int
    samples: int


@dataclass(slots=True)
class _Spec:
    fields: dict[str, int]
    properties: dict[str, _Attribute] = field(default_factory=dict)
    children: dict[str, "_Spec"] = field(default_factory=dict)


class CrateLayer:
    """Writes one layer to an empty, seekable file. Values are written through `values` and given here as reps."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.write(bytes(HEADER_BYTES))  # Until `finish`, no reader takes this for a USD file.
        self.values = ValueWriter(file)
        self._prims = {"": _Spec({})}

    def set_prim_field(self, path: str, name: str, rep: int) -> None:
        """Set metadata, such as `instanceable`, on the over at `path`."""
        self._prim(path).fields[name] = rep

    def add_attribute(
        self, path: str, name: str, type_name: str, *, default: int = 0, samples: int = 0, uniform: bool = False
    ) -> None:
        """Add an attribute to the over at `path`, with the reps of its default and its time samples, if any."""
        self._prim(path).properties[name] = _Attribute(type_name, UNIFORM if uniform else 0, default, samples)

    def withhold(self, withheld: WithheldSamples) -> None:
        """Replace the samples with placeholders, which `withheld` can undo. Call this just before `finish`."""
        places = [
            (spec.properties, name)
            for spec in self._prims.values()
            for name, each in spec.properties.items()
            if each.samples and withheld.wants(value_type(each.type_name))
        ]
        kinds = [value_type(owner[name].type_name) for owner, name in places]
        placeholders = withheld.exchange(self.values, kinds, [owner[name].samples for owner, name in places])
        for (owner, name), placeholder in zip(places, placeholders, strict=True):
            owner[name] = _Attribute(*owner[name][:3], placeholder)

    def finish(self, metadata: Mapping[str, float | str]) -> None:
        """Write the layer's metadata (numbers and tokens) and the tables."""
        for name, value in metadata.items():
            rep = self.values.token(value) if isinstance(value, str) else self.values.one(value_type("double"), value)
            self._prims[""].fields[name] = rep
        write_tables(self._file, self._sections())

    def _prim(self, path: str) -> _Spec:
        missing = []
        while path not in self._prims:
            missing.append(path)
            path = path.rpartition("/")[0]
        spec = self._prims[path]
        for path in reversed(missing):
            self._prims[path] = spec.children[path.rpartition("/")[2]] = _Spec({"specifier": OVER})
            spec = self._prims[path]
        return spec

    def _walk(self) -> Iterator[tuple[int, int, int, Iterable[tuple[int, int]]]]:
        """Every spec, depth first, as (depth, token of its name, kind, the token and rep of each field)."""
        number, token, names = cache(self.values.token_number), cache(self.values.token), self.values.token_vector
        keys = list(map(number, ("typeName", "variability", "default", "timeSamples")))
        pending = [(0, "", self._prims[""])]
        while pending:
            depth, name, spec = pending.pop()
            lists = {"primChildren": list(spec.children), "properties": list(spec.properties)}
            fields = spec.fields | {key: names(each) for key, each in lists.items() if each}
            yield depth, number(name), _PRIM if depth else _ROOT, zip(map(number, fields), fields.values(), strict=True)
            for name, (type_name, *reps) in spec.properties.items():
                yield depth + 1, -number(name), _ATTRIBUTE, zip(keys, (token(type_name), *reps), strict=True)
            pending.extend((depth + 1, name, child) for name, child in reversed(spec.children.items()))

    def _sections(self) -> dict[str, bytes]:
        fields: dict[tuple[int, int], int] = {}
        field_sets, depths, names, kinds, set_starts = (array("q") for _ in range(5))
        for depth, name, kind, own in self._walk():
            depths.append(depth)
            names.append(name)
            kinds.append(kind)
            set_starts.append(len(field_sets))
            field_sets.extend([fields.setdefault(each, len(fields)) for each in own if each[1]])
            field_sets.append(-1)
        text = "".join(f"{token}\0" for token in self.values.tokens).encode()
        reps = np.array([rep for _, rep in fields], "<u8").tobytes()
        order = range(len(kinds))
        return {
            "TOKENS": counts(len(self.values.tokens), len(text)) + compressed(text),
            "STRINGS": counts(len(self.values.strings)) + np.array(list(self.values.strings), "<u4").tobytes(),
            "FIELDS": counts(len(fields)) + integers([name for name, _ in fields]) + compressed(reps),
            "FIELDSETS": counts(len(field_sets)) + integers(field_sets),
            "PATHS": counts(len(order), len(order)) + b"".join(map(integers, [order, names, _jumps(depths)])),
            "SPECS": counts(len(order)) + b"".join(map(integers, [order, set_starts, kinds])),
        }


def _jumps(depths: Sequence[int]) -> list[int]:
    """For each path: -2 for a last leaf, -1 for only a child, 0 for only a sibling, else how far on the sibling is."""
    jumps = [-2] * len(depths)
    latest: list[int] = []  # The latest path at each depth.
    for index, depth in enumerate(depths):
        if depth < len(latest):
            elder = latest[depth]
            jumps[elder] = index - elder if jumps[elder] == -1 else 0
        elif latest:
            jumps[latest[-1]] = -1
        latest[depth:] = [index]
    return jumps


class SampleStream:
    """Takes blocks of shape (frames, columns, ...), and writes a column only from the block where it first changes.

    A sample's rep may point anywhere in the file, so no value is kept in memory: the reps of a column are worked out
    afterwards from where each block went.
    """

    def __init__(self, values: ValueWriter, type_name: str) -> None:
        self._values = values
        self._kind = value_type(type_name)
        self.type_name = type_name
        self.first = np.empty(0)
        """Each column's first value."""
        self._written = np.empty(0, np.intp)  # Columns that have changed, in the order of a block's values.
        self._places = np.empty(0, np.intp)  # Where each column is in that order, or -1.
        self._in_order = False
        self._blocks: list[tuple[int, int, int]] = []  # Rep of the first value, frames, columns written.
        self._latest: tuple[range, tuple[np.ndarray, ...]] = (range(0), ())

    def append(self, block: np.ndarray) -> None:
        if not self._blocks:
            self.first = block[0].copy()
            self._places = np.full(block.shape[1], -1)
        if len(waiting := np.flatnonzero(self._places < 0)):
            changed = self._changed(block[-1:], waiting)  # Most that move show it in the last frame alone.
            changed[~changed] = self._changed(block, waiting[~changed])
            self._places[waiting[changed]] = len(self._written) + np.arange(changed.sum())
            self._written = np.concatenate([self._written, waiting[changed]])
            self._in_order = np.array_equal(self._written, np.arange(block.shape[1]))
        rep = 0
        if len(self._written):
            rep = self._values.run(self._kind, block if self._in_order else block.take(self._written, axis=1))
        self._blocks.append((rep, len(block), len(self._written)))

    def _changed(self, block: np.ndarray, columns: np.ndarray) -> np.ndarray:
        by_column = block.swapaxes(0, 1)[columns] - self.first[columns, None]
        return np.abs(by_column, out=by_column).max(axis=tuple(range(1, block.ndim)), initial=0) > ROUNDING

    def changes(self, column: int) -> bool:
        """Whether a column has changed so far."""
        return bool(self._places[column] >= 0)

    def default(self, column: int) -> int:
        """The rep of a column's first value."""
        return self._defaults + column * self._kind.size

    def samples(self, times: int) -> list[int]:
        """After the last block: each column's `timeSamples`, or 0 if it never changes. `times` is the frames' rep."""
        frames, found = int(self._table[-1, -1]), np.zeros(len(self._places), np.uint64)
        defaults = self.default(0) + self._written * self._kind.size  # Written now, and not amid a column's reps.
        for part in blocks(len(self._written), 8 * frames):
            places = np.arange(part.start, part.stop)
            if len(places) > 1:
                table = self._reps(places[:, None], defaults[part, None], 0, frames)
                found[self._written[part]] = self._values.many_samples(times, table)
            else:
                reps = LazyArray((frames,), np.uint64, partial(self._reps, places, defaults[part]))
                found[self._written[part]] = self._values.samples(times, reps)
        return found.tolist()

    def _reps(self, places: np.ndarray, defaults: np.ndarray, start: int, stop: int) -> np.ndarray:
        """A rep for each frame of the columns at some places. A column's default serves until it changes."""
        if self._latest[0] != range(start, stop):
            self._latest = range(start, stop), self._rows(np.arange(start, stop))
        first_reps, strides, widths = self._latest[1]
        reps = strides * places
        reps += first_reps
        if widths[0] <= places.max():
            np.copyto(reps, defaults, where=widths <= places)
        return reps.view(np.uint64)

    def _rows(self, frames: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each frame: the rep of its first value, how far on the next column's is, and how many were written."""
        reps, lengths, widths, ends = self._table[:, self._table[-1].searchsorted(frames, "right")]
        return reps + (frames - ends + lengths) * self._kind.size, lengths * self._kind.size, widths

    @cached_property
    def _table(self) -> np.ndarray:
        """`_blocks` by columns, and the frame at which each ends."""
        table = np.array(self._blocks, np.int64).T
        return np.vstack([table, np.cumsum(table[1])])

    @cached_property
    def _defaults(self) -> int:
        return self._values.run(self._kind, self.first[None])
