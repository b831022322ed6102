"""`simtake info`, `episodes`, `merge` and `recover`: looking into recordings, and looking after them."""

from json import dumps
from pathlib import Path
from typing import Any

import simtake
from simtake.cli import console
from simtake.cli.evaluate import print_summary
from simtake.cli.options import AS_STORED, CONFINED, AccessFlags, Flag, ReadFlags, numbers
from simtake.core.errors import InputError, MissingFileError, StateError, count, listing

_MOST_EPISODES = 20


def info(path: Path, /, *, reading: ReadFlags = AS_STORED, json: Flag = False) -> None:
    """Say what a recording holds, and what is wrong with it.

    Args:
        path: A recording folder, an HDF5 session, a file of demonstrations or a USD file.
        json: Print everything as JSON.
    """
    from simtake.formats.description import describe
    from simtake.formats.opening import open_unshown

    with open_unshown(path, **reading.options()) as recording:
        facts = describe(recording)
    if json:
        console.print_json(facts)
    else:
        _print_info(facts)


def _print_info(facts: dict[str, Any]) -> None:
    episodes = facts["episodes"]
    console.say(f"{console.shown(Path(facts['path']))}: {facts['format']}, {count(len(episodes), 'episode')}")
    rows = {
        "stage": facts["stage"] and console.shown(Path(facts["stage"])),
        "rate": facts["fps"] and f"{facts['fps']:g} fps",
        **{
            name: facts[name] and f"{len(facts[name]):,}: {listing(facts[name], 4)}"
            for name in ("bodies", "joints", "channels", "properties")
        },
        "metadata": facts["metadata"] and dumps(facts["metadata"], ensure_ascii=False),
    }
    for name, text in rows.items():
        if text:
            console.say(f"  {name:<12}{text}")
    with_envs = any(episode["env"] is not None for episode in episodes)
    if episodes:
        console.say(f"\n  episode{'    env' if with_envs else ''}   frames   seconds  events  outcome")
    for episode in episodes[:_MOST_EPISODES]:
        outcome = {True: "success", False: "failure", None: "-"}[episode["success"]]
        env = f"{episode['env']!s:>7}" if with_envs else ""
        sizes = f" {episode['frames']:>8,} {episode['duration']:>9.3f} {episode['events']:>7,}"
        console.say(f"  {episode['episode']:>7}{env}{sizes}  {outcome if episode['complete'] else 'cut short'}")
    if more := episodes[_MOST_EPISODES:]:
        console.say(f"  and {len(more):,} more; --json lists them all")
    if facts["warnings"]:
        console.say()
    for message in facts["warnings"][:_MOST_EPISODES]:
        console.say(f"warning: {message}")
    if more := facts["warnings"][_MOST_EPISODES:]:
        console.say(f"and {len(more):,} more warnings; --json lists them all")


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
        simtake.edit_episodes(path, _episode_numbers(episode), reset=reset, **changes)
    rows = list_episodes(path)
    if episode is not None and (chosen := _episode_numbers(episode)) is not None:
        if missing := set(chosen) - set(range(len(rows))):
            raise InputError(f"{path} has no episode {min(missing)}: it holds {len(rows)}, counted from 0.")
        rows = [rows[number] for number in chosen]
    if json:
        console.print_json(rows)
    else:
        _print_episodes(rows)


def _episode_numbers(episode: str) -> list[int] | None:
    return None if episode.lower() == "all" else numbers(episode, "--episode")


def _print_episodes(rows: list[dict[str, Any]]) -> None:
    console.say(f"episode   frames   seconds  {'outcome':<11}{'changes':<26}task")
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
        console.say(f"{sizes}  {outcome:<11}{changes:<26}{row['task'] or '-'}")


def merge(
    out: Path,
    sources: list[Path],
    /,
    *,
    stage: Path | None = None,
    no_usd: Flag = False,
    force: Flag = False,
    allowing: AccessFlags = CONFINED,
) -> None:
    """Join recordings of one scene into one.

    Args:
        out: A new recording folder, or a file that ends in .hdf5.
        sources: Recording folders, HDF5 sessions or USD files, in order.
        stage: The USD scene, for sources that lack one.
        no_usd: Do not bake the USD animations.
        force: Replace a recording that is there already.
    """
    warnings = simtake.merge(out, sources, stage=stage, usd=not no_usd, overwrite=force, allow_outside=allowing.allowed)
    for message in dict.fromkeys(warnings):
        console.warning(message)
    with simtake.open(out) as recording:
        console.say(f"Wrote {out}: {count(len(recording), 'episode')}.")


def recover(folder: Path, /) -> None:
    """Finish a recording whose process was killed, or write a killed evaluation's report. Others are left as they are.

    Args:
        folder: The recording's folder, the evaluation's, or an evaluation's `--output-base-dir`.
    """
    try:
        result = simtake.recover(folder)
    except MissingFileError:
        if _recover_evaluations(folder):
            return
        raise
    for message in result.warnings:
        console.warning(message)
    holds = f"{count(len(result.frames), 'episode')}, {count(sum(result.frames), 'frame')}"
    if not result.recovered:
        console.say(f"{folder} is finished already ({holds}). Nothing was changed.")
        return
    console.say(f"Recovered {folder}: {holds}.")
    for number in result.cut_short[:8]:
        console.say(f"Episode {number} was cut short; {count(result.frames[number], 'frame')} of it survived.")
    if more := result.cut_short[8:]:
        console.say(f"So were {len(more):,} more; `simtake info` lists them.")


def _recover_evaluations(path: Path) -> bool:
    """Report on each that was killed, or else on the latest. Returns whether there is any evaluation."""
    from simtake.evaluation import outputs

    folders = outputs.evaluation_folders(path)
    lacking = list(filter(outputs.lacks_report, folders))
    for folder in lacking or folders[-1:]:
        try:
            result = outputs.recover(folder)
        except StateError as error:
            if len(lacking) == 1:
                raise
            console.warning(str(error))
            continue
        console.say(f"Wrote the report of {folder}." if lacking else f"{folder} has its report. Nothing was changed.")
        if unfinished := sum(run.unfinished for run in result.runs.values()):
            console.say(f"It is unfinished: {unfinished} of {count(len(result.runs), 'run')} did not reach the end.")
        print_summary(result)
    return bool(folders)
