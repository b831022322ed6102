from contextlib import ExitStack
from json import dumps
from pathlib import Path
from typing import Any

import simtake
from simtake.cli import console
from simtake.cli.options import AS_STORED, Flag, Reading


def diff(
    a: Path,
    b: Path,
    /,
    *,
    tolerance: float | None = None,
    episode: int | None = None,
    reading: Reading = AS_STORED,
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
    with ExitStack() as opened:
        sides, stage = _sides([a, b], reading, opened)
        result = simtake.diff(
            sides[0], sides[1], tolerance=tolerance, episode=episode, stage=stage, allow_outside=reading.allowed
        )
    for message in result.warnings:
        console.warning(message)
    if json:
        print(dumps(result.as_dict(), indent=2))
    else:
        console.say(str(result))
    return int(not result.ok)


def _sides(paths: list[Path], reading: Reading, opened: ExitStack) -> tuple[list[Any], Path | None]:
    """Demonstrations opened with the options, other sides as paths, and the stage that those may need."""
    from simtake.store.lookup import holds_demonstrations

    options, are_demos = reading.options(), [holds_demonstrations(path) for path in paths]
    if not any(are_demos) and options.keys() <= {"stage", "allow_outside"}:
        return list(paths), reading.stage
    return [
        opened.enter_context(simtake.open(path, **options)) if is_demos or not any(are_demos) else path
        for path, is_demos in zip(paths, are_demos, strict=True)
    ], None
