"""The list that `simtake episodes` prints: reading, filtering and sorting its rows."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from simtake.cli import console
from simtake.cli.options import numbers
from simtake.core.errors import InputError

Row = dict[str, Any]
SortKey = Literal["return", "duration", "outcome", "task", "env", "flag"]
_FlagName = Literal["any", "none", "diverged", "cut-short", "never-moved", "jump", "unreadable"]
_OUTCOMES = {True: "success", False: "failure", None: "unknown"}
_ROUNDING = 1e-9
"""Durations and returns are long sums, so a bound is met within this."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class FilterFlags:
    """Which episodes to list or change. An episode must pass every filter that is given.

    Attributes:
        min_return: Only episodes with at least this return.
        max_return: Only episodes with at most this return.
        min_duration: Only episodes of at least so many seconds.
        max_duration: Only episodes of at most so many seconds.
        outcome: Only episodes with this outcome.
        with_task: Only episodes with this task, in which * stands for any text.
        envs: Only episodes of these environments, such as 0,4-7.
        flag: Only episodes with this flag. If it is repeated, with any of them.
    """

    min_return: float | None = None
    max_return: float | None = None
    min_duration: float | None = None
    max_duration: float | None = None
    outcome: Literal["success", "failure", "unknown"] | None = None
    with_task: str | None = None
    envs: str | None = None
    flag: Annotated[list[_FlagName] | None, Parameter(negative=())] = None

    def matching(self, rows: list[Row]) -> list[Row]:
        """An episode without a return passes no bound on it."""
        for key, bound, passes, slack in (
            ("return", self.min_return, operator.ge, -_ROUNDING),
            ("return", self.max_return, operator.le, _ROUNDING),
            ("duration", self.min_duration, operator.ge, -_ROUNDING),
            ("duration", self.max_duration, operator.le, _ROUNDING),
        ):
            if bound is not None:
                rows = [row for row in rows if row[key] is not None and passes(row[key], bound + slack)]
        if self.outcome is not None:
            rows = [row for row in rows if _OUTCOMES[row["success"]] == self.outcome]
        if self.with_task is not None:
            pattern = self.with_task.replace("[", "[[]").replace("?", "[?]")
            rows = [row for row in rows if row["task"] is not None and fnmatchcase(str(row["task"]), pattern)]
        if self.envs is not None:
            envs = set(numbers(self.envs, "--envs"))
            rows = [row for row in rows if row["env"] in envs]
        if self.flag is not None:
            rows = [row for row in rows if {*row["flags"], "any" if row["flags"] else "none"} & {*self.flag}]
        return rows


UNFILTERED = FilterFlags()


def read_rows(path: Path, chosen: list[int] | None, must_be_session: bool = False, **options: Any) -> list[Row]:
    """The episodes with these numbers, or all. `options` are those of `simtake.open`."""
    from simtake.core.review import episode_facts, reviewed
    from simtake.formats.opening import open_unshown
    from simtake.formats.registry import READERS, reader_of
    from simtake.store.curation import list_episodes

    if (reader := reader_of(path)) is READERS[-1]:
        if options:
            flag = next(iter(options)).replace("_", "-")
            raise InputError(f"--{flag} has no use in listing the episodes of {path}, which is a session.")
        return list_episodes(path, chosen)
    if must_be_session:
        raise InputError(f"{path} holds {reader.holds}, which cannot be changed. Export it to a session first.")
    with open_unshown(path, **options) as recording:
        task, rows = recording.metadata.get("task"), []
        for place in range(len(recording)) if chosen is None else map(recording.place_of, chosen):
            number = place if (take := recording[place]).number is None else take.number
            rows.append({"episode": number, **episode_facts(reviewed(take), task), "edits": {}})
        return rows


def sorted_rows(rows: list[Row], key: SortKey | None, reverse: bool) -> list[Row]:
    """Rows that have no such value come last, in either direction."""
    if key is None:
        return rows[::-1] if reverse else rows
    values: dict[str, Callable[[Row], Any]] = {
        "outcome": lambda row: row["success"],
        "task": lambda row: None if row["task"] is None else str(row["task"]),
        "flag": lambda row: row["flags"] or None,
    }
    value = values.get(key, operator.itemgetter(key))
    known = sorted((row for row in rows if value(row) is not None), key=value, reverse=reverse)
    return known + [row for row in rows if value(row) is None]


def print_rows(rows: list[Row]) -> None:
    """Each column is as wide as it needs. That of environments is left out if there are none."""
    columns: dict[str, Callable[[Row], str]] = {
        "episode": lambda row: str(row["episode"]),
        "env": lambda row: "" if row["env"] is None else str(row["env"]),
        "frames": lambda row: f"{row['frames']:,}",
        "seconds": lambda row: f"{row['duration']:.3f}",
        "return": lambda row: "" if row["return"] is None else f"{row['return']:.6g}",
        "outcome": lambda row: "" if row["success"] is None else _OUTCOMES[row["success"]],
        "flags": _flags,
        "changes": _changes,
        "task": lambda row: str(row["task"] or ""),
    }
    if all(row["env"] is None for row in rows):
        del columns["env"]
    lines = [list(columns), *([cell(row) or "-" for cell in columns.values()] for row in rows)]
    widths, numeric = [max(map(len, column)) for column in zip(*lines, strict=True)], list(columns).index("outcome")
    for line in lines:
        cells = [(text.rjust if n < numeric else text.ljust)(widths[n]) for n, text in enumerate(line)]
        console.say("  ".join(cells).rstrip())


def _flags(row: Row) -> str:
    def text(flag: str) -> str:
        if flag != "jump":
            return flag.replace("-", " ")
        jump = row["jump"]
        name = jump["name"].rpartition("/")[2] if jump["kind"] == "body" else f"joint {jump['name']}"
        return f"jump at {jump['time']:.3f} s ({name}, {jump['size']:.3g} {jump['unit']})"

    return ", ".join(map(text, row["flags"]))


def _changes(row: Row) -> str:
    edits = row["edits"]
    notes = {"dropped": "dropped" in edits, "trimmed": "start" in edits or "end" in edits, "marked": "outcome" in edits}
    return ", ".join(note for note, made in notes.items() if made)
