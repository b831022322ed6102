"""Writing recordings of any kind as one session that stands alone, with its stage and its models beside it."""

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

from simtake.core.diagnostics import warn_all
from simtake.core.errors import InputError
from simtake.core.file_access import Confinement
from simtake.core.files import Replacement
from simtake.core.lazy import LazyList
from simtake.core.take import Take
from simtake.store import folders
from simtake.store.concatenation import joined
from simtake.store.edits import edits_file, selected, trimmed
from simtake.store.from_takes import session_of
from simtake.store.hdf5.writer import write_session
from simtake.store.session import EPISODE_FACTS, Episode, Session, new_session_id
from simtake.usd.stages import units_of
from simtake.usd.writer.bake import write_stage
from simtake.usd.writer.prim_map import Binding, scratch_stage


@dataclass(frozen=True)
class Part:
    """Episodes to write, and the stage and bodies that they belong to."""

    session: Session
    stage: Path | None
    paths: Sequence[str]
    stored: bool = True

    def only(self, numbers: Container[int | None], start: float | None, end: float | None) -> "Part":
        """Some of the episodes, each from `start` to `end` seconds."""
        places = [place for place, episode in enumerate(self.session.episodes) if episode.number in numbers]
        some = selected(self.session, places)

        def episode(place: int) -> Episode:
            whole = some.episodes[place]
            return trimmed(whole, some.header, start, end) if whole.frames else whole

        return replace(self, session=replace(some, episodes=LazyList(len(places), episode)))

    def with_facts(self, **facts: object) -> "Part":
        header = replace(self.session.header, facts={**self.session.header.facts, **facts})
        return replace(self, session=replace(self.session, header=header))


def part_of(takes: Sequence[Take], path: Path) -> Part:
    """Takes that are not from a session. `path` names them in messages."""
    stage = scratch_stage(takes[0].stage)
    prim_paths = Binding(stage, takes[0].paths).prim_paths
    return Part(session_of(takes, prim_paths, units_of(stage), path), takes[0].stage, takes[0].paths, stored=False)


def write_bundle(change: Replacement, parts: Sequence[Part], file: Path, stage_file: Path, assets: Path) -> None:
    """Draft the parts' episodes in order, on the first one's stage. `assets` is only added to."""
    first, folder = parts[0], file.parent
    sessions = [_with_models(part, folder, assets) for part in parts]
    whole = joined([replace(session, close=lambda: None) for session in sessions])  # They are the caller's to close.
    if len({episode.env is None for episode in whole.episodes}) > 1:
        raise InputError("Recordings of several environments cannot be merged with recordings of one.")
    stage = scratch_stage(first.stage)
    units = units_of(stage)
    facts = {key: value for key, value in whole.header.facts.items() if key not in (*EPISODE_FACTS, "suffix")}
    facts = {"meters_per_unit": units.meters_per_unit, "up_axis": units.up_axis} | facts
    draft = change.draft(stage_file)
    Binding(stage, first.paths).warn_of_missing()
    write_stage(stage, draft, assets)
    warn_all(warning for episode in whole.episodes for warning in episode.warnings)
    facts |= {
        "versions": {"simtake": version("simtake")},
        "assets": {stage_file.name: folders.sha256(draft), **folders.asset_hashes(folder, None, assets)},
    }
    header = replace(whole.header, session_id=new_session_id(), stage=stage_file.name, facts=facts)
    change.remove(edits_file(file))
    write_session(replace(whole, header=header), change.draft(file))


def _with_models(part: Part, folder: Path, assets: Path) -> Session:
    """Each episode with its own facts, and with its model and that model's source copied into `assets`."""
    session = part.session

    def locate(name: str | None) -> Path | None:
        """A stored session may name only files in its own folder. Takes in memory have checked theirs already."""
        file = None if not name else folders.file_within(session.path.parent, name) if part.stored else Path(name)
        if file is None or (part.stored and not Confinement.of(session.path.parent).permits(file)):
            return None
        return file.resolve()  # The folder of sources is copied whole, so it must not be a link.

    @cache
    def adopted(model: str | None, source: str | None) -> dict[str, str | None]:
        return folders.adopt_model(locate(model), locate(source), folder, assets) if model else {}

    def episode(number: int) -> Episode:
        found = session.episodes[number]
        facts = {key: value for key, value in {**session.header.facts, **found.facts}.items() if key in EPISODE_FACTS}
        return replace(found, facts=facts | adopted(facts.get("model"), facts.get("source")))

    return replace(session, episodes=LazyList(len(session.episodes), episode))
