"""An HDF5 session, simtake's or Isaac Sim's. Episodes are read when they are asked for."""

import json
import re
from collections.abc import Callable, Container, Mapping, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import h5py
import numpy as np
from h5py import h5a, h5t

from simtake.core import limits
from simtake.core.errors import InputError, listing
from simtake.core.lazy import Array, LazyArray, LazyDict, LazyList, head
from simtake.core.series import Event, Series, stored_series
from simtake.store.hdf5 import episode_table, small_properties
from simtake.store.hdf5.fast_write import limit_cache
from simtake.store.hdf5.safe_file import DamagedError, GuardedFile
from simtake.store.json_types import parse
from simtake.store.schema import (
    FORMAT_VERSION,
    PACKED,
    SCHEMA_VERSION,
    SERIES_KINDS,
    Header,
    SessionFacts,
    TrackEntry,
    add_views,
)
from simtake.store.session import Session, StoredEpisode, episode_name

_OWN_ATTRIBUTES = (
    "schema_version",
    "simtake_format_version",
    "session_id",
    "created_at",
    "num_episodes",
    "stage_snapshot",
)

_TEXT = h5py.string_dtype()
_HELD_TEXT = h5t.py_create(_TEXT)
_USUAL = {
    h5t.TypeIntegerID: (np.dtype("<i8"), (), h5t.STD_I64LE),
    h5t.TypeFloatID: (np.dtype("<f8"), (3,), h5t.IEEE_F64LE),
    h5t.TypeEnumID: (np.dtype(bool), (), h5t.py_create(np.dtype(bool))),
}


class SessionFile(GuardedFile):
    """A guarded file that reads the usual attributes through HDF5's own calls."""

    def __init__(self, path: Path, *, streaming: bool = False) -> None:
        super().__init__(path, streaming=streaming)
        limit_cache(self._file)

    def attributes(self, name: str) -> dict[str, Any]:
        node, keys = self._node(name, h5py.HLObject), list[bytes]()
        h5a.iterate(node.id, keys.append)
        values = {key: _usual_value(h5a.open(node.id, key)) for key in keys}
        return {_text(key): _text(node.attrs[key] if value is None else value) for key, value in values.items()}

    def many_names(self, name: str) -> list[str]:
        """The members of a large group, in one pass and in no order."""
        keys: list[bytes] = []
        if self.has(name):
            self._node(name, h5py.Group).id.links.iterate(keys.append, order=h5py.h5.ITER_NATIVE)
        return list(map(_text, keys))

    def datasets(self, group: str, member: str) -> list[str]:
        """A group's member, or the datasets below it: a name with a slash is stored as a group and a dataset."""
        if not self.is_group(f"{group}/{member}"):
            return [member]
        below: list[str] = []
        self._node(f"{group}/{member}", h5py.Group).visit(below.append)
        return [f"{member}/{each}" for each in below if not self.is_group(f"{group}/{member}/{each}")]

    def array_like(self, name: str, like: LazyArray, rows: int, *, widened: bool) -> LazyArray:
        """A dataset that should have rows like those of another. It is not opened before it is read.

        With `widened` it may hold floats of any size, and is read as float64.
        """
        shape = (rows, *like.shape[1:])

        def read(start: int, stop: int) -> np.ndarray:
            with self.reading(name):
                array = self.array(name)
            if array.shape != shape or (array.dtype.kind != "f" if widened else array.dtype != like.dtype):
                raise self.error(name, f"should hold {shape} of {like.dtype}, not {array.shape} of {array.dtype}")
            return array[start:stop]

        return LazyArray(shape, np.float64 if widened else like.dtype, read)


class _EpisodeTemplate:
    """The datasets of the first episode to be read. Where all episodes are alike, that saves opening the others'."""

    def __init__(self, file: SessionFile, mixed: Container[str]) -> None:
        """`mixed` are the channels, as `group/name`, that are float32 in some episodes and float64 in others."""
        self._file, self._mixed = file, mixed
        self._arrays: dict[str, dict[str, LazyArray]] = {}
        self._attributes: dict[tuple[str, str], Mapping[str, Any]] = {}

    def learn(self, arrays: Mapping[str, Mapping[str, Any]]) -> None:
        self._arrays = self._arrays or {group: dict(channels) for group, channels in arrays.items()}

    def arrays(self, name: str, frames: int) -> dict[str, dict[str, Array]] | None:
        """The tracks of the episode `name`; None unless its first dataset has `frames` rows."""
        first = next((f"{group}/{channel}" for group, channels in self._arrays.items() for channel in channels), None)
        if first is None or not self._file.has(f"{name}/{first}") or len(self._file.array(f"{name}/{first}")) != frames:
            return None
        return {
            group: {
                each: self._file.array_like(f"{name}/{path}", like, frames, widened=path in self._mixed)
                for each, like in named.items()
                for path in [f"{group}/{each}"]
            }
            for group, named in self._arrays.items()
        }

    def attributes_of(self, name: str, group: str, channel: str) -> Mapping[str, Any]:
        if (group, channel) not in self._attributes:
            self._attributes[group, channel] = self._file.attributes(f"{name}/{group}/{channel}")
        return self._attributes[group, channel]


