"""A session as `episodes.hdf5`: Isaac Sim's schema version 2, with simtake's additions where its reader never looks."""

import json
import shutil
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import h5py
import numpy as np

from simtake.core import progress
from simtake.core.checks import is_storable
from simtake.core.errors import InputError
from simtake.core.lazy import BLOCK_BYTES, Array, LazyArray, block_rows, blocks, map_rows, row_bytes
from simtake.core.review import reviewed
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.geometry.transforms import NEAR
from simtake.store.hdf5 import compression, episode_table, small_properties
from simtake.store.hdf5.encoder import GroupEncoder, UnencodableError, link_groups
from simtake.store.hdf5.fast_write import Node, ObjectWriter, begin_file, encoding, extend_file
from simtake.store.hdf5.reader import SessionFile, read_session
from simtake.store.schema import (
    FORMAT_VERSION,
    PACKED,
    SCHEMA_VERSION,
    Header,
    Views,
    add_views,
    is_attribute_name,
    to_json,
)
from simtake.store.session import Session, StoredEpisode, episode_name
from simtake.store.to_takes import SessionRecording
from simtake.store.tracks import in_wxyz, pose_channels

_POSE_CHANNELS = ("position", "positions", "aim_position", "orientation", "orientations", "aim_orientation")
"""The names of the channels that may be float32 in one episode and float64 in the next."""

_MOST_UNENCODED = 100
"""The library itself writes so many episodes in a tenth of a second."""
_TEXT_BYTES = 1024
"""A guess at the size of a sample as JSON."""
_Writer = ObjectWriter | GroupEncoder

_DEVICES = {"teleop_controller": ("aim_position", "aim_orientation"), "teleop_head": ("position", "orientation")}


class _PoseTrack(NamedTuple):
    """The names of a track's two channels of poses."""

    group: str
    positions: str
    orientations: str
    meters_per_unit: float


def write_session(
    session: Session, draft: Path, earlier: Path | None = None, seen: Callable[[Take], None] | None = None
) -> None:
    """Write every episode, streaming, to a draft, and close the session: it may be reading the file to be replaced.

    Args:
        earlier: The file that holds the session's first `facts.baked` episodes. If they can stay as they are, it is
            copied, and only the others are written.
        seen: If the episodes are many, it is given the take of each that is listed anew.
    """
    header, total = session.header, len(session.episodes)
    with closing(session), closing(compression.ChunkWriter()) as chunks:
        listing, kept = _Listing(session, seen), 0
        if earlier and _take_over(earlier, header, listing):
            shutil.copyfile(earlier, draft)
            kept = header.facts.baked
        else:
            begin_file(draft)
        numbers = deque(number for number in session.fastest_order if number >= kept)
        with progress.task("Writing episodes", total - kept) as advance:
            is_long = len(numbers) > _MOST_UNENCODED
            encoded = _encode_episodes(session, numbers, draft, chunks, listing, advance) if is_long else {}
            with extend_file(draft, chunks) as (file, objects, check):
                file.pop(episode_table.NAME, None)  # First, so that its space is used again.
                _write_header(file, header, total)
                episodes = file["episodes"].id if kept else objects.group(file.id, "episodes")
                link_groups(episodes, encoded)
                for number in numbers:
                    episode = _as_stored(session, number)
                    _write_episode(objects, episodes, number, episode, header.views, advance)
                    check()
                    listing.add(number, episode)
                listing.write(file)


def _encode_episodes(
    session: Session,
    numbers: deque[int],
    draft: Path,
    chunks: compression.ChunkWriter,
    listing: "_Listing",
    advance: progress.Advance,
) -> dict[str, int]:
    """Take episodes from `numbers` and encode them, until one needs the library. Returns their addresses by name."""
    with encoding(draft, chunks) as (encoder, check), suppress(UnencodableError):
        while encoder and numbers:
            episode = _as_stored(session, number := numbers[0])
            group = _write_episode(encoder, None, number, episode, session.header.views, lambda share: None)
            encoder.add(episode_name(numbers.popleft()), group)
            check()
            listing.add(number, episode)
            advance(1)
    return encoder.addresses if encoder else {}


def _as_stored(session: Session, number: int) -> StoredEpisode:
    return _narrow_poses(_loaded(session.episodes[number], session.header.views), session.header)


