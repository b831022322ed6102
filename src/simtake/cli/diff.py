from json import dumps
from pathlib import Path

import simtake
from simtake.cli import console
from simtake.cli.options import Flag
from simtake.cli.reading import AS_STORED, Reading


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
    result = simtake.diff(a, b, tolerance=tolerance, episode=episode, **reading.options())
    for message in result.warnings:
        console.warning(message)
    if json:
        print(dumps(result.as_dict(), indent=2))
    else:
        console.say(str(result))
    return int(not result.ok)
