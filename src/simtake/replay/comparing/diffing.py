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
from simtake.replay.comparing.episode import compare_pair
from simtake.replay.comparing.motion import Bodies
from simtake.replay.comparing.pairing import lined_up, paired
from simtake.replay.comparing.results import Comparison, PoseErrors
from simtake.replay.findings import checked_episode, checked_tolerance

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
    """Compare two recordings in any formats: poses and joints, then controls, forces, channels, properties and success.

    Episodes are paired in stored order within each environment, and all else by name. A recording of several episodes
    or environments can be compared with one USD file that plays them all. A branch from `restore` is compared with
    its parent where they overlap.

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
                episodes.append(compare_pair(pairs.pop(0), tolerance))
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
    sides = lined_up(a, b)[:2]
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
