"""`simtake contacts`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import simtake
from simtake.cli import console
from simtake.cli.options import CONFINED, AccessFlags, Flag
from simtake.core.errors import InputError, count

if TYPE_CHECKING:
    from simtake.resimulation.contacts import ContactSpan

_MOST_SPANS = 200


def contacts(
    path: Path,
    /,
    *,
    body: str | None = None,
    episode: int | None = None,
    start: float | None = None,
    end: float | None = None,
    access: AccessFlags = CONFINED,
    json: Flag = False,
) -> None:
    """Say what touched what in a MuJoCo recording, when and how hard. It is simulated again, so no step is missed.

    Args:
        path: A recording folder.
        body: Only this body's contacts.
        episode: Only this one, counted from 0.
        start: Seconds from each episode's beginning.
        end: Seconds from each episode's beginning.
        json: Print everything as JSON.
    """
    from simtake.formats.opening import open_unshown

    rows = []
    with open_unshown(path, allow_outside=access.allowed) as recording:
        if not len(recording):
            raise InputError(f"{path} has no episodes.")
        for place in range(len(recording)) if episode is None else [recording.place_of(episode)]:
            take = recording[place]
            is_over = episode is None and (start or 0) > take.duration and len(recording) > 1
            spans = [] if is_over else simtake.contacts(take, body, start=start, end=end)
            number = place if take.number is None else take.number
            if json:
                rows += [{"episode": number, **asdict(span)} for span in spans]
            else:
                _print_spans(number, spans)
    if json:
        console.print_json(rows)


def _print_spans(episode: int, spans: "list[ContactSpan]") -> None:
    console.say(f"Episode {episode}: {count(len(spans), 'contact') if spans else 'no contacts'}")
    if spans:
        width = max(4, *(len(span.body) for span in spans[:_MOST_SPANS]))
        console.say(f"  {'start s':>9} {'end s':>9} {'peak N':>9}  {'body':<{width}}  touches")
    for span in spans[:_MOST_SPANS]:
        numbers = f"{span.start:>9.4f} {span.end:>9.4f} {span.peak_force:>9.4g}"
        console.say(f"  {numbers}  {span.body:<{width}}  {span.partner}")
    if len(spans) > _MOST_SPANS:
        console.say(f"  and {len(spans) - _MOST_SPANS:,} more; --body, --start and --end choose, and --json lists all")
