"""Pieces of HTML for `_repr_html_`, which notebooks show. Every text is escaped here, and the theme's colours are kept.

Nothing needs a script or a style sheet, so that a notebook shows it before it is trusted.
"""

import html
import math
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

import numpy as np

from simtake.core.lazy import Array

MOST_ROWS = 20
_LONGEST_TEXT = 400
_COLOURS = ("#e5484d", "#30a46c", "#3e8ef7", "#d98a00", "#a66bdc", "#12a5b8")
"""Of a plot's lines. They show on white and on black."""
_MOST_PLOTTED = 5_000_000
"""Numbers. A longer series is not read only to be looked at."""
_WIDTH, _HEIGHT, _MARGIN = 560, 80, 70


def text(value: object, longest: float = _LONGEST_TEXT) -> str:
    """Any value as HTML that reads as that value."""
    whole = str(value).encode(errors="replace").decode()
    return html.escape(whole if len(whole) <= longest else f"{whole[: int(longest)]}…")


def card(title: object, subtitle: object, *parts: str, verdict: bool | None = None) -> str:
    """A heading above some pieces of HTML. A `verdict` colours the title. Text between dollar signs is no formula."""
    badge = "" if verdict is None else f"background-color:{'#1a7f4b' if verdict else '#c62f35'};color:#fff;"
    badge += badge and "padding:2px 8px;border-radius:4px"
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="margin:4px 0">'
        f'<div style="margin-bottom:6px"><b style="{badge}">{text(title)}</b>&ensp;{text(subtitle)}</div>'
        f"{''.join(parts)}</div>"
    )


def table(header: Sequence[str], rows: Iterable[Sequence[object]], total: int) -> str:
    """The first `MOST_ROWS` of `total` rows, without the columns that are empty in all of those."""
    shown = list(islice(rows, MOST_ROWS))
    kept = [place for place in range(len(header)) if any(row[place] not in (None, "") for row in shown)]

    def line(tag: str, row: Sequence[object]) -> str:
        return f"<tr>{''.join(_cell(tag, row[place]) for place in kept)}</tr>"

    body = f"<thead>{line('th', header)}</thead><tbody>{''.join(line('td', row) for row in shown)}</tbody>"
    return (_table(body) if shown else "") + (note(f"and {total - len(shown):,} more") if total > len(shown) else "")


def facts(rows: Iterable[tuple[object, object]]) -> str:
    """Names and values. Empty values are left out."""
    cells = (_cell("th", name) + _cell("td", value) for name, value in rows if value is not None and str(value))
    body = "".join(f"<tr>{each}</tr>" for each in islice(cells, 2 * MOST_ROWS))
    return body and _table(f"<tbody>{body}</tbody>")


def note(words: object) -> str:
    return f'<div style="opacity:0.7">{text(words)}</div>'


def report(words: object) -> str:
    """Text whose lines and indents are kept."""
    return f'<pre style="margin:0;white-space:pre-wrap">{text(words, math.inf)}</pre>'


def plot(times: np.ndarray, values: Array | Sequence[Any], parts: Sequence[str]) -> str:
    """A small chart of a series' first few numbers, which keeps every peak. It is empty for other kinds of series."""
    if not isinstance(values, Array) or values.dtype.kind not in "biuf" or values.ndim > 2:
        return ""
    if len(times) < 2 or times[0] == times[-1] or not 0 < values.size <= _MOST_PLOTTED:
        return ""
    lines = np.asarray(values).reshape(len(times), -1)[:, : len(_COLOURS)].astype(np.float64)
    if not (is_finite := np.isfinite(lines)).any():
        return ""
    low, high = lines[is_finite].min(), lines[is_finite].max()
    xs = _MARGIN + (times - times[0]) / (times[-1] - times[0]) * _WIDTH
    ys = 6 + _HEIGHT * ((high - lines) / (high - low) if high > low else np.full_like(lines, 0.5))
    drawn = [
        _polyline(xs[kept], line[kept], colour) for line, kept, colour in zip(ys.T, is_finite.T, _COLOURS, strict=False)
    ]
    width = values.size // len(times)
    names = [*parts] or [*map(str, range(lines.shape[1] if width > 1 else 0))]
    legend = [
        f'<span style="color:{colour}">{text(name)}</span>' for name, colour in zip(names, _COLOURS, strict=False)
    ]
    legend += [f"and {width - len(_COLOURS):,} more"] * (width > len(_COLOURS))
    labels = [
        _label(_MARGIN - 6, 12, "end", f"{high:.4g}"),
        _label(_MARGIN - 6, _HEIGHT + 8, "end", f"{low:.4g}"),
        _label(_MARGIN, _HEIGHT + 22, "start", f"{times[0]:g} s"),
        _label(_MARGIN + _WIDTH, _HEIGHT + 22, "end", f"{times[-1]:g} s"),
    ]
    size = f'viewBox="0 0 {_MARGIN + _WIDTH + 2} {_HEIGHT + 26}" width="{_MARGIN + _WIDTH + 2}"'
    frame = f'<rect x="{_MARGIN}" y="2" width="{_WIDTH}" height="{_HEIGHT + 8}" fill="#888" fill-opacity="0.1"/>'
    chart = f'<svg {size} role="img" style="max-width:100%">{frame}{"".join([*drawn, *labels])}</svg>'
    return f'<div>{chart}</div><div style="margin:0 0 12px {_MARGIN}px">{"&emsp;".join(legend)}</div>'


def _cell(tag: str, value: object) -> str:
    return f'<{tag} style="text-align:left">{"" if value is None else text(value)}</{tag}>'


def _table(content: str) -> str:
    return f'<table style="margin:0 0 6px 0;table-layout:auto">{content}</table>'


def _label(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" font-size="11" fill="currentColor">{words}</text>'


def _polyline(xs: np.ndarray, ys: np.ndarray, colour: str) -> str:
    """Through the least and the greatest value in each column of pixels."""
    if len(xs) > 2 * _WIDTH:
        firsts = np.flatnonzero(np.diff(xs.astype(int), prepend=-1))
        extremes = np.minimum.reduceat(ys, firsts), np.maximum.reduceat(ys, firsts)
        xs, ys = xs[firsts].repeat(2), np.column_stack(extremes).ravel()
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs.tolist(), ys.tolist(), strict=True))
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.3" stroke-linejoin="round"/>'
