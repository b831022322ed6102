"""`simtake studio`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import simtake
from simtake.cli.options import ALIKE, AS_STORED, Flag, ReadFlags, ToleranceFlags

if TYPE_CHECKING:
    from simtake.viewer.server import Studio


def studio(
    path: Path,
    /,
    *,
    port: int | None = None,
    no_open: Flag = False,
    compare: Path | None = None,
    tolerance: float | None = None,
    by_kind: ToleranceFlags = ALIKE,
    only: str | None = None,
    align: Flag = False,
    reading: ReadFlags = AS_STORED,
    out: Path | None = None,
    simulate: Flag = False,
) -> None:
    """Play a recording in the browser, or simulate a scene there and record it. Prints the page's address.

    Args:
        path: A recording, demonstrations, a USD file or layouts; or an MJCF, URDF or USD scene to simulate.
        port: By default 8420, or the next free one.
        no_open: Do not open a browser.
        compare: Another recording, or a log of the real robot, to draw as a ghost.
        tolerance: With --compare: what any value may be off by, as in diff.
        only: With --compare: the joints, bodies or channels to compare, as in diff.
        align: With --compare: find the time offset, as in diff, and play the ghost with it taken out.
        out: The folder that the page records and exports into. Without one, exports are downloaded.
        simulate: Simulate a USD file even if it has animation of its own.
    """
    running = simtake.studio(
        path,
        open_browser=not no_open,
        port=port,
        compare=compare,
        tolerance=by_kind.with_default(tolerance),
        only=only,
        align=align,
        out=out,
        simulate=simulate,
        **reading.options(),
    )
    announce(running)


def announce(running: "Studio") -> None:
    """Print where a studio is, and serve until Ctrl+C."""
    with running:
        print(running.url, flush=True)
        print("The studio is running. Ctrl+C stops it.", file=sys.stderr)
        running.wait()
