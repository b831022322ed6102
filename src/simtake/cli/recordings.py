"""`simtake info`, `episodes`, `merge` and `recover`: looking into recordings, and looking after them."""

import sys
from json import dumps
from pathlib import Path
from typing import Any

import simtake
from simtake.cli import console
from simtake.cli.episode_list import UNFILTERED, FilterFlags, SortKey, print_rows, read_rows, sorted_rows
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


def _print_binding(binding: dict[str, Any]) -> None:
    """What of a log was bound to what, in full. Joints that have their columns' names are only counted."""
    joints, bodies = binding["joints"], binding["bodies"]
    pairs = {joint: column for joint, column in joints.items() if joint != column}
    if binding["model"] or pairs:
        console.say(f"\n  {count(len(joints), 'joint')} bound {binding['rule']}")
    pairs |= bodies if len(bodies) <= _MOST_EPISODES else {f"{len(bodies):,} bodies": "their logged poses"}
    for bound, source in pairs.items():
        console.say(f"    {bound:<{max(map(len, pairs))}}  <- {source}")
    for key, title in (("unbound_joints", "joints without a column"), ("unbound_columns", "columns left as channels")):
        if binding[key]:
            console.say(f"  {title}: {listing(binding[key], _MOST_EPISODES)}")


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
    if binding := facts.get("binding"):
        _print_binding(binding)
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
    filters: FilterFlags = UNFILTERED,
    sort: SortKey | None = None,
    reverse: Flag = False,
    success: Flag = False,
    failure: Flag = False,
    unknown: Flag = False,
    task: str | None = None,
    start: float | None = None,
    end: float | None = None,
    drop: Flag = False,
    restore: Flag = False,
    reset: Flag = False,
    reading: ReadFlags = AS_STORED,
    json: Flag = False,
) -> None:
    """List, sort and filter episodes, or mark, trim and drop them. Changes can be undone, and exports honour them.

    Args:
        path: A recording folder or an HDF5 session. Logs, demonstrations and USD files can only be listed.
        episode: Which to list or change, counted from 0: such as 3, or 0,4-7, or all. Filters narrow that down.
        sort: Order the list by this, from the least. Episodes that have none come last.
        reverse: Turn the order round.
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
    outcomes = [name for name, given in {"success": success, "failure": failure, "unknown": unknown}.items() if given]
    if len(outcomes) > 1 or (drop and restore):
        raise InputError("Give only one of --success, --failure and --unknown, and only one of --drop and --restore.")
    changes: dict[str, Any] = {"task": task, "start": start, "end": end, "dropped": drop if drop or restore else None}
    changes["outcome"] = next(iter(outcomes), None)
    is_changing = reset or any(value is not None for value in changes.values())
    if is_changing and episode is None and filters == UNFILTERED:
        raise InputError(
            "Say which episodes to change: --episode 0,4-7, --episode all, or a filter such as --flag any."
        )
    chosen = None if episode is None or episode.lower() == "all" else list(dict.fromkeys(numbers(episode, "--episode")))
    rows = filters.matching(every := read_rows(path, chosen, must_be_session=is_changing, **reading.options()))
    note = f"{len(rows):,} of {count(len(every), 'episode')} match." if filters != UNFILTERED else ""
    if is_changing and rows:
        simtake.edit_episodes(path, chosen := [row["episode"] for row in rows], reset=reset, **changes)
        before, rows = rows, read_rows(path, chosen)
        changed = sum(old["edits"] != new["edits"] for old, new in zip(before, rows, strict=True))
        note = f"Changed {count(changed, 'episode')}."
        note += f" {len(rows) - changed:,} needed no change." if changed < len(rows) else ""
    elif is_changing:
        note = "No episode matches, so nothing was changed."
    rows = sorted_rows(rows, sort, reverse)
    if json:
        console.print_json(rows)
    else:
        print_rows(rows)
    if note:
        print(note, file=sys.stderr if json else sys.stdout)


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
