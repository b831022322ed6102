"""The files of a run of the recorder. Rows are appended as they are made, so a killed run can be continued."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from io import FileIO
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, OutputExistsError, StateError
from simtake.core.files import replacing, settle, writing
from simtake.core.locks import is_locked, try_lock
from simtake.layouts.config import RecordingJob
from simtake.layouts.jsonl import format_row, load_layouts, rejected_path, write_layouts
from simtake.layouts.layout import Layout
from simtake.layouts.settling.trials import Trials

_SAME = {"seed": "another seed", "assets": "other assets", "rules": "other relations or starting poses"}
_FORCE = "or pass overwrite=True (--force)"
_KEPT = "What was accepted so far is kept: run it again with resume=true."


class AttemptLine(NamedTuple):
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
class AttemptLines:
    """Makes attempts as lines of text. Workers do that, so that the process with the file has only to number them."""

    trials: Trials
    format: str

    def __call__(self, candidates: Sequence[int]) -> list[AttemptLine]:
        rows = []
        for attempt in self.trials(candidates):
            # The id comes before any text of the user's.
            head, _, tail = format_row(attempt.layout, self.format).partition(attempt.layout.layout_id)
            rows.append(AttemptLine(attempt.candidate, attempt.steps, attempt.rejection, head, tail))
        return rows


def unfinished_path(path: Path) -> Path:
    """Where the rows of a file are until its run ends."""
    return path.with_name(f"{path.stem}.unfinished.jsonl")


def refuse_taken(job: RecordingJob) -> None:
    """Stop before a run would replace another's layouts unasked."""
    output, unfinished = job.output, unfinished_path(job.output)
    settle(output)
    if os.path.isdir(output):  # noqa: PTH112 - unlike Path.is_dir, it never raises.
        raise OutputExistsError(f"{output} is a folder. Name a file to make, such as {output / 'layouts.jsonl'}.")
    if is_locked(unfinished):
        raise StateError(f"Another run is writing {output}. Wait for it, or choose another name.")
    if job.resume or job.overwrite:
        return
    if os.path.lexists(output):
        raise OutputExistsError(f"{output} exists already. Choose another name, add to it with resume=true, {_FORCE}.")
    if os.path.lexists(unfinished):
        raise OutputExistsError(f"{unfinished} holds a run that did not end. Go on with resume=true, {_FORCE}.")


class Output:
    """Accepted layouts and rejected candidates, on their way to their two files."""

    def __init__(self, files: Sequence[BinaryIO], accepted: int, next_candidate: int) -> None:
        self._files = files
        self.accepted = accepted
        self.next_candidate = next_candidate
        """The first attempt that had no row when the files were opened."""
        self.replaced = True
        """At the end, False if an earlier output was kept instead."""

    def add(self, rows: Sequence[tuple[str, AttemptLine]]) -> None:
        """Append some attempts, in order, each under its id."""
        # Rejections go first: resuming drops those that are ahead, but would not look for any that are behind.
        for file, rejected in ((self._files[1], True), (self._files[0], False)):
            lines = (row.named(name) for name, row in rows if (row.rejection is not None) == rejected)
            file.write("".join(lines).encode())
            file.flush()
        self.accepted += sum(row.rejection is None for _, row in rows)


@contextmanager
def open_output(job: RecordingJob, provenance: Mapping[str, Any]) -> Iterator[Output]:
    """The files get their names when the block ends well. A file that would be empty is not made.

    A run that falls short does not replace another's layouts. Its rows stay where they are, to be resumed.
    """
    refuse_taken(job)
    output, resume = job.output, job.resume
    finals = [output, rejected_path(output)]
    drafts = [unfinished_path(final) for final in finals]
    with writing(output):
        output.parent.mkdir(parents=True, exist_ok=True)
        sources = _rows_so_far(finals, drafts) if resume else []
        accepted, next_candidate = _continued(sources, drafts, job.format, provenance) if resume else (0, 0)
    with writing(output, _KEPT):
        try:
            with ExitStack() as stack:
                files = [stack.enter_context(draft.open("ab" if resume else "wb")) for draft in drafts]
                try_lock(stack.enter_context(FileIO(drafts[0])))
                yield (rows := Output(files, accepted, next_candidate))
                for file in files:
                    os.fsync(file.fileno())
        except KeyboardInterrupt as stop:
            stop.add_note(_KEPT)
            raise
        finally:
            for draft in drafts:
                if draft.exists() and not draft.stat().st_size:
                    draft.unlink()
        if rows.accepted < job.min_layouts and output.exists():
            rows.replaced = resume and rows.accepted >= len(output.read_bytes().splitlines())
        with replacing(output) as change:
            for draft, final in zip(reversed(drafts), reversed(finals), strict=True) if rows.replaced else ():
                if draft.exists():
                    change.move(draft, final)
                else:
                    change.remove(final)


def _continued(sources: list[Path], drafts: list[Path], format: str, provenance: Mapping[str, Any]) -> tuple[int, int]:
    """Start the unfinished files from what is there. The number of layouts, and the first attempt without a row."""
    kept, refused = (load_layouts(file) if file.exists() and file.stat().st_size else [] for file in sources)
    for layout in (*kept, *refused):
        _require_same_run(sources[0], layout, provenance)
    known = {layout.provenance["candidate"] for layout in refused}
    after_last = max((layout.provenance["candidate"] + 1 for layout in kept), default=0)
    next_candidate = next(candidate for candidate in count(after_last) if candidate not in known)
    refused = [layout for layout in refused if layout.provenance["candidate"] < next_candidate]
    for draft, layouts in zip(reversed(drafts), (refused, kept), strict=True):  # The layouts say that both are there.
        if layouts:
            write_layouts(draft, layouts, format, overwrite=True)
        else:
            draft.unlink(missing_ok=True)
    return len(kept), next_candidate


def _rows_so_far(finals: list[Path], drafts: list[Path]) -> list[Path]:
    """The files of the run to go on with: one that did not end, unless it accepted nothing and another did."""
    for draft in filter(Path.exists, drafts):
        os.truncate(draft, draft.read_bytes().rfind(b"\n") + 1)  # A kill may have cut the last row short.
    begun = [draft.exists() and draft.stat().st_size > 0 for draft in drafts]
    return drafts if begun[0] or (begun[1] and not finals[0].exists()) else finals


def _require_same_run(output: Path, layout: Layout, provenance: Mapping[str, Any]) -> None:
    made = layout.provenance
    if type(made.get("candidate")) is not int:
        raise InputError(f"Cannot resume {output}: {layout.layout_id} was not made by `simtake layouts record`.")
    for key, difference in _SAME.items():
        if made.get(key) != provenance[key]:
            was = f" ({made.get(key)})" if key == "seed" else ""
            raise InputError(f"Cannot resume {output}: it was recorded with {difference}{was}. Choose another name.")
    if made.get("versions") != provenance["versions"]:
        warn(f"{output} was begun with {made.get('versions')}, so it may differ from a run made in one go.")
