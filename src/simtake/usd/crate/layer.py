"""A layer of overs in a crate: its prims and attributes, and the tables that close the file."""

import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO

import lz4.block
import numpy as np

from simtake.usd.crate.values import OVER, UNIFORM, ValueWriter, value_type

_HEADER = struct.Struct("<8s8BQ64x")
_ATTRIBUTE, _PRIM, _ROOT = 1, 6, 7


@dataclass(slots=True)
class _Spec:
    fields: dict[str, int]
    properties: dict[str, dict[str, int]] = field(default_factory=dict)
    children: dict[str, "_Spec"] = field(default_factory=dict)


class CrateLayer:
    """Writes one layer to an empty, seekable file. Values are written through `values` and given here as reps."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        file.write(bytes(_HEADER.size))  # Until `finish`, no reader takes this for a USD file.
        self.values = ValueWriter(file)
        self._prims = {"": _Spec({})}

    def set_prim_field(self, path: str, name: str, rep: int) -> None:
        """Set metadata, such as `instanceable`, on the over at `path`."""
        self._prim(path).fields[name] = rep

    def add_attribute(
        self, path: str, name: str, type_name: str, *, default: int = 0, samples: int = 0, uniform: bool = False
    ) -> None:
        """Add an attribute to the over at `path`, with the reps of its default and its time samples, if any."""
        fields = {
            "typeName": self.values.token(type_name),
            "variability": UNIFORM if uniform else 0,
            "default": default,
            "timeSamples": samples,
        }
        self._prim(path).properties[name] = {key: rep for key, rep in fields.items() if rep}

    def finish(self, metadata: Mapping[str, float | str]) -> None:
        """Write the layer's metadata (numbers and tokens) and the tables."""
        for name, value in metadata.items():
            rep = self.values.token(value) if isinstance(value, str) else self.values.one(value_type("double"), value)
            self._prims[""].fields[name] = rep
        sections = self._sections()
        contents = [struct.pack("<Q", len(sections))]
        for name, body in sections.items():
            contents.append(struct.pack("<16sqq", name.encode(), self.values.append(body), len(body)))
        start = self.values.append(*contents)
        self._file.seek(0)
        self._file.write(_HEADER.pack(b"PXR-USDC", 0, 8, 0, 0, 0, 0, 0, 0, start))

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

    def _walk(self) -> Iterator[tuple[int, int, int, dict[str, int]]]:
        """Every spec, depth first, as (depth, token of its name, kind, fields)."""
        pending = [(0, "", self._prims[""])]
        while pending:
            depth, name, spec = pending.pop()
            lists = {"primChildren": list(spec.children), "properties": list(spec.properties)}
            fields = spec.fields | {key: self.values.token_vector(names) for key, names in lists.items() if names}
            yield depth, self.values.token_number(name), _PRIM if depth else _ROOT, fields
            for name, fields in spec.properties.items():
                yield depth + 1, -self.values.token_number(name), _ATTRIBUTE, fields
            pending.extend((depth + 1, name, child) for name, child in reversed(spec.children.items()))

    def _sections(self) -> dict[str, bytes]:
        fields: dict[tuple[int, int], int] = {}
        field_sets: list[int] = []
        depths, names, kinds, set_starts = [], [], [], []
        for depth, name, kind, own in self._walk():
            depths.append(depth)
            names.append(name)
            kinds.append(kind)
            set_starts.append(len(field_sets))
            field_sets += [fields.setdefault((self.values.token_number(k), rep), len(fields)) for k, rep in own.items()]
            field_sets.append(-1)
        text = "".join(f"{token}\0" for token in self.values.tokens).encode()
        reps = np.array([rep for _, rep in fields], "<u8").tobytes()
        order = range(len(kinds))
        return {
            "TOKENS": _counts(len(self.values.tokens), len(text)) + _compressed(text),
            "STRINGS": _counts(len(self.values.strings)) + np.array(list(self.values.strings), "<u4").tobytes(),
            "FIELDS": _counts(len(fields)) + _integers([name for name, _ in fields]) + _compressed(reps),
            "FIELDSETS": _counts(len(field_sets)) + _integers(field_sets),
            "PATHS": _counts(len(order), len(order)) + b"".join(map(_integers, [order, names, _jumps(depths)])),
            "SPECS": _counts(len(order)) + b"".join(map(_integers, [order, set_starts, kinds])),
        }


def _jumps(depths: list[int]) -> list[int]:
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


def _counts(*counts: int) -> bytes:
    return struct.pack(f"<{len(counts)}Q", *counts)


def _compressed(raw: bytes) -> bytes:
    block = b"\0" + lz4.block.compress(raw, store_size=False)
    return _counts(len(block)) + block


def _integers(values: Sequence[int]) -> bytes:
    """Differences, each flagged as a full 32 bits. LZ4 takes out what the format's shorter codes would."""
    deltas = np.diff(np.asarray(values, np.int64), prepend=0).astype("<i4")
    return _compressed(bytes(4) + b"\xff" * ((len(deltas) + 3) // 4) + deltas.tobytes())
