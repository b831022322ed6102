"""The page's document, and the files that are built for it."""

import html
from pathlib import Path
from urllib.parse import quote

from simtake.core.errors import MissingFileError

_STATIC = Path(__file__).parent / "static"
_ICON = quote(
    "<svg xmlns='http://www.w3.org/2000/svg' viewBox='0 0 16 16'><rect width='16' height='16' rx='4' fill='#ff5d52'/>"
    "<path d='M6 4.5v7L11.5 8z' fill='#fff'/></svg>"
)


def static_file(name: str) -> bytes:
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
    head = f'<meta name="simtake-token" content="{token}"><link rel="stylesheet" href="studio.css?token={token}">'
    return page_start(title, head) + f'<script src="studio.js?token={token}"></script>{scripts}</body></html>'


def page_start(title: str, head: str) -> str:
    """All that comes before the scripts."""
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1"><meta name="color-scheme" content="dark">'
        f'<title>{html.escape(title)} · simtake</title><link rel="icon" href="data:image/svg+xml,{_ICON}">{head}'
        "</head><body><noscript>The studio needs JavaScript.</noscript>\n"
    )
