"""`index.html`, and the pages that play its takes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jinja2

from simtake.core import progress
from simtake.core.errors import SimtakeError, warn
from simtake.core.files import atomic
from simtake.evaluation.report import top_view
from simtake.evaluation.report.outlines import Outline
from simtake.evaluation.results import Evaluation, Row, RunResult
from simtake.exporting import export
from simtake.formats import opening

MOST_PLAYERS = 50
"""For each run. A page holds the whole player, which is about a megabyte."""
MOST_CARDS = 500


@dataclass
class Gallery:
    """A run's episodes, by the layout that they started from."""

    cards: dict[tuple[str, tuple[Outline, ...]], list[Row]] = field(default_factory=dict)

    def add(self, row: Row, outlines: tuple[Outline, ...]) -> None:
        self.cards.setdefault((row["layout_id"], outlines), []).append(row)


def write_report(evaluation: Evaluation, galleries: Mapping[str, Gallery], *, players: bool = True) -> None:
    """Write the report. It needs no network, and no script."""
    pages = {
        recording: page
        for run in (evaluation.runs.values() if players else ())
        for recording, page in _write_players(evaluation.path, run).items()
    }
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters["percent"] = _percent
    text = templates.get_template("index.html.jinja").render(
        evaluation=evaluation,
        sections=[_section(run, galleries[name]) for name, run in evaluation.runs.items()],
        pages=pages,
        most_players=MOST_PLAYERS,
        size=(top_view.WIDTH, top_view.HEIGHT),
    )
    with atomic(evaluation.report) as partial:
        partial.write_text(text, "utf-8", errors="replace")


def _percent(share: float) -> str:
    """It never rounds to none or all."""
    return f"{share:.0%}" if share in (0, 1) or 0.01 <= share <= 0.99 else f"{min(max(share, 0.001), 0.999):.1%}"


def _section(run: RunResult, gallery: Gallery) -> dict[str, Any]:
    """If there are too many layouts to draw, those with a failure come first."""
    cards = list(gallery.cards.items())
    if len(cards) > MOST_CARDS:
        cards = sorted(cards, key=lambda card: all(row["success"] is not False for row in card[1]))[:MOST_CARDS]
    frame = top_view.Frame(scene for (_, scene), _ in cards)
    drawn = [
        {"layout_id": layout_id, "shapes": frame.shapes(scene), "labels": frame.labels(scene), "rows": rows}
        for (layout_id, scene), rows in cards
    ]
    return {"run": run, "cards": drawn, "layouts": len(gallery.cards), "ruler": frame.ruler}


def _write_players(root: Path, run: RunResult) -> dict[str, str]:
    """The page of each recording that gets one, failures first."""
    kept = sorted((row for row in run.episodes if row["recording"]), key=lambda row: row["success"] is not False)
    pages = {}
    with progress.task("Writing players", min(len(kept), MOST_PLAYERS)) as advance:
        for row in kept[:MOST_PLAYERS]:
            page = f"{row['recording']}.html"
            try:
                with opening.open(root / row["recording"]) as recording:
                    export(recording, root / page, overwrite=True)
                pages[row["recording"]] = page
            except SimtakeError as error:
                warn(f"The report cannot play {row['recording']}. {error}")
            advance(1)
    return pages
