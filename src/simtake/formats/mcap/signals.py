"""Channels, controls and events as messages: pictures as images, and all else as JSON."""

import io
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from PIL import Image

from simtake.core.arranging import Arrangement
from simtake.core.colours import white_level
from simtake.core.diagnostics import warn_all
from simtake.core.editing import SAME_TIME, channels_within, series_within
from simtake.core.errors import InputError, listing, warn
from simtake.core.lazy import blocks
from simtake.core.pictures import is_picture
from simtake.formats.mcap.episodes import Episode
from simtake.formats.mcap.fields import Fields
from simtake.formats.mcap.messages import Message, Schema, Stream, home_of, nanoseconds, schema_of, stamp
from simtake.formats.quantities import Quantity, chosen, signals_of

MOST_NUMBERS = 10_000
"""In one JSON array."""

_TOO_LONG = f"These have over {MOST_NUMBERS:,} numbers at a time and are no pictures, so they are left out: {{}}."
_EARLY = "MCAP has no times before 0, so samples from before the first frame are at 0, in: {}."

Encoder = Callable[[int, Any], bytes]


def signal_streams(episodes: Sequence[Episode], patterns: Sequence[str] | None) -> list[Stream]:
    """A stream for each chosen channel of each episode."""
    found: dict[str, list[tuple[Episode, Quantity]]] = defaultdict(list)
    for episode in episodes:
        for each in _shown(episode):
            found[each.key].append((episode, each))
    known = [parts[0][1] for parts in found.values()]
    homes = len({each.home for each in episodes})
    streams, too_long = [], []
    early: dict[str, None] = {}
    for example in known if patterns is None else chosen(patterns, known, "channel"):
        parts = [(episode, each) for episode, each in found[example.key] if len(each.series)]
        topic = "controls" if example.kind == "controls" else example.key
        if not (coding := _coding(topic, [each for _, each in parts])):
            too_long.append(example.name)
            continue
        for episode, each in parts:
            times = each.series.times + episode.start
            messages = _messages(times, _samples(each, homes * len(known)), coding[1])
            streams.append(Stream(episode.home + topic, coding[0], messages, nanoseconds(times[0])))
            early |= {each.name: None} if times[0] < -SAME_TIME else {}
    warn_all(text.format(listing(names)) for text, names in ((_TOO_LONG, too_long), (_EARLY, early)) if names)
    return streams


def event_streams(arrangement: Arrangement) -> list[Stream]:
    """A topic for each name that events have."""
    fields: dict[str, Fields] = {}
    found: dict[tuple[str, str], list[tuple[float, Any]]] = defaultdict(list)
    for lane in arrangement.lanes:
        for event in sorted(lane.take.events, key=lambda event: event.time):
            data = True if event.data is None else event.data  # Without a field there would be nothing to plot.
            fields.setdefault(event.name, Fields(f"simtake/events/{event.name}")).observe(data)
            found[home_of(lane.take, arrangement), event.name].append((lane.start + event.time, data))
    if too_long := [name for name, each in fields.items() if each.longest > MOST_NUMBERS]:
        warn(_TOO_LONG.format(listing(too_long)))
    return [
        Stream(f"{home}events/{name}", each.schema(), [(nanoseconds(time), each.encoded(data)) for time, data in marks])
        for (home, name), marks in found.items()
        if (each := fields[name]).longest <= MOST_NUMBERS
    ]


def _shown(episode: Episode) -> list[Quantity]:
    """The samples that a cut leaves. An episode that starts within it keeps the action that led into it."""
    start = -episode.start if episode.start < -SAME_TIME else -np.inf
    end = episode.until - episode.start if episode.end > episode.until + SAME_TIME else np.inf
    channels = channels_within(episode.take.channels, start, end)
    return [
        replace(each, series=channels[each.name] if each.kind == "channels" else series_within(each.series, start, end))
        for each in signals_of(episode.take)
    ]


def _samples(quantity: Quantity, sharers: int = 1) -> Iterator[Any]:
    """The values, read in blocks that leave room for as many other streams."""
    values = quantity.series.values
    if quantity.shape is None:
        yield from values
        return
    for block in blocks(len(values), 8 * int(np.prod(quantity.shape)) * sharers):
        for row in values[block]:
            yield dict(zip(quantity.parts, row.tolist(), strict=True)) if quantity.parts else row


def _messages(times: np.ndarray, values: Iterable[Any], encode: Encoder) -> Iterator[Message]:
    for time, value in zip(map(nanoseconds, times), values, strict=True):
        yield time, encode(time, value)


def _coding(topic: str, parts: Sequence[Quantity]) -> tuple[Schema, Encoder] | None:
    """One schema for all the episodes of a channel, and how to encode a sample. None if they are too long."""
    if parts and all(each.is_picture for each in parts):
        first = parts[0].series.values[0]
        if first.dtype == np.uint8 or np.atleast_3d(first).shape[2] > 1:
            return schema_of(CompressedImage), partial(_colours, topic, _white(parts[0].series.values))
        return schema_of(RawImage), partial(_depths, topic)
    fields = Fields(f"simtake/{topic}")
    for each in parts:
        for value in _samples(each) if each.shape is None else islice(_samples(each, 1 << 20), 1):
            fields.observe(value)
    return None if fields.longest > MOST_NUMBERS else (fields.schema(), lambda _, value: fields.encoded(value))


def _pixels(topic: str, value: Any) -> np.ndarray:
    if not is_picture(value):
        raise InputError(f"{topic!r} mixes pictures with other values. Leave it out with channels= (--channels).")
    return value[..., 0] if value.shape[2:] == (1,) else value


def _white(pictures: Any) -> float:
    """Judged from a few of them, so that it holds for the whole channel."""
    some = (pictures[row] for row in np.linspace(0, len(pictures) - 1, 8).astype(int).tolist())
    return white_level(max(float(np.max(each, initial=0, where=np.isfinite(each))) for each in some))


def _colours(topic: str, white: float, time: int, value: Any) -> bytes:
    """PNG, which loses nothing of bytes. Other numbers run from 0 to `white`."""
    pixels = _pixels(topic, value)
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32) * (255 / white)).round()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG", compress_level=1)
    return CompressedImage(timestamp=stamp(time), format="png", data=file.getvalue()).SerializeToString()


def _depths(topic: str, time: int, value: Any) -> bytes:
    """One number a pixel, such as a depth or a label."""
    pixels = _pixels(topic, value).astype("<f4")
    height, width = pixels.shape[:2]
    size = {"width": width, "height": height, "step": 4 * width}
    return RawImage(timestamp=stamp(time), encoding="32FC1", data=pixels.tobytes(), **size).SerializeToString()
