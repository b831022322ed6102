"""`diff`: compare two recordings, and name the first difference and the largest."""

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from simtake.core import progress
from simtake.core.channels import is_action
from simtake.core.errors import InputError, listing
from simtake.core.file_access import Allowed
from simtake.core.files import PathLike, existing
from simtake.core.take import Recording, Take
from simtake.formats import opening
from simtake.formats.registry import options_for, readers_taking
from simtake.replay.comparing.alignment import aligned
from simtake.replay.comparing.inputs import compare_inputs, identical_span
from simtake.replay.comparing.joints import JointPairs
from simtake.replay.comparing.lags import seconds
from simtake.replay.comparing.motion import BodyPairs, compare_motion, compare_shapes, compare_velocities, is_still
from simtake.replay.comparing.pairing import Pair, pair_takes, sides_of
from simtake.replay.comparing.results import Alignment, Comparison, EpisodeComparison, PoseErrors, Tally
from simtake.replay.comparing.selection import Patterns, Selection, as_patterns, check_patterns
from simtake.replay.comparing.sides import ALWAYS, NEAR, Side, Span, same_clock, samples_at, within
from simtake.replay.comparing.values import compare_channels, compare_properties, compare_success
from simtake.replay.findings import Difference, checked_episode
from simtake.replay.tolerance import Tolerance, as_tolerance

Source = PathLike | Take | Sequence[Take]


def diff(
    a: Source,
    b: Source,
    *,
    tolerance: float | Tolerance | None = None,
    only: str | Sequence[str] | None = None,
    align: bool = False,
    episode: int | None = None,
    stage: PathLike | None = None,
    allow_outside: Allowed = False,
    **reading: Any,
) -> Comparison:
    """Compare two recordings in any formats: poses and joints, then controls, forces, channels, properties and success.

    Episodes are paired in stored order within each environment, and all else by name. A recording of several episodes
    or environments can be compared with one USD file that plays them all. A branch from `restore` is compared with
    its parent where they overlap.

    Args:
        a: A file or folder, an open recording, a take or a list of takes.
        b: Likewise.
        tolerance: What any value may be off by: metres, radians, or a channel's own unit. By default 1e-5, plus the
            rounding of a float32 of that size. A `Tolerance` sets positions, angles and velocities apart. Velocities
            are compared only if it has a `velocity`.
        only: Names or patterns of the joints, bodies and channels to compare, such as `["elbow", "wrist*"]`. `joints`,
            `bodies` and `channels` choose all of a kind.
        align: Find the time offset between the two from their motion, and compare them where they then overlap.
        episode: Only this one, counted from 0 in stored order. A side that has just one take gives that, or its
            span if it plays them all.
        stage: The USD scene for a file that lacks one.
        allow_outside: As for `open`.
        reading: `model`, `degrees` and the other options of `open`. Each goes to the sides whose format takes it.
    """
    limits, patterns = as_tolerance(tolerance), as_patterns(only)
    reading = checked_reading(reading, a, b)
    if stage is not None and not any(isinstance(each, str | os.PathLike) for each in (a, b)):
        raise InputError("stage is for opening files, and both sides are open already. Pass it to simtake.open.")
    stage = None if stage is None else existing(stage)
    with ExitStack() as opened:
        if stage and any(models := [bool(options_for(each, {"model": stage})) for each in (a, b)]):
            stages = [stage if is_model else None for is_model in models]  # For such a format, the stage is the model.
        else:
            stages = [stage if stage and _lacks_stage(each, allow_outside) else None for each in (a, b)]
        ours, theirs = (_takes(*each, allow_outside, reading, opened) for each in zip((a, b), stages, strict=True))
        warnings = [message for each in (ours, theirs) if isinstance(each, Recording) for message in each.warnings]
        pairing = pair_takes(ours, theirs, None if episode is None else checked_episode(episode))
        pairs, episodes = pairing.pairs, []
        if pairs:
            check_patterns(patterns, (side.take for pair in pairs for side in (pair.a, pair.b)))
        with progress.task("Comparing", len(pairs)) as advance:
            while pairs:  # Taken off the list, so that each side's stage is let go.
                episodes.append(_compare_pair(pairs.pop(0), limits, patterns, align))
                advance(1)
    return Comparison(
        tolerance=limits.simplest(),
        episodes=episodes,
        only_in_a=pairing.only_in_a,
        only_in_b=pairing.only_in_b,
        unpaired=pairing.unpaired,
        warnings=list(dict.fromkeys(warnings)),
        only=patterns,
    )


