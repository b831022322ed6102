"""The studio's page as one file that holds its script and every answer that it may ask for."""

import base64
import hashlib
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from simtake.core.arrangement import arrange
from simtake.core.diagnostics import warn, warn_all
from simtake.core.files import atomic
from simtake.core.lazy import LazyList
from simtake.core.take import Recording, Take
from simtake.core.take_cache import cached_takes, infos_of
from simtake.core.take_ops import resampled, window
from simtake.formats.export_request import ExportRequest
from simtake.formats.measured_channels import with_measurements
from simtake.viewer.answers import Answers
from simtake.viewer.library import Library
from simtake.viewer.page import content_policy, page_start, static_file

_LARGE_FILE = 100e6


def write_html(request: ExportRequest, *, measure: Sequence[str] | None = None) -> None:
    """Write the page as one file."""
    with atomic(request.file) as unfinished, unfinished.open("wb") as page:
        page.writelines(page_parts(request, measure))
    if (size := request.file.stat().st_size) > _LARGE_FILE:
        warn(f"{request.file} is {size / 1e6:.0f} MB, and will be slow to open. Export less, or at a lower fps.")


def page_parts(request: ExportRequest, measure: Sequence[str] | None) -> Iterator[bytes]:
    """The player and its takes, which are resampled if the request gives a rate.

    `start` and `end` apply to each episode, or to the timeline that several environments share.
    """
    shares_clock = len(request.filled) > 1 and all(each.env is not None for each in infos_of(request.filled))
    request = with_measurements(request, measure, on_timeline=shares_clock)
    takes, recording, file, start, end = request.filled, request.recording, request.file, request.start, request.end
    fps = request.rate if request.at_rate().resample else None
    together = None
    parts: Sequence[tuple[Take, float | None, float | None]]
    if shares_clock and (start, end) != (None, None):
        together = arrange(takes).window(start, end)
        together = together.resampled(fps) if fps else together
        until = together.duration
        parts = [(each.take, max(-each.start, 0), max(until - each.start, 0)) for each in together.episodes()]
    else:
        parts = [(take, start, end) for take in takes]
    takes = cached_takes(LazyList(len(parts), lambda place: _prepared(*parts[place], fps)))
    metadata, warnings = (recording.metadata, recording.warnings) if recording else ({}, [])
    library = Library(Recording(Path(file.stem), "HTML export", takes, metadata=metadata, warnings=warnings))
    answers, script = Answers(library, together=together), static_file("studio.js")
    policy = content_policy(f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'", "")
    style = static_file("studio.css").decode()
    head = f'<meta http-equiv="Content-Security-Policy" content="{policy}"><style>{style}</style>'
    yield page_start(file.stem, head).encode(errors="replace")
    for address, answer in answers.everything():
        packed = base64.b64encode(zlib.compress(answer, 6))
        yield b'<script type="application/octet-stream" id="%s">%s</script>\n' % (address.encode(), packed)
        if address.startswith("take?"):
            warn_all(answers.view(address.partition("=")[2]).facts()["warnings"])
    yield b"<script>%s</script></body></html>" % script


def _prepared(take: Take, start: float | None, end: float | None, fps: float | None) -> Take:
    take = window(take, start, end)
    return resampled(take, fps) if fps else take