class _Listing:
    """The table of a session's episodes, if they are many, and whether they are all alike."""

    def __init__(self, session: Session, seen: Callable[[Take], None] | None) -> None:
        self._seen = seen
        self._total, self._views = len(session.episodes), session.header.views
        self._table = episode_table.SummaryTable(self._total) if self._total > episode_table.MOST_UNLISTED else None
        self._recording = SessionRecording(session, check_assets=False)
        self._structures: set[str | None] = set()
        self._pose_types = defaultdict[str, set[np.dtype]](set)

    def add(self, number: int, episode: StoredEpisode) -> None:
        if self._table:
            self._structures.add(_structure(episode, self._views, self._pose_types))
            try:
                take = self._recording.take_of(replace(episode, number=number, warnings=()))
                self._table.add(number, reviewed(take))
                if self._seen:
                    self._seen(take)
            except InputError:  # Tracks that make no take are stored all the same, and reading them says why.
                self._table = None

    def add_stored(self, session: Session, first: StoredEpisode, attributes: Mapping[str, Any]) -> None:
        """The episodes of a file, whose `/episodes` has these attributes. With its own table, `first` is enough."""
        if not self._table:
            return
        if (summaries := session.summaries()) is None:
            for number in session.fastest_order:
                self.add(number, session.episodes[number])
            return
        for number, summary in enumerate(summaries):
            self._table.add(number, summary or reviewed(self._recording[number]))
        are_alike = attributes.get(episode_table.ALIKE) == len(summaries)
        self._structures.add(_structure(first, self._views, self._pose_types) if are_alike else None)
        for name in json.loads(attributes.get(episode_table.MIXED, "[]")) if are_alike else ():
            self._pose_types[name] |= {np.dtype("f4"), np.dtype("f8")}

    def write(self, file: h5py.File) -> None:
        attributes = {}
        if self._table:
            file[episode_table.NAME] = np.bytes_(self._table.as_json())  # A text of varying length is never freed.
            if len(self._structures) == 1:
                mixed = sorted(name for name, types in self._pose_types.items() if len(types) > 1)
                attributes = {episode_table.ALIKE: self._total, episode_table.MIXED: to_json(mixed) if mixed else None}
        _update(file["episodes"].attrs, dict.fromkeys([episode_table.ALIKE, episode_table.MIXED]) | attributes)


def _take_over(path: Path, header: Header, listing: _Listing) -> bool:
    """Whether a file holds just the episodes that `header` follows on, as it would store them. Then they are listed."""
    with closing(SessionFile(path)) as file, closing(read_session(path)) as session:
        count = header.facts.baked
        if (
            not count
            or file.attributes("").get("simtake_format_version") != FORMAT_VERSION
            or session.names != list(map(episode_name, range(count)))
            or (session.header.views, session.header.conventions) != (header.views, header.conventions)
        ):
            return False
        first = session.episodes[0]
        if in_wxyz(replace(session, episodes=[first])).episodes[0] is not first:
            return False
        with file.reading("/episodes"):
            listing.add_stored(session, first, file.attributes("/episodes"))
        return True


def _loaded(episode: StoredEpisode, views: Views) -> StoredEpisode:
    """A short episode with its tracks in memory, since writing and listing it read them several times."""
    arrays = [array for channels in episode.tracks.values() for array in channels.values()]
    if views or sum(array.size * array.dtype.itemsize for array in arrays) > BLOCK_BYTES:
        return episode
    tracks = {
        group: {name: np.asarray(each) for name, each in named.items()} for group, named in episode.tracks.items()
    }
    return replace(episode, tracks=tracks)


def is_near(positions: Array, meters_per_unit: float = 1.0) -> bool:
    """Whether float32 is precise enough for all of the positions. They are read a block at a time."""
    parts = blocks(len(positions), row_bytes(positions))
    return all(np.abs(positions[part]).max(initial=0) * meters_per_unit < NEAR for part in parts)