def checked_reading(reading: Mapping[str, Any], *sources: object) -> dict[str, Any]:
    """The options of `open` that were given. One that none of the sources takes is refused."""
    given = {name: value for name, value in reading.items() if value is not None}
    for name in given:
        if not any(name in options_for(source, given) for source in sources):
            flag = name.replace("_", "-")
            raise InputError(f"{name} (--{flag}) is for a file of {readers_taking(name)}, and none is given.")
    return given


def pose_errors(a: Take, b: Take, *, only: str | Sequence[str] | None = None, offset: float = 0.0) -> PoseErrors:
    """The largest errors at each frame of `a`, over the bodies that both have. `b` is held beyond its ends.

    Args:
        only: As for `diff`.
        offset: How many seconds later `b` does what `a` does.
    """
    ours, theirs, _ = sides_of(a, b)
    sides = ours, theirs.shifted(offset)
    bodies = BodyPairs(*sides, Selection(as_patterns(only), sides))
    if not bodies.names or not len(b.times):
        raise InputError(f"There is nothing to compare: {a!r} has {listing(a.paths)}, and {b!r} {listing(b.paths)}.")
    sizes, which = np.zeros((2, len(a.times))), np.zeros((2, len(a.times)), int)
    for block in bodies.errors(sides[0].times):
        both = np.stack([block.distances, block.angles])
        sizes[:, block.rows], which[:, block.rows] = both.max(axis=-1), both.argmax(axis=-1)
    return PoseErrors(a.times, sizes[0], sizes[1], tuple(bodies.names), which[0], which[1])


def _compare_pair(pair: Pair, tolerance: Tolerance, only: Patterns, align: bool) -> EpisodeComparison:
    """Try each version of the pair. If none makes the takes equal, report the one in which they are closest."""
    tries, alignment = [], None
    if align and len(pair.a.times) and len(pair.b.times):
        pair, alignment = aligned(pair, only)
    for each, export in _versions(pair):
        tries.append(result := _compare(each, export, tolerance, only, alignment))
        if not result.differences:
            return result
    closest = min(tries, key=lambda result: sum(each.size or 0 for each in result.largest))
    moved = next((each.time for each in closest.differences if each.frame and each.time), None)
    return replace(closest, contacts=[] if moved is None else [*_contacts(pair.a, moved), *_contacts(pair.b, moved)])


def _contacts(side: Side, time: float) -> list[str]:
    """The contacts that began or ended in the two frames up to a time, in which a difference grew to be seen."""
    take, end = side.take, time + side.start
    if "steps" not in take.simulation:
        return []
    from simtake.resimulation.contacts import changes_within  # It imports MuJoCo.

    start = float(take.times[max(0, int(take.times.searchsorted(end - NEAR)) - 2)])
    return [f"in {side.label} {each}" for each in changes_within(take, start, end)]


def _versions(pair: Pair) -> Iterator[tuple[Pair, Side | None]]:
    """The pair as it is; then, for a side that may be a resampled export, that side and the other resampled alike."""
    yield pair, None
    for export, source, field in ((pair.b, pair.a, "a"), (pair.a, pair.b, "b")):
        is_export = export.is_usd or export.take.provenance.get("exported")
        if not (is_export and len(source.times) and _has_whole_frames(export)) or is_still(export):
            continue
        for side in (source, *([pair.relaid()] if pair.relaid and not source.is_usd else [])):
            evened = side.resampled_like(export)
            if not same_clock(evened.times, source.times):
                yield pair._replace(span=_whole_frames(pair.span, export), **{field: evened}), export  # type: ignore[arg-type]


def _whole_frames(span: Span | None, export: Side) -> Span | None:
    """A span from its first whole frame to its last. Beyond those, a resampled film blends into other episodes."""
    if span is None:
        return None
    fps, start = export.take.fps, export.start
    first, last = math.ceil((span[0] + start - NEAR) * fps), math.floor((span[1] + start + NEAR) * fps)
    return first / fps - start, last / fps - start


def _has_whole_frames(side: Side) -> bool:
    """Whether a take has a frame at every multiple of 1/fps."""
    count = int((side.take.duration + NEAR) * side.take.fps) + 1
    times = side.take.times
    return count <= len(times) and bool(samples_at(times, np.arange(count) / side.take.fps).all())


