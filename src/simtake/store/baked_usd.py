"""The USD animations that are baked into a recording's folder, and keeping them in step with its episodes."""

from collections.abc import Collection, Container, Mapping, Sequence
from pathlib import Path

from simtake.core import progress
from simtake.core.arrangement import arrange, arrange_one
from simtake.core.diagnostics import deferring, warn
from simtake.core.errors import InputError
from simtake.core.files import Replacement
from simtake.core.take import Take
from simtake.core.take_cache import TakeCache, cached_takes
from simtake.store import folders
from simtake.store.edits import Edit, apply_edits, kept_numbers, load_edits
from simtake.store.session import Session
from simtake.store.spilled_takes import SpilledTakes
from simtake.store.to_takes import SessionRecording


def is_wanted(session: Session, numbers: Collection[int]) -> bool:
    """Whether the recording was asked to have animations, or has any that show these episodes."""
    has_any = any(file.exists() for file in files_showing(session, numbers))
    return has_any or bool(_is_of_a_folder(session) and session.header.facts.bake)


def files_showing(session: Session, numbers: Collection[int]) -> list[Path]:
    """The files that show some episodes, whether they exist or not. Environments share one animation."""
    folder = session.path.parent
    if not _is_of_a_folder(session) or not numbers:
        return []
    if session.header.stage == folders.ENVIRONMENT:
        return [folder / folders.STAGE, *reversed(folders.take_files(folder, 0))]
    return [file for number in numbers for file in reversed(folders.take_files(folder, number))]


def bake(
    change: Replacement,
    session: Session,
    numbers: Collection[int],
    edits: Mapping[int, Edit] | None = None,
    spilled: SpilledTakes | None = None,
) -> None:
    """Draft the animations of some episodes, by their stored numbers.

    Args:
        edits: The trims and drops to follow; by default those that are stored.
        spilled: Episodes that need not be read from the session.
    """
    folder = session.path.parent
    try:
        edits = load_edits(session) if edits is None else edits
        recording = SessionRecording(apply_edits(session, edits), check_assets=False)
        if recording and numbers:
            stored = kept_numbers(session, edits)
            with deferring():
                takes = _preferring(spilled, recording, stored, edits) if spilled else recording
                _bake(change, folder, takes, stored, numbers)
    except InputError as error:  # Trying again would not help, and the session holds everything.
        change.discard()
        warn(f"No USD animation was written for {folder}: {error}")


def _preferring(
    spilled: SpilledTakes, recording: SessionRecording, stored: list[int], edited: Container[int]
) -> Sequence[Take]:
    """The recording's takes, from `spilled` where that has them. `stored` are their numbers."""
    if not isinstance(takes := cached_takes(recording), TakeCache):
        return takes

    def take(place: int) -> Take:
        return (None if stored[place] in edited else spilled.get(stored[place], recording.stage)) or takes[place]

    return TakeCache(take, range(len(takes)), takes.summaries)


def _bake(
    change: Replacement, folder: Path, takes: Sequence[Take], stored: list[int], numbers: Collection[int]
) -> None:
    from simtake.usd.writer.bake import Baker

    first, scene = takes[0], folder / folders.STAGE
    if first.stage is None:
        raise InputError("its stage is missing.")
    baker = Baker(first.stage, first.paths)
    if first.env is not None:
        arrangement = arrange(takes, keep_lanes=False)
        baker.write_layout(arrangement, change.draft(scene), folder / folders.ASSETS)
        baker.write_layered(change, arrangement, *folders.take_files(folder, 0), scene, first.fps)
        return
    places = {number: place for place, number in enumerate(stored)}
    with progress.task("Baking episodes", len(numbers)) as advance:
        for number in numbers:
            if number in places and len((take := takes[places[number]]).stored_times):
                baker.write_layered(change, arrange_one(take), *folders.take_files(folder, number), scene, take.fps)
            advance(1)


def _is_of_a_folder(session: Session) -> bool:
    is_named_so = session.path.name in (folders.SESSION, folders.JOURNAL)
    return is_named_so and session.header.stage in (folders.STAGE, folders.ENVIRONMENT)
