"""`simtake verify` and `simtake diff`."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import simtake
from simtake.cli import console
from simtake.cli.options import ALIKE, AS_STORED, Flag, ReadFlags, ToleranceFlags
from simtake.formats.registry import READ_OPTIONS, options_for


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
    episode: int | None = None,
    reading: ReadFlags = AS_STORED,
    json: Flag = False,
) -> int:
    """Compare two recordings in any formats, and name the first difference and the largest.

    Args:
        a: A recording folder, an HDF5 session, a file of demonstrations or a USD file.
        b: Another.
        tolerance: What any value may be off by, in metres, radians or its own unit. By default 1e-5 and rounding.
        episode: Only this one, counted from 0. A side that has just one gives that.
        json: Print everything as JSON.
    """
    limits = by_kind.with_default(tolerance)
    with ExitStack() as opened:
        sides, stage = _sides([a, b], reading, opened)
        result = simtake.diff(
            sides[0], sides[1], tolerance=limits, episode=episode, stage=stage, allow_outside=reading.allowed
        )
    for message in result.warnings:
        console.warning(message)
    if json:
        console.print_json(result.as_dict())
    else:
        console.say(str(result))
    return int(not result.ok)


def _sides(paths: list[Path], reading: ReadFlags, opened: ExitStack) -> tuple[list[Any], Path | None]:
    """Open each side whose format takes a given option. Returns the sides, and the stage for those left as paths."""
    options = reading.options()
    particular = {name: value for name, value in options.items() if name in READ_OPTIONS}
    # For a format that takes a model, --stage is another name for that.
    wanted = particular | {"model": reading.stage}
    takers = [bool(options_for(path, wanted)) for path in paths]
    if not any(takers) and not particular:
        return list(paths), reading.stage
    return [
        opened.enter_context(simtake.open(path, **options)) if takes or not any(takers) else path
        for path, takes in zip(paths, takers, strict=True)
    ], None
