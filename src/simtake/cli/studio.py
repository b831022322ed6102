import sys
from pathlib import Path

import simtake
from simtake.cli.options import Flag


def studio(
    path: Path,
    /,
    *,
    port: int | None = None,
    no_open: Flag = False,
    compare: Path | None = None,
    stage: Path | None = None,
    out: Path | None = None,
    simulate: Flag = False,
) -> None:
    """Play a recording in the browser, or simulate a scene there and record it. Prints the page's address.

    Args:
        path: A recording folder, an HDF5 session or a USD file; or an MJCF, URDF or USD scene to simulate.
        port: By default 8420, or the next free one.
        no_open: Do not open a browser.
        compare: Another recording, to draw as a ghost.
        stage: The USD scene that the motion belongs to, if the recording lacks one.
        out: The folder that the page records and exports into. Without one, exports are downloaded.
        simulate: Simulate a USD file even if it has animation of its own.
    """
    with simtake.studio(
        path, open_browser=not no_open, port=port, compare=compare, stage=stage, out=out, simulate=simulate
    ) as running:
        print(running.url, flush=True)
        print("The studio is running. Ctrl+C stops it.", file=sys.stderr)
        running.wait()
