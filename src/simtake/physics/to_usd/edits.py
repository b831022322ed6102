"""Edits of a model as properties of a take. The edited parts are written again, and compared with the stage."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from pxr import Sdf

from simtake.core.series import Series
from simtake.physics.elements import Elements
from simtake.physics.kinematics import run_kinematics
from simtake.physics.model_edits import Edits, ModelEditor, checked_edits, read_field, write_field
from simtake.physics.to_usd import geoms, model_arrays
from simtake.physics.to_usd.cameras import write_cameras
from simtake.physics.to_usd.deformables import Deformables
from simtake.physics.to_usd.lights import write_lights
from simtake.physics.to_usd.materials import Materials, TextureFiles
from simtake.physics.to_usd.prim_paths import PrimPaths
from simtake.physics.to_usd.stage import write_bodies
from simtake.usd.alternates import AdaptableStage, Values, is_hidden, parts_of

_SOLIDS = ("geom", "site")
_SOFT = ("flex", "skin", "tendon")
_PLACING = frozenset(
    {f"{kind}_{name}" for kind in _SOLIDS for name in ("pos", "quat", "sameframe")}
    | {"body_ipos", "body_iquat", "body_sameframe"}
)
_SHAPING = frozenset(
    {f"{kind}_{name}" for kind in _SOLIDS for name in ("type", "size", "dataid", "matid", "rgba", "group")}
    | {"geom_castshadow", "geom_contype", "geom_conaffinity", "hfield_size", "hfield_data"}
    | {f"mesh_{name}" for name in ("vert", "normal", "texcoord", "face", "facenormal", "facetexcoord")}
)
_SOFT_LOOKS = frozenset(
    {f"{kind}_{name}" for kind in _SOFT for name in ("matid", "rgba", "group", "texcoord")}
    | {"tendon_width", "flex_radius"}
)
_VIEWING = ("stat.extent", "stat.center", "vis.global_.")
_CAMERAS = ("cam_", "vis.map.znear", "vis.map.zfar", *_VIEWING)
_LIGHTS = ("light_", "vis.headlight.", "tex_data", *_VIEWING)
_DERIVED = ("_pos0", "_poscom0", "_mat0", "_dir0", "_user")
"""A camera or light that follows something uses these, and its pose is in every frame."""


def is_drawn(field: str) -> bool:
    """Whether the stage depends on a field of the model, other than through the poses of bodies."""
    is_optical = field.startswith((*_CAMERAS, *_LIGHTS, "mat_")) and not field.endswith(_DERIVED)
    return is_optical or field in _PLACING or field in _SHAPING or field in _SOFT_LOOKS


def drawn_fields(edits: Series) -> set[str]:
    """The fields that the stage depends on, of those that some edits change."""
    return set(filter(is_drawn, {field for sample in edits.values for field in checked_edits(sample)}))


class EditedScene:
    """Shows edits of a model on the stage that was written for it.

    Args:
        data: The pose in which lights are measured, best the one that the stage was written in.
        file: Where the stage is. New images go into the `textures/` of `assets`.
    """

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, stage: AdaptableStage, file: Path, assets: Path
    ) -> None:
        self._original, self._model, self._data, self._stage = model, copy.copy(model), data, stage
        self._editor, self._elements = ModelEditor(self._model), Elements(model)
        self._paths = PrimPaths(model)
        self._writer = _PartWriter(model, self._model, data, self._paths, file, assets)
        self._rest_poses = {kind: np.hstack(geoms.local_poses(model, kind)) for kind in _SOLIDS}
        self._rest_looks = {kind: _looks(model, kind) for kind in _SOLIDS}
        self._has_stand_ins = bool((geoms.visible_geoms(model) != model_arrays.is_shown(model, "geom")).any())
        self._ids: dict[str, dict[str, int]] = {}

    def only_moves(self, fields: set[str]) -> bool:
        """Whether edits of these fields only move shapes, for which the stage needs no addition."""
        return fields <= _PLACING and not (self._has_stand_ins and any(each.startswith("geom_") for each in fields))

    def properties(self, edits: Series, own: Mapping[str, Series], start: float) -> dict[str, Series]:
        """The properties of an episode that begins at `start`: its `own`, and those that show its edits.

        Raises:
            InputError: An edit is not of its field's type, or names an asset that the model lacks.
        """
        timeline, edited = _Timeline(self._stage, start), set[str]()
        poses, looks = dict(self._rest_poses), dict(self._rest_looks)
        try:
            for time, sample in zip(edits.times.tolist(), edits.values, strict=True):
                if drawn := {field: values for field, values in checked_edits(sample).items() if is_drawn(field)}:
                    edited |= {field for field in drawn if self._editor.spans(field)}
                    self._editor.apply(drawn)
                    self._writer.forget(drawn)
                    timeline.time = max(time, start)
                    self._show(drawn, timeline, poses, looks)
        finally:
            for field in edited:
                write_field(self._model, field, read_field(self._original, field))
            self._writer.forget(edited)
        return timeline.properties(own)

    def _show(
        self, edits: Edits, timeline: "_Timeline", poses: dict[str, np.ndarray], looks: dict[str, np.ndarray]
    ) -> None:
        """Add one sample of edits, which the model has by now. `poses` and `looks` are brought up to date."""
        model, only_moves = self._model, self.only_moves(set(edits))
        for kind in _SOLIDS:
            stale = np.zeros(len(looks[kind]), bool)
            if not only_moves:
                before, looks[kind] = looks[kind], _looks(model, kind)
                stale = (before != looks[kind]).any(axis=1) | self._uses_edited_asset(kind, edits)
                self._redraw(timeline, self._writer.solids(kind, np.flatnonzero(stale)))
            if stale.any() or not _PLACING.isdisjoint(edits):
                before, poses[kind] = poses[kind], np.hstack(geoms.local_poses(model, kind))
                for index in np.flatnonzero(stale | (before != poses[kind]).any(axis=1)).tolist():
                    timeline.move(self._paths.places[kind][index].path, poses[kind][index])
        if any(field in _SOFT_LOOKS or field.startswith(("mat_", "tex_")) for field in edits):
            self._redraw(timeline, self._writer.deformables())
        if any(field.startswith(_CAMERAS) for field in edits):
            self._redraw(timeline, self._writer.cameras())
        if any(field.startswith(_LIGHTS) for field in edits):
            self._redraw(timeline, self._writer.lights())

    def _redraw(self, timeline: "_Timeline", paths: Iterable[str]) -> None:
        layer, stage = self._writer.layer, self._stage
        for path in paths:
            if not (prim := layer.GetPrimAtPath(path)) or is_hidden(prim):
                timeline.redraw(path, path, stage.hiding(path))
            else:
                slot, values = stage.place(layer, path)
                timeline.redraw(path, slot, values if slot == path else values | stage.hiding(path))

    def _uses_edited_asset(self, kind: str, edits: Edits) -> np.ndarray:
        """Which geoms or sites have a material, texture, mesh or height field that is edited."""
        model = self._model
        textured = np.flatnonzero(np.isin(model.mat_texid, self._edited("tex", edits)).any(axis=1))
        painted = np.isin(model_arrays.material_ids(model, kind), [*self._edited("mat", edits), *textured])
        is_terrain = getattr(model, f"{kind}_type") == int(mujoco.mjtGeom.mjGEOM_HFIELD)
        terrains, meshes = (np.isin(geoms.asset_ids(model, kind), self._edited(of, edits)) for of in ("hfield", "mesh"))
        return painted | np.where(is_terrain, terrains, meshes)

    def _edited(self, kind: str, edits: Edits) -> list[int]:
        names = {name for field, values in edits.items() if field.startswith(f"{kind}_") for name in values}
        if names and kind not in self._ids:
            self._ids[kind] = {name: index for index, name in enumerate(self._elements.names(kind))}
        ids = self._ids.get(kind, {})
        return list(ids.values()) if "" in names else [ids[name] for name in names if name in ids]


def _looks(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """A row for each geom or site, of the numbers that decide how it is drawn, apart from its pose and its assets."""
    own = [getattr(model, f"{kind}_{name}") for name in ("type", "size", "matid", "rgba")]
    shadows = getattr(model, f"{kind}_castshadow", own[0])
    return np.column_stack([*own, shadows, geoms.asset_ids(model, kind), geoms.visible(model, kind)])


class _PartWriter:
    """Writes parts of an edited model into a scratch layer, each time in place of the last. It returns their paths."""

    def __init__(
        self,
        original: mujoco.MjModel,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        paths: PrimPaths,
        file: Path,
        assets: Path,
    ) -> None:
        self._original, self._model, self._data, self._paths = original, model, data, paths
        self._places = file, assets
        self._files = TextureFiles(model, file, assets)
        self._lit: dict[str, None] = {}

    @cached_property
    def layer(self) -> Sdf.Layer:
        layer = Sdf.Layer.CreateAnonymous()
        with Sdf.ChangeBlock():
            write_bodies(layer, self._data, self._paths)
        return layer

    @cached_property
    def _meshes(self) -> geoms.SharedMeshes:
        return geoms.SharedMeshes(self.layer, self._model, self._paths, geoms.floor_reach(self._original, self._data))

    @cached_property
    def _gain(self) -> float:
        """The exposure of the stage. Were it set anew after each edit, dimming the lights would not darken a scene."""
        layer, paths = Sdf.Layer.CreateAnonymous(), PrimPaths(self._original)
        write_bodies(layer, self._data, paths)
        run_kinematics(self._original, self._data, optics=True)
        gain = write_lights(layer, self._original, self._data, paths, TextureFiles(self._original, *self._places))
        self._lit = dict.fromkeys(str(each.path) for each in parts_of(layer.pseudoRoot))
        return gain

    def forget(self, fields: Iterable[str]) -> None:
        """Drop what was written for the assets that these fields belong to."""
        kinds = {field.partition("_")[0] for field in fields}
        if "tex" in kinds:
            self._files = TextureFiles(self._model, *self._places)
        if "_meshes" in vars(self) and (kinds & {"mesh", "hfield"} or self._meshes.is_crowded()):
            self._remove([self._meshes.scope], release=True)
            del self._meshes

    def solids(self, kind: str, ids: np.ndarray) -> Iterator[str]:
        if len(ids):
            paths = self._remove([self._paths.places[kind][index].path for index in ids])
            materials = Materials(self.layer, self._model, self._paths, self._files)
            geoms.write_solids(self.layer, self._model, kind, ids, self._paths, materials, self._meshes)
            yield from paths
            self._remove([materials.scope], release=True)

    def deformables(self) -> Iterator[str]:
        if deformables := Deformables(self._model, self._paths):
            paths = self._remove(deformables.paths)
            run_kinematics(self._model, self._data, optics=False)
            materials = Materials(self.layer, self._model, self._paths, self._files)
            deformables.write(self.layer, self._data, materials)
            yield from paths
            self._remove([materials.scope], release=True)

    def cameras(self) -> Iterator[str]:
        paths = self._remove([place.path for place in self._paths.places["cam"]])
        run_kinematics(self._model, self._data, optics=True)
        opening = write_cameras(self.layer, self._model, self._data, self._paths)
        yield from (*paths, opening)
        self._remove([opening], release=True)

    def lights(self) -> Iterator[str]:
        """Also the paths of stand-ins for the headlight that were written before, and that are needed no longer."""
        gain, world = self._gain, self.layer.GetPrimAtPath(self._paths.places["body"][0].path)
        own = self._remove([place.path for place in self._paths.places["light"]])
        before = {*(f"{world.path}/{name}" for name in world.nameChildren.keys()), *own}  # noqa: SIM118
        run_kinematics(self._model, self._data, optics=True)
        write_lights(self.layer, self._model, self._data, self._paths, self._files, gain)
        extras = [path for name in world.nameChildren.keys() if (path := f"{world.path}/{name}") not in before]  # noqa: SIM118
        below = [str(each.path) for path in extras for each in parts_of(self.layer.GetPrimAtPath(path))]
        self._lit |= dict.fromkeys([*extras, *below])
        yield from self._lit
        self._remove(extras, release=True)

    def _remove(self, paths: list[str], *, release: bool = False) -> list[str]:
        for path in filter(None, paths):
            if prim := self.layer.GetPrimAtPath(path):
                del prim.nameParent.nameChildren[prim.name]
            if release:
                self._paths.release(path)
        return paths


class _Timeline:
    """Collects how one episode's prims differ from the stage's, as time goes on.

    Attributes:
        time: When the changes that are being added were made.
    """

    def __init__(self, stage: AdaptableStage, start: float) -> None:
        self.time = self._start = start
        self._stage = stage
        self._slots: dict[str, str] = {}  # The prim that shows each part now.
        self._alternates: defaultdict[str, dict[str, None]] = defaultdict(dict)
        self._differing: defaultdict[str, set[str]] = defaultdict(set)
        self._samples: dict[str, dict[float, Any]] = {}

    def redraw(self, path: str, slot: str, values: Values) -> None:
        """From now on a part is shown by the prim `slot`, with these values and otherwise the stage's."""
        for attribute in sorted(self._differing[path] - values.keys()):
            self._set(attribute, self._stage.rest(attribute)[0])
        for attribute, value in values.items():
            self._set(attribute, value)
        self._slots[path], self._differing[path] = slot, set(values)
        if slot != path:
            self._alternates[path][slot] = None

    def move(self, path: str, pose: np.ndarray) -> None:
        """Give a part a position and a `wxyz` orientation in its body's frame."""
        if self._stage.layer.GetPrimAtPath(slot := self._slots.get(path, path)):
            for name, value in (("translate", pose[:3]), ("orient", pose[3:])):
                self._set(attribute := f"{slot}.xformOp:{name}", value)
                self._differing[path].add(attribute)

    def properties(self, own: Mapping[str, Series]) -> dict[str, Series]:
        """The series. An alternate also gets the `own` ones of its original, such as the points of a cloth."""
        found = {}
        for attribute, samples in self._samples.items():
            if len(samples) > 1 or not np.array_equal(samples[self._start], self._stage.rest(attribute)[0]):
                found[attribute] = self._stage.series(attribute, samples)
        for attribute, series in own.items():
            path, _, name = attribute.rpartition(".")
            found |= {f"{slot}.{name}": series for slot in self._alternates.get(path, ()) if name != "visibility"}
        return found | dict(own)

    def _set(self, attribute: str, value: Any) -> None:
        samples = self._samples.setdefault(attribute, {self._start: self._stage.rest(attribute)[0]})
        if self.time != self._start:
            samples.pop(self.time, None)
        if not np.array_equal(next(reversed(samples.values())), value):
            samples[self.time] = value
