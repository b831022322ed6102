"""`simtake verify` and `simtake diff`."""

from pathlib import Path

import simtake
from simtake.cli import console
from simtake.cli.options import ALIKE, AS_STORED, Flag, ReadFlags, ToleranceFlags


def verify(
    path: Path,
    /,
    *,
    model: Path | None = None,
    tolerance: float = 0.0,
    by_kind: ToleranceFlags = ALIKE,
    episode: int | None = None,
    json: Flag = False,
) -> int:
    """Simulate a MuJoCo recording again: it is bit-identical, or this names the step at which it differs.

    Args:
        path: A recording folder.
        model: Another MJCF or URDF model to try. Bodies, joints and actuators are bound by name.
        tolerance: What any pose, joint, velocity or activation may be off by, in metres, radians and seconds.
        episode: Only this one, counted from 0.
        json: Print everything as JSON.
    """
    tell = console.warning if json else lambda message: console.say(f"Mismatch: {message}")
    limits = by_kind.with_default(tolerance or None)
    result = simtake.verify(path, model=model, tolerance=limits, episode=episode, on_mismatch=tell)
    if json:
        console.print_json(result.as_dict())
    else:
        console.say(result.outcome)
    return int(not result.ok)


def diff(
    a: Path,
    b: Path,
    /,
    *,
    tolerance: float | None = None,
    by_kind: ToleranceFlags = ALIKE,
    only: str | None = None,
    align: Flag = False,
    episode: int | None = None,
    reading: ReadFlags = AS_STORED,
    json: Flag = False,
) -> int:
    """Compare two recordings in any formats, and name the first difference and the largest.

    Args:
        a: A recording folder, an HDF5 session, a file of demonstrations, a USD file or a log.
        b: Another.
        tolerance: What any value may be off by, in metres, radians or its own unit. By default 1e-5 and rounding.
        only: The joints, bodies or channels to compare, with commas between: names, patterns, or joints for all.
        align: Find the time offset between the two from their motion, and compare them where they then overlap.
        episode: Only this one, counted from 0. A side that has just one gives that.
        json: Print everything as JSON.
    """
    limits = by_kind.with_default(tolerance)
    result = simtake.diff(a, b, tolerance=limits, only=only, align=align, episode=episode, **reading.options())
    for message in result.warnings:
        console.warning(message)
    if json:
        console.print_json(result.as_dict())
    else:
        console.say(str(result))
    return int(not result.ok)
