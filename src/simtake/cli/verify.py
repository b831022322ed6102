from json import dumps
from pathlib import Path

import simtake
from simtake.cli import console
from simtake.cli.options import Flag


def verify(
    path: Path, /, *, model: Path | None = None, tolerance: float = 0.0, episode: int | None = None, json: Flag = False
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
    result = simtake.verify(path, model=model, tolerance=tolerance, episode=episode, on_mismatch=tell)
    if json:
        print(dumps(result.as_dict(), indent=2))
    else:
        console.say(result.outcome)
    return int(not result.ok)
