from json import dumps
from pathlib import Path
from typing import Any

from simtake.cli.console import say, shown
from simtake.cli.options import AS_STORED, Flag, ReadFlags
from simtake.core.errors import count, listing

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
        print(dumps(facts, indent=2))
    else:
        _print(facts)


def _print(facts: dict[str, Any]) -> None:
    episodes = facts["episodes"]
    say(f"{shown(Path(facts['path']))}: {facts['format']}, {count(len(episodes), 'episode')}")
    rows = {
        "stage": facts["stage"] and shown(Path(facts["stage"])),
        "rate": facts["fps"] and f"{facts['fps']:g} fps",
        **{
            name: facts[name] and f"{len(facts[name]):,}: {listing(facts[name], 4)}"
            for name in ("bodies", "joints", "channels", "properties")
        },
        "metadata": facts["metadata"] and dumps(facts["metadata"], ensure_ascii=False),
    }
    for name, text in rows.items():
        if text:
            say(f"  {name:<12}{text}")
    with_envs = any(episode["env"] is not None for episode in episodes)
    if episodes:
        say(f"\n  episode{'    env' * with_envs}   frames   seconds  events  outcome")
    for episode in episodes[:_MOST_EPISODES]:
        outcome = {True: "success", False: "failure", None: "-"}[episode["success"]]
        env = f"{episode['env']!s:>7}" * with_envs
        sizes = f" {episode['frames']:>8,} {episode['duration']:>9.3f} {episode['events']:>7,}"
        say(f"  {episode['episode']:>7}{env}{sizes}  {outcome if episode['complete'] else 'cut short'}")
    if more := episodes[_MOST_EPISODES:]:
        say(f"  and {len(more):,} more; --json lists them all")
    if facts["warnings"]:
        say()
    for message in facts["warnings"][:_MOST_EPISODES]:
        say(f"warning: {message}")
    if more := facts["warnings"][_MOST_EPISODES:]:
        say(f"and {len(more):,} more warnings; --json lists them all")
