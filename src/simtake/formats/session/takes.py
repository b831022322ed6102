"""A session's episodes as takes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.errors import InputError, SimtakeError
from simtake.core.lazy import Array, LazyArray, LazyList
from simtake.core.poses import Units
from simtake.core.series import Series, checked_times
from simtake.core.take import DEFAULT_FPS, JointPrim, Take
from simtake.formats.folder import file_within
from simtake.formats.session.model import Episode, Session

_COLUMN_BYTES = 8 << 20


def takes_of(session: Session, stage: Path | None, units: Units) -> Sequence[Take]:
    """A take for each episode. `units` are those that the poses are stored in."""

    def take(number: int) -> Take:
        try:
            return _take(session, number, stage, units)
        except SimtakeError:
            raise
        except (LookupError, ValueError, TypeError) as error:
            raise InputError(
                f"Cannot read {session.path}: episode {number} does not hold what the manifest says ({error!r})."
            ) from None

    return LazyList(len(session.episodes), take)


def _take(session: Session, number: int, stage: Path | None, units: Units) -> Take:
    episode, header = session.episodes[number], session.header
    fps = float(header.facts.get("fps", DEFAULT_FPS))
    clock = np.arange(episode.frames) / fps
    paths: list[str] = []
    positions, wxyzs, unread = [], [], []
    joints: dict[str, Array] = {}
    joint_prims: dict[str, JointPrim] = {}
    for entry in header.tracks:
        track = episode.tracks[entry["group"]]
        if entry["type"] == "sim_time":
            clock = checked_times(track["sim_time"], f"In {session.path}, the times of episode {number}")
        elif entry["type"] == "articulation":
            paths += entry["link_paths"]
            positions.append(track["positions"])
            wxyzs.append(track["orientations"])
            if names := entry.get("joint_names"):
                joints |= zip(names, _columns(track["joint_positions"]), strict=True)
                joint_prims |= zip(names, map(JointPrim, entry["joint_paths"], entry["joint_kinds"]), strict=True)
        elif entry["type"] in ("rigid_body", "xform", "camera") and entry.get("space", "world") == "world":
            paths.append(entry["prim_path"])
            positions.append(track["position"])
            wxyzs.append(track["orientation"])
        else:
            unread.append(entry["group"])
    columns = {path: column for column, path in enumerate(paths)}  # Of two tracks for one prim, the later counts.
    start = float(clock[0]) if len(clock) else 0.0
    series: Any = {kind: _from(start, named) for kind, named in episode.series.items()}
    for group in unread:
        series["channels"] |= {
            f"{group}/{name}": Series(clock - start, each) for name, each in episode.tracks[group].items()
        }
    return Take(
        paths=tuple(columns),
        times=clock - start,
        positions=_side_by_side(positions, len(clock), list(columns.values()), 3, units.positions_from_stage),
        wxyzs=_side_by_side(wxyzs, len(clock), list(columns.values()), 4, units.wxyzs_from_stage),
        stage=stage,
        start_time=start,
        fps=fps,
        joints=joints,
        joint_prims=joint_prims,
        **series,
        events=[event._replace(time=event.time - start) for event in episode.events],
        provenance=_provenance(session.path.parent, header.facts),
        number=number,
        success=episode.success,
        metadata=episode.metadata,
        env=episode.env,
        origin=episode.origin,
        complete=episode.ended_at is not None,
        warnings=_cut_short(episode, number),
    )


def _provenance(folder: Path, facts: Mapping[str, Any]) -> dict[str, Any]:
    files = {key: file_within(folder, facts[key]) for key in ("model", "source") if key in facts}
    return {key: facts[key] for key in ("versions", "timestep") if key in facts} | files


def _cut_short(episode: Episode, number: int) -> list[str]:
    if episode.ended_at is not None:
        return []
    return [
        f"Episode {number} was cut short by a crash or an error, or is still going: it has {episode.frames} frames."
    ]


def _from(start: float, named: Mapping[str, Series]) -> dict[str, Series]:
    return {name: replace(series, times=series.times - start) for name, series in named.items()}


def _side_by_side(
    parts: list[Array], frames: int, columns: list[int], width: int, convert: Callable[[np.ndarray], np.ndarray]
) -> LazyArray:
    """Tracks of one body, (T, width), or of several, (T, L, width), as one (T, B, width) array."""
    if sum(part.size for part in parts) != frames * (max(columns, default=-1) + 1) * width:
        raise ValueError("its pose tracks differ from it in length or in their number of bodies")

    def read(start: int, stop: int) -> np.ndarray:
        rows = [part[start:stop].reshape(stop - start, -1, width) for part in parts]
        return convert(rows[0] if len(rows) == 1 else np.concatenate(rows, axis=1)[:, columns])

    return LazyArray((frames, len(columns), width), np.result_type(np.float32, *{part.dtype for part in parts}), read)


def _columns(table: Array) -> list[LazyArray]:
    """Each column of a (T, J) table. A whole one is read with its neighbours, which are usually wanted next."""
    frames, count = table.shape
    width = max(1, _COLUMN_BYTES // max(1, frames * table.dtype.itemsize))
    neighbours = lru_cache(maxsize=1)(lambda first: table[:, first : first + width])

    def read(index: int, start: int, stop: int) -> np.ndarray:
        if stop - start < frames:
            return table[start:stop, index]
        column = neighbours(index - index % width)[:, index % width].copy()
        if index == count - 1:
            neighbours.cache_clear()  # Or every take of a long recording would keep its joints in memory.
        return column

    return [LazyArray((frames,), table.dtype, partial(read, index)) for index in range(count)]
