"""Channels, controls, events and episode boundaries as messages: images as images, and all else as JSON."""

import io
import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np
from foxglove_schemas_protobuf.CompressedImage_pb2 import CompressedImage
from foxglove_schemas_protobuf.RawImage_pb2 import RawImage
from PIL import Image

from simtake.core.arrangement import Arrangement
from simtake.core.channels import is_picture
from simtake.core.colours import white_level
from simtake.core.diagnostics import warn, warn_all
from simtake.core.errors import InputError, listing
from simtake.core.lazy import blocks
from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME, channels_within, series_within
from simtake.formats.mcap.manifest import EXACT, Form, exact_field
from simtake.formats.mcap.messages import Message, MessageSchema, Stream, home_of, nanoseconds, schema_of, stamp
from simtake.formats.quantities import Quantity, choose_quantities, signals_of

COMPRESSED_IMAGE, RAW_IMAGE = schema_of(CompressedImage), schema_of(RawImage)

_DRAFT = "https://json-schema.org/draft/2020-12/schema"
_OUTCOMES = {True: "success", False: "failure", None: "unknown"}
_MOST_NUMBERS = 10_000
"""In one JSON array."""
_TOO_LONG = f"These have over {_MOST_NUMBERS:,} numbers at a time and are no pictures, so they are left out: {{}}."
_EARLY = "MCAP has no times before 0, so samples from before the first frame are at 0, in: {}."
_Encoder = Callable[[Form, int, Any], bytes]


class _JsonFields:
    """Learns the fields of a topic from its values, and then encodes them. A field whose type varies is JSON text.

    Foxglove's parser takes one type for a field, and no arrays of arrays, and JSON has no NaN. So arrays are flat, a
    field that is not finite is absent, and such an item is null: `prefixItems` allows that, and Foxglove reads `items`.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._types: dict[str, str] = {}
        self._lengths: dict[str, int] = {}
        self._schema: MessageSchema | None = None

    @property
    def longest(self) -> int:
        """The length of the longest array."""
        return max(self._lengths.values(), default=0)

    def observe(self, value: Any) -> None:
        """Make room for a value: a mapping's items are fields, and anything else is the field `value`."""
        self._schema = None
        for name, each in _items(value).items():
            kind, plain = _typed(each)
            self._types[name] = kind if self._types.get(name, kind) == kind else "json"
            if kind == "array":
                self._lengths[name] = max(self._lengths.get(name, 1), len(plain))

    def schema(self) -> MessageSchema:
        if self._schema is None:
            properties = {name: self._property(name, kind) for name, kind in self._types.items()}
            text = json.dumps({"$schema": _DRAFT, "title": self._name, "type": "object", "properties": properties})
            self._schema = MessageSchema(self._name, "jsonschema", text.encode())
        return self._schema

    def encoded(self, value: Any, form: Form | None = None) -> bytes:
        """With a `form`, the value can be read back exactly."""
        message: dict[str, Any] = {}
        for name, each in _items(value).items():
            kind, plain = _typed(each)
            if self._types[name] == "json":
                message[name] = json.dumps(each, ensure_ascii=False, default=lambda part: np.asarray(part).tolist())
            elif kind == "array":
                message[name] = [number if math.isfinite(number) else None for number in plain.tolist()]
            elif kind != "number" or math.isfinite(plain):
                message[name] = plain
        if form and (exact := exact_field(value, message, form)):
            message[EXACT] = exact
        return json.dumps(message, separators=(",", ":"), allow_nan=False).encode()

    def _property(self, name: str, kind: str) -> dict[str, Any]:
        if kind != "array":
            return {"type": "string" if kind == "json" else kind}
        gaps = [{"type": ["number", "null"]}] * self._lengths[name]
        return {"type": "array", "items": {"type": "number"}, "prefixItems": gaps}


def _items(value: Any) -> dict[str, Any]:
    items = value if isinstance(value, Mapping) else {"value": value}
    return {str(name): each for name, each in items.items() if each is not None}


