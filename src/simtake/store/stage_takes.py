"""From a take's journal to its files. Stopping a recorder and recovering a killed one are the same steps.

Each step can be repeated, and the journal goes last, so a kill at any point leaves a take that `recover` finishes.
"""

import filecmp
import shutil
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Sdf

from simtake.core.diagnostics import warn, warn_all
from simtake.core.errors import InputError, MissingFileError
from simtake.core.files import Replacement, free_name, replacing, writing
from simtake.core.forms import ANYTHING, POSITIVE, TEXT, Plain, fault_in
from simtake.core.series import Event, Series
from simtake.store import stage_take_names
from simtake.store.folders import UNFINISHED, retire
from simtake.store.journal.reader import read_journal
from simtake.store.journal.records import is_blank
from simtake.store.session import Episode, Session
from simtake.store.tracks import CLOCK
from simtake.usd.stage_edits.changes import steps
from simtake.usd.stage_edits.scope import Scope
from simtake.usd.stage_edits.writer import StageEdits, write_take
from simtake.usd.stages import usd_errors

FACTS = "stage_takes"
"""The key in the journal's facts that says which files to make of it."""
PRIM_EVENT = "prim"


def _path(text: Any) -> Sdf.Path:
    """An absolute path, or else the empty one."""
    is_valid = TEXT.fits(text) and text.startswith("/") and Sdf.Path.IsValidPathString(text)
    return Sdf.Path(text) if is_valid else Sdf.Path.emptyPath


def _declares(text: Any) -> bool:
    layer = Sdf.Layer.CreateAnonymous(".usda")
    with suppress(InputError), usd_errors("a declaration"):
        return bool(TEXT.fits(text) and layer.ImportFromString(text) and layer.GetPrimAtPath("/Prim"))
    return False


_DECLARATION = Plain("the USD text of a prim", _declares)
_PRIM = Plain("the path of a prim", lambda text: _path(text).IsAbsoluteRootOrPrimPath())
_PROPERTY = Plain("the path of a property", lambda text: _path(text).IsPrimPropertyPath())
_FACTS = {
    "fps": POSITIVE,
    FACTS: {
        "takes": [{"target": _PRIM, "scope": [(_PRIM, ANYTHING)], "file": TEXT, "animation": TEXT}],
        "sources": [TEXT],
        "graphs": [_PRIM],
        "period": POSITIVE,
        "apply_root_anim": ANYTHING,
        "restate": ANYTHING,
    },
}


def fault_in_take(facts: Mapping[str, Any], episode: Episode) -> str | None:
    """The first thing that keeps a journal's episode from being written as a take."""
    times = np.asarray(episode.tracks.get(CLOCK, {}).get("sim_time", ()))
    if times.ndim != 1 or not len(times) or times.dtype.kind != "f" or not np.isfinite(times).all():
        return "it has no frames, or no finite time for each"
    declarations = [event.data for event in episode.events if event.name == PRIM_EVENT]
    return (
        fault_in(facts, _FACTS, "facts")
        or fault_in(declarations, [{"path": _PRIM, "usda": _DECLARATION.or_null()}], "declarations")
        or fault_in(list(episode.series["properties"]), [_PROPERTY], "properties")
    )


@dataclass(frozen=True)
class StageTake:
    """The files of one take. As a path, it stands for the layer of changes.

    Attributes:
        target: The prim that was recorded.
        path: The layer of changes, to be stacked above the stage.
        animation: The file to open: the changes over `stage`.
        stage: The scene as it began, with physics off.
        complete: False when a kill cut the take short.
    """

    target: str
    path: Path
    animation: Path
    stage: Path
    frames: int
    complete: bool

    def __fspath__(self) -> str:
        return str(self.path)


def finish_takes(journal: Path, unlock: Callable[[], None]) -> list[StageTake]:
    """Write the takes of a journal that the caller has locked, then remove it."""
    takes: list[StageTake] = []
    damaged = False
    if not is_blank(journal):  # Its first record is written once the stage has been.
        session, damaged = read_journal(journal)
        with closing(session), replacing(journal) as change:
            warn_all(session.warnings)
            if session.episodes:
                takes = _write(change, session, session.episodes[0])
    if not takes:
        warn(f"{journal.stem} has no frames, so nothing was written for it.")
    retire(journal, unlock, damaged)
    with writing(journal):
        stage_take_names.pending_scene(journal).unlink(missing_ok=True)
    return takes


def _write(change: Replacement, session: Session, episode: Episode) -> list[StageTake]:
    facts = session.header.facts.get(FACTS)
    if not facts:
        raise InputError(f"Cannot read {session.path}: it is not the journal of a stage recorder.")
    if fault := fault_in_take(session.header.facts, episode):
        raise InputError(f"Cannot read {session.path}: {fault}.")
    files = [(_inside(session, each["file"]), _inside(session, each["animation"])) for each in facts["takes"]]
    complete, pending = episode.ended_at is not None, stage_take_names.pending_scene(session.path)
    if not complete and any(file.exists() for pair in files for file in pair):  # A part does not replace a whole.
        files = [(_beside(file), _beside(animation)) for file, animation in files]
    scene = _place_scene(change, session.path, [animation for _, animation in files], facts["sources"])
    times = np.unique(np.asarray(episode.tracks[CLOCK]["sim_time"]))
    declarations = _declarations([event for event in episode.events if event.name == PRIM_EVENT])
    takes = []
    for each, (file, animation) in zip(facts["takes"], files, strict=True):
        scope = Scope(each["scope"])
        edits = StageEdits(
            target=each["target"],
            times=times,
            values=_within(scope, episode.series["properties"]),
            declarations=_within(scope, declarations),
            fps=session.header.facts["fps"],
            **{key: facts[key] for key in ("period", "graphs", "apply_root_anim", "restate")},
        )
        write_take(change, edits, pending, scene, file, animation)
        takes.append(StageTake(edits.target, file, animation, scene, len(times), complete))
    return takes


def _inside(session: Session, name: str) -> Path:
    if Path(name).name != name or not name.endswith(".usd"):
        raise InputError(f"Cannot read {session.path}: it names {name!r}, which is no USD file in its folder.")
    return session.path.parent / name


def _beside(file: Path) -> Path:
    return free_name(file.with_stem(file.stem + UNFINISHED))


def _place_scene(change: Replacement, journal: Path, animations: list[Path], sources: list[str]) -> Path:
    pending = stage_take_names.pending_scene(journal)
    if not pending.is_file():
        raise MissingFileError(f"Cannot finish {journal}: its stage, {pending.name}, is missing from the folder.")
    filecmp.clear_cache()
    scene = stage_take_names.scene_for(pending, animations, sources)
    if not scene.exists() or not filecmp.cmp(scene, pending, shallow=False):
        shutil.copyfile(pending, change.draft(scene))
    return scene


def _declarations(events: list[Event]) -> dict[str, Series]:
    by_prim = defaultdict(list)
    for event in events:
        by_prim[event.data["path"]].append((event.time, event.data["usda"]))
    return {path: steps([time for time, _ in said], [text for _, text in said]) for path, said in by_prim.items()}


def _within(scope: Scope, by_path: Mapping[str, Series]) -> dict[str, Series]:
    return {path: series for path, series in by_path.items() if path.partition(".")[0] in scope}
