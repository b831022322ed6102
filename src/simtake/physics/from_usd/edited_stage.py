"""Edits of a model that was made from a USD stage, as properties of that stage's own prims."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdShade

from simtake.core.series import Series
from simtake.geometry import transforms
from simtake.physics.from_usd.colliders import colour_input
from simtake.physics.from_usd.stage_origin import StageOrigin, origins
from simtake.physics.names import names_of
from simtake.physics.to_usd import model_arrays
from simtake.physics.to_usd.edits import EditedModel
from simtake.physics.to_usd.geoms import local_poses
from simtake.usd import specs
from simtake.usd.alternates import AdaptableStage
from simtake.usd.specs import Types
from simtake.usd.stages import units_of
from simtake.usd.timeline import Timeline, Values
from simtake.usd.values import to_numpy
from simtake.usd.writer.environments import home_of
from simtake.usd.xform_ops import ORDER, set_order

_OP = "xformOp:transform:edit"
_AT_REST = Usd.TimeCode.EarliestTime()
_Geom = mujoco.mjtGeom
_HALVES = {
    int(_Geom.mjGEOM_BOX): np.eye(3),
    int(_Geom.mjGEOM_ELLIPSOID): np.eye(3),
    int(_Geom.mjGEOM_SPHERE): np.eye(3)[[0, 0, 0]],
    int(_Geom.mjGEOM_CYLINDER): np.eye(3)[[0, 0, 1]],
    int(_Geom.mjGEOM_CAPSULE): np.array([[1, 0, 0], [1, 0, 0], [1, 1, 0]]),
    int(_Geom.mjGEOM_PLANE): np.diag([1, 1, 0]),
}
"""By type, the matrix that takes a geom's size to its half-lengths."""


class _Prims(NamedTuple):
    """The paths of the prim that a geom was made of, and of its rigid body; empty for the world."""

    shape: str
    body: str


