"""`Dataset`: windows of recorded steps to train a policy on, straight from the recordings."""

import operator
import os
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simtake.core import progress
from simtake.core.channels import ENDS, SUCCESSES, is_action, is_next_observation, is_outcome
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, OutOfRangeError, count, listing, suggestion
from simtake.core.files import PathLike
from simtake.core.lazy import Array, row_bytes
from simtake.core.series import Series
from simtake.core.take import DAMAGED, DIVERGED, STILL, Recording, Take
from simtake.formats.observation_state import StatePart, chosen_parts, first_sample, part_of, state_at
from simtake.formats.opening import open_unshown
from simtake.formats.transitions import (
    PAUSE,
    SLACK,
    Steps,
    are_controls,
    are_on_frames,
    channels_and_controls,
    steps_of,
    title_of,
)

Source = PathLike | Recording | Take

JOINTS = "joints"
_LARGE_SAMPLE = 4096
"""Bytes. A channel of larger samples, such as pictures, stays on the disk."""


class Location(NamedTuple):
    """Where a window of a `Dataset` begins.

    Attributes:
        path: The recording, or None for a take that was given by itself.
        episode: The episode's number as stored.
        time: Seconds into the take.
    """

    path: Path | None
    episode: int | None
    time: float


class _StoredColumn:
    """A channel that is read from its recording for each window. `rows` has the sample of each step."""

    def __init__(self, takes: Sequence[Take], place: int, name: str, rows: np.ndarray, values: Array) -> None:
        self._takes, self._place, self._name, self._rows = takes, place, name, rows
        self._values: Any = values
        self.shape, self.dtype = (len(rows), *values.shape[1:]), values.dtype

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_values": None}

    def __getitem__(self, steps: slice) -> np.ndarray:
        if self._values is None:
            self._values = self._takes[self._place].channels[self._name].values
        rows = self._rows[steps].tolist()
        if rows == list(range(rows[0], rows[0] + len(rows))):
            return np.require(self._values[rows[0] : rows[-1] + 1], requirements=["O", "W"])
        samples = {row: self._values[row] for row in set(rows)}
        return np.stack([samples[row] for row in rows])


@dataclass(frozen=True)
class _Episode:
    """The steps of one take: when each began, and for each key a row of values."""

    path: Path | None
    number: int | None
    times: np.ndarray
    columns: Mapping[str, np.ndarray | _StoredColumn]


class Dataset:
    """Windows of `horizon` steps from one or many recordings. Item i is a dictionary of arrays, each of `horizon` rows.

    A row holds an action, what was observed as it began, and the reward and end flags that it led to. Without an
    action or a reward among the keys, a row is a frame. Windows are in order of recording, episode and time, and start
    one row apart. None crosses a reset, a pause or damage. Trims, drops and marks count as they are now.

    It works as a torch `Dataset`, in forked and spawned workers too, and does not need torch.

    Args:
        source: A path, a recording or a take, or a list of those.
        keys: Channels, such as `observation` or `actions`. A name with channels below it gives each of them, under
            its own name. `joints` is all the joints, and `ctrl` MuJoCo's controls at each frame. Any other key chooses
            columns as LeRobot's `state` does: a joint, `<joint>.vel`, a body's position and `wxyz`, or a pattern.
        horizon: The rows of a window.
        success: True for only the episodes that succeeded, False for only those that failed.
        cache_bytes: How much of the observations to hold in memory. The rest, and all pictures, are read on demand.

    Attributes:
        keys: The keys of an item.
    """

    def __init__(
        self,
        source: Source | Iterable[Source],
        keys: Sequence[str],
        horizon: int = 1,
        *,
        success: bool | None = None,
        cache_bytes: int = 1 << 30,
    ) -> None:
        if isinstance(horizon, bool) or not isinstance(horizon, int | np.integer) or horizon < 1:
            raise InputError(f"horizon is a whole number of steps, at least 1, not {horizon!r}.")
        if success not in (None, True, False):
            raise InputError(f"success is True, False or None, not {success!r}.")
        if not (wanted := [keys] if isinstance(keys, str) else list(keys)):
            raise InputError("keys is empty. Name what an item holds, such as keys=['observation', 'actions'].")
        self.horizon = int(horizon)
        self._runs: list[tuple[_Episode, int]] = []  # Each stretch without a break, and its first step.
        self._edges = [0]  # The number of each run's first window.
        reader, lengths = _EpisodeReader(wanted, cache_bytes), list[int]()
        for episode, breaks in reader.episodes(source, success):
            edges = [0, *breaks, len(episode.times)]
            lengths.append(max(stop - first for first, stop in pairwise(edges)))
            for first, stop in pairwise(edges):
                if stop - first >= horizon:
                    self._runs.append((episode, first))
                    self._edges.append(self._edges[-1] + stop - first - self.horizon + 1)
        if not lengths:
            marked = "" if success is None else f" that is marked as a {'success' if success else 'failure'}"
            raise InputError(f"There is no episode{marked} to make a dataset of. See `simtake episodes`.")
        if not self._runs:
            raise InputError(f"No episode has {horizon} steps without a break: the most is {max(lengths)}.")
        if short := sum(length < horizon for length in lengths):
            warn(f"The dataset leaves out {count(short, 'episode')} with fewer than {count(horizon, 'step')}.")
        self._dtypes = reader.dtypes
        self.keys = tuple(self._dtypes)

    def __len__(self) -> int:
        return self._edges[-1]

    def __getitem__(self, index: int) -> dict[str, Any]:
        episode, first = self._find(index)
        steps, item = slice(first, first + self.horizon), {}
        for key, dtype in self._dtypes.items():
            rows = (column := episode.columns[key])[steps]
            # Texts are lists, which is how torch can batch them.
            item[key] = rows.tolist() if dtype.kind == "O" else rows.astype(dtype, copy=type(column) is np.ndarray)
        return item

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))

    def locate(self, index: int) -> Location:
        """Where a window begins, so that an odd sample can be looked at in the studio."""
        episode, first = self._find(index)
        return Location(episode.path, episode.number, float(episode.times[first]))

    def __repr__(self) -> str:
        return f"Dataset({count(len(self), 'window')} of {count(self.horizon, 'step')}: {listing(self.keys)})"

    def _find(self, index: int) -> tuple[_Episode, int]:
        total = self._edges[-1]
        if not -total <= (index := operator.index(index)) < total:
            raise OutOfRangeError(f"There is no window {index}: there are {total}, counted from 0.")
        run = bisect_right(self._edges, index % total) - 1
        episode, first = self._runs[run]
        return episode, first + index % total - self._edges[run]


