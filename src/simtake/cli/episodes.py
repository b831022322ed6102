from json import dumps
from pathlib import Path
from typing import Any

import simtake
from simtake.cli.console import say
from simtake.cli.options import Flag, numbers
from simtake.core.errors import InputError


def episodes(
    path: Path,
    /,
    *,
    episode: str | None = None,
    success: Flag = False,
    failure: Flag = False,
    unknown: Flag = False,
    task: str | None = None,
    start: float | None = None,
    end: float | None = None,
    drop: Flag = False,
    restore: Flag = False,
    reset: Flag = False,
    json: Flag = False,
) -> None:
    """List episodes, or mark, trim and drop them. Every change can be undone, and every export honours it.

    Args:
        path: A recording folder or an HDF5 session.
        episode: Which to change, counted from 0: such as 3, or 0,4-7, or all.
        success: Mark them as successes.
        failure: Mark them as failures.
        unknown: Mark their outcome as unknown.
        task: Set the text of their task.
        start: Keep the frames from this many seconds into the episode as it was recorded.
        end: Keep the frames until this many seconds into it.
        drop: Leave them out.
        restore: Bring dropped ones back.
        reset: Undo every change to them.
        json: Print the list as JSON.
    """
    from simtake.store.curation import list_episodes

    outcomes = [name for name, given in {"success": success, "failure": failure, "unknown": unknown}.items() if given]
    if len(outcomes) > 1 or (drop and restore):
        raise InputError("Give only one of --success, --failure and --unknown, and only one of --drop and --restore.")
    changes: dict[str, Any] = {"task": task, "start": start, "end": end, "dropped": drop if drop or restore else None}
    changes["outcome"] = next(iter(outcomes), None)
    if reset or any(value is not None for value in changes.values()):
        if episode is None:
            raise InputError("Say which episodes to change: --episode 3, --episode 0,4-7 or --episode all.")
        simtake.edit_episodes(path, _chosen(episode), reset=reset, **changes)
    rows = list_episodes(path)
    if episode is not None and (chosen := _chosen(episode)) is not None:
        if missing := set(chosen) - set(range(len(rows))):
            raise InputError(f"{path} has no episode {min(missing)}: it holds {len(rows)}, counted from 0.")
        rows = [rows[number] for number in chosen]
    if json:
        print(dumps(rows, indent=2))
    else:
        _print(rows)


def _chosen(episode: str) -> list[int] | None:
    return None if episode.lower() == "all" else numbers(episode, "--episode")


def _print(rows: list[dict[str, Any]]) -> None:
    say(f"episode   frames   seconds  {'outcome':<11}{'changes':<26}task")
    for row in rows:
        edits = row["edits"]
        outcome = {True: "success", False: "failure", None: "-" if row["complete"] else "cut short"}[row["success"]]
        notes = {
            "dropped": "dropped" in edits,
            "trimmed": "start" in edits or "end" in edits,
            "marked": "outcome" in edits,
        }
        changes = ", ".join(note for note, made in notes.items() if made) or "-"
        sizes = f"{row['episode']:>7} {row['frames']:>8,} {row['duration']:>9.3f}"
        say(f"{sizes}  {outcome:<11}{changes:<26}{row['task'] or '-'}")
