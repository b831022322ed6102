"""From a journal to a finished folder. Closing a recorder and recovering a killed one are the same steps.

Each step can be repeated, and the journal goes last, so a kill at any point leaves a folder that `recover` finishes.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

from simtake.core import progress
from simtake.core.arranging import alone, arranged
from simtake.core.errors import InputError, MissingFileError, WriteError
from simtake.core.files import PathLike, existing, writing
from simtake.core.take import Take
from simtake.formats import folder as layout
from simtake.formats.describing import still_warnings
from simtake.formats.journal.lock import try_lock
from simtake.formats.journal.reader import read_journal
from simtake.formats.opening import open_session
from simtake.formats.session.reader import read_session
from simtake.formats.session.writer import write_session


@dataclass(frozen=True)
class Recovery:
    """What a finished folder holds.

    Attributes:
        recovered: False if it had been finished already, and nothing was done.
        frames: The number of frames in each episode.
        cut_short: The numbers of the episodes that never reached their end.
    """

    path: Path
    recovered: bool
    frames: Sequence[int]
    cut_short: Sequence[int]
    warnings: Sequence[str]


def recover(path: PathLike) -> Recovery:
    """Finish the folder of a recording that was killed. A finished one is left exactly as it is.

    Raises:
        StateError: The recorder is still running.
    """
    folder = existing(path)
    if folder.name in (layout.JOURNAL, layout.SESSION) and folder.is_file():
        folder = folder.parent
    if (folder / layout.JOURNAL).is_file():
        with writing(folder), FileIO(folder / layout.JOURNAL, "r+") as lock:
            if not try_lock(lock):
                raise layout.being_recorded(folder)
            layout.remove_partial_files(folder)
            return finish(folder, lock.close)
    if not (folder / layout.SESSION).is_file():
        raise MissingFileError(f"{path} is not a recording folder: it has no {layout.JOURNAL} or {layout.SESSION}.")
    with open_session(read_session(folder / layout.SESSION)) as recording:
        return _summary(folder, False, recording, recording.warnings)


def finish(folder: Path, unlock: Callable[[], None]) -> Recovery:
    """Build the session and the USD files of a folder whose journal the caller has locked, then remove the journal."""
    journal = folder / layout.JOURNAL
    try:
        journalled, damaged_bytes = read_journal(journal)
        with closing(journalled):
            write_session(journalled, folder / layout.SESSION)
        session = read_session(folder / layout.SESSION)
        with open_session(session, check_assets=False) as recording:
            warnings = [*journalled.warnings, *_observations(recording)]
            if session.header.facts.get("bake"):
                warnings += _bake(folder, recording)
            summary = _summary(folder, True, recording, warnings)
    except WriteError as error:
        raise WriteError(f"{error} No frame is lost: afterwards, run `simtake recover` on {folder}.") from error
    unlock()  # Windows cannot remove a file that is open.
    with writing(journal):
        if damaged_bytes:
            journal.replace(journal.with_name(f"{journal.name}.damaged"))
        else:
            journal.unlink(missing_ok=True)
    return summary


def _summary(folder: Path, recovered: bool, takes: Sequence[Take], warnings: Sequence[str]) -> Recovery:
    facts = [(len(take.times), take.complete) for take in takes]
    cut_short = [number for number, (_, complete) in enumerate(facts) if not complete]
    return Recovery(folder, recovered, [frames for frames, _ in facts], cut_short, list(dict.fromkeys(warnings)))


def _observations(takes: Sequence[Take]) -> list[str]:
    if not takes:
        return ["The recording is empty: no episode was kept."]
    still = [number for number, take in enumerate(takes) if len(take.times) > 1 and not take.moves()]
    return still_warnings(still, len(takes))


def _bake(folder: Path, takes: Sequence[Take]) -> list[str]:
    from simtake.usd.writing.baking import Baker

    if not takes:
        return []
    first, scene = takes[0], folder / layout.STAGE
    try:
        if first.stage is None:
            raise InputError("its stage is missing.")
        baker = Baker(first.stage, first.paths)
        if first.env is not None:
            arrangement = arranged(list(takes))
            warnings = baker.write_layout(arrangement, scene, folder / layout.ASSETS)
            return warnings + baker.write_layered(arrangement, *layout.take_files(folder, 0), scene, first.fps)
        warnings = []
        with progress.task("Baking episodes", len(takes)) as advance:
            for number, take in enumerate(takes):
                if len(take.times):
                    warnings += baker.write_layered(alone(take), *layout.take_files(folder, number), scene, take.fps)
                advance(1)
        return warnings
    except InputError as error:  # Trying again would not help, and the session holds everything.
        return [f"No USD animation was written for {folder}: {error}"]