def _compare(
    pair: Pair, export: Side | None, tolerance: Tolerance, only: Patterns, alignment: Alignment | None
) -> EpisodeComparison:
    a, b = pair.a, pair.b
    tally, selection, clock, frames, shared, errors = Tally(tolerance), Selection(only, (a, b)), a, len(a.times), 0, []
    overlap, identical = pair.span if pair.is_branch or alignment else None, None
    if len(a.times) and len(b.times):
        if pair.span:
            a, b = a.confined(b, pair.span), b.confined(a, pair.span)
            export = export and (a if export is pair.a else b)
        bodies, joints = BodyPairs(a, b, selection), JointPairs(a, b, selection)
        _tally_missing(a, b, bodies, joints, tally)
        span = pair.span or _compare_durations(a, b, export, tally)
        identical = None if same_clock(a.times, b.times) else identical_span(a, b)
        clock, frames = _compare_frames(a, b, bodies, joints, span, identical, export, tally)
        has_lags = bool(alignment or a.is_log or b.is_log or "position of joint" in tally.first)
        shared, errors = len(bodies.names), joints.errors((alignment and alignment.offset) or 0.0, with_lags=has_lags)
        if tolerance.velocity is not None:
            compare_velocities(a, b, bodies, joints, span, identical, tally)
        if a.is_usd and b.is_usd and selection.is_all and not (pair.span or tally.first):
            compare_shapes(a, b, bodies, tally)
    elif len(a.times) != len(b.times):
        tally.add(Difference(quantity="frames", detail=f"A has {len(a.times):,} and B has {len(b.times):,}"))
    if selection.is_all:
        _compare_origins(a, b, tally)
    compare_inputs(a, b, selection, tally)
    compare_channels(a, b, selection, tally, overlap, is_branch=pair.is_branch)
    if selection.is_all:
        compare_properties(a, b, tally, pair.span or ALWAYS, identical)
        if not overlap or (abs(a.end - b.end) <= NEAR and None not in (a.take.success, b.take.success)):
            compare_success(a, b, tally)
    elif frames and (one_sided := selection.one_sided()):
        tally.add(Difference(quantity="chosen, but held by only one side", detail=listing(one_sided)))
    if (a.is_log or b.is_log) and not alignment and abs(late := b.take.start_time - a.take.start_time) >= 5e-5:
        when = f"{seconds(abs(late))} {'later' if late > 0 else 'earlier'}"
        tally.notes.append(f"By their time stamps B starts {when} than A. They are compared from their first frames.")
    return EpisodeComparison(
        a=pair.a_ids,
        b=pair.b_ids,
        episode=pair.episode,
        env=pair.env,
        clock=clock.label,
        frames=frames,
        bodies=shared,
        differences=sorted(tally.first.values(), key=lambda each: -np.inf if each.time is None else each.time),
        largest=list(tally.largest.values()),
        notes=list(dict.fromkeys(tally.notes)),
        overlap=overlap,
        joints=errors,
        alignment=alignment,
        only=only,
        is_empty=not (tally.compared or tally.first),
    )


def _tally_missing(a: Side, b: Side, bodies: BodyPairs, joints: JointPairs, tally: Tally) -> None:
    """A log's bodies are those of whatever model it was given, so the other side need not have the same."""
    for side, other in ((b, a), (a, b)):
        label = side.label
        if (names := bodies.missing[label]) and side.is_log and not side.take.paths:
            tally.notes.append(f"{label} is a log without a model, so bodies are not compared.")
        elif names and side.is_log != other.is_log:
            tally.notes.append(f"{label} lacks these bodies, so they are not compared: {listing(names)}.")
        elif names:
            tally.add(Difference(quantity=f"bodies missing from {label}", detail=listing(names)))
        if (names := joints.missing[label]) and side.take.joints:
            tally.add(Difference(quantity=f"joints missing from {label}", detail=listing(names)))
        elif names:
            tally.notes.append(f"{label} holds no joints, so these are not compared: {listing(names)}.")
    tally.notes += joints.notes


