"""Our own exports, read back as the episodes that they were made from."""

import json
import re
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from mcap.records import Channel

from simtake.core import checks
from simtake.core.channels import is_action, is_outcome
from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray, LazyList, lazy_poses
from simtake.core.series import Event, Series
from simtake.formats.logs.joint_log import JointLog
from simtake.formats.logs.spill import GrowingTable, Spill
from simtake.formats.mcap.decoding import PICTURES, Decoder, pose_of, stamp_of
from simtake.formats.mcap.manifest import KEY, NEVER, Entry, Form, Manifest, frame_rows, sample_of
from simtake.formats.mcap.messages import SECOND, WORLD
from simtake.formats.quantities import CONTROLS
from simtake.store.json_types import parse

_HOME = re.compile(r"(/env_(\d{1,9})/|/)(.*)", re.DOTALL)


class _Lane(NamedTuple):
    """One environment's frames: (T,) nanoseconds, and (T, 7 B) poses of the frames `names`."""

    times: np.ndarray
    poses: Array
    names: list[str]
    origin: tuple[float, ...] | None = None


def is_export(decoder: Decoder) -> bool:
    file = decoder.file
    found = {(each.topic, file.schema_name(each)) for each in file.channels.values() if len(file.numbers(each))}
    return ("/tf", "foxglove.FrameTransforms") in found and any(name == "simtake.Episode" for _, name in found)