class EditedUserStage:
    """Shows where each geom is put, its size, its colour and whether it is seen, on the prim that it was made of."""

    def __init__(self, model: mujoco.MjModel, source: StageOrigin, stage: AdaptableStage) -> None:
        self._original, self._edited, self._adaptable = model, EditedModel(model), stage
        self._stage = Usd.Stage.Open(stage.layer)
        ids = {name: index for index, name in enumerate(names_of(model, "geom"))}
        bodies, self._prims = names_of(model, "body"), dict[int, _Prims]()
        for env, prefix in enumerate(origins(model)):
            for name, path in source.geoms.items():
                if (geom := ids.get(prefix + name)) is not None:
                    body = source.bodies.get(bodies[model.geom_bodyid[geom]].removeprefix(prefix), "")
                    prims = _Prims(*(self._placed(each, env) if prefix and each else each for each in (path, body)))
                    if all(self._stage.GetPrimAtPath(each) for each in prims if each):
                        self._prims[geom] = prims
        self._rest_rows = _rows(model)
        self._colours: dict[int, str] = {}

    def only_moves(self, fields: set[str]) -> bool:
        """Never, since a prim needs a further op even to be moved."""
        return False

    def properties(self, edits: Series, own: Mapping[str, Series], start: float) -> dict[str, Series]:
        """The properties of an episode that begins at `start`: its `own`, and those that show its edits."""
        timeline, rows = Timeline(self._rest, start), self._rest_rows
        with self._edited as model:
            for time, _ in self._edited.apply(edits):
                before, rows = rows, _rows(model)
                for geom in np.flatnonzero((before != rows).any(axis=1)).tolist():
                    if geom in self._prims:
                        timeline.replace(self._prims[geom].shape, time, self._values(geom, rows[geom]))
        return timeline.properties() | dict(own)

    def _placed(self, path: str, env: int) -> str:
        unwrapped = home_of(env) + path.removeprefix("/World")
        return unwrapped if path.startswith("/World/") and self._stage.GetPrimAtPath(unwrapped) else home_of(env) + path

    def _values(self, geom: int, row: np.ndarray) -> Values:
        path, rest, values = self._prims[geom].shape, self._rest_rows[geom], {}
        if not row[14]:
            return {f"{path}.visibility": "invisible"}
        if (row[:10] != rest[:10]).any():
            values[self._op(path)] = self._displacement(geom, rest, row)
        if (row[10:13] != rest[10:13]).any():
            attribute = self._colour(geom)
            values[attribute] = np.float32(row[10:13]).reshape(self._rest(attribute)[0].shape)
        return values

    def _displacement(self, geom: int, rest: np.ndarray, row: np.ndarray) -> np.ndarray:
        """The matrix, in a prim's own frame, that takes it from where its geom was to where that is now."""
        units, (shape, body) = units_of(self._stage), self._prims[geom]
        cache, to_metres, frame = UsdGeom.XformCache(_AT_REST), np.eye(4), np.eye(4)
        to_metres[:3, :3] = units.positions_from_stage(np.eye(3))
        if body:
            at, wxyz, _ = transforms.decompose(
                np.array(cache.GetLocalToWorldTransform(self._stage.GetPrimAtPath(body)))
            )
            frame = transforms.matrices(units.positions_from_stage(at), units.wxyzs_from_stage(wxyz))
        to_body = np.array(cache.GetLocalToWorldTransform(self._stage.GetPrimAtPath(shape))) @ to_metres
        to_body = to_body @ np.linalg.inv(frame)
        halves = _HALVES.get(int(self._original.geom_type[geom]), np.zeros((3, 3)))
        old, new = halves @ rest[7:10], halves @ row[7:10]
        stretch = np.diag([*np.divide(new, old, out=np.ones(3), where=old > 0), 1])
        was, now = (transforms.matrices(each[:3], each[3:7]) for each in (rest, row))
        return to_body @ np.linalg.inv(was) @ stretch @ now @ np.linalg.pinv(to_body)

    def _op(self, path: str) -> str:
        """The path of a prim's last op, which is added if need be, and moves nothing."""
        if _OP not in (order := list(self._stage.GetPrimAtPath(path).GetAttribute(ORDER).Get() or [])):
            prim = self._over(path)
            specs.attribute(prim, _OP, Types.Matrix4d, Gf.Matrix4d(1))
            set_order(prim, [*order, _OP])
        return f"{path}.{_OP}"

    def _colour(self, geom: int) -> str:
        """The attribute that colours a geom's prim and no other. A material that it may share is copied for that."""
        if geom not in self._colours:
            path = self._prims[geom].shape
            prim, own = self._stage.GetPrimAtPath(path), f"{path}/EditedMaterial"
            if colour_input(prim) and not self._stage.GetPrimAtPath(own):
                shared = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()[0].GetPrim()
                source = next(each.path for each in shared.GetPrimStack() if each.specifier == Sdf.SpecifierDef)
                self._over(path)
                material = specs.define(self._adaptable.layer, specs.Place(own), "Material")
                material.referenceList.Prepend(Sdf.Reference(primPath=source))
                material.instanceable = False
                binding = UsdShade.MaterialBindingAPI.Apply(self._stage.GetPrimAtPath(path))
                binding.Bind(UsdShade.Material.Get(self._stage, own))
            prim = self._stage.GetPrimAtPath(path)
            if not (attribute := colour_input(prim)):
                attribute = prim.GetAttribute("primvars:displayColor")
                if len(attribute.Get(_AT_REST) or ()) != 1:
                    self._over(path)
                    shown = UsdGeom.Gprim(self._stage.GetPrimAtPath(path)).CreateDisplayColorPrimvar("constant")
                    shown.Set([Gf.Vec3f(*self._rest_rows[geom, 10:13])])
                    attribute = shown.GetAttr()
            self._colours[geom] = str(attribute.GetPath())
        return self._colours[geom]

    def _over(self, path: str) -> Sdf.PrimSpec:
        self._adaptable.grown = True
        return specs.over(self._adaptable.layer, self._stage.GetPrimAtPath(path))

    def _rest(self, path: str) -> tuple[Any, str]:
        attribute = self._stage.GetAttributeAtPath(path)
        return to_numpy(attribute.Get(_AT_REST), attribute.GetTypeName()), str(attribute.GetTypeName())


def _rows(model: mujoco.MjModel) -> np.ndarray:
    """For each geom: its position, `wxyz` orientation, size, colour with alpha, and whether it is seen."""
    looks = model.geom_size, model_arrays.colours(model, "geom"), model_arrays.is_shown(model, "geom")
    return np.column_stack([*local_poses(model, "geom"), *looks])
