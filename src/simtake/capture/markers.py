"""What an environment draws only when it renders, such as Fetch's goal, as edits of its model.

Such an environment has a `_render_callback`. That is called on copies, so the run stays as it is. Of what it changes,
only that is kept which no step and no sensor depends on, so the recording still verifies.
"""

import copy
import re
import weakref
from functools import cache
from types import ModuleType
from typing import Any

import mujoco
import numpy as np

from simtake.core.diagnostics import warn
from simtake.core.edit_series import Edits, merged
from simtake.physics.callbacks import has_callbacks
from simtake.physics.model_edits import ModelEditor, fields, read_field
from simtake.physics.state import INTEGRATION
from simtake.store.journal.blocks import Block, edits_note

_SOLIDS = ("geom", "site")
_FOLLOWED = re.compile(r"(body|geom|site|mat|tendon)_(pos|quat|size|rgba|sameframe|bodyid)$")


def has_markers(env: object, data: mujoco.MjData) -> bool:
    """Whether this is an environment of `data` that has a render callback."""
    return hasattr(type(env), "_render_callback") and getattr(env, "data", None) is data


class Markers:
    """Works out, frame by frame, how an environment's picture differs from its model.

    Attributes:
        model: The environment's own, which is only read.
    """

    def __init__(self, env: Any, model: mujoco.MjModel) -> None:
        self.model, self._env, self._scratch = model, weakref.ref(env), copy.copy(model)
        self._data, self._editor = mujoco.MjData(self._scratch), ModelEditor(self._scratch)
        followed = filter(_FOLLOWED.match, fields())
        self._arrays = {field: (read_field(model, field), read_field(self._scratch, field)) for field in followed}
        self._is_free = _free_solids(model)
        self._shown: Edits = {}
        self._copies: dict[int, Any] = {}
        self._has_failed = False

    def first(self, state: bytes) -> Edits:
        """The edits for an episode's first frame, which has that `mjSTATE_INTEGRATION`."""
        self._shown, self._copies = {}, {}
        return self._changes(state)

    def note(self, time: float, state: bytes) -> bytes:
        """What changes for a later frame, to add to the notes of its block."""
        return edits_note(time, self._changes(state))

    def marked(self, block: Block) -> Block:
        """A later frame, with its `note`."""
        return block._replace(notes=block.notes + self.note(block.time, block.state))

    def _changes(self, state: bytes) -> Edits:
        if (env := self._env()) is None or self._has_failed or has_callbacks():  # `mj_forward` would call those.
            return {}
        for own, copied in self._arrays.values():
            copied[...] = own
        earlier, plain = self._shown, self._editor.values_at(self._shown)
        try:
            self._draw(env, state)
        except Exception as error:
            self._has_failed = True
            warn(f"The replay lacks what {type(env).__name__} draws only when it renders: that raised {error!r}.")
            return {}
        self._shown = {
            field: self._editor.values_of(field, self._editor.changed(field, content))
            for field, (own, copied) in self._arrays.items()
            if not field.startswith("body_") and (content := own.tobytes()) != copied.tobytes()
        }
        return {} if self._shown == earlier else merged([plain, self._shown])

    def _draw(self, env: Any, state: bytes) -> None:
        model, data = self._scratch, self._data
        mujoco.mj_setState(model, data, np.frombuffer(state).copy(), INTEGRATION)
        mujoco.mj_forward(model, data)
        before = np.hstack([data.xpos, data.xquat])
        twin: Any = object.__new__(_stand_in(env.__class__))
        self._copies |= {id(env): twin, id(self.model): model, id(env.data): data}
        object.__setattr__(twin, "_simtake_source", (vars(env), self._copies))
        try:
            twin._render_callback()
        finally:
            object.__getattribute__(twin, "__dict__").clear()
        mujoco.mj_kinematics(model, data)
        has_moved = (before != np.hstack([data.xpos, data.xquat])).any(axis=1)
        for kind in _SOLIDS:
            is_free, bodies = self._is_free[kind], getattr(model, f"{kind}_bodyid")
            for index in np.flatnonzero(is_free & has_moved[bodies]):
                self._fix_in_world(kind, index)
            for name in ("pos", "quat", "size"):
                own, copied = self._arrays[f"{kind}_{name}"]
                np.copyto(copied, own, where=~is_free[:, None])

    def _fix_in_world(self, kind: str, index: Any) -> None:
        """The callback has moved the solid's body, whose simulated state the recording must keep."""
        model, data = self._scratch, self._data
        getattr(model, f"{kind}_pos")[index] = getattr(data, f"{kind}_xpos")[index]
        mujoco.mju_mat2Quat(getattr(model, f"{kind}_quat")[index], getattr(data, f"{kind}_xmat")[index])
        getattr(model, f"{kind}_bodyid")[index] = getattr(model, f"{kind}_sameframe")[index] = 0


def _free_solids(model: mujoco.MjModel) -> dict[str, np.ndarray]:
    """Which geoms and sites can be moved without effect: nothing collides with them, and nothing refers to them."""
    geoms = (model.geom_contype | model.geom_conaffinity == 0) & (model.geom_fluid[:, 0] == 0)
    geoms[model.pair_geom1] = geoms[model.pair_geom2] = False
    sites, kinds, wraps, drives = np.ones(model.nsite, bool), mujoco.mjtObj, mujoco.mjtWrap, mujoco.mjtTrn
    for is_free, kind, wrapped in (
        (geoms, kinds.mjOBJ_GEOM, [wraps.mjWRAP_SPHERE, wraps.mjWRAP_CYLINDER]),
        (sites, kinds.mjOBJ_SITE, [wraps.mjWRAP_SITE]),
    ):
        is_free[model.wrap_objid[np.isin(model.wrap_type, list(map(int, wrapped)))]] = False
        is_free[model.sensor_objid[model.sensor_objtype == int(kind)]] = False
        is_free[model.sensor_refid[(model.sensor_reftype == int(kind)) & (model.sensor_refid >= 0)]] = False
    sides = model.wrap_prm[np.isin(model.wrap_type, [int(wraps.mjWRAP_SPHERE), int(wraps.mjWRAP_CYLINDER)])]
    driven = model.actuator_trnid[
        np.isin(model.actuator_trntype, [int(drives.mjTRN_SITE), int(drives.mjTRN_SLIDERCRANK)])
    ]
    joined = np.stack([model.eq_obj1id, model.eq_obj2id], axis=1)[model.eq_objtype == int(kinds.mjOBJ_SITE)]
    used = np.concatenate([sides.round().astype(int), driven.ravel(), joined.ravel()])
    sites[used[used >= 0]] = False
    return {"geom": geoms, "site": sites}


@cache
def _stand_in(cls: type) -> type:
    """A subclass whose attributes are copies of an environment's: arrays for each frame, all else for each episode."""

    def attribute(self: Any, name: str) -> Any:
        own = object.__getattribute__(self, "__dict__")
        originals, copies = own.get("_simtake_source", ({}, {}))
        if name in originals and name not in own:
            value = originals[name]
            memo = None if isinstance(value, np.ndarray) else copies
            own[name] = value if isinstance(value, ModuleType) else copy.deepcopy(value, memo)
        return object.__getattribute__(self, name)

    return type(cls)(cls.__name__, (cls,), {"__getattribute__": attribute, "__del__": lambda self: None})