def _usual_value(attribute: Any) -> Any:
    """A text, an integer, a flag or a point, stored as simtake stores them; or else None."""
    stored = attribute.get_type()
    shape: tuple[int, ...]
    if isinstance(stored, h5t.TypeStringID) and stored.is_variable_str():
        dtype, shape, held = _TEXT, (), _HELD_TEXT
    elif (usual := _USUAL.get(type(stored))) and stored.equal(usual[2]):
        dtype, shape, held = usual
    else:
        return None
    if attribute.shape != shape:  # HDF5 would write past the end of the array.
        return None
    attribute.read(value := np.empty(shape, dtype), held)
    return value[()]


def _text(value: Any) -> Any:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def read_session(path: Path, *, streaming: bool = False) -> Session:
    """`streaming` is as for `GuardedFile`."""
    file = SessionFile(path, streaming=streaming)
    try:
        with file.reading("/manifest"):
            header = _header(file)
            names, is_listed = _episode_names(file), file.has(episode_table.NAME)
            attributes = file.attributes("/episodes") if is_listed else {}
            are_alike = attributes.get(episode_table.ALIKE) == len(names)
            template = (
                _EpisodeTemplate(file, set(json.loads(attributes.get(episode_table.MIXED, "[]"))))
                if are_alike
                else None
            )
    except BaseException:
        file.close()
        raise

    def episode(number: int) -> StoredEpisode:
        try:
            return _episode(file, header, f"/episodes/{names[number]}", number, template)
        except DamagedError as error:
            if number < len(names) - 1:
                raise
            return _lost(header, number, str(error))  # Isaac Sim's recorder leaves its last one so when it is killed.

    return Session(
        path=path,
        header=header,
        episodes=LazyList(len(names), episode),
        fastest_order=range(len(names)),
        close=file.close,
        names=names,
        summaries=cache(partial(episode_table.read_summaries, file, len(names))) if is_listed else lambda: None,
    )


def _episode_names(file: SessionFile) -> list[str]:
    """In order. Past 99,999 episodes the padding runs out, and that is no longer their order as text."""
    names = file.many_names("/episodes")
    usual = list(map(episode_name, range(len(names))))
    if set(usual) == set(names):
        return usual
    return sorted(names, key=lambda name: (re.sub(r"\d+", lambda digits: digits[0].zfill(12), name), name))


