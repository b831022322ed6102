"""Edits of a model as properties of a take. The edited parts are written again, and compared with the stage."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from pxr import Sdf

from simtake.core.colours import linear
from simtake.core.edit_series import Edits, checked_edits, merged
from simtake.core.series import Series
from simtake.physics.elements import Elements
from simtake.physics.kinematics import run_kinematics
from simtake.physics.model_edits import ModelEditor, read_field, write_field
from simtake.physics.to_usd import geoms, model_arrays
from simtake.physics.to_usd.cameras import write_cameras
from simtake.physics.to_usd.deformables import Deformables
from simtake.physics.to_usd.lights import write_lights
from simtake.physics.to_usd.materials import Materials, TextureFiles
from simtake.physics.to_usd.prim_paths import PrimPaths
from simtake.physics.to_usd.stage import write_bodies
from simtake.usd.alternates import OWN_MATERIAL, AdaptableStage, is_hidden, parts_of
from simtake.usd.specs import Place, listed
from simtake.usd.timeline import Timeline, Values

_SOLIDS = ("geom", "site")
_SOFT = ("flex", "skin", "tendon")
_PLACING = frozenset(
    {f"{kind}_{name}" for kind in _SOLIDS for name in ("pos", "quat", "sameframe")}
    | {"body_ipos", "body_iquat", "body_sameframe"}
)
_SHAPING = frozenset(
    {f"{kind}_{name}" for kind in _SOLIDS for name in ("type", "size", "dataid", "matid", "rgba", "group", "bodyid")}
    | {"geom_castshadow", "geom_contype", "geom_conaffinity", "hfield_size", "hfield_data"}
    | {f"mesh_{name}" for name in ("vert", "normal", "texcoord", "face", "facenormal", "facetexcoord")}
)
_SOFT_LOOKS = frozenset(
    {f"{kind}_{name}" for kind in _SOFT for name in ("matid", "rgba", "group", "texcoord")}
    | {"tendon_width", "flex_radius"}
)
_ASSETS = ("mat_", "tex_", "mesh_", "hfield_")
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


class EditedModel:
    """A copy of a model, on which the edits of one episode after another are made. Leaving `with` undoes them.

    Attributes:
        fields: Those that the latest episode edited.
    """

    def __init__(self, original: mujoco.MjModel) -> None:
        self.model = copy.copy(original)
        self.fields: set[str] = set()
        self._original, self._editor = original, ModelEditor(self.model)

    def __enter__(self) -> mujoco.MjModel:
        self.fields = set()
        return self.model

    def __exit__(self, *exception: object) -> None:
        for field in self.fields:
            write_field(self.model, field, read_field(self._original, field))

    def apply(self, edits: Series) -> Iterator[tuple[float, Edits]]:
        """Make each edit that the stage depends on, and then yield it with its time."""
        for time, sample in zip(edits.times.tolist(), edits.values, strict=True):
            if drawn := {field: values for field, values in checked_edits(sample).items() if is_drawn(field)}:
                self.fields.update(filter(self._editor.spans, drawn))
                self._editor.apply(drawn)
                yield time, drawn


class _Episode:
    """How far an episode has come: the time, each geom's and site's pose and looks, and each part's alternates."""

    def __init__(self, timeline: Timeline, poses: dict[str, np.ndarray], looks: dict[str, np.ndarray]) -> None:
        self.timeline, self.time, self.poses, self.looks = timeline, 0.0, dict(poses), dict(looks)
        self.slots: dict[str, str] = {}
        self.alternates: dict[str, dict[str, None]] = {}
        self.assets: Edits = {}  # The edits of meshes, terrains, textures and materials, but for their colours.


class _Drawn(NamedTuple):
    """How a shape without a texture was last shown. In another size or colour it differs by only a few values.

    Attributes:
        form: Its row of `_looks`, less those.
    """

    form: list[float]
    colour: list[float]
    slot: str
    values: Values


