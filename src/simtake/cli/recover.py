from pathlib import Path

import simtake
from simtake.cli import console
from simtake.core.errors import count


def recover(folder: Path, /) -> None:
    """Finish a recording whose process was killed. A finished one is left as it is.

    Args:
        folder: The recording's folder.
    """
    result = simtake.recover(folder)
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