def _compare_frames(
    a: Side,
    b: Side,
    bodies: BodyPairs,
    joints: JointPairs,
    span: Span,
    identical: Span | None,
    export: Side | None,
    tally: Tally,
) -> tuple[Side, int]:
    """Poses and joints at the frames of both within `span`. Returns whose frames the report goes by, and how many."""
    clocks = [side for side in (a, b) if not is_still(side)] or [a]
    if export or not _on_one_clock(a, b, span):
        clocks.sort(key=lambda side: (side is not export, len(side.times) / max(side.take.duration, NEAR)))
    main, frames, between = clocks[0], 0, []
    for side in clocks:
        other = b if side is a else a
        matches = samples_at(other.times, side.times)
        wanted = within(side.times, span)
        if identical:  # Interpolating would only add an error of its own.
            wanted &= (matches > 0) | ~within(side.times, identical)
        if side is not main:
            wanted &= matches < samples_at(side.times, side.times)
        before_jump = np.diff(side.times, append=np.inf) == 0
        if side is export or side.is_part:  # What else jumps in the file gives this a frame just before its time.
            wanted &= ~before_jump | (matches > 1)
        if other.is_usd and not side.is_usd:  # The early side of a jump at the very start lies outside a USD's range.
            wanted &= ~before_jump | (np.abs(side.times - other.times[0]) > NEAR)
        if len(rows := np.flatnonzero(wanted)):
            compare_motion(bodies, joints, side, rows, tally, numbered=side is main)
        if len(clocks) > 1 and not side.is_part and not matches[rows].all():
            between.append(f"{other.label} is interpolated at the frames of {side.label}")
        frames += len(rows) if side is main else 0
    if export:
        source = "AB"[export is a]
        tally.notes.append(
            f"{source} is resampled to the {export.take.fps:g} fps of {export.label}, and compared like that."
        )
    elif between:
        tally.notes.append(f"The clocks differ, so {', and '.join(between)}.")
    elif identical and not _on_one_clock(a, b, span):
        tally.notes.append("The frames fall on different steps. Each step has the same checksums on both sides.")
    return main, frames


def _on_one_clock(a: Side, b: Side, span: Span = ALWAYS) -> bool:
    """Whether the two have the same frames within a span, for as long as both last."""
    ours, theirs = (side.times[within(side.times, span)] for side in (a, b))
    return same_clock(ours[: len(theirs)], theirs[: len(ours)])


def _compare_durations(a: Side, b: Side, export: Side | None, tally: Tally) -> Span:
    """Returns the time in which to compare frames. On another clock, an end can move to the next whole frame."""
    if is_still(a) or is_still(b):
        return ALWAYS
    is_exact = _on_one_clock(a, b) and not export
    slack = NEAR if is_exact else max(1 / side.take.fps for side in (a, b)) - NEAR
    if (size := abs(a.end - b.end)) <= slack:
        return ALWAYS
    end, detail = min(a.end, b.end), f"A lasts {a.end:g} s and B {b.end:g} s"
    shorter, longer = sorted((a, b), key=lambda side: side.end)
    is_of_steps = shorter.is_log and not longer.is_log and any(map(is_action, shorter.take.channels))
    if is_of_steps and size <= 1 / shorter.take.fps + 1e-6:
        tally.notes.append(f"{shorter.label} has a frame for each action, and none after the last.")
        return -np.inf, end
    tally.add(Difference(quantity="duration", size=size, unit="s", time=end, detail=detail))
    return -np.inf, end


def _compare_origins(a: Side, b: Side, tally: Tally) -> None:
    """Poses are relative to the origins. Those of two different environments are meant to differ, and are skipped."""
    ours, theirs = a.take.origin, b.take.origin
    if ours is not None and theirs is not None and a.take.env == b.take.env and not np.array_equal(ours, theirs):
        tally.measure(
            np.linalg.norm(ours - theirs).reshape(1, 1),
            0,
            lambda row, column, size: Difference(quantity="origin", size=size, unit="m"),
            ["position"],
        )


def _takes(
    source: Source, stage: PathLike | None, allowed: Allowed, reading: Mapping[str, Any], opened: ExitStack
) -> Sequence[Take]:
    if isinstance(source, (str, os.PathLike)):
        options = options_for(source, reading)
        return opened.enter_context(opening.open(source, stage=stage, allow_outside=allowed, **options))
    if isinstance(source, Take):
        return [source]
    if isinstance(source, Recording):
        return source
    takes = [each for each in source if isinstance(each, Take)] if isinstance(source, Sequence) else []
    if takes and len(takes) == len(source):
        return takes
    raise InputError(f"diff needs a path, a recording or a take, not {source!r}.")


def _lacks_stage(path: Source, allowed: Allowed) -> bool:
    """The other side may well be an export, which is its own stage and may have other units."""
    if not isinstance(path, str | os.PathLike):
        return False
    with opening.open(path, allow_outside=allowed) as recording:
        if not len(recording) or (stage := recording[0].stage) is None:
            return True
        if stage != recording.path.absolute():
            return False
    from simtake.usd.stages import open_stage
    from simtake.usd.take_layers import is_take_layer

    return is_take_layer(open_stage(stage).GetRootLayer())
