"""Takes from anywhere as a session, with their bodies as one `articulation` track."""

import posixpath
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray, LazyList
from simtake.core.take import JointPrim, Take
from simtake.geometry.transforms import Units
from simtake.store.session import ENVIRONMENT_KEYS, SERIES_KINDS, ChannelDescriptor, Episode, Header, Session, timestamp

CLOCK, BODIES = "meta/time", "state/bodies"
_SECONDS = ChannelDescriptor((), "f8", units="seconds")
CLOCK_CHANNELS = {"sim_time": _SECONDS, "physics_step": ChannelDescriptor((), "i8"), "wall_time": _SECONDS}


def pose_descriptors(shape: tuple[int, ...], space: str = "world") -> tuple[ChannelDescriptor, ChannelDescriptor]:
    """For the positions and orientations of one body, with the shape (), or of L, with (L,).

    These are the types as captured. `precision.narrowed` stores positions near the origin as float32.
    """
    return (
        ChannelDescriptor((*shape, 3), "f8", units="meters", space=space),
        ChannelDescriptor((*shape, 4), "f4", space=space, quaternion_order="wxyz"),
    )


def bodies_entry(paths: Sequence[str], joints: Mapping[str, JointPrim]) -> dict[str, Any]:
    """What the manifest says of bodies that are recorded together, apart from the track's type and group."""
    entry = {
        "prim_path": posixpath.commonpath(paths).rstrip("/") or paths[0],
        "link_paths": paths,
        "include_root": False,
    }
    if joints:
        prims, kinds = zip(*joints.values(), strict=True)
        entry |= {"joint_names": tuple(joints), "joint_paths": prims, "joint_kinds": kinds}
    return entry


def session_of(takes: Sequence[Take], prim_paths: Sequence[str], units: Units, path: Path) -> Session:
    """`prim_paths` are the takes' paths as their stage has them, and `units` are that stage's."""
    first = takes[0]
    if any(take.paths != first.paths or take.joints.keys() != first.joints.keys() for take in takes):
        raise InputError("These takes have different bodies or joints, so they cannot share a session.")
    joints = {name: first.joint_prims.get(name, JointPrim("", "angular")) for name in first.joints}
    tracks = [{"type": "sim_time", "group": CLOCK}]
    if prim_paths:
        tracks.append({"type": "articulation", "group": BODIES, **bodies_entry(prim_paths, joints)})
    facts = {"fps": first.fps, "meters_per_unit": units.meters_per_unit, "up_axis": units.up_axis}
    environment = {key: value for key, value in first.provenance.items() if key in ENVIRONMENT_KEYS}
    return Session(
        path=path,
        header=Header(tracks=tracks, metadata=environment, facts=facts),
        episodes=LazyList(len(takes), lambda number: _episode(takes[number], number, list(joints), units)),
        fastest_order=range(len(takes)),
        close=lambda: None,
    )


def _episode(take: Take, number: int, joints: list[str], units: Units) -> Episode:
    def stored(array: Array, dtype: str, convert: Callable[[np.ndarray], np.ndarray]) -> LazyArray:
        return LazyArray(array.shape, dtype, lambda start, stop: convert(array[start:stop]))

    def joint_rows(start: int, stop: int) -> np.ndarray:
        return np.stack([take.joints[name][start:stop] for name in joints], axis=1)

    frames, clock = len(take.times), take.times + take.start_time
    tracks: dict[str, dict[str, Array]] = {
        CLOCK: {"sim_time": clock, "physics_step": np.arange(frames), "wall_time": np.zeros(frames)}
    }
    if take.paths:
        tracks[BODIES] = {
            "positions": stored(take.positions, "f8", units.positions_to_stage),
            "orientations": stored(take.wxyzs, "f4", units.wxyzs_to_stage),
        }
        if joints:
            tracks[BODIES]["joint_positions"] = LazyArray((frames, len(joints)), np.float64, joint_rows)
    described = CLOCK_CHANNELS | dict(zip(("positions", "orientations"), pose_descriptors(()), strict=True))
    return Episode(
        number=number,
        frames=frames,
        tracks=tracks,
        labels=lambda group, name: described[name].labels if name in described else {},
        series={
            kind: {
                name: replace(each, times=each.times + take.start_time) for name, each in getattr(take, kind).items()
            }
            for kind in SERIES_KINDS
        },
        events=[event._replace(time=event.time + take.start_time) for event in take.events],
        started_at=timestamp(),
        ended_at=timestamp() if take.complete else None,
        success=take.success,
        metadata=take.metadata,
        env=take.env,
        origin=take.origin,
        facts={key: str(value) if isinstance(value, Path) else value for key, value in take.provenance.items()},
    )
