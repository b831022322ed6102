"""Episodes in a row as one take. It holds their times, and asks each for its values only when they are read."""

import math
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import IO, Any

import numpy as np

from simtake.core.editing import SAME_TIME
from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray, LazyDict, LazyList, concatenated, paired_poses
from simtake.core.poses import Poses
from simtake.core.series import Series
from simtake.core.shelving import MOST_OPEN
from simtake.core.take import Take


def joined(takes: Sequence[Take], starts: Sequence[float]) -> Take:
    """Episodes of one scene in a row, each beginning at its time in `starts` and held until the next one does.

    The result has their poses, joints, channels, properties and events. It has no outcome, and cannot be simulated.
    """
    first = takes[0]
    if len(takes) == 1:
        return first
    if any(take.paths != first.paths or not first.joints.keys() <= take.joints.keys() for take in takes):
        raise InputError("These episodes record different bodies, so they cannot share a file. Export one at a time.")
    offsets, row = [start - starts[0] for start in starts], _Row(takes)
    times = np.empty(row.frames)
    for take, offset, edge in zip(takes, offsets, row.edges.tolist(), strict=False):
        times[edge : edge + len(take.times)] = take.times + offset
    times[row.edges[1:-1] - 1] = times[row.edges[1:-1]]
    positions, wxyzs = paired_poses(row.frames, len(first.paths), row.poses)
    channels = (name for take in takes for name in take.channels)
    return replace(
        first,
        times=np.maximum.accumulate(times, out=times),
        positions=positions,
        wxyzs=wxyzs,
        joints={name: LazyArray(times.shape, np.float64, partial(row.joint, name)) for name in first.joints},
        properties=_joined_properties(takes, offsets),
        channels=LazyDict(channels, partial(_joined_channels, takes, offsets)),
        simulation={},
        events=[
            event._replace(time=event.time + offset)
            for take, offset in zip(takes, offsets, strict=True)
            for event in take.events
        ],
        success=None,
        complete=all(take.complete for take in takes),
    )


class _Row:
    """Reads the frames of takes end to end. The last frame of each comes twice, to hold it until the next begins."""

    def __init__(self, takes: Sequence[Take]) -> None:
        self._takes = takes
        self.edges = np.cumsum([0, *(len(take.times) + 1 for take in takes)])
        self.frames = int(self.edges[-1]) - 1
        self._joints: IO[bytes] | None = None

    def poses(self, start: int, stop: int) -> Poses:
        positions, wxyzs = (np.empty((stop - start, len(self._takes[0].paths), width)) for width in (3, 4))
        for take, own, rows in self._parts(start, stop):
            _fill(positions[rows], take.positions, own)
            _fill(wxyzs[rows], take.wxyzs, own)
        return positions, wxyzs

    def joint(self, name: str, start: int, stop: int) -> np.ndarray:
        if stop - start == self.frames and len(self._takes) > MOST_OPEN:
            return self._whole_joint(name)
        values = np.empty(stop - start)
        for take, own, rows in self._parts(start, stop):
            _fill(values[rows], take.joints[name], own)
        return values

    def _whole_joint(self, name: str) -> np.ndarray:
        """The others are usually wanted next. They wait in a file, or each would open every take again."""
        names = list(self._takes[0].joints)
        file = self._joints or self._spilled(names)
        file.seek(8 * self.frames * names.index(name))
        values = np.frombuffer(bytearray(file.read(8 * self.frames)))
        self._joints = None if name == names[-1] else file
        if self._joints is None:
            file.close()
        return values

    def _spilled(self, names: Sequence[str]) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, file.close)
        for take, own, rows in self._parts(0, self.frames):
            values = np.empty(rows.stop - rows.start)
            for column, name in enumerate(names):
                _fill(values, take.joints[name], own)
                file.seek(8 * (self.frames * column + rows.start))
                file.write(values.data)
        return file

    def _parts(self, start: int, stop: int) -> Iterator[tuple[Take, int, slice]]:
        """Each take that some frames touch, the first of its own frames among them, and where they go."""
        for place in range(self.edges.searchsorted(start, "right") - 1, self.edges.searchsorted(stop)):
            edge, end = self.edges[place : place + 2].tolist()
            yield self._takes[place], max(start - edge, 0), slice(max(edge - start, 0), min(end, stop) - start)


