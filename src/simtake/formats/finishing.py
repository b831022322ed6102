"""From a journal to a finished folder. Closing a recorder and recovering a killed one are the same steps.

Each step can be repeated, and the journal goes last, so a kill at any point leaves a folder that `recover` finishes.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from io import FileIO
from itertools import accumulate, chain
from pathlib import Path

from simtake.core import progress
from simtake.core.arranging import alone, arranged
from simtake.core.errors import InputError, MissingFileError
from simtake.core.files import HDF5_SUFFIXES, PathLike, writing
from simtake.core.locks import is_locked, try_lock
from simtake.core.summary import Summary
from simtake.core.take import Take
from simtake.formats import folder as layout
from simtake.formats import opening
from simtake.formats.describing import still_warnings
from simtake.formats.session.building import SUFFIX, build, journal_of, recoverable, retire
from simtake.formats.session.reader import read_session
from simtake.formats.stage_takes import naming as stage_takes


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
    given = Path(path).expanduser().absolute()
    folder = given if given.is_dir() else opening.session_in(path).parent
    in_folder = [*sorted(folder.glob(f"*{SUFFIX}")), *stage_takes.journals(folder)]
    journals = in_folder if given.is_dir() else [each for each in [journal_of(given)] if each.is_file()]
    if not journals:
        return _already_finished(given)
    idle = [journal for journal in journals if not is_locked(journal)]
    if not idle:
        raise layout.being_recorded(folder)
    by_itself = len(idle) == len(in_folder)
    results = [_recover(journal, by_itself) for journal in idle]
    busy = [f"{journal} is still being recorded, and was left alone." for journal in journals if journal not in idle]
    firsts = accumulate([0, *(len(result.frames) for result in results)])
    return Recovery(
        folder,
        True,
        [frames for result in results for frames in result.frames],
        [first + number for result, first in zip(results, firsts, strict=False) for number in result.cut_short],
        [warning for result in results for warning in result.warnings] + busy,
    )


def _recover(journal: Path, by_itself: bool) -> Recovery:
    folder = journal.parent
    with writing(folder), FileIO(journal, "r+") as lock:
        if not try_lock(lock):
            raise layout.being_recorded(folder)
        if by_itself:  # Or they may be those of a recorder that is closing.
            layout.remove_partial_files(folder)
        if journal.suffix == stage_takes.JOURNAL_SUFFIX:
            return _recover_stage_takes(journal, lock.close)
        return finish(folder, lock.close, journal.name)


def _recover_stage_takes(journal: Path, unlock: Callable[[], None]) -> Recovery:
    from simtake.formats.stage_takes.finishing import finish_takes

    takes, warnings = finish_takes(journal, unlock)
    cut_short = [number for number, take in enumerate(takes) if not take.complete]
    return Recovery(journal.parent, True, [take.frames for take in takes], cut_short, warnings)


def _already_finished(path: Path) -> Recovery:
    sessions = [path]
    if path.is_dir():
        sessions = [each for each in sorted(path.glob("*")) if each.suffix.lower() in HDF5_SUFFIXES]
    if not sessions and any(path.glob(stage_takes.ANIMATIONS)):
        with opening.open(path, allow_outside=True) as takes:
            return _recovery(path, False, takes.summaries(), takes.warnings)
    if not sessions:
        raise MissingFileError(f"{path} is not a recording folder: it has no {layout.JOURNAL} or {layout.SESSION}.")
    with ExitStack() as stack:
        recordings = [stack.enter_context(opening.open_session(read_session(each))) for each in sessions]
        warnings = [warning for recording in recordings for warning in recording.warnings]
        return _recovery(sessions[0].parent, False, chain(*(each.summaries() for each in recordings)), warnings)


def finish(folder: Path, unlock: Callable[[], None], name: str = layout.JOURNAL) -> Recovery:
    """Build the session and the USD files of a folder whose journal the caller has locked, then remove the journal."""
    journal = folder / name
    with recoverable(folder):
        built, warnings, damaged = build(journal)
        session = read_session(built)
        with opening.open_session(session, check_assets=False) as recording:
            summaries = recording.summaries()
            warnings += _observations(summaries)
            if session.header.facts.get("bake"):
                warnings += bake(folder, recording, session.header.facts.get("baked", 0))
    retire(journal, unlock, damaged)
    return _recovery(folder, True, summaries, warnings)


def _recovery(folder: Path, recovered: bool, summaries: Iterable[Summary], warnings: Sequence[str]) -> Recovery:
    facts = [(each.frames, each.complete) for each in summaries]
    cut_short = [number for number, (_, complete) in enumerate(facts) if not complete]
    return Recovery(folder, recovered, [frames for frames, _ in facts], cut_short, list(dict.fromkeys(warnings)))


def _observations(summaries: Sequence[Summary]) -> list[str]:
    if not summaries:
        return ["The recording is empty: no episode was kept."]
    still = [number for number, each in enumerate(summaries) if each.frames > 1 and not each.moves]
    return still_warnings(still, len(summaries))


def bake(folder: Path, takes: Sequence[Take], done: int = 0) -> list[str]:
    """Write a folder's USD animations, except for those of the first `done` episodes that it has already."""
    from simtake.usd.writing.baking import Baker

    if not takes:
        return []
    first, scene = takes[0], folder / layout.STAGE
    try:
        if first.stage is None:
            raise InputError("its stage is missing.")
        baker = Baker(first.stage, first.paths)
        if first.env is not None:
            arrangement = arranged(takes)
            warnings = baker.write_layout(arrangement, scene, folder / layout.ASSETS)
            return warnings + baker.write_layered(arrangement, *layout.take_files(folder, 0), scene, first.fps)
        warnings = []
        with progress.task("Baking episodes", len(takes)) as advance:
            for number, take in enumerate(takes):
                root, overs = layout.take_files(folder, number)
                if len(take.times) and not (number < done and root.exists()):
                    warnings += baker.write_layered(alone(take), root, overs, scene, take.fps)
                advance(1)
        return warnings
    except InputError as error:  # Trying again would not help, and the session holds everything.
        return [f"No USD animation was written for {folder}: {error}"]