def _narrow_poses(episode: StoredEpisode, header: Header) -> StoredEpisode:
    """The episode with float32 for each float64 channel of positions that stays near the origin.

    Positions are captured as float64. Float32 is Isaac Sim's type and half the size, but only float64 keeps 1e-5 m
    anywhere on Earth.

    Orientations that were captured as float64, for the sake of a local track, become float32 if all positions do.
    An episode that was stored before keeps its types, as does one whose unit of length is unknown.
    """
    if episode.stored or not (unit := header.facts.meters_per_unit):
        return episode
    tracks = {group: dict(channels) for group, channels in episode.tracks.items()}
    found = [each for each in _pose_channels(header, unit) if _is_float64(tracks, each.group, each.positions)]
    near = [each for each in found if is_near(tracks[each.group][each.positions], each.meters_per_unit)]
    for group, positions, orientations, _ in near:
        for name in (positions, orientations) if len(near) == len(found) else (positions,):
            if _is_float64(tracks, group, name):
                wide = tracks[group][name]
                tracks[group][name] = (
                    wide.astype("f4") if isinstance(wide, np.ndarray) else map_rows(wide, np.asarray, "f4")
                )
    add_views(tracks, header.views)
    return replace(episode, tracks=tracks)


def _pose_channels(header: Header, unit: float) -> Iterator[_PoseTrack]:
    """Devices and local tracks may be in metres whatever the stage is in, so the larger unit is assumed for them."""
    yield _PoseTrack(PACKED, "positions", "orientations", unit)
    for entry in header.tracks:
        if entry["type"] in _DEVICES:
            yield _PoseTrack(entry["group"], *_DEVICES[entry["type"]], max(unit, 1))
        elif entry["group"] not in header.views and (poses := pose_channels(entry)):
            yield _PoseTrack(entry["group"], poses.positions, poses.orientations, max(unit, 1) if poses.local else unit)


def _is_float64(tracks: Mapping[str, Mapping[str, Array]], group: str, name: str) -> bool:
    return name in tracks.get(group, ()) and tracks[group][name].dtype == np.float64


def _structure(episode: StoredEpisode, views: Views, pose_types: Mapping[str, set[np.dtype]]) -> str:
    """Equal for episodes whose tracks differ in nothing but their length, values, and the precision of their poses.

    The type of each channel of poses is added to `pose_types`, under `group/name`.
    """
    structure = []
    for group, channels in episode.tracks.items():
        for name, array in channels.items():
            if name not in views.get(group, ()):
                if is_pose := array.dtype.kind == "f" and name in _POSE_CHANNELS:
                    pose_types[f"{group}/{name}"].add(array.dtype)
                kind, is_whole = "pose" if is_pose else array.dtype.str, len(array) == episode.frames
                attributes = sorted(episode.channel_attributes(group, name).items())
                structure.append((group, name, array.shape[1:], kind, is_whole, attributes))
    return repr(sorted(structure))


def _write_header(file: h5py.File, header: Header, episodes: int) -> None:
    version = header.facts.versions.get("simtake")
    own = {
        "schema_version": SCHEMA_VERSION,
        "created_at": header.created_at,
        "session_id": header.session_id,
        "num_episodes": episodes,
        "stage_snapshot": header.stage,
        "tool_version": header.attributes.get("tool_version", version and f"simtake {version}"),
        "simtake_format_version": FORMAT_VERSION,
    }
    # The manifest holds all the metadata. Its copy among the attributes is for a glance in an HDF5 viewer.
    copies = {
        key: _as_attribute(value) for key, value in header.metadata.items() if key not in own and is_attribute_name(key)
    }
    attributes = copies | dict(header.attributes) | {key: value for key, value in own.items() if value is not None}
    _update(file.attrs, {key: value for key, value in attributes.items() if value is not None})
    documents = {
        "tracks": header.tracks,
        "session": header.metadata,
        "sampling": header.sampling,
        "coord_conventions": header.conventions,
        "simtake": header.facts,
    }
    for name, document in documents.items():
        path, text = f"manifest/{name}", to_json(document, sort_keys=True)
        if path not in file:
            file[path] = text
        elif file[path][()] != text.encode():
            file[path][()] = text  # Unlike deleting the dataset, this frees the old text.


def _update(attributes: h5py.AttributeManager, values: Mapping[str, Any]) -> None:
    """Set those that differ, so that appending wastes no space. None removes one."""
    for key, value in values.items():
        if value is None:
            attributes.pop(key, None)
        elif not (isinstance(old := attributes.get(key), str) and isinstance(value, str) and old == value):
            attributes[key] = value


