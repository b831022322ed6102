"""What `measure` gives, added to the takes of an export as channels. The values wait in a temporary file."""

import os
import tempfile
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np

from simtake.core import progress
from simtake.core.arrangement import starts_of
from simtake.core.diagnostics import collecting, warn
from simtake.core.errors import InputError, UnknownNameError, listing
from simtake.core.files import writing
from simtake.core.lazy import LazyArray, blocks, row_bytes
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.core.take_cache import TakeCache, frame_count, infos_of
from simtake.core.take_ops import SAME_TIME, checked_window
from simtake.formats.export_request import ExportRequest
from simtake.formats.quantities import CONTROLS
from simtake.formats.transitions import title_of

_WIDEST_UNNAMED = 100
"""A wider measurement gets a numbered part for each value, so that no format takes it for bulk data to leave out.

In a page all have parts, since it plots such channels first.
"""

_Layout = tuple[tuple[str, int, tuple[str, ...]], ...]
"""The name, width and parts of each of a take's measurements."""


def with_measurements(
    request: ExportRequest,
    patterns: Sequence[str] | None,
    *,
    on_timeline: bool = False,
    as_observations: bool = False,
    spelling: Callable[[str], str] = str,
) -> ExportRequest:
    """The request, with the steps in its range measured. Each take is simulated once, before anything is written.

    Args:
        patterns: What `measure` takes. None asks for nothing.
        on_timeline: The range is of the timeline that the takes share, and not of each take.
        as_observations: For a dataset: measure each state before its action, and refuse a take that damage keeps
            from being measured to the end of the range.
        spelling: What the format calls a channel. A measurement that would share that with a recorded channel is
            called `measured/<name>`.
    """
    if patterns is None:
        return request
    takes = request.filled if on_timeline else request.takes
    spans = list(_timeline_spans(request) if on_timeline else _episode_spans(request))
    shown = [place for place, span in enumerate(spans) if span]
    check_measurable(patterns, (takes[place] for place in shown))
    names, store = _Names(takes, spelling), _Store(0 if request.format == "html" else _WIDEST_UNNAMED)
    with progress.task("Measuring episodes", len(shown)) as advance:
        for place in shown:
            take, span = takes[place], spans[place]
            assert span
            if as_observations:
                _refuse_damaged(take, span[1])
            found = _measured(take, patterns, *span, as_observations)
            store.add(place, {names.of(name): each for name, each in found.items()})
            advance(1)
    names.warn_of_changes()

    def take_at(place: int) -> Take:
        return replace(takes[place], channels=_Channels(takes[place].channels, store, place))

    together: Sequence[Take] = TakeCache(take_at, range(len(takes)), getattr(takes, "summaries", None))
    return replace(request, takes=together if isinstance(takes, TakeCache) else list(together), measured=names.given)


def check_measurable(patterns: Sequence[str], takes: Iterator[Take]) -> None:
    """Refuse a name that none of the takes' models has. Takes are looked at only until each name has been found."""
    if not patterns or not all(isinstance(each, str) for each in patterns):
        raise InputError(f"Give the names of what to measure, such as ['actuator_force'], not {patterns!r}.")
    unknown: dict[str, UnknownNameError] | None = None
    models = set()
    for take in takes:
        if (model := take.provenance.get("model")) is None or model not in models:
            models.add(model)
            lacking = unknown_names(take, patterns if unknown is None else list(unknown))
            if not (unknown := {name: (unknown or lacking)[name] for name in lacking}):
                return
    if unknown:
        raise next(iter(unknown.values()))


def unknown_names(take: Take, patterns: Sequence[str]) -> dict[str, UnknownNameError]:
    """The names that stand for nothing in a take's model, each with the error that says what there is."""
    from simtake.resimulation.measurements import measure  # Here and below: only measuring needs MuJoCo.

    unknown = {}
    for pattern in patterns:
        try:
            with collecting():
                measure(take, pattern, start=0, end=0)
        except UnknownNameError as error:
            unknown[pattern] = error
    return unknown


def measurable_patterns(take: Take, patterns: Sequence[str]) -> list[str]:
    """The names that a take's model has something for. A warning gives the others."""
    if unknown := unknown_names(take, patterns):
        warn(f"Some episodes are of a model that has no {listing(map(repr, unknown))} to measure, so they lack that.")
    return [each for each in patterns if each not in unknown]


def _measured(
    take: Take, patterns: Sequence[str], start: float, end: float, as_observations: bool
) -> dict[str, Series]:
    """From the frame before `start`, to have the value in force there, and including a step that begins at `end`."""
    from simtake.resimulation.measurements import measure, observations

    since = float(take.times[max(0, int(take.times.searchsorted(start + SAME_TIME, "right")) - 1)])
    until = None if end >= take.duration - SAME_TIME else end + 3 * SAME_TIME
    try:
        return (observations if as_observations else measure)(take, patterns, start=since, end=until)
    except UnknownNameError:
        known = measurable_patterns(take, patterns)
        return _measured(take, known, start, end, as_observations) if 0 < len(known) < len(patterns) else {}
    except InputError as error:
        raise InputError(f"{title_of(take)} cannot be measured. {error}") from None


