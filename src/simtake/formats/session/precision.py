"""Choosing between float32 and float64 for stored positions.

Positions are captured as float64. Near the origin they are stored as float32, which is Isaac Sim's type and half the
size. Further out they stay float64, so that they keep 1e-5 m anywhere on Earth.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simtake.core.lazy import Array, LazyArray, blocks, row_bytes
from simtake.core.poses import NEAR
from simtake.formats.session.model import Episode, Header
from simtake.formats.session.tracks import pose_channels
from simtake.formats.session.views import PACKED, add_views

POSE_CHANNELS = ("position", "positions", "aim_position", "orientation", "orientations", "aim_orientation")
"""The names of the channels that may be float32 in one episode and float64 in the next."""

_DEVICES = {"teleop_controller": ("aim_position", "aim_orientation"), "teleop_head": ("position", "orientation")}


class _Channels(NamedTuple):
    """The names of a track's two channels of poses."""

    group: str
    positions: str
    orientations: str
    meters_per_unit: float


def is_near(positions: Array, meters_per_unit: float = 1.0) -> bool:
    """Whether float32 is precise enough for all of the positions. They are read a block at a time."""
    parts = blocks(len(positions), row_bytes(positions))
    return all(np.abs(positions[part]).max(initial=0) * meters_per_unit < NEAR for part in parts)


def narrowed(episode: Episode, header: Header) -> Episode:
    """The episode with float32 for each float64 channel of positions that stays near the origin.

    Orientations that were captured as float64, for the sake of a local track, become float32 if all positions do.
    An episode that was stored before keeps its types, as does one whose unit of length is unknown.
    """
    if episode.stored or "meters_per_unit" not in header.facts:
        return episode
    tracks = {group: dict(channels) for group, channels in episode.tracks.items()}
    found = [each for each in _pose_channels(header) if _is_float64(tracks, each.group, each.positions)]
    near = [each for each in found if is_near(tracks[each.group][each.positions], each.meters_per_unit)]
    for group, positions, orientations, _ in near:
        for name in (positions, orientations) if len(near) == len(found) else (positions,):
            if _is_float64(tracks, group, name):
                tracks[group][name] = _as_float32(tracks[group][name])
    add_views(tracks, header.views)
    return replace(episode, tracks=tracks)


def _pose_channels(header: Header) -> Iterator[_Channels]:
    """Devices and local tracks may be in metres whatever the stage is in, so the larger unit is assumed for them."""
    unit = header.facts["meters_per_unit"]
    yield _Channels(PACKED, "positions", "orientations", unit)
    for entry in header.tracks:
        if entry["type"] in _DEVICES:
            yield _Channels(entry["group"], *_DEVICES[entry["type"]], max(unit, 1))
        elif entry["group"] not in header.views and (poses := pose_channels(entry)):
            yield _Channels(entry["group"], poses.positions, poses.orientations, max(unit, 1) if poses.local else unit)


def _is_float64(tracks: Mapping[str, Mapping[str, Array]], group: str, name: str) -> bool:
    return name in tracks.get(group, ()) and tracks[group][name].dtype == np.float64


def _as_float32(array: Array) -> LazyArray:
    return LazyArray(array.shape, np.float32, lambda start, stop: array[start:stop])