class Export:
    """An export's episodes. An earlier version wrote no manifest, and then the `/episode` topics divide it."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self._file = decoder, decoder.file
        self._form = cache(self._read_form)
        self._topics: dict[str, dict[str, list[Channel]]] = defaultdict(lambda: defaultdict(list))
        for _, channel in sorted(self._file.channels.items()):
            if found := _HOME.fullmatch(channel.topic):
                self._topics[found[1]][found[3]].append(channel)
        self._lanes = self._side_by_side() if "episode" not in self._topics["/"] else {"/": self._only_lane()}
        if (record := self._file.metadata.get(KEY)) is None:
            self._paths, entries = None, sorted(self._marked_entries(), key=lambda each: each.number or 0)
        else:
            manifest = self._parsed(Manifest, record.get(KEY, ""), "the manifest")
            self._paths, entries = list(checks.checked_paths(manifest.paths)), manifest.episodes
        self._listed = entries
        self._entries = [each for each in entries if each.home in self._lanes and self._rows(each)]

    def logs(self) -> Sequence[JointLog]:
        return LazyList(len(self._entries), lambda place: self._log(self._entries[place]))

    def _log(self, entry: Entry) -> JointLog:
        lane, rows = self._lanes[entry.home], self._rows(entry)
        bodies = lane.names if self._paths is None else self._paths
        if len(bodies) != len(lane.names):
            raise InputError(f"{self._file.given} names {len(bodies)} bodies, but /tf has {len(lane.names)}.")
        written = lane.times[rows.start : rows.stop]
        times = self._clocks[entry.home][rows.start : rows.stop]
        zero, is_whole = int(times[0]), written[-1] == entry.frames[1]

        def poses(start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
            table = lane.poses[rows.start + start : rows.start + stop].reshape(stop - start, -1, 7)
            return table[..., :3], table[..., 3:]

        positions, wxyzs = lazy_poses(len(rows), len(bodies), poses)
        columns, values = self._joints(entry.home, rows)
        channels = dict(self._channels(entry, zero))
        controls = channels.pop(None, None)
        events = [each for each in entry.events if is_whole or each[0] * SECOND <= written[-1]]
        fields = {name: getattr(entry, name) for name in ("number", "env", "metadata", "start_time")}
        fields |= {"fps": entry.fps} if entry.fps else {}
        fields |= {
            "origin": None if entry.origin is None else np.array(entry.origin),
            "success": entry.success if is_whole else None,
            "complete": bool(entry.complete and is_whole),
            "events": [Event(time - zero / SECOND, name, data) for time, name, data in events],
            "simulation": {CONTROLS: controls} if controls else {},
            "provenance": {"exported": True},
        }
        return JointLog(
            times=(times - zero) / SECOND,
            columns=columns,
            values=values,
            are_joints=True,
            is_si=True,
            bodies=bodies,
            positions=positions,
            wxyzs=wxyzs,
            channels={name: each for name, each in channels.items() if name is not None},
            fields=fields,
        )

    def _messages(self, home: str, topic: str) -> np.ndarray:
        channels = self._topics[home].get(topic)
        return self._file.numbers(channels[0]) if channels else np.empty(0, int)

    def _rows(self, entry: Entry) -> range:
        """An episode's frames in its lane. Where the file is cut, the last may lack its joints."""
        times = self._lanes[entry.home].times
        most = len(self._messages(entry.home, "joint_states")) if "joint_states" in self._topics[entry.home] else NEVER
        first, stop = times.searchsorted([entry.frames[0], entry.frames[1] + 1]).tolist()
        return range(first, min(stop, most))

    @cached_property
    def _clocks(self) -> dict[str, np.ndarray]:
        """Each lane's times, with the frames of a jump, which were written a nanosecond apart, at one time again."""
        clocks = {}
        for home, lane in self._lanes.items():
            lasts = np.flatnonzero(np.diff(lane.times, append=NEVER) > 1)
            clocks[home] = lane.times[lasts[lasts.searchsorted(np.arange(len(lane.times))).clip(max=len(lasts) - 1)]]
        return clocks

    def _table(self, numbers: np.ndarray, width: int, row_of: Callable[[Any], Any]) -> LazyArray:
        def row(message: Any) -> np.ndarray:
            return np.array(row_of(message), np.float64).reshape(width)

        read = self._decoder.read
        return LazyArray(
            (len(numbers), width), np.float64, lambda *rows: np.array([read(n, row) for n in numbers[slice(*rows)]])
        )

    def _only_lane(self) -> _Lane:
        numbers = self._messages("/", "tf")
        names = self._decoder.read(numbers[0], lambda message: [each.child_frame_id for each in message.transforms])
        poses = self._table(numbers, 7 * len(names), lambda message: _poses(message.transforms))
        return _Lane(self._file.times[numbers], poses, names)

    def _side_by_side(self) -> dict[str, _Lane]:
        """A message holds several lanes, each as its bodies and then its origin, so all are spilled in one pass."""
        spill, firsts, tables = Spill(self._file.given), {}, {}
        times: dict[str, array[int]] = defaultdict(partial(array, "q"))

        def note(time: int, message: Any) -> None:
            transforms, first = message.transforms, 0
            while first < len(transforms):
                head = transforms[first]
                if (
                    frame := head.child_frame_id if head.parent_frame_id == WORLD else head.parent_frame_id
                ) not in tables:
                    own = [each for each in transforms[first:] if frame in (each.parent_frame_id, each.child_frame_id)]
                    names = [each.child_frame_id.removeprefix(f"{frame}/") for each in own[:-1]]
                    firsts[frame] = names, pose_of(own[-1].translation, own[-1].rotation)[:3]
                    tables[frame] = GrowingTable(spill, 7 * len(names))
                stop = first + len(firsts[frame][0])
                if stamp_of(transforms[stop]) == time:
                    times[frame].append(time)
                    tables[frame].append(chain.from_iterable(_poses(transforms[first:stop])))
                first = stop + 1

        for number in self._messages("/", "tf"):
            self._decoder.read(number, partial(note, int(self._file.times[number])))
        return {
            f"/{frame}/": _Lane(
                np.array(times[frame]),
                table.rows() if table.width else np.empty((len(times[frame]), 0)),
                *firsts[frame],
            )
            for frame, table in tables.items()
        }

    def _joints(self, home: str, rows: range) -> tuple[list[str], Array]:
        if not len(numbers := self._messages(home, "joint_states")[rows.start : rows.stop]):
            return [], np.empty((len(rows), 0))
        names = self._decoder.read(numbers[0], lambda message: [each.name for each in message.joints])
        return names, self._table(numbers, len(names), lambda message: [each.position for each in message.joints])

    def _channels(self, entry: Entry, zero: int) -> Iterator[tuple[str | None, Series]]:
        """By name, and with None the controls. A camera that was rendered for the export is a channel too."""
        for topic, channels in self._topics[entry.home].items():
            for channel in channels:
                is_rendered = topic.startswith("cameras/") and self._file.schema_name(channel) in PICTURES
                is_sampled = is_rendered or topic == "controls" or topic.startswith("channels/")
                if is_sampled and len(numbers := self._own(entry, topic, channel)):
                    times, early = (self._file.times[numbers] - zero) / SECOND, entry.early.get(topic, [])
                    times[: len(early)] = np.array(early[: len(times)]) - zero / SECOND
                    name = None if topic == "controls" else topic.removeprefix("channels/")
                    yield name, self._series(channel, numbers, times)
        yield from ((name, Series(np.empty(0), np.empty(0))) for name in entry.empty)

    def _own(self, entry: Entry, topic: str, channel: Channel) -> np.ndarray:
        """The numbers of an episode's messages. Only those that might be a neighbour's have to be read."""
        times = self._file.times[numbers := self._file.numbers(channel)]
        if self._form(channel.id) is None:
            return numbers[slice(*(self._boundary(entry, step, topic, times) for step in (0, 1)))]
        inside = slice(times.searchsorted(entry.samples[0]), times.searchsorted(entry.samples[1], "right"))
        numbers, times = numbers[inside], times[inside]
        starts, ends = self._spans[entry.home]
        is_shared = starts.searchsorted(times, "right") - ends.searchsorted(times) > 1
        is_own = ~is_shared
        is_own[is_shared] = [self._file.message(each)[0] == entry.sequence for each in numbers[is_shared]]
        return numbers[is_own]

    @cached_property
    def _spans(self) -> dict[str, np.ndarray]:
        """By lane, the sorted starts and the sorted ends of its episodes' samples."""
        found = defaultdict(list)
        for each in self._listed:
            found[each.home].append(each.samples)
        return {home: np.sort(np.transpose(spans)) for home, spans in found.items()}

    def _boundary(self, entry: Entry, step: int, topic: str, times: np.ndarray) -> int:
        """For samples that do not name their episode: the row at which this one begins, or with `step` 1, ends."""
        own = self._by_lane[entry.home]
        place = own.index(entry) + step
        if place in (0, len(own)):
            return len(times) if place else 0
        end, start = (int(self._clocks[entry.home][self._rows(own[place + at])[at]]) for at in (-1, 0))
        if is_action(
            name := topic.removeprefix("channels/")
        ):  # It leads into the next frame; of two at one time, one into a reset.
            row = int(times.searchsorted(end - 1))
            return row - int(start - end <= 2 and row > 1 and times[row - 1] - times[row - 2] <= 1)
        first, stop = times.searchsorted([start - 1, start + 2])
        return int(first + (start - end <= 2 and stop - first > (0 if is_outcome(name) else 1)))

    @cached_property
    def _by_lane(self) -> dict[str, list[Entry]]:
        found = defaultdict(list)
        for each in sorted(self._entries, key=lambda each: each.frames):
            found[each.home].append(each)
        return found

    def _series(self, channel: Channel, numbers: np.ndarray, times: np.ndarray) -> Series:
        form = self._form(channel.id)
        if self._file.schema_name(channel) in PICTURES:
            series = self._decoder.pictures(numbers, times, varies=form is not None and form.shape is None)
            return _as_recorded(series, form) if form else series

        def sample(row: int) -> Any:
            return self._decoder.read_plain(numbers[row], partial(sample_of, form=form or Form()))

        samples: Any = LazyList(len(numbers), sample)
        if form is None:
            return _inferred(times, list(samples), is_table=channel.topic.endswith("/controls"))
        if form.dtype and form.shape is not None:
            table = LazyArray((len(numbers), *form.shape), form.dtype, lambda *rows: np.array(samples[slice(*rows)]))
            return Series(times, table, form.interpolation, parts=form.parts)
        return Series(times, samples, form.interpolation)

    def _read_form(self, channel_id: int) -> Form | None:
        channel = self._file.channels[channel_id]
        return self._parsed(Form, channel.metadata[KEY], channel.topic) if KEY in channel.metadata else None

    def _parsed(self, kind: Any, text: str, what: str) -> Any:
        try:
            return parse(kind, json.loads(text), what)
        except (ValueError, RecursionError) as error:
            cause = error if isinstance(error, InputError) else f"{what} is not JSON ({error})"
            raise InputError(f"Cannot read {self._file.given}: {cause}.") from None

    def _marked_entries(self) -> Iterator[Entry]:
        for home, lane in self._lanes.items():
            marks = [(self._file.times[each], self._plain(each)) for each in self._messages(home, "episode")]
            starts = [(time, mark.get("episode")) for time, mark in marks if mark.get("state") == "running"]
            ends = {str(mark.get("episode")): (time, mark) for time, mark in marks if mark.get("state") != "running"}
            events = sorted(self._events(home), key=lambda each: each[0])
            env = int(found[2]) if (found := _HOME.fullmatch(home)) and found[2] else None
            for place, (start, number) in enumerate(starts):
                end, outcome = ends.get(str(number), (NEVER, {}))
                until = starts[place + 1][0] if place + 1 < len(starts) else NEVER
                if not (rows := frame_rows(lane.times, start, end, until)):
                    continue
                frames = int(lane.times[rows[0]]), int(lane.times[rows[-1]])
                since = start if place else -NEVER
                entry: dict[str, Any] = {
                    **{"home": home, "sequence": 0, "frames": frames, "samples": frames, "number": number},
                    **{"start_time": frames[0] / SECOND, "env": env, "origin": lane.origin},
                    **{name: outcome[name] for name in ("success", "complete") if name in outcome},
                    "events": [(time / SECOND, *rest) for time, *rest in events if since <= time < until],
                }
                yield self._parsed(Entry, json.dumps(entry), f"{home}episode")

    def _events(self, home: str) -> Iterator[tuple[int, str, Any]]:
        for topic in [each for each in self._topics[home] if each.startswith("events/")]:
            for number in self._messages(home, topic):
                data = self._decoder.read_plain(number, partial(sample_of, form=Form()))
                yield int(self._file.times[number]), topic.removeprefix("events/"), None if data is True else data

    def _plain(self, number: int) -> dict[str, Any]:
        return self._decoder.read_plain(number, dict)


