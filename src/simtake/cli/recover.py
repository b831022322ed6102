from pathlib import Path

import simtake
from simtake.cli import console
from simtake.cli.evaluate import print_summary
from simtake.core.errors import MissingFileError, StateError, count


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
    from simtake.evaluation import recovery

    folders = recovery.evaluation_folders(path)
    lacking = list(filter(recovery.lacks_report, folders))
    for folder in lacking or folders[-1:]:
        try:
            result = recovery.recover(folder)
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
