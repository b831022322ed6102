"""The episodes that the page lists, dropped ones too."""

import os
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import accumulate
from typing import Any

from simtake.core.errors import InputError, SimtakeError, warn
from simtake.core.files import PathLike
from simtake.core.take import Recording, Take
from simtake.formats import folder as layout
from simtake.formats import opening
from simtake.formats.demonstrations.files import ORIGIN
from simtake.formats.session.takes import SessionRecording
from simtake.web.session import FollowedSession

Source = PathLike | Take | Sequence[Take]

_MOST_TOGETHER = 1024
"""Episodes of a session that are shown side by side. Many more would take minutes to appear, and could not play."""


class Library:
    """Takes by their place in the list. It closes only what it opened itself.

    Attributes:
        takes: All of them.
        kept: Those that are not dropped, as `simtake.open` gives them.
        path: The file or folder that they come from, if any.
        session: Their session, if they have one and so can be marked.
        version: Counts the changes that `refresh` has found.
    """

    def __init__(self, source: Source, stage: PathLike | None = None, **reading: Any) -> None:
        self.session: FollowedSession | None = None
        self.version = 0

        def reopen(path: PathLike) -> Recording:
            return opening.open_confined(path, stage=stage, **reading)

        with ExitStack() as opened:
            if isinstance(source, str | os.PathLike):
                source = opened.enter_context(reopen(source))
                if isinstance(source, SessionRecording):
                    self.session = FollowedSession(source, reopen)
                    opened.close()
                    opened.callback(self.session.close)
            elif stage is not None or reading:
                raise InputError(
                    f"{next(iter(reading), 'stage')} is for opening files, and these takes are open already. "
                    "Pass it to simtake.open."
                )
            self._show(_checked(source))
            self.close = opened.pop_all().close

    def refresh(self) -> None:
        """Catch up with what any process has done to the session."""
        if self.session and self.session.refresh():
            self._show(self.kept)
            self.version += 1

    def _show(self, takes: Sequence[Take]) -> None:
        self.takes, self.kept = (self.session.takes, self.session.kept) if self.session else (takes, takes)
        recording = self.kept if isinstance(self.kept, Recording) else None
        self.path = recording.path if recording is not None else None
        self.format = recording.format if recording is not None else "In memory"
        self.metadata = recording.metadata if recording is not None else {}
        self.warnings = list(recording.warnings) if recording is not None else []
        self.warnings += self.session.problems if self.session else []

    @property
    def title(self) -> str:
        if self.path is None:
            return "takes in memory"
        return self.path.parent.name if self.path.name in (layout.SESSION, layout.JOURNAL) else self.path.name

    @property
    def layout_facts(self) -> dict[str, Any] | None:
        """What the page needs to list layouts, if these takes are layouts."""
        return None

    @property
    def camera(self) -> list[list[float]] | None:
        """Where the page looks from at first, and at which point, if the takes say."""
        has_view = self.format.endswith("demonstrations") and len(self.takes) > 0
        return self.takes[0].provenance[ORIGIN]["camera"] if has_view else None

    def is_dropped(self, place: int) -> bool:
        return bool(self.session and self.session.edit(place).dropped)

    def kept_places(self) -> list[int]:
        return [place for place in range(len(self.takes)) if not self.is_dropped(place)]

    def stamp(self, place: int) -> Hashable:
        """Changes whenever the take at a place does, in more than its outcome or being dropped."""
        session = self.session
        return place, session and (session.readings, replace(session.edit(place), outcome=None, dropped=False))

    @property
    def is_crowded(self) -> bool:
        """Whether `together` may leave environments out."""
        return self.session is not None and len(self.takes) > _MOST_TOGETHER

    def together(self) -> list[Take]:
        """The takes to show side by side, which are neither dropped nor empty. Warns if that is not all."""
        places = self.kept_places()
        if self.is_crowded and isinstance(self.takes, Recording):
            envs = self.takes.envs()
            counts = Counter(envs[place] or 0 for place in places)
            totals = zip(sorted(counts), accumulate(counts[env] for env in sorted(counts)), strict=True)
            shown = {env for place, (env, total) in enumerate(totals) if total <= _MOST_TOGETHER or not place}
            places = [place for place in places if (envs[place] or 0) in shown]
            if len(shown) < len(counts):
                warn(
                    f"Only the first {len(shown):,} of {len(counts):,} environments are shown side by side. "
                    "For others, choose an episode, or use `simtake export --envs`."
                )
        return [take for take in map(self.takes.__getitem__, places) if len(take.times)]

    def row(self, place: int) -> dict[str, Any]:
        """One line of the list. An episode that cannot be read has one too, and says why when it is chosen."""
        row: dict[str, Any] = {"place": place, "number": place, "dropped": self.is_dropped(place)}
        row |= {"key": self.session.key(place)} if self.session else {}
        try:
            take = self.takes[place]
        except SimtakeError:
            return row | {"unreadable": True}
        return row | {
            "number": place if take.number is None else take.number,
            "frames": len(take.times),
            "duration": take.duration,
            "success": None if take.success is None else bool(take.success),
            "complete": take.complete,
            "env": take.env,
        }


def _checked(source: object) -> Sequence[Take]:
    if isinstance(source, Take):
        return [source]
    if isinstance(source, Recording):
        return source
    if isinstance(source, Sequence) and source and all(isinstance(take, Take) for take in source):
        return list(source)
    raise InputError(f"The studio needs a path, a recording, a take or a list of takes, not {source!r}.")