def _as_attribute(value: Any) -> Any:
    plain = (isinstance(value, str) and is_storable(value)) or isinstance(value, float)
    return value if plain or (isinstance(value, int) and abs(value) < 2**63) else to_json(value)


def _write_episode(
    objects: _Writer, episodes: Node, number: int, episode: StoredEpisode, views: Views, advance: progress.Advance
) -> Node:
    group = objects.group(episodes, home := episode_name(number))
    attributes = {
        "episode_index": number,
        "num_frames": episode.frames,
        "started_at": episode.started_at,
        "ended_at": episode.ended_at,
        "success": episode.success,
        "user_metadata": to_json(episode.metadata) if episode.metadata else None,
        "simtake_env": episode.env,
        "simtake_origin": episode.origin,
        "simtake_facts": to_json(episode.provenance) if episode.provenance else None,
    }
    objects.set_attributes(group, attributes)
    arrays = [(track, name, array) for track, channels in episode.tracks.items() for name, array in channels.items()]
    for track, name, array in arrays:
        if (view := views.get(track, {}).get(name)) and episode.frames:
            source, table = f"/episodes/{home}/{PACKED}/{view.table}", episode.tracks[PACKED][view.table]
            dataset = objects.view(group, f"{track}/{name}", array, source, table, view.start)
            objects.set_attributes(dataset, {key: str(value) for key, value in view.attributes.items()})
        else:
            # Playing and baking read the poses of hundreds of bodies faster than those could be expanded.
            channel = None if name in _POSE_CHANNELS and row_bytes(array) > compression.WIDE_BYTES else (track, name)
            dataset = objects.array(group, f"{track}/{name}", array, channel)
            objects.set_attributes(dataset, episode.channel_attributes(track, name))
        advance(1 / len(arrays))
    if small := small_properties.entries(episode.series.get("properties", {})):
        objects.array(group, f"simtake/{small_properties.NAME}", np.array(to_json(small), object))
    for kind, named in episode.series.items():
        for name, series in named.items():
            if kind != "properties" or name not in small:
                own = objects.group(group, f"simtake/{kind}/{_escaped(name)}")
                _write_series(objects, own, series, f"{kind}/{name}")
    if episode.events:
        objects.array(group, "simtake/events", np.array(to_json(episode.events, "An event's data"), object))
    return group


def _escaped(name: str) -> str:
    """A series' name as that of one group."""
    with suppress(TypeError, UnicodeEncodeError):
        if name:
            return quote(name, safe="").replace(".", "%2E")
    raise InputError(f"The name of a channel or property must be text, not {name!r}.")


def _write_series(objects: _Writer, group: Node, series: Series, channel: str) -> None:
    objects.set_attributes(group, {"interpolation": series.interpolation, "usd_type": series.usd_type})
    objects.array(group, "times", series.stored_times, (channel, "times"))
    if series.parts:
        objects.array(group, "parts", np.array([to_json(series.parts)], object))
    if isinstance(series.values, np.ndarray | LazyArray) and series.values.dtype.kind != "U":
        objects.array(group, "values", series.values, channel)
    else:
        _write_irregular(objects, group, series)


def _write_irregular(objects: _Writer, node: Node, series: Series) -> None:
    """Texts, or arrays whose length varies."""
    structures = [(value.dtype, value.shape) if isinstance(value, np.ndarray) else None for value in series.values]
    known = [structure for structure in structures if structure and structure[1]]
    is_json = len(known) < len(structures) or len({shape[1:] for _, shape in known}) != 1
    if is_json and len(series) <= block_rows(_TEXT_BYTES):
        objects.array(node, "json", np.array([to_json(value) for value in series.values], object))
        return
    if isinstance(objects, GroupEncoder):
        raise UnencodableError
    group = h5py.Group(node)
    if is_json:
        texts = group.create_dataset("json", (len(series),), h5py.string_dtype())
        for block in blocks(len(series), _TEXT_BYTES):
            texts[block] = [to_json(value) for value in series.values[block]]
        return
    group["offsets"] = offsets = np.cumsum([0, *(shape[0] for _, shape in known)])
    dtype = np.result_type(*{dtype for dtype, _ in known})
    dataset = group.create_dataset("values", (offsets[-1], *known[0][1][1:]), dtype)
    for start, value in zip(offsets, series.values, strict=False):
        if value.size:
            dataset[start : start + len(value)] = value
