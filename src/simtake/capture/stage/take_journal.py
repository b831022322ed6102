"""One run of the Stage Recorder in the journal: the stage as it began, then each frame's changes."""

from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Sdf, Usd

from simtake.capture.engine import Engine
from simtake.capture.stage.change_tracker import Changes
from simtake.capture.stage.options import TakeOptions
from simtake.core.diagnostics import deferring, warn_all
from simtake.core.errors import InputError, OutputExistsError, WriteError
from simtake.core.files import writing
from simtake.core.locks import is_locked
from simtake.store import folders, stage_take_names
from simtake.store.journal.writer import JournalWriter
from simtake.store.schema import SessionFacts
from simtake.store.stage_takes import PRIM_EVENT, PlannedTake, StageTake, TakePlan, finish_takes
from simtake.store.tracks import CLOCK, clock_frame, standard_tracks
from simtake.usd import asset_files
from simtake.usd.stage_edits.scope import Scope
from simtake.usd.stage_edits.writer import write_scene
from simtake.usd.stages import units_of
from simtake.usd.values import to_numpy

_Sample = tuple[str, Any, str | None]


class TakeJournal:
    """Claims the names of a take for each of `scopes` in `folder`. If that fails, no journal is left behind.

    Attributes:
        time: The time of the latest frame.
    """

    def __init__(
        self, stage: Usd.Stage, folder: Path, scopes: dict[str, Scope], options: TakeOptions, period: float
    ) -> None:
        self.time: float | None = None
        self._frames = 0
        self._copier = asset_files.AssetCopier(folder, folder / folders.ASSETS)
        self._warnings: list[str] = []
        self._unwritten: list[tuple[float, dict[str, str | None], list[_Sample]]] = []
        sources = _sources_in(folder, stage)
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
            names = stage_take_names.names_for(folder, options.stem, list(scopes), options.increment)
            _claim(names, sources)
        self._engine = Engine(folder, JournalWriter(names.journal))
        scene = stage_take_names.pending_scene(names.journal)
        try:
            graphs = write_scene(stage, scene, folder / folders.ASSETS)
            takes = [
                PlannedTake(target, list(scope.roots.items()), file.name, animation.name)
                for (target, scope), (file, animation) in zip(scopes.items(), names.takes, strict=True)
            ]
            plan = TakePlan(takes, sources, graphs, period, options.apply_root_anim, options.new_layer)
            self._engine.open(
                standard_tracks((), {}),
                stage=scene.name,
                units=units_of(stage),
                fps=options.fps,
                bake=True,
                metadata=None,
                facts=SessionFacts(stage_takes=asdict(plan)),
            )
        except BaseException:
            self._engine.journal.close()
            for file in (names.journal, scene):
                with suppress(OSError):
                    file.unlink()
            raise

    def add(self, time: float, code: float, changes: Changes) -> None:
        """Record a frame, or more of the latest one. If the write fails, the next call makes it again."""
        samples = [(path, *self._stored(attribute, value, code)) for path, (attribute, value) in changes.values.items()]
        self._unwritten.append((time, changes.declarations, samples))
        self._flush()

    def finish(self, *, discard: bool = False) -> list[StageTake]:
        """Write the takes' files."""
        journal = self._engine.journal
        try:
            self._flush()
            with self._engine:
                self._engine.end(discard=discard)
            takes = finish_takes(journal.path, journal.close)
        except WriteError as error:
            raise WriteError(f"{error} Afterwards, run `simtake recover` on {self._engine.folder}.") from error
        except KeyboardInterrupt as stop:
            stop.add_note(f"No frame is lost: run `simtake recover` on {self._engine.folder} to finish it.")
            raise
        finally:
            journal.close()
        warn_all(self._warnings)
        asset_files.warn_of_missing(self._copier.missing)
        return takes

    def _flush(self) -> None:
        engine, latest = self._engine, self.time
        with engine:
            for time, declarations, samples in self._unwritten:
                engine.begin(time)
                for path, text in declarations.items():
                    engine.journal.event(PRIM_EVENT, time, {"path": path, "usda": text})
                for path, rows, usd_type in samples:
                    engine.journal.add_sample("properties", path, time, rows, "held", usd_type)
                if time != latest:
                    engine.journal.add_frame({CLOCK: clock_frame(time, self._frames)})
                    latest, self._frames = time, self._frames + 1
        self.time, self._unwritten = latest, []

    def _stored(self, attribute: Usd.Attribute, value: Any, code: float) -> tuple[Any, str | None]:
        """A value as the journal's one row, of numbers or of JSON, and its USD type."""
        if value is None:
            return [None], None
        type_name = attribute.GetTypeName()
        if isinstance(value, Sdf.AssetPath):
            plain: Any = self._gathered(attribute, value, code)
        elif isinstance(value, Sdf.AssetPathArray):
            plain = [self._gathered(attribute, each, code) for each in value]
        else:
            plain = to_numpy(value, type_name)
        numbers = isinstance(plain, np.ndarray | np.generic) and plain.size
        return (np.asarray(plain)[None] if numbers else [plain]), str(type_name)

    def _gathered(self, attribute: Usd.Attribute, asset: Sdf.AssetPath, code: float) -> str:
        """Copy a file into the folder now, so that a take that is killed has it too."""
        path = asset.resolvedPath or asset_files.anchored(attribute, asset.path, Usd.TimeCode(code))
        try:
            return path and self._copier.copy(path)
        except (InputError, WriteError) as error:
            self._warnings.append(f"{attribute.GetPath()} still names a file outside the take. {error}")
            return path


def _sources_in(folder: Path, stage: Usd.Stage) -> list[str]:
    """The names of the files in a folder that a stage is made of."""
    files = (Path(layer.realPath) for layer in stage.GetUsedLayers() if layer.realPath)
    home = folder.resolve()
    return sorted({each.name for file in files for each in (file, file.resolve()) if each.parent.resolve() == home})


def _claim(names: stage_take_names.TakeFiles, sources: list[str]) -> None:
    """Make way for takes that overwrite others. The old files stay until the new ones replace them."""
    for file in (file for pair in names.takes for file in pair):
        if file.name.casefold() in map(str.casefold, sources) or file.is_dir():
            what = "a folder" if file.is_dir() else "part of the stage that is being recorded"
            raise OutputExistsError(f"The take would overwrite {file}, which is {what}. Choose another take_name.")
    if is_locked(names.journal):
        raise folders.being_recorded(names.journal.with_suffix(""))
    if names.journal.exists():  # A take of this name was killed.
        with deferring():
            finish_takes(names.journal, lambda: None)
