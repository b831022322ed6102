"""An HDF5 session, simtake's or Isaac Sim's. Episodes are read when they are asked for."""

import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyList
from simtake.core.series import Event, Series
from simtake.formats.session.guarded import GuardedFile
from simtake.formats.session.model import SERIES_KINDS, Episode, Header, Session
from simtake.formats.session.writer import FORMAT_VERSION, SCHEMA_VERSION


def read_session(path: Path) -> Session:
    file = GuardedFile(path)
    try:
        with file.reading("/manifest"):
            header = _header(file)
            # Past 99,999 episodes the padding runs out, and the order of the names as text is no longer theirs.
            names = sorted(file.names("/episodes"), key=lambda name: re.sub(r"\d+", lambda n: n[0].zfill(12), name))
    except BaseException:
        file.close()
        raise
    episodes = LazyList(len(names), lambda number: _episode(file, header, f"/episodes/{names[number]}"))
    return Session(path=path, header=header, episodes=episodes, fastest_order=range(len(names)), close=file.close)


def _header(file: GuardedFile) -> Header:
    root = file.attributes("")
    if "schema_version" not in root:
        raise InputError(f"Cannot read {file.path}: it has no schema_version, so it is not an episode recording.")
    if root["schema_version"] != SCHEMA_VERSION:
        raise file.error("/", f"has schema_version {root['schema_version']}, and only {SCHEMA_VERSION} is known")
    if (version := root.get("simtake_format_version", FORMAT_VERSION)) > FORMAT_VERSION:
        raise InputError(f"Cannot read {file.path}: it has format version {version}. Upgrade simtake to open it.")
    tracks = file.document("/manifest/tracks")
    if not all(isinstance(entry["type"], str) and isinstance(entry["group"], str) for entry in tracks):
        raise file.error("/manifest/tracks", "has an entry without a type or a group")
    return Header(
        session_id=str(root.get("session_id", "")),
        created_at=str(root.get("created_at", "")),
        tracks=tracks,
        metadata=dict(file.document("/manifest/session")),
        sampling=dict(file.document("/manifest/sampling")),
        stage=str(root["stage_snapshot"]) if "stage_snapshot" in root else None,
        facts=dict(file.document("/manifest/simtake")) if file.has("/manifest/simtake") else {},
    )


def _episode(file: GuardedFile, header: Header, name: str) -> Episode:
    with file.reading(name):
        attributes = file.attributes(name)
        frames = int(attributes.get("num_frames", 0))
        tracks = {}
        for group in (entry["group"] for entry in header.tracks):
            channels = file.names(f"{name}/{group}")
            tracks[group] = {channel: file.array(f"{name}/{group}/{channel}", frames) for channel in channels}
        own = f"{name}/simtake"
        events = file.document(f"{own}/events") if file.has(f"{own}/events") else []
        return Episode(
            frames=frames,
            tracks=tracks,
            labels=lambda group, channel: file.attributes(f"{name}/{group}/{channel}"),
            series={
                kind: {unquote(each): _series(file, f"{own}/{kind}/{each}") for each in file.names(f"{own}/{kind}")}
                for kind in SERIES_KINDS
            },
            events=[Event(float(time), str(label), data) for time, label, data in events],
            started_at=attributes.get("started_at"),
            ended_at=attributes.get("ended_at"),
            success=bool(attributes["success"]) if "success" in attributes else None,
            metadata=dict(json.loads(attributes.get("user_metadata", "{}"))),
            env=int(attributes["simtake_env"]) if "simtake_env" in attributes else None,
            origin=np.reshape(attributes["simtake_origin"], 3) if "simtake_origin" in attributes else None,
        )


def _series(file: GuardedFile, name: str) -> Series:
    times, attributes = np.asarray(file.array(f"{name}/times")), file.attributes(name)
    values: Array | Sequence[Any]
    if file.has(f"{name}/json"):
        values = LazyList(len(times), partial(file.document, f"{name}/json"))
    elif file.has(f"{name}/offsets"):
        offsets, flat = np.asarray(file.array(f"{name}/offsets")), file.array(f"{name}/values")
        values = LazyList(len(offsets) - 1, lambda row: flat[offsets[row] : offsets[row + 1]])
    else:
        values = file.array(f"{name}/values")
    return Series(times, values, attributes["interpolation"], attributes.get("usd_type"))
