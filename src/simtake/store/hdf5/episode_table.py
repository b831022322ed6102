"""The table of a session's many episodes, so that listing them does not mean opening each."""

import math
from collections.abc import Sequence
from typing import Any

from simtake.core.take import Jump, Names, Review, Summary
from simtake.store.hdf5.safe_file import GuardedFile
from simtake.store.schema import to_json

NAME = "/manifest/simtake_episodes"
ALIKE = "simtake_alike"
"""An attribute of `/episodes`: their number, if all have the same channels with the same types and attributes."""
MIXED = "simtake_mixed"
"""Beside it, if there are any: a JSON list of the channels of poses that are float32 in only some episodes."""
VERSION = 1
MOST_UNLISTED = 100
"""A session with no more episodes than this has no table, since they are quick to read."""

_NOTHING = type(None)
_COLUMNS: dict[str, set[type]] = {
    "frames": {int},
    "duration": {float},
    "start_time": {float},
    "success": {bool, _NOTHING},
    "complete": {bool},
    "env": {int, _NOTHING},
    "origin": {list, _NOTHING},
    "events": {int},
    "metadata": {dict},
    "moves": {bool},
    "warnings": {list},
    "names": {int},
    "review": {list, _NOTHING},
}
"""In the order of `Summary`'s fields, with the types that each may hold."""


class SummaryTable:
    """Collects the summaries of `episodes` episodes, in any order."""

    def __init__(self, episodes: int) -> None:
        self._columns: dict[str, list[Any]] = {key: [None] * episodes for key in _COLUMNS}
        self._names: dict[Names, int] = {}

    def add(self, number: int, summary: Summary) -> None:
        row = summary._asdict() | {"names": self._names.setdefault(summary.names, len(self._names))}
        for key, column in self._columns.items():
            column[number] = row[key]

    def as_json(self) -> str:
        return to_json(
            {"version": VERSION, "names": [each._asdict() for each in self._names], "columns": self._columns}
        )


def read_summaries(file: GuardedFile, episodes: int) -> Sequence[Summary] | None:
    """The stored summaries; None if the table is of a later version, or another program added or removed episodes."""
    table = file.document(NAME)
    with file.reading(NAME):
        if table["version"] != VERSION or len((columns := table["columns"])["frames"]) != episodes:
            return None
        columns.setdefault("review", [None] * episodes)  # Older tables lack it.
        for key, kinds in _COLUMNS.items():
            if not set(map(type, columns[key])) <= kinds:
                raise ValueError(f"a value of {key} has the wrong type")
        names = [Names(*(tuple(map(str, each[kind])) for kind in Names._fields)) for each in table["names"]]
        columns["names"] = [names[place] for place in columns["names"]]
        columns["warnings"] = [tuple(map(str, each)) for each in columns["warnings"]]
        columns["review"] = [each and _review(*each) for each in columns["review"]]
        return list(map(Summary._make, zip(range(episodes), *(columns[key] for key in _COLUMNS), strict=True)))


def _review(total: Any, diverged: Any, still: Any, jump: Any) -> Review:
    if jump is not None:
        time, kind, name, size, unit = jump
        if not (kind in ("body", "joint") and unit in ("m", "rad") and math.isfinite(time + size)):
            raise ValueError("a jump is not valid")
        jump = Jump(float(time), kind, str(name), float(size), unit)
    return Review(
        float(total) if total is not None and math.isfinite(total) else None, bool(diverged), bool(still), jump
    )