def _fill(rows: np.ndarray, array: Array, first: int) -> None:
    """Copy rows from `first` on. One past the array's end repeats its last."""
    values = array[min(first, len(array) - 1) : first + len(rows)]
    rows[: len(values)] = values
    rows[len(values) :] = values[-1]


def _joined_channels(takes: Sequence[Take], offsets: Sequence[float]) -> dict[str, Series]:
    """Each channel's samples from every episode that has it. The takes are gone through once, for all channels."""
    examples: dict[str, Series] = {}
    parts: dict[str, list[Series]] = defaultdict(list)
    texts: set[str] = set()
    for take, offset, until in zip(takes, offsets, [*offsets[1:], math.inf], strict=True):
        for name in texts:  # An instruction does not outlive its episode.
            if not (own := take.channels.get(name)) or own.times[0] > SAME_TIME:
                parts[name].append(Series(np.array([offset]), [""], "held"))
        for name, series in take.channels.items():
            if len(series):
                parts[name].append(_placed(take, name, offset, until))
                if not isinstance(series.values, Array) and isinstance(series.values[0], str):
                    texts.add(name)
            else:
                examples[name] = series
    return examples | {name: _end_to_end(each) for name, each in parts.items()}


def _placed(take: Take, name: str, offset: float, until: float) -> Series:
    """A channel on the joined clock. It asks the take for its values, so that it keeps no file open."""
    series = take.channels[name]
    values, times = series.values, np.minimum(series.times + offset, until)
    if isinstance(values, Array):
        values = LazyArray(
            values.shape, values.dtype, lambda *rows: np.asarray(take.channels[name].values[slice(*rows)])
        )
    else:
        values = LazyList(len(values), lambda row: take.channels[name].values[row])
    placed = replace(series, times=times, values=values)
    is_blended = series.interpolation == "linear" and isinstance(values, Array) and values.dtype.kind == "f"
    if is_blended and times[-1] < until < math.inf:  # Nothing glides across a reset.
        return placed.select(np.append(np.arange(len(times)), len(times) - 1), np.append(times, until))
    return placed


def _end_to_end(parts: Sequence[Series]) -> Series:
    """One array if all the samples have one shape, and else a list."""
    times = np.maximum.accumulate(np.concatenate([each.times for each in parts]))
    arrays = [each.values for each in parts if isinstance(each.values, Array)]
    if len(arrays) == len(parts) and len({(each.shape[1:], each.dtype.kind in "biuf") for each in arrays}) == 1:
        return replace(parts[0], times=times, values=concatenated(arrays))
    edges = np.cumsum([0, *map(len, parts)])

    def value(row: int) -> Any:
        place = int(edges.searchsorted(row, "right")) - 1
        return parts[place].values[row - int(edges[place])]

    return replace(parts[0], times=times, values=LazyList(len(times), value))


def _joined_properties(takes: Sequence[Take], offsets: Sequence[float]) -> Mapping[str, Series]:
    """Each episode starts from the stage's own values, which None stands for."""
    names = dict.fromkeys(name for take in takes for name in take.properties)
    examples: dict[str, Series] = {}
    parts: dict[str, list[np.ndarray]] = defaultdict(list)  # Rows of time, take and that take's sample, if any.
    for place, (take, offset) in enumerate(zip(takes, offsets, strict=True)):
        for name in names:
            if (series := take.properties.get(name)) is not None:
                examples[name] = series
            times = np.empty(0) if series is None else series.times
            lead = [0.0, *times[:1]] if not len(times) or times[0] > SAME_TIME else []
            clock = offset + np.concatenate([lead, times]).clip(0, take.duration)
            own = np.column_stack([clock, np.full(len(clock), place), np.arange(-len(lead), len(times))])
            parts[name].append(np.vstack([[offset, *parts[name][-1][-1, 1:]], own]) if place else own)
    return {name: _joined_series(name, examples[name], takes, np.concatenate(parts[name])) for name in names}


def _joined_series(name: str, example: Series, takes: Sequence[Take], samples: np.ndarray) -> Series:
    def value(index: int) -> Any:
        _, place, row = samples[index].tolist()
        return None if row < 0 else takes[int(place)].properties[name].values[int(row)]

    return replace(example, times=np.maximum.accumulate(samples[:, 0]), values=LazyList(len(samples), value))
