"""A session as `episodes.hdf5`: Isaac Sim's schema version 2, with simtake's additions where its reader never looks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote

import h5py
import numpy as np

from simtake.core import progress
from simtake.core.checks import is_storable
from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray, blocks, map_rows, row_bytes
from simtake.core.review import reviewed
from simtake.core.series import Series
from simtake.geometry.transforms import NEAR
from simtake.store.hdf5 import episode_table, small_properties
from simtake.store.hdf5.fast_write import Node, ObjectWriter, create_file
from simtake.store.schema import FORMAT_VERSION, PACKED, SCHEMA_VERSION, Header, Views, add_views, to_json
from simtake.store.session import Session, StoredEpisode, episode_name
from simtake.store.to_takes import SessionRecording
from simtake.store.tracks import pose_channels

_POSE_CHANNELS = ("position", "positions", "aim_position", "orientation", "orientations", "aim_orientation")
"""The names of the channels that may be float32 in one episode and float64 in the next."""

_DEVICES = {"teleop_controller": ("aim_position", "aim_orientation"), "teleop_head": ("position", "orientation")}


class _PoseTrack(NamedTuple):
    """The names of a track's two channels of poses."""

    group: str
    positions: str
    orientations: str
    meters_per_unit: float


def write_session(session: Session, draft: Path) -> None:
    """Write every episode, streaming, to a draft, and close the session: it may be reading the file to be replaced."""
    header, total, objects = session.header, len(session.episodes), ObjectWriter()
    with (
        closing(session),
        create_file(draft) as (file, check),
        progress.task("Writing episodes", total) as advance,
    ):
        _write_header(file, header, total)
        episodes = objects.group(file.id, "episodes")
        table = episode_table.SummaryTable(total) if total > episode_table.MOST_UNLISTED else None
        recording, structures = SessionRecording(session, check_assets=False), set()
        pose_types = defaultdict[str, set[np.dtype]](set)
        for number in session.fastest_order:
            episode = _narrow_poses(session.episodes[number], header)
            _write_episode(objects, episodes, number, episode, header.views, advance)
            check()
            if table:
                structures.add(_structure(episode, header.views, pose_types))
                try:
                    table.add(number, reviewed(recording.take_of(replace(episode, number=number, warnings=()))))
                except InputError:  # Tracks that objects no take are stored all the same, and reading them says why.
                    table = None
        if table:
            file[episode_table.NAME] = table.as_json()
            if len(structures) == 1:
                mixed = sorted(name for name, types in pose_types.items() if len(types) > 1)
                objects.set_attributes(
                    episodes, {episode_table.ALIKE: total, episode_table.MIXED: to_json(mixed) if mixed else None}
                )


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
                tracks[group][name] = map_rows(tracks[group][name], np.asarray, np.float32)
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
                structure.append(
                    (group, name, array.shape[1:], kind, is_whole, episode.channel_attributes(group, name))
                )
    return repr(structure)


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
        key: _as_attribute(value)
        for key, value in header.metadata.items()
        if key not in ("", *own) and is_storable(key)
    }
    attributes = copies | dict(header.attributes) | {key: value for key, value in own.items() if value is not None}
    file.attrs.update({key: value for key, value in attributes.items() if value is not None})
    documents = {
        "tracks": header.tracks,
        "session": header.metadata,
        "sampling": header.sampling,
        "coord_conventions": header.conventions,
        "simtake": header.facts,
    }
    for name, document in documents.items():
        file[f"manifest/{name}"] = to_json(document, sort_keys=True)


def _as_attribute(value: Any) -> Any:
    plain = (isinstance(value, str) and is_storable(value)) or isinstance(value, float)
    return value if plain or (isinstance(value, int) and abs(value) < 2**63) else to_json(value)


def _write_episode(
    objects: ObjectWriter, episodes: Node, number: int, episode: StoredEpisode, views: Views, advance: progress.Advance
) -> None:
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
            objects.set_attributes(
                objects.array(group, f"{track}/{name}", array), episode.channel_attributes(track, name)
            )
        advance(1 / len(arrays))
    if small := small_properties.entries(episode.series.get("properties", {})):
        objects.array(group, f"simtake/{small_properties.NAME}", np.array(to_json(small), object))
    for kind, named in episode.series.items():
        for name, series in named.items():
            if kind != "properties" or name not in small:
                escaped = quote(name, safe="").replace(".", "%2E")
                _write_series(objects, objects.group(group, f"simtake/{kind}/{escaped}"), series)
    if episode.events:
        objects.array(group, "simtake/events", np.array(to_json(episode.events, "An event's data"), object))


def _write_series(objects: ObjectWriter, group: Node, series: Series) -> None:
    objects.set_attributes(group, {"interpolation": series.interpolation, "usd_type": series.usd_type})
    objects.array(group, "times", series.stored_times)
    if series.parts:
        objects.array(group, "parts", np.array([to_json(series.parts)], object))
    if isinstance(series.values, np.ndarray | LazyArray) and series.values.dtype.kind != "U":
        objects.array(group, "values", series.values)
    else:
        _write_irregular(h5py.Group(group), series)


def _write_irregular(group: h5py.Group, series: Series) -> None:
    """Texts, or arrays whose length varies."""
    structures = [(value.dtype, value.shape) if isinstance(value, np.ndarray) else None for value in series.values]
    known = [structure for structure in structures if structure and structure[1]]
    if len(known) < len(structures) or len({shape[1:] for _, shape in known}) != 1:
        texts = group.create_dataset("json", (len(series),), h5py.string_dtype())
        for block in blocks(len(series), 1024):
            texts[block] = [to_json(value) for value in series.values[block]]
        return
    group["offsets"] = offsets = np.cumsum([0, *(shape[0] for _, shape in known)])
    dtype = np.result_type(*{dtype for dtype, _ in known})
    dataset = group.create_dataset("values", (offsets[-1], *known[0][1][1:]), dtype)
    for start, value in zip(offsets, series.values, strict=False):
        if value.size:
            dataset[start : start + len(value)] = value
