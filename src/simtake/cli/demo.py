import sys
from pathlib import Path

from simtake.cli.console import list_files, say
from simtake.cli.options import Flag
from simtake.cli.studio import studio

FAILED = 1


def demo(*, out: Path | None = None, robot: Path | None = None, no_open: Flag = False, force: Flag = False) -> int:
    """Record eight arms as each finds, grasps and lifts a cube, and play it in the studio.

    Args:
        out: The folder to make. By default recordings/<date and time>.
        robot: An MJCF or URDF arm with a gripper, such as the Franka Panda, instead of the built-in one.
        no_open: Do not open the result in the studio, which otherwise happens on a terminal.
        force: Replace a recording that is in the folder already.
    """
    from simtake.demo.lifting import record_demo

    folder, lifted = record_demo(out, robot, overwrite=force)
    say(f"{sum(lifted)} of {len(lifted)} cubes lifted.")
    list_files(folder)
    if not no_open and sys.stdout.isatty():
        say()
        studio(folder)
    return 0 if all(lifted) else FAILED