def _typed(value: Any) -> tuple[str, Any]:
    """A value's JSON type, and the value as one of Python's own or a flat array."""
    if isinstance(value, str):
        return "string", value
    if type(value) is float:
        return "number", value
    try:
        array = np.asarray(value)
    except ValueError:
        return "json", value
    if array.dtype.kind not in "biuf":
        return "json", value
    if array.ndim:
        return "array", (array.astype(np.uint8) if array.dtype == bool else array).ravel()
    return "boolean" if array.dtype == bool else "number", array.item()


@dataclass(frozen=True)
class PlacedEpisode:
    """A take whose time 0 is at `start`, on a timeline that may have been cut and now lasts until `until`.

    Attributes:
        sequence: Its place among the file's episodes, from 1.
        written: By topic, the seconds of the first and last sample, and of all before 0. `signal_streams` fills it.
    """

    take: Take
    home: str
    start: float
    until: float
    sequence: int
    written: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def end(self) -> float:
        return self.start + self.take.duration


def place_episodes(arrangement: Arrangement) -> list[PlacedEpisode]:
    """The episodes that the timeline shows any of."""
    until = arrangement.duration
    return [
        PlacedEpisode(each.take, home_of(each.take, arrangement), each.start, until, sequence)
        for sequence, each in enumerate(arrangement.episodes(), 1)
    ]


def episode_streams(episodes: Sequence[PlacedEpisode]) -> Iterator[Stream]:
    """A message as each episode starts, and one with its outcome unless the timeline stops before it ends."""
    fields = _JsonFields("simtake.Episode")
    fields.observe({"episode": 0, "state": "", "success": False, "complete": False})
    for each in episodes:
        take = each.take
        marks = [(each.start, {"episode": take.number, "state": "running"})]
        if each.end <= each.until + SAME_TIME:
            outcome = {"state": _OUTCOMES[take.success], "success": take.success, "complete": take.complete}
            marks.append((each.end, {"episode": take.number, **outcome}))
        messages = [(nanoseconds(time), fields.encoded(mark)) for time, mark in marks]
        yield Stream(f"{each.home}episode", fields.schema(), messages, messages[0][0])


def signal_streams(episodes: Sequence[PlacedEpisode], patterns: Sequence[str] | None) -> list[Stream]:
    """A stream for each chosen channel of each episode."""
    found: dict[str, list[tuple[PlacedEpisode, Quantity]]] = defaultdict(list)
    for episode in episodes:
        for each in _shown(episode):
            found[each.key].append((episode, each))
    known = [parts[0][1] for parts in found.values()]
    homes = len({each.home for each in episodes})
    streams, too_long = [], []
    early: dict[str, None] = {}
    for example in known if patterns is None else choose_quantities(patterns, known, "channel"):
        parts = [(episode, each) for episode, each in found[example.key] if len(each.series)]
        topic = "controls" if example.kind == "controls" else example.key
        if not (coding := _coding(topic, [each for _, each in parts])):
            too_long.append(example.name)
            continue
        schema, encode, white = coding
        for episode, each in found[example.key]:
            times = each.series.times + episode.start
            episode.written[topic] = np.append(
                times[times < 0], times[times >= 0][[0, -1]] if (times >= 0).any() else []
            )
            if not len(times):
                continue
            form = _form(each, white)
            messages = _messages(times, _samples(each, homes * len(known)), partial(encode, form))
            streams.append(
                Stream(episode.home + topic, schema, messages, nanoseconds(times[0]), form, episode.sequence)
            )
            early |= {each.name: None} if times[0] < -SAME_TIME else {}
    warn_all(text.format(listing(names)) for text, names in ((_TOO_LONG, too_long), (_EARLY, early)) if names)
    return streams


def event_streams(arrangement: Arrangement) -> list[Stream]:
    """A topic for each name that events have."""
    fields: dict[str, _JsonFields] = {}
    found: dict[tuple[str, str], list[tuple[float, Any]]] = defaultdict(list)
    for lane in arrangement.lanes:
        for event in sorted(lane.take.events, key=lambda event: event.time):
            data = True if event.data is None else event.data  # Without a field there would be nothing to plot.
            fields.setdefault(event.name, _JsonFields(f"simtake/events/{event.name}")).observe(data)
            found[home_of(lane.take, arrangement), event.name].append((lane.start + event.time, data))
    if too_long := [name for name, each in fields.items() if each.longest > _MOST_NUMBERS]:
        warn(_TOO_LONG.format(listing(too_long)))
    return [
        Stream(f"{home}events/{name}", each.schema(), [(nanoseconds(time), each.encoded(data)) for time, data in marks])
        for (home, name), marks in found.items()
        if (each := fields[name]).longest <= _MOST_NUMBERS
    ]