class _EpisodeReader:
    """Lines up each take's channels, and checks that every take gives the same columns as the first.

    Attributes:
        dtypes: For each key of an item, the type that holds every episode's values.
    """

    def __init__(self, keys: Sequence[str], cache_bytes: int) -> None:
        self._keys, self._room = keys, cache_bytes
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._parts: dict[str, tuple[StatePart, ...]] = {}
        self._is_needed = False  # Whether the recording that is being read must stay open.
        self.dtypes: dict[str, np.dtype] = {}

    def episodes(self, source: Source | Iterable[Source], success: bool | None) -> Iterator[tuple[_Episode, list[int]]]:
        """Each chosen episode, and the steps of it that follow a break."""
        for each in [source] if isinstance(source, str | os.PathLike | Recording | Take) else source:
            with ExitStack() as opened:
                takes: Sequence[Take] = [each] if isinstance(each, Take) else each  # type: ignore[assignment]
                if not isinstance(each, Recording | Take):
                    takes = opened.enter_context(open_unshown(each))
                path, self._is_needed = getattr(takes, "path", None), False
                with progress.task("Reading episodes", len(takes)) as advance:
                    for place, take in enumerate(takes):
                        if len(take.times) and (success is None or take.success == success):
                            try:
                                episode = self._episode(path, takes, place, take)
                            except InputError as error:
                                raise InputError(f"{path}: {error}" if path else str(error)) from None
                            yield episode, _breaks(take, episode.times)
                        advance(1)
                if self._is_needed:
                    opened.pop_all()

    def _episode(self, path: Path | None, takes: Sequence[Take], place: int, take: Take) -> _Episode:
        channels, parts = self._chosen(take)
        steps = _steps(take, channels)
        columns: dict[str, Any] = {}
        for key, own in parts.items():
            table = state_at(take, own, steps) if len(steps) else np.empty((0, sum(len(each.names) for each in own)))
            columns[key] = table[:, 0] if key.removesuffix(".vel") in take.joints else table
        for name, series in channels.items():
            if is_outcome(name):
                sample = first_sample(series)
                sums = steps.outcomes(series, name).reshape(len(steps), *sample.shape)
                is_flag = name.partition("/")[0] in ENDS + SUCCESSES
                columns[name] = sums > 0 if is_flag else sums.astype(np.result_type(sample.dtype, np.float32))
            elif isinstance(series.values, Array) and not self._has_room(series.values, len(steps)):
                columns[name] = _StoredColumn(takes, place, name, _rows(steps, name, series), series.values)
                self._is_needed = True
            else:
                columns[name] = _loaded(take, name, series, _rows(steps, name, series))
        if len(steps):
            self._admit(take, columns)
        return _Episode(path, take.number, steps.times, columns)

    def _chosen(self, take: Take) -> tuple[dict[str, Series], dict[str, tuple[StatePart, ...]]]:
        """What the keys mean in a take. Joints and bodies are those of the first take, in its order."""
        known = channels_and_controls(take)
        channels, parts = dict[str, Series](), {}
        for key in self._keys:
            if names := [key] if key in known else sorted(name for name in known if name.startswith(f"{key}/")):
                channels |= {name: known[name] for name in names}
                continue
            try:
                is_all = key == JOINTS and take.joints
                found = [part_of(take, "joint", name) for name in take.joints] if is_all else chosen_parts(take, [key])
            except InputError:
                offered = [*known, *([JOINTS] if take.joints else []), *take.joints]
                raise InputError(f"{title_of(take)} has nothing called {key!r}. {suggestion(key, offered)}") from None
            parts[key] = self._parts.setdefault(key, tuple(found))
            if others := {each.source for each in set(found) ^ set(parts[key])}:
                raise InputError(
                    f"{title_of(take)} differs from the first episode in {key!r}: {listing(sorted(others))}."
                )
        return channels, parts

    def _has_room(self, values: Array, steps: int) -> bool:
        if fits := row_bytes(values) <= _LARGE_SAMPLE and row_bytes(values) * steps <= self._room:
            self._room -= row_bytes(values) * steps
        return fits

    def _admit(self, take: Take, columns: Mapping[str, Any]) -> None:
        shapes = {key: column.shape[1:] for key, column in columns.items()}
        self._shapes = self._shapes or shapes
        for key in self._shapes | shapes:
            if (ours := self._shapes.get(key)) != (theirs := shapes.get(key)):
                has, had = (
                    f"{key!r} of shape {each}" if each is not None else f"no {key!r}" for each in (theirs, ours)
                )
                raise InputError(f"{title_of(take)} has {has}, and the first episode has {had}.")
            self.dtypes[key] = np.promote_types(self.dtypes.get(key, columns[key].dtype), columns[key].dtype)


