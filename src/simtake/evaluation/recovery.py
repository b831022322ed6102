"""The summary and report of an evaluation that was killed, from the files that it wrote as it went."""

import itertools
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, MissingFileError, count
from simtake.core.files import PathLike, existing, remove_dead_drafts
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
from simtake.store.json_types import Count, Finite, Flag, Text, checked_as, is_text, must_be, parse

_AnyText = Annotated[str, must_be("text", lambda value: isinstance(value, str))]


@dataclass
class _StoredRow:
    """The keys of a row that the summary and the report read."""

    rebuild: Count
    episode_index: Count
    layout_id: _AnyText
    success: Flag | None
    duration_s: Finite
    failure: _AnyText | None
    language_instruction: _AnyText | None
    recording: _AnyText | None


@dataclass
class _StoredRebuild:
    episodes: list[Annotated[Row, checked_as(_StoredRow)]]


@dataclass
class _StoredEnvironment:
    name: _AnyText
    definition: _AnyText


@dataclass
class _StoredRun:
    environment: _StoredEnvironment
    policy_variant: _AnyText
    status: Literal["completed", "failed"]
    error: _AnyText | None
    start_timestamp_ns: Count
    end_timestamp_ns: Count
    rebuilds: list[_StoredRebuild]


@dataclass
class _StoredResult:
    simtake_format_version: Annotated[int, must_be(str(FORMAT_VERSION), lambda version: version == FORMAT_VERSION)]
    experiment_name: Text
    runs: dict[str, _StoredRun]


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
    result = parse(_StoredResult, document, "result", file)
    runs = {name: _run_of(name, stored) for name, stored in result.runs.items()}
    for name, run in runs.items():
        if not is_text(name) or not (folder / name / TAKES).resolve().is_relative_to(folder.resolve()):
            raise InputError(f"Cannot read {file}: the run {name!r} leads out of its folder.")
        if fault := next(filter(None, (_fault_in_row(name, row) for row in run.episodes)), None):
            raise InputError(f"Cannot read {file}: in the run {name!r}, {fault}.")
    return Evaluation(result.experiment_name, folder, runs)


def _run_of(name: str, stored: _StoredRun) -> RunResult:
    return RunResult(
        name,
        stored.environment.name,
        stored.environment.definition,
        stored.policy_variant,
        rebuilds=[rebuild.episodes for rebuild in stored.rebuilds],
        **{key: getattr(stored, key) for key in ("status", "error", "start_timestamp_ns", "end_timestamp_ns")},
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
        parse(_StoredRow, row := json.loads(line), "a row")
    except (ValueError, RecursionError):
        return None
    return None if _fault_in_row(run, row) else row


def _fault_in_row(run: str, row: Any) -> str | None:
    """The report writes a page beside each recording, so a row may name only its own."""
    if row["success"] is False and row["failure"] is None:
        return "a row of a failure has no cause"
    return None if row["recording"] in (None, recording_name(run, row)) else "a row names another's recording"
