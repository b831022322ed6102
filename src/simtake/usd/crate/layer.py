"""A layer of overs in a crate: its prims and attributes, and the tables that close the file."""

from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import BinaryIO, NamedTuple

import numpy as np

from simtake.usd.crate.tables import HEADER_BYTES, compressed, counts, integers, write_tables
from simtake.usd.crate.values import OVER, UNIFORM, ValueWriter, value_type
from simtake.usd.crate.withholding import Withheld

_ATTRIBUTE, _PRIM, _ROOT = 1, 6, 7


class _Attribute(NamedTuple):
    """Its type, and the reps of its other fields: 0 for those that it lacks."""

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
        self._prim(path).properties[name] = _Attribute(type_name, UNIFORM * uniform, default, samples)

    def withhold(self, withheld: Withheld) -> None:
        """Just before `finish`: give the samples to `withheld`, and take stand-ins for them."""
        places = [
            (spec.properties, name)
            for spec in self._prims.values()
            for name, each in spec.properties.items()
            if each.samples and withheld.wants(value_type(each.type_name))
        ]
        kinds = [value_type(owner[name].type_name) for owner, name in places]
        stand_ins = withheld.exchange(self.values, kinds, [owner[name].samples for owner, name in places])
        for (owner, name), stand_in in zip(places, stand_ins, strict=True):
            owner[name] = _Attribute(*owner[name][:3], stand_in)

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
