"""Takes as an MP4 or GIF video, or as a PNG of their start."""

from typing import Any

from simtake.formats.export_request import ExportRequest
from simtake.render import write_pictures


def write_video(request: ExportRequest, **options: Any) -> None:
    """Render the takes on one timeline."""
    write_pictures(request.timeline(), request.file, request.format, fps=request.rate, **options)
