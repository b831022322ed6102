"""Takes as one table, with a row for each moment at which anything was sampled."""

import csv
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core import progress
from simtake.core.editing import SAME_TIME
from simtake.core.errors import InputError, listing, warn
from simtake.core.files import atomic
from simtake.core.lazy import blocks
from simtake.core.take import Take
from simtake.formats.csv.columns import Columns, width_of
from simtake.formats.quantities import Quantity

__all__ = ["write_csv"]

_CELL_BYTES = 8
_FORMULA_STARTS = ("=", "+", "-", "@")


def write_csv(takes: Sequence[Take], file: Path, *, channels: Sequence[str] | None = None) -> None:
    """Write episodes one below another. `channels` are names and patterns."""
    episodes = {place: take for place, take in enumerate(takes) if len(take.times)}
    if not episodes:
        raise InputError("There is nothing to export: no take has a frame.")
    numbers = [place if take.number is None else take.number for place, take in episodes.items()]
    filled = list(episodes.values())
    labels = [label for label in ("env", "success") if any(getattr(take, label) is not None for take in filled)]
    columns, texts = Columns(filled, numbers, channels, ["episode", *labels, "time_s"]), _Texts()
    with (
        atomic(file) as partial,
        partial.open("w", encoding="utf-8", errors="backslashreplace", newline="") as stream,
        progress.task(f"Writing {file.name}", len(filled)) as advance,
    ):
        writer = csv.writer(stream)
        writer.writerow([texts.cell(title, "the header") for title in columns.header])
        for number, take, quantities in zip(numbers, filled, columns.episodes(), strict=True):
            facts = [number, *(None if (fact := getattr(take, label)) is None else int(fact) for label in labels)]
            writer.writerows([*facts, *row] for row in _rows(quantities, texts))
            advance(1)
    if texts.guarded:
        warn(f"Text that a spreadsheet would run as a formula has a ' in front of it, in {listing(texts.guarded)}.")
    if len(takes) > len(filled):
        warn(f"Episodes without a frame have no rows: there are {len(takes) - len(filled)}.")


class _Texts:
    """Makes cells of whatever is not numbers, and remembers where a spreadsheet had to be kept from running one."""

    def __init__(self) -> None:
        self.guarded: dict[str, None] = {}

    def cell(self, value: Any, place: str) -> Any:
        if isinstance(value, np.generic):
            value = value.item()
        if value is None or isinstance(value, int | float):
            return int(value) if isinstance(value, bool) else value
        if not isinstance(value, str):
            return json.dumps(value, ensure_ascii=False, default=lambda each: np.asarray(each).tolist())
        if not value.lstrip().startswith(_FORMULA_STARTS) and not value.startswith(("\t", "\r")):
            return value
        self.guarded[place] = None
        return f"'{value}"


def _rows(quantities: Sequence[Quantity], texts: _Texts) -> Iterator[list[Any]]:
    """The time and then the cells, which are None for a quantity that has no sample at that time."""
    clocks = {id(each.series.times): each.series.times for each in quantities}
    times, places = _merged(list(clocks.values()))
    rows_of = dict(zip(clocks, places, strict=True))
    edges = np.cumsum([1, *map(width_of, quantities)])
    for block in blocks(len(times), _CELL_BYTES * int(edges[-1])):
        table = np.full((block.stop - block.start, edges[-1]), None, object)
        table[:, 0] = times[block]
        for each, left, right in zip(quantities, edges, edges[1:], strict=False):
            rows = rows_of[id(each.series.times)]
            start, stop = np.searchsorted(rows, [block.start, block.stop]).tolist()
            values, within = each.series.values[start:stop], rows[start:stop] - block.start
            if each.shape is None:
                table[within, left] = np.array([texts.cell(value, repr(each.name)) for value in values], object)
            else:
                array = np.asarray(values).reshape(stop - start, right - left)
                table[within, left:right] = array.astype(np.uint8) if array.dtype == bool else array
        yield from table.tolist()


def _merged(clocks: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The time of each row, and the row of each sample. Samples of one clock at one time get a row each."""
    readings = np.sort(np.concatenate(clocks))
    moments = readings[np.diff(readings, prepend=-np.inf) > SAME_TIME]
    numbers = [np.searchsorted(moments, clock, "right") - 1 for clock in clocks]
    depths = np.max([np.bincount(each, minlength=len(moments)) for each in numbers], axis=0)
    firsts = np.cumsum(depths) - depths
    rows = [firsts[each] + np.arange(len(each)) - np.searchsorted(each, each) for each in numbers]
    times = np.repeat(moments, depths)
    times[rows[0]] = clocks[0]
    return times, rows
