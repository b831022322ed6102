"""The summary and report of an evaluation that was killed, from the files that it wrote as it went."""

import itertools
import json
from pathlib import Path
from typing import Any

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, MissingFileError, count
from simtake.core.files import PathLike, existing, remove_dead_drafts
from simtake.core.forms import COUNT, FINITE, FLAG, TEXT, Plain, fault_in, one_of
from simtake.evaluation.outputs import SCENE_LOG, TAKES, key_of, locked_scene_log, recording_name, rows_file
from simtake.evaluation.report.page import Gallery, write_report
from simtake.evaluation.results import (
    FORMAT_VERSION,
    KILLED,
    PENDING,
    REPORT_FILE,
    RESULT_FILE,
    Evaluation,
    Row,
    RunResult,
)

_WORDS = Plain("text", lambda value: isinstance(value, str))
_ROW = {
    "rebuild": COUNT,
    "episode_index": COUNT,
    "layout_id": _WORDS,
    "success": FLAG.or_null(),
    "duration_s": FINITE,
    **dict.fromkeys(("failure", "language_instruction", "recording"), _WORDS.or_null()),
}
_RUN = {
    "environment": {"name": _WORDS, "definition": _WORDS},
    "policy_variant": _WORDS,
    "status": one_of("completed", "failed"),
    "error": _WORDS.or_null(),
    "start_timestamp_ns": COUNT,
    "end_timestamp_ns": COUNT,
    "rebuilds": [{"episodes": [_ROW]}],
}
_RESULT = {
    "simtake_format_version": Plain(str(FORMAT_VERSION), lambda version: version == FORMAT_VERSION),
    "experiment_name": TEXT,
    "runs": {"*": _RUN},
}


def evaluation_folders(path: Path) -> list[Path]:
    """`path` if it is an evaluation's folder, or else those in it, oldest first."""
    return [file.parent for pattern in (RESULT_FILE, f"*/{RESULT_FILE}") for file in sorted(path.glob(pattern))]


def lacks_report(folder: Path) -> bool:
    """Whether an evaluation is still running or was killed."""
    return (folder / SCENE_LOG).exists() or not (folder / REPORT_FILE).exists()


def recover(path: PathLike) -> Evaluation:
    """Write the summary and report of an evaluation that was killed. One that has its report is only read.

    No episode is run. Each run that had not ended is `unfinished`, and has the rows of the episodes that had.

    Args:
        path: The evaluation's own folder, named by date and time.

    Raises:
        StateError: The evaluation is still running.
    """
    folder = existing(path)
    if not (folder / RESULT_FILE).is_file():
        raise MissingFileError(f"{folder} is not the folder of an evaluation: it has no {RESULT_FILE}.")
    if not lacks_report(folder):
        return _read_evaluation(folder)
    with locked_scene_log(folder) as log:
        evaluation, scenes, galleries = _read_evaluation(folder), log.read(), dict[str, Gallery]()
        for each in sorted(folder.iterdir()):  # A run that left rows counts, even if the result file lacks it.
            if rows_file(folder, each.name, 0).is_file() and not each.is_symlink():
                evaluation.runs.setdefault(
                    each.name, RunResult(each.name, "unknown", "unknown", "unknown", error=PENDING)
                )
        remove_dead_drafts(folder)
        for name, run in evaluation.runs.items():
            remove_dead_drafts(folder / name / TAKES)
            if run.error == PENDING:
                _gather_rows(folder, run)
            galleries[name] = Gallery()
            for row in run.episodes:
                galleries[name].add(row, scenes.get(key_of(name, row), ()))
        evaluation.save()
        write_report(evaluation, galleries)
        log.remove()
    return evaluation


def _read_evaluation(folder: Path) -> Evaluation:
    file = folder / RESULT_FILE
    try:
        document = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InputError(f"Cannot read {file}: {error}.") from None
    if fault := fault_in(document, _RESULT, "result"):
        raise InputError(f"Cannot read {file}: {fault}.")
    runs = {name: _run_of(name, stored) for name, stored in document["runs"].items()}
    for name, run in runs.items():
        if not TEXT.fits(name) or not (folder / name / TAKES).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"Cannot read {file}: the run {name!r} leads out of its folder.")
        if fault := next(filter(None, (_fault_in_row(name, row) for row in run.episodes)), None):
            raise InputError(f"Cannot read {file}: in the run {name!r}, {fault}.")
    return Evaluation(document["experiment_name"], folder, runs)


def _run_of(name: str, stored: dict[str, Any]) -> RunResult:
    return RunResult(
        name,
        stored["environment"]["name"],
        stored["environment"]["definition"],
        stored["policy_variant"],
        rebuilds=[rebuild["episodes"] for rebuild in stored["rebuilds"]],
        **{key: stored[key] for key in ("status", "error", "start_timestamp_ns", "end_timestamp_ns")},
    )


def _gather_rows(folder: Path, run: RunResult) -> None:
    """Give a run that had not ended the rows that it left. It ends when the last was written."""
    run.error, run.rebuilds = KILLED, []
    files = (rows_file(folder, run.name, rebuild) for rebuild in itertools.count())
    for file in itertools.takewhile(Path.is_file, files):
        rows = [_parse_row(run.name, line) for line in file.read_bytes().splitlines()]
        if lost := rows.count(None):
            warn(f"{file} has {count(lost, 'line')} cut short or damaged, which the results leave out.")
        run.rebuilds.append([row for row in rows if row])
        run.end_timestamp_ns = max(run.start_timestamp_ns, file.stat().st_mtime_ns)


def _parse_row(run: str, line: bytes) -> Row | None:
    try:
        row = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return None if _fault_in_row(run, row) else row


def _fault_in_row(run: str, row: Any) -> str | None:
    """The report writes a page beside each recording, so a row may name only its own."""
    if fault := fault_in(row, _ROW, "a row"):
        return fault
    if row["success"] is False and row["failure"] is None:
        return "a row of a failure has no cause"
    return None if row["recording"] in (None, recording_name(run, row)) else "a row names another's recording"