def _refuse_damaged(take: Take, end: float) -> None:
    from simtake.resimulation.moments import intact_until

    if (damaged := intact_until(take)) < end - SAME_TIME:
        raise InputError(
            f"{title_of(take)} lost records after {damaged:g} s, so its later steps cannot be measured. Drop or trim "
            "it with `simtake episodes`."
        )


def _episode_spans(request: ExportRequest) -> Iterator[tuple[float, float] | None]:
    for each in infos_of(request.takes):
        yield checked_window(request.start, request.end, each.duration) if frame_count(each) else None


def _timeline_spans(request: ExportRequest) -> Iterator[tuple[float, float] | None]:
    """The part of each take that the range shows, on the take's own clock."""
    takes = request.filled
    placed = list(zip(starts_of(takes), (each.duration for each in infos_of(takes)), strict=True))
    start, end = checked_window(request.start, request.end, max(map(sum, placed)))
    for begins, duration in placed:
        is_shown = start - duration - SAME_TIME <= begins <= end + SAME_TIME
        yield (max(start - begins, 0), min(max(end - begins, 0), duration)) if is_shown else None


class _Names:
    """Gives each measurement a channel's name that is free in all the takes."""

    def __init__(self, takes: Sequence[Take], spelling: Callable[[str], str]) -> None:
        self._spelling, self._chosen = spelling, dict[str, str]()
        named = (each.channels if isinstance(each, Take) else each.names.channels for each in infos_of(takes))
        self._taken = set(map(spelling, {CONTROLS, *chain.from_iterable(named)}))

    @property
    def given(self) -> tuple[str, ...]:
        return tuple(self._chosen.values())

    def of(self, measurement: str) -> str:
        if measurement not in self._chosen:
            name = measurement
            while self._spelling(name) in self._taken:
                name = f"measured/{name}"
            self._taken.add(self._spelling(name))
            self._chosen[measurement] = name
        return self._chosen[measurement]

    def warn_of_changes(self) -> None:
        if changed := [name for measurement, name in self._chosen.items() if name != measurement]:
            warn(f"What was recorded keeps its name, so these measurements have another: {listing(changed)}.")


class _Store:
    """The measurements of many takes in one file: for each take its times, and then each measurement's table."""

    def __init__(self, widest_unnamed: int) -> None:
        self._widest_unnamed = widest_unnamed
        self._folder = Path(tempfile.gettempdir())
        with writing(self._folder):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._entries: dict[int, tuple[int, int, _Layout]] = {}  # By place: the offset, the steps and the layout.
        self._layouts: dict[_Layout, _Layout] = {}
        self._latest: dict[int, dict[str, Series]] = {}

    def add(self, place: int, found: Mapping[str, Series]) -> None:
        """Keep a take's measurements, which share their times."""
        times = next((each.times for each in found.values()), np.empty(0))
        layout = tuple((name, np.shape(each.values)[1], self._parts(each)) for name, each in found.items())
        with writing(self._folder):
            self._entries[place] = self._file.seek(0, os.SEEK_END), len(times), self._layouts.setdefault(layout, layout)
            for table in (times, *(np.asarray(each.values) for each in found.values())):
                for block in blocks(len(table), row_bytes(table)):
                    self._file.write(table[block].tobytes())
            self._file.flush()

    def names(self, place: int) -> list[str]:
        return [name for name, _, _ in self._entries[place][2]] if place in self._entries else []

    def series(self, place: int) -> dict[str, Series]:
        """A take's measurements. Only the times are read, and those of the last take that was asked for are kept."""
        if place in self._entries and place not in self._latest:
            offset, steps, layout = self._entries[place]
            times, offset, found = self._rows(offset, 1, 0, steps).ravel(), offset + 8 * steps, {}
            for name, width, parts in layout:
                values = LazyArray((steps, width), np.float64, partial(self._rows, offset, width))
                found[name], offset = Series(times, values, "held", parts=parts), offset + 8 * steps * width
            self._latest = {place: found}
        return self._latest.get(place, {})

    def _rows(self, offset: int, width: int, start: int, stop: int) -> np.ndarray:
        self._file.seek(offset + 8 * width * start)
        return np.frombuffer(bytearray(self._file.read(8 * width * (stop - start)))).reshape(-1, width)

    def _parts(self, series: Series) -> tuple[str, ...]:
        width = np.shape(series.values)[1]
        return series.parts or (tuple(map(str, range(width))) if width > self._widest_unnamed else ())


class _Channels(Mapping[str, Series]):
    """A take's own channels, and then its measurements."""

    def __init__(self, own: Mapping[str, Series], store: _Store, place: int) -> None:
        self._own, self._store, self._place = own, store, place

    def __getitem__(self, name: str) -> Series:
        return self._own[name] if name in self._own else self._store.series(self._place)[name]

    def __iter__(self) -> Iterator[str]:
        return chain(self._own, self._store.names(self._place))

    def __len__(self) -> int:
        return len(self._own) + len(self._store.names(self._place))
