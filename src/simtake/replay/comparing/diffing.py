"""`diff`: compare two recordings, and name the first difference and the largest."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np

from simtake.core import progress
from simtake.core.confinement import Allowed
from simtake.core.errors import InputError, listing
from simtake.core.files import PathLike, existing
from simtake.core.take import Recording, Take
from simtake.formats import opening
from simtake.replay.comparing.clocks import NEAR, same_clock
from simtake.replay.comparing.motion import Bodies, compare_motion, is_still
from simtake.replay.comparing.pairing import Pair, paired
from simtake.replay.comparing.results import Comparison, EpisodeComparison, PoseErrors
from simtake.replay.comparing.sides import Side
from simtake.replay.comparing.tally import Tally, closest
from simtake.replay.comparing.values import compare_channels, compare_properties, compare_success
from simtake.replay.findings import Difference, checked_episode, checked_tolerance

Source = PathLike | Take | Sequence[Take]


def diff(
    a: Source,
    b: Source,
    *,
    tolerance: float | None = None,
    episode: int | None = None,
    stage: PathLike | None = None,
    allow_outside: Allowed = False,
) -> Comparison:
    """Compare two recordings in any formats: poses and joints, then channels, properties and success.

    Episodes are paired in stored order within each environment, and all else by name. A recording of several episodes
    or environments can be compared with one USD file that plays them all.

    Args:
        a: A file or folder, an open recording, a take or a list of takes.
        b: Likewise.
        tolerance: What any value may be off by: metres, radians, or a channel's own unit. By default 1e-5, plus the
            rounding of a float32 of that size.
        episode: Only this one, counted from 0 in stored order. A side that has just one take gives that, or its
            span if it plays them all.
        stage: The USD scene for a file that lacks one.
        allow_outside: As for `open`.
    """
    tolerance = None if tolerance is None else checked_tolerance(tolerance)
    if stage is not None and not any(isinstance(each, str | os.PathLike) for each in (a, b)):
        raise InputError("stage is for opening files, and both sides are open already. Pass it to simtake.open.")
    stage = None if stage is None else existing(stage)
    with ExitStack() as opened:
        ours, theirs = (_takes(each, stage, allow_outside, opened) for each in (a, b))
        warnings = [message for each in (ours, theirs) if isinstance(each, Recording) for message in each.warnings]
        pairing = paired(ours, theirs, None if episode is None else checked_episode(episode))
        pairs, episodes = pairing.pairs, []
        with progress.task("Comparing", len(pairs)) as advance:
            while pairs:  # Taken off the list, so that each side's stage is let go.
                episodes.append(_compare(pairs.pop(0), tolerance))
                advance(1)
    return Comparison(
        tolerance=tolerance,
        episodes=episodes,
        only_in_a=pairing.only_in_a,
        only_in_b=pairing.only_in_b,
        unpaired=pairing.unpaired,
        warnings=list(dict.fromkeys(warnings)),
    )


def pose_errors(a: Take, b: Take) -> PoseErrors:
    """The largest errors at each frame of `a`, over the bodies that both have. `b` is held beyond its ends."""
    sides = Side("A", a), Side("B", b)
    bodies = Bodies(*sides)
    if not bodies.names or not len(b.times):
        raise InputError(f"There is nothing to compare: {a!r} has {listing(a.paths)}, and {b!r} {listing(b.paths)}.")
    sizes, which = np.zeros((2, len(a.times))), np.zeros((2, len(a.times)), int)
    for block in bodies.errors(sides[0].times):
        both = np.stack([block.distances, block.angles])
        sizes[:, block.rows], which[:, block.rows] = both.max(axis=-1), both.argmax(axis=-1)
    return PoseErrors(a.times, sizes[0], sizes[1], tuple(bodies.names), which[0], which[1])


def _takes(source: Source, stage: PathLike | None, allowed: Allowed, opened: ExitStack) -> Sequence[Take]:
    if isinstance(source, (str, os.PathLike)):
        if stage is not None and not _lacks_stage(source, allowed):
            stage = None
        return opened.enter_context(opening.open(source, stage=stage, allow_outside=allowed))
    if isinstance(source, Take):
        return [source]
    if isinstance(source, Recording):
        return source
    takes = [each for each in source if isinstance(each, Take)] if isinstance(source, Sequence) else []
    if takes and len(takes) == len(source):
        return takes
    raise InputError(f"diff needs a path, a recording or a take, not {source!r}.")


def _lacks_stage(path: PathLike, allowed: Allowed) -> bool:
    """The other side may well be an export, which is its own stage and may have other units."""
    with opening.open(path, allow_outside=allowed) as recording:
        if not len(recording) or (stage := recording[0].stage) is None:
            return True
        if stage != recording.path.absolute():
            return False
    from simtake.usd.stacking import is_take_layer
    from simtake.usd.stages import open_stage

    return is_take_layer(open_stage(stage).GetRootLayer())


def _compare(pair: Pair, tolerance: float | None) -> EpisodeComparison:
    a, b = pair.a, pair.b
    tally, clock, shared = Tally(tolerance), a, 0
    if len(a.times) and len(b.times):
        bodies = Bodies(a, b)
        for label, names in bodies.missing.items():
            if names:
                tally.add(Difference(quantity=f"bodies missing from {label}", detail=listing(names)))
        clock, shared = _compare_motion(a, b, bodies, tally), len(bodies.names)
        _compare_durations(a, b, tally)
    elif len(a.times) != len(b.times):
        tally.add(Difference(quantity="frames", detail=f"A has {len(a.times):,} and B has {len(b.times):,}"))
    compare_channels(a, b, tally)
    compare_properties(a, b, tally)
    compare_success(a, b, tally)
    return EpisodeComparison(
        a=pair.a_ids,
        b=pair.b_ids,
        episode=pair.episode,
        env=pair.env,
        clock=clock.label,
        frames=len(clock.times),
        bodies=shared,
        differences=sorted(tally.first.values(), key=lambda each: -np.inf if each.time is None else each.time),
        largest=list(tally.largest.values()),
        notes=tally.notes,
    )


def _compare_motion(a: Side, b: Side, bodies: Bodies, tally: Tally) -> Side:
    """Two takes on different clocks are equal if either is a resampling of the other. Returns whose clock counted."""
    clocks = [side for side in (a, b) if not is_still(side)] or [a]
    if _on_one_clock(a, b):
        clocks = clocks[:1]
    clocks.sort(key=lambda side: len(side.times) / max(side.take.duration, NEAR))
    clock, found = closest(clocks, lambda side: compare_motion(a, b, bodies, side, tally.tolerance))
    tally.merge(found)
    if len(clocks) > 1:
        tally.notes.append(f"The clocks differ, so {'AB'[clock is a]} is interpolated at the frames of {clock.label}.")
    return clock


def _on_one_clock(a: Side, b: Side) -> bool:
    """Whether the two have the same frames for as long as both last."""
    frames = min(len(a.times), len(b.times))
    return same_clock(a.times[:frames], b.times[:frames])


def _compare_durations(a: Side, b: Side, tally: Tally) -> None:
    """Resampling moves the end to the next whole frame. An export's environments all last as long as the longest."""
    if is_still(a) or is_still(b):
        return
    ends = [float(side.times[-1]) for side in (a, b)]
    shorter = (a, b)[ends[1] < ends[0]]
    if any(side.is_part for side in (a, b)) and not shorter.is_part:
        return
    slack = NEAR if _on_one_clock(a, b) else max(1 / side.take.fps for side in (a, b)) - NEAR
    if (size := abs(ends[0] - ends[1])) > slack:
        detail = f"A lasts {ends[0]:g} s and B {ends[1]:g} s"
        tally.add(Difference(quantity="duration", size=size, unit="s", time=min(ends), detail=detail))
