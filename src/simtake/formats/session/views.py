"""Many pose tracks stored as one table, so that a frame of all of them is one write and one read.

Each track's channels are then views of the table. In `episodes.hdf5` they are virtual datasets, which Isaac Sim's
reader takes for ordinary ones.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

from simtake.core.lazy import Array, LazyArray

PACKED = "simtake/poses"
"""The group of the tables `positions` (T, N, 3) and `orientations` (T, N, 4)."""


class View(NamedTuple):
    """The rows `start` to `stop` of each frame of a table, or without `stop` the one row `start`."""

    table: str
    start: int
    stop: int | None
    labels: Mapping[str, Any]

    @property
    def rows(self) -> int | slice:
        return self.start if self.stop is None else slice(self.start, self.stop)

    def of(self, tables: Mapping[str, Array]) -> LazyArray:
        table, stop = tables.get(self.table), self.start + 1 if self.stop is None else self.stop
        if table is None or len(table.shape) != 3 or not self.start < stop <= table.shape[1]:
            raise ValueError(f"a track names rows of {PACKED}/{self.table} that are not there")
        shape = (len(table), *([] if self.stop is None else [self.stop - self.start]), table.shape[2])
        return LazyArray(shape, table.dtype, lambda first, last: table[first:last, self.rows])


Views = Mapping[str, Mapping[str, View]]
"""Group, then channel, to its view."""


def views_in(facts: Mapping[str, Any]) -> Views:
    groups = facts.get("views", {}).items()
    return {group: {name: View(*view) for name, view in channels.items()} for group, channels in groups}


def add_views(tracks: dict[str, dict[str, Array]], views: Views) -> None:
    for group, channels in views.items():
        tracks.setdefault(group, {}).update({name: view.of(tracks.get(PACKED, {})) for name, view in channels.items()})
