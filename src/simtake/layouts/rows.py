"""Attempts as lines of a file. Workers write these out, so that the process with the file has only to number them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from simtake.layouts.jsonl import format_row
from simtake.layouts.settling.trials import Trials


class Row(NamedTuple):
    """An `Attempt` whose layout is text, on either side of its id."""

    candidate: int
    steps: int
    rejection: str | None
    head: str
    tail: str

    def named(self, layout_id: str) -> str:
        """The line, with its newline. The id needs no escaping."""
        return f"{self.head}{layout_id}{self.tail}"


@dataclass(frozen=True)
class Rows:
    """Makes the attempts that it is given the numbers of."""

    trials: Trials
    format: str

    def __call__(self, candidates: Sequence[int]) -> list[Row]:
        rows = []
        for attempt in self.trials(candidates):
            # The id comes before any text of the user's.
            head, _, tail = format_row(attempt.layout, self.format).partition(attempt.layout.layout_id)
            rows.append(Row(attempt.candidate, attempt.steps, attempt.rejection, head, tail))
        return rows