def _shown(episode: PlacedEpisode) -> list[Quantity]:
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
    values, is_keyed = quantity.series.values, 0 < len(quantity.parts) == len({*quantity.parts} - {EXACT})
    if quantity.shape is None:
        yield from values
        return
    for block in blocks(len(values), 8 * int(np.prod(quantity.shape)) * sharers):
        for row in values[block]:
            yield dict(zip(quantity.parts, row.tolist(), strict=True)) if is_keyed else row


def _messages(times: np.ndarray, values: Iterable[Any], encode: Callable[[int, Any], bytes]) -> Iterator[Message]:
    for time, value in zip(map(nanoseconds, times), values, strict=True):
        yield time, encode(time, value)


def _form(quantity: Quantity, white: float | None) -> Form:
    series: Any = quantity.series
    if white and np.asarray(series.values[0]).dtype == np.uint8:
        white = None
    if quantity.shape is None:
        return Form(series.interpolation, white=white)
    return Form(series.interpolation, series.values.dtype.name, quantity.shape, quantity.parts, white)


def _coding(topic: str, parts: Sequence[Quantity]) -> tuple[MessageSchema, _Encoder, float | None] | None:
    """One schema for all the episodes of a channel, how to encode a sample, and for colours the value of white.

    None if the samples are too long.
    """
    if parts and all(each.is_picture for each in parts):
        first = parts[0].series.values[0]
        if first.dtype == np.uint8 or np.atleast_3d(first).shape[2] > 1:
            return COMPRESSED_IMAGE, partial(_colours, topic), _white(parts[0].series.values)
        return RAW_IMAGE, partial(_depths, topic), None
    fields = _JsonFields(f"simtake/{topic}")
    for each in parts:
        for value in _samples(each) if each.shape is None else islice(_samples(each, 1 << 20), 1):
            fields.observe(value)
    if fields.longest > _MOST_NUMBERS:
        return None
    return fields.schema(), lambda form, _, value: fields.encoded(value, form), None


def _pixels(topic: str, value: Any) -> np.ndarray:
    if not is_picture(value):
        raise InputError(f"{topic!r} mixes pictures with other values. Leave it out with channels= (--channels).")
    return value[..., 0] if value.shape[2:] == (1,) else value


def _white(pictures: Any) -> float:
    """The value that is white in a whole channel of images, judged from a few samples."""
    some = (pictures[row] for row in np.linspace(0, len(pictures) - 1, 8).astype(int).tolist())
    return white_level(max(float(np.max(each, initial=0, where=np.isfinite(each))) for each in some))


def _colours(topic: str, form: Form, time: int, value: Any) -> bytes:
    """PNG, which loses nothing of bytes. Other numbers run from 0 to the form's white."""
    pixels = _pixels(topic, value)
    if pixels.dtype != np.uint8:
        pixels = np.nan_to_num(pixels.astype(np.float32) * (255 / (form.white or 255))).round()
    return png_message(time, pixels.clip(0, 255).astype(np.uint8))


def _depths(topic: str, form: Form, time: int, value: Any) -> bytes:
    """One number a pixel, such as a depth or a label."""
    return raw_message(time, _pixels(topic, value).astype("<f4"))


def png_message(time: int, pixels: np.ndarray, frame: str = "") -> bytes:
    """A `CompressedImage` of bytes."""
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG", compress_level=1)
    return CompressedImage(
        timestamp=stamp(time), frame_id=frame, format="png", data=file.getvalue()
    ).SerializeToString()


def raw_message(time: int, pixels: np.ndarray, frame: str = "") -> bytes:
    """A `RawImage` of (H, W) float32 or uint16."""
    height, width = pixels.shape[:2]
    layout = {"width": width, "height": height, "step": pixels.itemsize * width, "frame_id": frame}
    encoding = "32FC1" if pixels.dtype.kind == "f" else "16UC1"
    return RawImage(timestamp=stamp(time), encoding=encoding, data=pixels.tobytes(), **layout).SerializeToString()