def _poses(transforms: Any) -> list[tuple[float, ...]]:
    return [pose_of(each.translation, each.rotation) for each in transforms]


def _as_recorded(pictures: Series, form: Form) -> Series:
    """Pictures in the type and shape that they had."""

    def converted(pixels: np.ndarray) -> np.ndarray:
        scaled = pixels * (form.white / 255) if form.white else pixels
        return scaled.round() if form.white and form.dtype and np.dtype(form.dtype).kind != "f" else scaled

    values: Any = pictures.values
    if not (form.dtype and form.shape and isinstance(values, LazyArray) and values[0].size == np.prod(form.shape)):
        values = LazyList(len(values), lambda row: converted(pictures.values[row]))
    else:
        shape, stored = (-1, *form.shape), values
        values = LazyArray(
            (len(stored), *form.shape), form.dtype, lambda *rows: converted(stored[slice(*rows)]).reshape(shape)
        )
    return replace(pictures, values=values, interpolation=form.interpolation)


def _inferred(times: np.ndarray, samples: list[Any], *, is_table: bool) -> Series:
    """One array, if the samples are numbers of one shape. With `is_table`, a mapping's values count as such."""
    rows = [list(each.values()) if is_table and isinstance(each, dict) else each for each in samples]
    if not any(isinstance(each, str | dict) for each in rows):
        with suppress(ValueError, TypeError, OverflowError):
            table = np.array(rows)
            return Series(times, table if table.dtype.kind in "biuf" else np.array(rows, np.float64))
    return Series(times, samples, "held")
