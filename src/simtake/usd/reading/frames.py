"""Choosing the time codes that become a take's frames."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from pxr import Usd

from simtake.core import limits, poses
from simtake.core.errors import InputError, listing, warn
from simtake.core.lazy import blocks
from simtake.usd.reading.hierarchy import Group, Hierarchy
from simtake.usd.reading.source import Moments, Source, Track
from simtake.usd.reading.survey import Survey
from simtake.usd.stages import units_of

Span = tuple[float, float]

TOLERANCE = 5e-6
"""How far an interpolated pose may be from OpenUSD's, in radians and stage units, before frames are added."""

_FLOAT_ROUNDING = 2e-7
_MOST_ROUNDING = 4e-6
"""Metres that pass for the rounding of a `float3`, however far from the origin it is."""
_SAME_CODE = 1e-9
"""Codes this close are one moment, told apart only by the rounding of a layer offset."""

_POSE_BYTES = 56


class Frames(NamedTuple):
    """A take's time codes, and the stage's time range if it states one."""

    codes: np.ndarray
    span: Span | None


def frames_of(source: Source, hierarchy: Hierarchy, survey: Survey) -> Frames:
    """The times of the ops' samples, and whole frames wherever the motion between two of them needs more."""
    ops = [track for group in hierarchy.animated for track in group.tracks]
    joints = [joint.track for joint in survey.joints if joint.track]
    others = [*joints, *survey.properties]
    span = _authored_span(source.stage)
    if not ops and not others:
        return Frames(np.array([span[0] if span else 0.0]), span)
    if any(len(track.codes) > 1 for track in ops):
        codes = codes_of(source, ops, span)
    else:
        codes = codes_of(source, [*ops, *others], span, fill=any(track.is_spline for track in others))
    held = source.stage.GetInterpolationType() == Usd.InterpolationTypeHeld
    codes = _refined(source, codes, [group for group in hierarchy.animated if held or not group.is_plain])
    first, last = codes[0], codes[-1]
    cut = {
        track.path: None
        for track in ([*ops, *others] if span else joints)
        if len(track.codes) > 1 and (track.codes[0] < first - _SAME_CODE or track.codes[-1] > last + _SAME_CODE)
    }
    limit = "the stage's time range" if span else "the time range of the animated transforms"
    if cut:
        warn(f"Samples outside {limit}, codes {first:g} to {last:g}, are left out: {listing(cut, 3)}.")
    return Frames(codes, span)


def codes_of(source: Source, tracks: Iterable[Track], span: Span | None, *, fill: bool = False) -> np.ndarray:
    """All the tracks' codes; within `span` and with its ends, if given; with every whole frame too, if `fill`."""
    clocks = list({id(track.codes): track.codes for track in tracks}.values())
    codes = clocks[0] if len(clocks) == 1 else np.unique(np.concatenate(clocks))
    if span:
        codes = codes[(codes >= span[0] - _SAME_CODE) & (codes <= span[1] + _SAME_CODE)]
        codes = np.union1d(codes, [end for end in span if not (np.abs(codes - end) <= _SAME_CODE).any()])
    return np.union1d(codes, _whole_frames(source, codes)) if fill else codes


def _authored_span(stage: Usd.Stage) -> Span | None:
    """The stage's time range. An empty one is what many tools write when they have nothing to say."""
    start, end = stage.GetStartTimeCode(), stage.GetEndTimeCode()
    return (start, end) if stage.HasAuthoredTimeCodeRange() and -math.inf < start < end < math.inf else None


def _whole_frames(source: Source, codes: np.ndarray) -> np.ndarray:
    """The codes of the whole frames that lie strictly between some codes."""
    step = source.rate / source.fps
    first, last = math.ceil(codes[0] / step), math.floor(codes[-1] / step)
    if last - first > limits.FRAMES:
        raise InputError(
            f"Cannot read {source.name}: its motion has to be evaluated at every frame from code {codes[0]:g} to "
            f"{codes[-1]:g}, which is over {limits.FRAMES:,} frames (FRAMES). "
            "Give it a shorter startTimeCode to endTimeCode."
        )
    frames = np.arange(first, last + 1) * step
    after = np.minimum(np.searchsorted(codes, frames), len(codes) - 1)
    return frames[(codes[after] - frames > _SAME_CODE) & (frames - codes[np.maximum(after - 1, 0)] > _SAME_CODE)]


def _refined(source: Source, codes: np.ndarray, groups: Sequence[Group]) -> np.ndarray:
    """`codes`, with the whole frames of each gap across which some local pose does not move straight and evenly."""
    if not groups:
        return codes
    frames = _whole_frames(source, codes)
    gaps = np.searchsorted(codes, frames) - 1
    curved = np.zeros(len(codes), bool)
    rounding = _MOST_ROUNDING / units_of(source.stage).meters_per_unit
    for group in groups:
        for block in blocks(len(frames), _POSE_BYTES * len(group.nodes)):
            unsettled = ~curved[gaps[block]]
            if unsettled.any():
                tried = gaps[block][unsettled]
                strays = _strays(group, codes[tried], frames[block][unsettled], codes[tried + 1], rounding)
                curved[tried[strays]] = True
    return np.union1d(codes, frames[curved[gaps]])


def _strays(group: Group, before: np.ndarray, frames: np.ndarray, after: np.ndarray, rounding: float) -> np.ndarray:
    """For each frame, whether any prim is elsewhere than interpolating between its neighbours would put it."""
    codes, rows = np.unique(np.concatenate([before, frames, after]), return_inverse=True)
    fractions = (frames - before) / (after - before)
    with np.errstate(all="ignore"):
        parts = group.local(Moments(codes)).as_poses()
        points, turns = (np.broadcast_to(part, (len(part), len(codes), part.shape[2])) for part in parts)
        (start, actual, end), (first, turned, last) = (np.split(each[:, rows], 3, axis=1) for each in (points, turns))
        distances = np.abs(start + fractions[:, None] * (end - start) - actual).max(axis=-1)
        allowed = TOLERANCE + np.minimum(
            _FLOAT_ROUNDING * np.maximum(np.abs(start), np.abs(end)).max(axis=-1), rounding
        )
        angles = poses.angle_between(poses.slerp(first, last, fractions), turned)
        return (distances > allowed).any(axis=0) | (angles > TOLERANCE).any(axis=0)
