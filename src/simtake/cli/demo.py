from pathlib import Path

from simtake.cli.console import say
from simtake.cli.options import Flag
from simtake.cli.summary import list_files

FAILED = 1


def demo(*, out: Path | None = None, robot: Path | None = None, no_open: Flag = False, force: Flag = False) -> int:
    """Record eight arms as each finds, grasps and lifts a cube.

    Args:
        out: The folder to make. By default recordings/<date and time>.
        robot: An MJCF or URDF arm with a gripper, such as the Franka Panda, instead of the built-in one.
        no_open: Do not open the result in usdview, which otherwise happens on a terminal if it is installed.
        force: Replace a recording that is in the folder already.
    """
    from simtake.demo.recording import record_demo
    from simtake.formats.folder import take_files

    folder, lifted = record_demo(out, robot, overwrite=force)
    say(f"{sum(lifted)} of {len(lifted)} cubes lifted.")
    list_files(folder)
    if not no_open:
        _view(take_files(folder, 0)[0])
    return 0 if all(lifted) else FAILED


def _view(animation: Path) -> None:
    import shutil
    import subprocess
    import sys

    if sys.stdout.isatty() and (viewer := shutil.which("usdview")):
        subprocess.run([viewer, str(animation)], check=False)