def _header(file: GuardedFile) -> Header:
    root = file.attributes("")
    if "schema_version" not in root:
        hint = " It looks like an Isaac Lab or robomimic demonstration, which is another format."
        kind = hint if file.has("/data") else ""
        raise InputError(f"Cannot read {file.path}: it has no schema_version, so it is not an episode recording.{kind}")
    if root["schema_version"] != SCHEMA_VERSION:
        raise file.error("/", f"has schema_version {root['schema_version']}, and only {SCHEMA_VERSION} is known")
    if (version := root.get("simtake_format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise InputError(f"Cannot read {file.path}: it has format version {version}. Upgrade simtake to open it.")
    tracks = file.document("/manifest/tracks")
    facts = file.document("/manifest/simtake") if file.has("/manifest/simtake") else {}
    try:
        parse(list[TrackEntry], tracks, "tracks")
        facts = parse(SessionFacts, facts, "facts")
    except InputError as fault:
        raise file.error("/manifest", f"is not valid: {fault}") from None
    metadata = dict(file.document("/manifest/session"))
    return Header(
        session_id=str(root.get("session_id", "")),
        created_at=str(root.get("created_at", "")),
        tracks=tracks,
        metadata=metadata,
        conventions=dict(file.document("/manifest/coord_conventions")),
        attributes={key: value for key, value in root.items() if key not in (*_OWN_ATTRIBUTES, *metadata)},
        sampling=dict(file.document("/manifest/sampling")),
        stage=str(root["stage_snapshot"]) if "stage_snapshot" in root else None,
        facts=facts,
    )


class _EpisodeTracks(dict[str, dict[str, Array]]):
    """The manifest's tracks. A group that it does not list is still found when it is asked for by name."""

    def __init__(self, read: Callable[[str], dict[str, Array]]) -> None:
        self._read = read

    def __missing__(self, group: str) -> dict[str, Array]:
        if not (channels := self._read(group)):
            raise KeyError(group)
        return channels


def _tracks(
    file: SessionFile, header: Header, name: str, number: int, declared: int, template: _EpisodeTemplate | None
) -> tuple[_EpisodeTracks, int, list[str]]:
    """An episode's tracks, all cut to the shortest, their length, and a warning if they were not equal."""

    cameras = {entry["group"] for entry in header.tracks if entry["type"] == "camera"}

    def read(group: str) -> dict[str, Array]:
        if group in header.views and group not in cameras:  # It has nothing but its views.
            return {}
        names = [each for each in file.names(f"{name}/{group}") if each not in header.views.get(group, ())]
        return {
            channel: file.array(f"{name}/{group}/{channel}")
            for each in names
            for channel in file.datasets(f"{name}/{group}", each)
        }

    groups = [entry["group"] for entry in header.tracks] + ([PACKED] if header.views else [])
    whole = (template and template.arrays(name, declared)) or {group: read(group) for group in groups}
    if template:
        template.learn(whole)
    lengths = {f"{group}/{channel}": len(array) for group, arrays in whole.items() for channel, array in arrays.items()}
    frames = max(0, min(declared, *lengths.values(), declared if lengths else limits.FRAMES))
    tracks = _EpisodeTracks(read)
    for group, arrays in whole.items():
        tracks[group] = {each: array if len(array) == frames else head(array, frames) for each, array in arrays.items()}
    add_views(tracks, header.views)
    short = [f"{channel} has {length}" for channel, length in lengths.items() if length < declared]
    warning = f"Episode {number} should have {declared} frames, but {listing(short, 3)}. Only {frames} are read."
    return tracks, frames, [warning] if short else []


def _lost(header: Header, number: int, cause: str) -> StoredEpisode:
    return StoredEpisode(
        number=number,
        frames=0,
        tracks={entry["group"]: {} for entry in header.tracks},
        channel_attributes=lambda group, channel: {},
        series={kind: {} for kind in SERIES_KINDS},
        warnings=[cause],
        stored=True,
    )


def _episode(
    file: SessionFile, header: Header, name: str, number: int, template: _EpisodeTemplate | None
) -> StoredEpisode:
    def attributes_of(group: str, channel: str) -> Mapping[str, Any]:
        if view := header.views.get(group, {}).get(channel):
            return view.attributes
        return (
            template.attributes_of(name, group, channel) if template else file.attributes(f"{name}/{group}/{channel}")
        )

    with file.reading(name):
        attributes = file.attributes(name)
        tracks, frames, warnings = _tracks(file, header, name, number, int(attributes.get("num_frames", 0)), template)
        own = f"{name}/simtake"
        events = file.document(f"{own}/events") if file.has(f"{own}/events") else []
        return StoredEpisode(
            number=number,
            frames=frames,
            tracks=tracks,
            channel_attributes=attributes_of,
            provenance=dict(json.loads(attributes.get("simtake_facts", "{}"))),
            warnings=warnings,
            stored=True,
            series={kind: _all_series(file, own, kind) for kind in SERIES_KINDS},
            events=[Event(float(time), str(label), data) for time, label, data in events],
            started_at=attributes.get("started_at"),
            ended_at=attributes.get("ended_at"),
            success=bool(attributes["success"]) if "success" in attributes else None,
            metadata=dict(json.loads(attributes.get("user_metadata", "{}"))),
            env=int(attributes["simtake_env"]) if "simtake_env" in attributes else None,
            origin=np.reshape(attributes["simtake_origin"], 3) if "simtake_origin" in attributes else None,
        )


def _all_series(file: GuardedFile, own: str, kind: str) -> Mapping[str, Series]:
    """Many properties are opened only when one is wanted."""
    group, table = f"{own}/{kind}", f"{own}/{small_properties.NAME}"
    places = {unquote(each): f"{group}/{each}" for each in file.names(group)}
    small = dict(file.document(table).items()) if kind == "properties" and file.has(table) else {}

    def read() -> dict[str, Series]:
        with file.reading(table):
            found = {name: small_properties.series_of(entry) for name, entry in small.items()}
        with file.reading(group):
            return found | {name: _series(file, place) for name, place in places.items()}

    names = small | places
    return LazyDict(names, read) if kind == "properties" and len(names) > small_properties.MANY else read()


def _series(file: GuardedFile, name: str) -> Series:
    times, attributes = file.array(f"{name}/times"), file.attributes(name)
    values: Array | Sequence[Any]
    if file.has(f"{name}/json"):
        values = LazyList(len(times), partial(file.document, f"{name}/json"))
    elif file.has(f"{name}/offsets"):
        offsets, flat = np.asarray(file.array(f"{name}/offsets")), file.array(f"{name}/values")
        values = LazyList(len(offsets) - 1, lambda row: flat[offsets[row] : offsets[row + 1]])
    else:
        values = file.array(f"{name}/values")
    if not isinstance(parts := file.document(f"{name}/parts", 0) if file.has(f"{name}/parts") else [], list):
        raise file.error(f"{name}/parts", "is not a list of names")
    return stored_series(
        times, values, attributes["interpolation"], attributes.get("usd_type"), parts=tuple(map(str, parts))
    )
