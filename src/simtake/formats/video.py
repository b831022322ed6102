"""Takes as an MP4 or GIF video, or as a PNG of their start."""

from simtake.formats.export_request import ExportRequest
from simtake.formats.registry import ImageSize
from simtake.render import write_pictures


def write_video(request: ExportRequest, *, camera: str | None = None, size: ImageSize | None = None) -> None:
    """Render the takes on one timeline."""
    write_pictures(request.timeline(), request.file, request.format, fps=request.rate, camera=camera, size=size)