class EditedScene:
    """Shows edits of a model on the stage that was written for it.

    Args:
        data: The pose in which lights are measured, best the one that the stage was written in.
        file: Where the stage is. New images go into the `textures/` of `assets`.
    """

    def __init__(
        self, model: mujoco.MjModel, data: mujoco.MjData, stage: AdaptableStage, file: Path, assets: Path
    ) -> None:
        self._edited, self._stage, self._elements = EditedModel(model), stage, Elements(model)
        self._model = self._edited.model
        self._paths = PrimPaths(model)
        self._writer = PartWriter(model, self._model, data, self._paths, file, assets)
        self._rest_poses = {kind: np.hstack(geoms.local_poses(model, kind)) for kind in _SOLIDS}
        self._rest_looks = {kind: _looks(model, kind) for kind in _SOLIDS}
        self._has_stand_ins = bool((geoms.visible_geoms(model) != model_arrays.is_shown(model, "geom")).any())
        self._ids: dict[str, dict[str, int]] = {}
        self._homes = {kind: self._paths.places[kind].copy() for kind in _SOLIDS}
        self._bodies = {kind: getattr(model, f"{kind}_bodyid") for kind in _SOLIDS}
        self._lodgings: dict[tuple[str, int, int], Place] = {}
        self._drawn: dict[str, _Drawn] = {}

    def only_moves(self, fields: set[str]) -> bool:
        """Whether edits of these fields only move shapes, for which the stage needs no addition."""
        return fields <= _PLACING and not (self._has_stand_ins and any(each.startswith("geom_") for each in fields))

    def properties(self, edits: Series, own: Mapping[str, Series], start: float) -> dict[str, Series]:
        """The properties of an episode that begins at `start`: its `own`, and those that show its edits.

        Raises:
            InputError: An edit is not of its field's type, or names an asset that the model lacks.
        """
        episode = _Episode(Timeline(self._stage.rest, start), self._rest_poses, self._rest_looks)
        self._writer.forget(self._edited.fields)
        self._paths.places |= {kind: homes.copy() for kind, homes in self._homes.items()}
        with self._edited:
            for time, sample in self._edited.apply(edits):
                episode.time = time
                self._writer.forget(sample)
                self._show(sample, episode)
        found = episode.timeline.properties()
        for attribute, series in own.items():  # An alternate moves as its original does, if that is a cloth, say.
            path, _, name = attribute.rpartition(".")
            found |= {f"{slot}.{name}": series for slot in episode.alternates.get(path, ()) if name != "visibility"}
        return found | dict(own)

    def _show(self, edits: Edits, episode: _Episode) -> None:
        """Add one sample of edits, which the model has by now."""
        model, only_moves, poses, looks = self._model, self.only_moves(set(edits)), episode.poses, episode.looks
        assets = {field: values for field, values in edits.items() if field.startswith(_ASSETS) and field != "mat_rgba"}
        episode.assets = merged([episode.assets, assets])
        for kind in _SOLIDS:
            stale = np.zeros(len(looks[kind]), bool)
            if not only_moves:
                before, looks[kind] = looks[kind], _looks(model, kind)
                stale = (before != looks[kind]).any(axis=1) | self._uses_edited_asset(kind, edits)
                self._reparent(episode, kind, np.flatnonzero(stale).tolist())
                self._show_solids(episode, kind, np.flatnonzero(stale).tolist())
            if stale.any() or any(field in _PLACING and field.startswith((kind, "body")) for field in edits):
                before, poses[kind] = poses[kind], np.hstack(geoms.local_poses(model, kind))
                for index in np.flatnonzero(stale | (before != poses[kind]).any(axis=1)).tolist():
                    self._move(episode, self._paths.places[kind][index].path, poses[kind][index])
        if any(field in _SOFT_LOOKS or field.startswith(("mat_", "tex_")) for field in edits):
            self._redraw(episode, self._writer.deformables())
        if any(field.startswith(_CAMERAS) for field in edits):
            self._redraw(episode, self._writer.cameras())
        if any(field.startswith(_LIGHTS) for field in edits):
            self._redraw(episode, self._writer.lights())

    def _reparent(self, episode: _Episode, kind: str, ids: list[int]) -> None:
        """A geom or site that has been given to another body is a prim below that, and its last one is hidden."""
        places = self._paths.places
        for index in ids:
            body, place = int(getattr(self._model, f"{kind}_bodyid")[index]), self._homes[kind][index]
            if body != self._bodies[kind][index]:
                if (key := (kind, index, body)) not in self._lodgings:
                    self._lodgings[key] = self._paths.claim(places["body"][body].path, place.path.rpartition("/")[2])
                place = self._lodgings[key]
            if (last := places[kind][index].path) != place.path:
                episode.timeline.replace(last, episode.time, self._stage.hiding(last))
                places[kind][index] = place

    def _move(self, episode: _Episode, path: str, pose: np.ndarray) -> None:
        if self._stage.layer.GetPrimAtPath(slot := episode.slots.get(path, path)):
            values = {f"{slot}.xformOp:translate": pose[:3].copy(), f"{slot}.xformOp:orient": pose[3:].copy()}
            episode.timeline.update(path, episode.time, values)

    def _show_solids(self, episode: _Episode, kind: str, ids: list[int]) -> None:
        """Writing a shape again takes a millisecond, so one that is only resized or recoloured is spared that."""
        if not ids:
            return
        model, rows, places = self._model, episode.looks[kind].tolist(), self._paths.places[kind]
        is_plain = np.append((model.mat_texid < 0).all(axis=1) & (model.mat_emission <= 0), True)
        is_plain = is_plain[model_arrays.material_ids(model, kind)] & ~self._uses_edited_asset(kind, episode.assets)
        colours = model_arrays.colours(model, kind).astype(float)
        surfaces, written = linear(colours[:, :3]), []
        for index in ids:
            row, path, colour = rows[index], places[index].path, colours[index, :3].tolist()
            sizes, form = geoms.size_values(int(row[0]), row[1:4]), [row[0], row[4], *row[9:], colours[index, 3]]
            drawn = self._drawn.get(path) if is_plain[index] and sizes is not None else None
            if drawn and drawn.form == form and not row[-1]:
                self._place(episode, path, drawn.slot, drawn.values)
                continue
            surface = f"{drawn and drawn.slot}/{OWN_MATERIAL}/Surface.inputs:diffuseColor"
            if not (drawn and drawn.form == form and (surface in drawn.values or colour == drawn.colour)):
                written.append((index, form, colour))
                continue
            new = {f"{drawn.slot}.{name}": value for name, value in (sizes or {}).items()}
            if surface in drawn.values:
                new |= {surface: surfaces[index], f"{drawn.slot}.primvars:displayColor": [colour]}
            typed = {key: np.array(value, np.asarray(self._stage.rest(key)[0]).dtype) for key, value in new.items()}
            self._place(episode, path, drawn.slot, drawn.values | typed)
        paths = self._writer.solids(kind, np.array([index for index, _, _ in written], int))
        for path, (index, form, colour) in zip(paths, written, strict=True):
            slot, values = self._placement(path)
            self._place(episode, path, slot, values)
            if is_plain[index]:
                self._drawn[path] = _Drawn(form, colour, slot, values)

    def _redraw(self, episode: _Episode, paths: Iterable[str]) -> None:
        for path in paths:
            self._place(episode, path, *self._placement(path))

    def _placement(self, path: str) -> tuple[str, Values]:
        """The prim of the stage that shows a part which has just been written, and the values for that."""
        layer, stage = self._writer.layer, self._stage
        is_shown = (prim := layer.GetPrimAtPath(path)) and not is_hidden(prim)
        slot, values = stage.place(layer, path) if is_shown else (path, stage.hiding(path))
        return slot, values if slot == path else values | stage.hiding(path)

    def _place(self, episode: _Episode, path: str, slot: str, values: Values) -> None:
        if slot != path:
            episode.alternates.setdefault(path, {})[slot] = None
        episode.slots[path] = slot
        episode.timeline.replace(path, episode.time, values)

    def _uses_edited_asset(self, kind: str, edits: Edits) -> np.ndarray:
        """Which geoms or sites have a material, texture, mesh or height field that is edited."""
        model = self._model
        textured = np.flatnonzero(np.isin(model.mat_texid, self._ids_of("tex", edits)).any(axis=1))
        painted = np.isin(model_arrays.material_ids(model, kind), [*self._ids_of("mat", edits), *textured])
        is_terrain = getattr(model, f"{kind}_type") == int(mujoco.mjtGeom.mjGEOM_HFIELD)
        terrains, meshes = (np.isin(geoms.asset_ids(model, kind), self._ids_of(of, edits)) for of in ("hfield", "mesh"))
        return painted | np.where(is_terrain, terrains, meshes)

    def _ids_of(self, kind: str, edits: Edits) -> list[int]:
        names = {name for field, values in edits.items() if field.startswith(f"{kind}_") for name in values}
        if names and kind not in self._ids:
            self._ids[kind] = {name: index for index, name in enumerate(self._elements.names(kind))}
        ids = self._ids.get(kind, {})
        return list(ids.values()) if "" in names else [ids[name] for name in names if name in ids]


def _looks(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """A row for each geom or site, of the numbers that decide how it is drawn, apart from its pose and its assets."""
    own = [getattr(model, f"{kind}_{name}") for name in ("type", "size", "matid", "rgba", "bodyid")]
    shadows = getattr(model, f"{kind}_castshadow", own[0])
    return np.column_stack([*own, shadows, geoms.asset_ids(model, kind), geoms.visible(model, kind)])


class PartWriter:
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
        count = len(world.nameChildren)
        run_kinematics(self._model, self._data, optics=True)
        write_lights(self.layer, self._model, self._data, self._paths, self._files, gain)
        extras = [path for each in listed(world.nameChildren)[count:] if (path := str(each.path)) not in own]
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
