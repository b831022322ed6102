"""The page's document: served with its script beside it, or written as one file that holds everything."""

import base64
import hashlib
import html
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

from simtake.core.arranging import arranged
from simtake.core.editing import resampled, window
from simtake.core.errors import MissingFileError
from simtake.core.files import atomic
from simtake.core.lazy import LazyList
from simtake.core.shelving import shelved
from simtake.core.take import Recording, Take
from simtake.web.answers import Answers
from simtake.web.library import Library

_STATIC = Path(__file__).parent / "static"
_LARGE_FILE = 100e6
_ICON = quote(
    "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'><rect width='16' height='16' rx='4' fill='#ff5d52'/>"
    "<path d='M6 4.5v7L11.5 8z' fill='#fff'/></svg>"
)


def built(name: str) -> bytes:
    """`studio.js` or `studio.css`."""
    try:
        return (_STATIC / name).read_bytes()
    except FileNotFoundError:
        raise MissingFileError(
            "The studio's page has not been built. Install simtake again, or run `npm run build` in studio/."
        ) from None


def content_policy(script: str, origin: str) -> str:
    """Lets one script run, and lets it reach only `origin`. The page evaluates no text, but Playwright does."""
    return (
        f"default-src 'none'; script-src {script} 'unsafe-eval'; style-src {origin} 'unsafe-inline'; "
        f"img-src blob: data:; connect-src {origin} blob: data:; base-uri 'none'; form-action 'none'"
    )


def served_page(title: str, token: str, scripts: str = "") -> str:
    head = f'<meta name="simtake-token" content="{token}"><link rel="stylesheet" href="studio.css">'
    return _opening(title, head) + f'<script src="studio.js"></script>{scripts}</body></html>'


def write_html(
    takes: Sequence[Take],
    recording: Recording | None,
    file: Path,
    start: float | None,
    end: float | None,
    fps: float | None,
) -> list[str]:
    """Write the player and its takes, and return warnings.

    `start` and `end` apply to each episode, or to the timeline that several environments share.
    """
    together = None
    if len(takes) > 1 and all(take.env is not None for take in takes) and (start, end) != (None, None):
        together = arranged(takes).window(start, end)
        together = together.resampled(fps) if fps else together
        takes = [lane.take for lane in together.lanes]
    else:
        takes = shelved(LazyList(len(takes), partial(_prepared, takes, start, end, fps)))
    metadata, warnings = (recording.metadata, recording.warnings) if recording else ({}, [])
    library = Library(Recording(Path(file.stem), "HTML export", takes, metadata=metadata, warnings=warnings))
    answers, script = Answers(library, together=together), built("studio.js")
    policy = content_policy(f"'sha256-{base64.b64encode(hashlib.sha256(script).digest()).decode()}'", "")
    head = (
        f'<meta http-equiv="Content-Security-Policy" content="{policy}"><style>{built("studio.css").decode()}</style>'
    )
    warnings = list(warnings)
    with atomic(file) as unfinished, unfinished.open("wb") as page:
        page.write(_opening(file.stem, head).encode(errors="replace"))
        for address, answer in answers.everything():
            packed = base64.b64encode(zlib.compress(answer, 6))
            page.write(b'<script type="application/octet-stream" id="%s">%s</script>\n' % (address.encode(), packed))
            if address.startswith("take?"):
                warnings += answers.view(address.partition("=")[2]).facts()["warnings"]
        page.write(b"<script>%s</script></body></html>" % script)
    if (size := file.stat().st_size) > _LARGE_FILE:
        warnings.append(f"{file} is {size / 1e6:.0f} MB, and will be slow to open. Export less, or at a lower fps.")
    return list(dict.fromkeys(warnings))


def _prepared(takes: Sequence[Take], start: float | None, end: float | None, fps: float | None, place: int) -> Take:
    take = window(takes[place], start, end)
    return resampled(take, fps) if fps else take


def _opening(title: str, head: str) -> str:
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="dark">'
        f'<title>{html.escape(title)} · simtake</title><link rel="icon" href="data:image/svg+xml,{_ICON}">{head}'
        "</head><body><noscript>The studio needs JavaScript.</noscript>\n"
    )
