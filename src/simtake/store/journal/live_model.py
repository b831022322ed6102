"""The model of a journal that is growing: it makes a frame of each latest state, with the edits that are in force."""

import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from simtake.core.edit_series import Edits
from simtake.core.errors import InputError
from simtake.core.file_access import Confinement
from simtake.core.series import Series
from simtake.geometry.transforms import Units
from simtake.physics.from_usd.edited_stage import EditedUserStage
from simtake.physics.from_usd.stage_origin import StageOrigin
from simtake.physics.kinematics import run_kinematics
from simtake.physics.state import Snapshot
from simtake.physics.stored_model import load_compiled
from simtake.physics.to_usd.edits import EditedScene, is_drawn
from simtake.store import folders
from simtake.store.journal.block_reader import stored_model
from simtake.store.mujoco_frames import StateKinematics, placing_edits
from simtake.store.schema import Header
from simtake.usd.alternates import AdaptableStage, is_model_stage
from simtake.usd.dependencies import confine_file
from simtake.usd.mesh_package import whole_layer


class LiveModel:
    """Any number of journals of one scene can share it.

    Attributes:
        stage: The recording's stage, or a copy of it with the further prims that the edits so far have needed.
    """

    def __init__(self, journal: Path, header: Header) -> None:
        facts, folder = header.facts, journal.parent
        own = facts.continues.facts if facts.continues else facts
        if not (facts.steps and own.model and (compiled := folders.file_within(folder, own.model))):
            raise InputError(f"Cannot show {journal}: its poses are worked out from a model that is missing.")
        model = stored_model(journal, compiled, own)
        self._kinematics = StateKinematics(model, facts.steps, facts.units or Units(), compiled)
        self._length = len(Snapshot(model).state)
        self.stage = folders.file_within(folder, header.stage) if header.stage else None
        self._own_stage = self.stage if own.model == facts.model else None
        self._looks: _Looks | None = None
        self._plain = folders.file_within(folder, folders.STAGE_MODEL)
        self._shown: list[tuple[Edits, dict[str, Any]]] = []

    def frames(self, states: Sequence[bytes], edits: Sequence[Edits]) -> list[dict[str, Any]]:
        """For each row, the channels of the bodies' track and the values of attributes, by name or path.

        Args:
            states: Each begins with a state.
        """
        rows, shown = [], list[tuple[Edits, dict[str, Any]]]()
        for state, own in zip(states, edits, strict=True):
            posed = self._kinematics.pose(np.frombuffer(state, float, self._length)[None], {0: placing_edits(own)})
            row = {name: values[0] for name, values in posed.items()}
            drawn = {field: values for field, values in own.items() if is_drawn(field)}
            known = next((values for before, values in (*shown, *self._shown) if before == drawn), None)
            shown.append((drawn, self._show(drawn) if known is None else known))
            rows.append(shown[-1][1] | row)
        self._shown = shown
        return rows

    def _show(self, edits: Edits) -> dict[str, Any]:
        if (edits or self._plain) and self._own_stage:
            with suppress(InputError):  # The frames are worth more than their looks.
                self._looks = self._looks or _Looks(self._kinematics.model, self._own_stage, self._plain)
                values, self.stage = self._looks.values(edits), self._looks.saved() or self.stage
                return values
        return {}


class _Looks:
    """Shows edits on a temporary copy of a stage."""

    def __init__(self, model: mujoco.MjModel, stage: Path, plain: Path | None) -> None:
        self._scratch = tempfile.TemporaryDirectory(prefix="simtake-scene-", ignore_cleanup_errors=True)
        self._file, self._saves = Path(self._scratch.name, stage.name), 0
        for name in folders.stage_files(stage.parent):
            (copy := self._file.parent / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(stage.parent / name, copy)
        self._stage = AdaptableStage(whole_layer(stage))
        self._scene: EditedScene | EditedUserStage | None = None
        places = self._file, self._file.with_name(folders.ASSETS)
        if is_model_stage(self._stage.layer):
            run_kinematics(model, data := mujoco.MjData(model), optics=True)
            self._scene = EditedScene(model, data, self._stage, *places)
        elif source := StageOrigin.of(model):
            confine_file(stage, Confinement.of(stage.parent))
            self._scene = EditedUserStage(model, load_compiled(plain) if plain else model, source, self._stage, *places)

    def values(self, edits: Edits) -> dict[str, Any]:
        found = self._scene.properties(Series(np.zeros(1), [edits], "held"), {}, 0.0) if self._scene else {}
        return {path: series.values[len(series) - 1] for path, series in found.items()}

    def saved(self) -> Path | None:
        """If the stage has grown, its new file. OpenUSD would not read one of the same name again."""
        if not self._stage.grown:
            return None
        self._file.with_stem(f"live_{self._saves - 1}").unlink(missing_ok=True)
        self._stage.grown, self._saves = False, self._saves + 1
        self._stage.layer.Export(str(file := self._file.with_stem(f"live_{self._saves}")))
        return file
