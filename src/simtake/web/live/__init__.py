"""The studio's live side: simulating a scene under the recorders, and watching a recording as it is made."""

from pathlib import Path

from simtake.web.live.source import LiveSource

__all__ = ["LiveSource", "live_source"]


def live_source(source: object, out: Path | None, simulate: bool) -> LiveSource | None:
    """What to show live, or None if `source` should be opened as a recording."""
    return None