def _steps(take: Take, channels: Mapping[str, Series]) -> Steps:
    """A take's rows: its actions if any are chosen, or their outcomes are, and otherwise its frames."""
    actions = [name for name in channels if is_action(name) or are_controls(take, [name])]
    outcomes = [series for name, series in channels.items() if is_outcome(name)]
    if actions or outcomes:
        steps = steps_of(take, [name for name in actions if is_action(name)] or actions or None)
        if are_controls(take, steps.sources):  # They change at each physics step, and nothing is seen between frames.
            steps = steps.only(np.flatnonzero(are_on_frames(take, steps.times)))
        steps = steps.answered_by(outcomes)
    else:
        times = take.times[np.diff(take.times, append=np.inf) > SLACK]
        steps = Steps(times, take.duration, np.empty((len(times), 0)), (), ())
    seen = [name for name in channels if not (is_outcome(name) or (is_next_observation(name) and steps.sources))]
    return steps.observed_by(channels[name] for name in seen)


def _rows(steps: Steps, name: str, series: Series) -> np.ndarray:
    """(N,) each step's sample: the latest as it began; or of an action's next observation, the first after that."""
    if is_next_observation(name) and steps.sources:
        return np.searchsorted(series.times, steps.times + SLACK).clip(max=len(series) - 1)
    return steps.rows_before(series)


def _loaded(take: Take, name: str, series: Series, rows: np.ndarray) -> np.ndarray:
    """Some samples of a channel as one array. Texts are objects."""
    if isinstance(series.values, Array):
        table = np.array(series.values[rows])
    else:
        read = {row: np.asarray(series.values[row]) for row in set(rows.tolist())}
        if len(shapes := {each.shape for each in read.values()}) > 1:
            raise InputError(f"{title_of(take)}: the channel {name!r} changes its shape ({listing(sorted(shapes))}).")
        table = np.array([read[row] for row in rows.tolist()])
    return table.astype(object) if table.dtype.kind == "U" else table


def _breaks(take: Take, times: np.ndarray) -> list[int]:
    """The numbers of the steps, beginning at `times`, that do not go on from the step before."""
    gaps = np.diff(take.times)
    moments = [event.time for event in take.events if event.name in (DAMAGED, DIVERGED)]
    if len(usual := gaps[gaps > SLACK]):
        moments += take.times[1:][gaps > PAUSE * np.median(usual)].tolist()
    for frame in np.flatnonzero(gaps <= SLACK).tolist():  # A frame that is merely repeated is no reset.
        pairs = (each[frame : frame + 2] for each in (take.positions, take.wxyzs, *take.joints.values()))
        if not (take.paths or take.joints) or any((np.abs(np.diff(each, axis=0)) > STILL).any() for each in pairs):
            moments.append(take.times[frame])
    steps = np.searchsorted(times, np.array(moments) - SLACK)
    return np.unique(steps[(steps > 0) & (steps < len(times))]).tolist()
