"""Ties a model to the stage that it was made from: to record onto that stage, and to follow its animation."""

from pathlib import Path

import mujoco
import numpy as np
from pxr import Usd, UsdGeom

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, SimtakeError, listing
from simtake.core.take import JointPrim
from simtake.geometry.transforms import decompose
from simtake.physics.from_usd.stage_origin import StageOrigin, origins
from simtake.physics.from_usd.stage_source import is_animated
from simtake.usd.bundle import flatten_stage, gather_assets
from simtake.usd.physics_removal import strip_physics
from simtake.usd.stages import open_stage, rate_of, units_of, usd_errors
from simtake.usd.writer.bake import write_stage
from simtake.usd.writer.environments import Environments


class UserStage:
    """The user's own stage, and which of its prims each of the model's bodies and joints is.

    Attributes:
        paths: The rigid bodies, in the stage's order, copy after copy.
        body_ids: The body of each.
        joints: The revolute and prismatic joints, by their names in the model.
        joint_ids: The joint of each.
        axes: For each axis of the other joints: by attribute path, its place in `qpos`, and the factor to USD's unit.
        units: The units of the stage.
    """

    def __init__(self, model: mujoco.MjModel, source: StageOrigin) -> None:
        self._model, self._stage, self._origins = model, open_stage(source.stage), origins(model)
        _check_fit(model, source, self._stage, list(self._origins))
        self.units = units_of(self._stage)
        self._copies = None
        if "" not in self._origins:
            self._copies = Environments(
                self._stage, list(source.bodies.values()), dict(enumerate(self._origins.values()))
            )
        paths: list[str] = []
        self.joints: dict[str, JointPrim] = {}
        self.axes: dict[str, tuple[int, float]] = {}
        for env, prefix in enumerate(self._origins):
            place = self._copies.placement(env) if self._copies else str
            paths += map(place, source.bodies.values())
            for name, (path, token) in source.joints.items():
                if token in ("angular", "linear"):
                    self.joints[prefix + name] = JointPrim(place(path), "angular" if token == "angular" else "linear")
                else:
                    factor = 180 / np.pi if token.startswith("rot") else 1 / self.units.meters_per_unit
                    address = model.joint(prefix + name).qposadr[0]
                    self.axes[f"{place(path)}.state:{token}:physics:position"] = int(address), factor
        self.paths, self.body_ids = tuple(paths), source.body_ids(model)
        self.joint_ids = np.array([model.joint(name).id for name in self.joints], int)
        kinematic = {name: self._stage.GetPrimAtPath(path) for name, path in source.bodies.items()}
        self._animated = [
            (prim, [model.body(prefix + name).mocapid[0] for prefix in self._origins])
            for name, prim in kinematic.items()
            if model.body(next(iter(self._origins)) + name).mocapid[0] >= 0 and is_animated(prim)
        ]

    def write(self, file: Path, assets: Path) -> None:
        """Write the stage with physics off, and the files that it names under `assets`."""
        if self._copies is None:
            write_stage(self._stage, file, assets)
            return
        one = flatten_stage(self._stage)
        strip_physics(one)
        layer = self._copies.layer(one)
        gather_assets(layer, file, assets)
        with usd_errors(file, writing=True):
            layer.Export(str(file))

    def animate(self, data: mujoco.MjData) -> None:
        """Before a step, put the animated kinematic bodies where the stage has them when the step ends."""
        if not self._animated:
            return
        cache = UsdGeom.XformCache((data.time + self._model.opt.timestep) * rate_of(self._stage))
        transforms = np.array([cache.GetLocalToWorldTransform(prim) for prim, _ in self._animated])
        positions, wxyzs, _ = decompose(transforms)
        mocaps = np.array([mocaps for _, mocaps in self._animated])
        data.mocap_pos[mocaps] = self.units.positions_from_stage(positions)[:, None] + list(self._origins.values())
        data.mocap_quat[mocaps] = self.units.wxyzs_from_stage(wxyzs)[:, None]


def user_stage(model: mujoco.MjModel) -> UserStage | None:
    """The stage that a model was made from. None if there is none, or, with a warning, if the two no longer fit."""
    source = StageOrigin.of(model)
    try:
        return UserStage(model, source) if source else None
    except SimtakeError as error:
        warn(f"The recording shows the model's own shapes, and not the stage that it was made from. {error}")
        return None


def _check_fit(model: mujoco.MjModel, source: StageOrigin, stage: Usd.Stage, prefixes: list[str]) -> None:
    if gone := [path for path in source.bodies.values() if not stage.GetPrimAtPath(path)]:
        raise InputError(f"{source.stage} no longer has {listing(gone)}.")
    bodies = {prefix + name for prefix in prefixes for name in (*source.bodies, *source.doubles)}
    joints = {prefix + name for prefix in prefixes for name in source.joints}
    changed = bodies ^ {model.body(index).name for index in range(1, model.nbody)}
    changed |= joints - {model.joint(index).name for index in range(model.njnt)}
    if changed:
        raise InputError(
            f"These were added or removed since {source.stage} was read: {listing(map(repr, sorted(changed)))}."
        )
