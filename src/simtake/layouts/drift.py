"""Loads saved layouts again, lets physics run, and measures how far things move."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np
from pydantic import Field

from simtake.core import progress
from simtake.core.errors import InputError
from simtake.core.files import PathLike
from simtake.layouts.documents import Settings, validated
from simtake.layouts.environment import Environment
from simtake.layouts.jsonl import load_layouts
from simtake.layouts.layout import Layout
from simtake.layouts.matching import body_names, check_against, find_environment
from simtake.physics.batches import has_diverged, new_batch, restart, wakeful

_AT_ONCE = 64
_STEPS_AT_ONCE = 50
_STATE = ("qpos", "act", "ctrl", "mocap_pos", "mocap_quat")


class CheckSettings(Settings):
    """The settings of `simtake layouts check`."""

    env_spec: Path | None = None
    assets: Path | None = None
    seconds: float = Field(2.0, gt=0, le=3600)
    max_drift_m: float = Field(0.001, ge=0)
    max_drift_deg: float = Field(2.0, ge=0)
    restore_joints: bool = True


@dataclass(frozen=True)
class Drift:
    """The furthest that any body of an asset got from where it started. Infinite if the simulation diverged."""

    metres: float
    degrees: float

    def __str__(self) -> str:
        return f"moved {1000 * self.metres:.3f} mm and turned {self.degrees:.3f} deg"


@dataclass(frozen=True)
class LayoutDrift:
    """What one layout did, by scene key. `drifted` is the part of `assets` that is over a limit, furthest first."""

    index: int
    layout_id: str
    assets: dict[str, Drift]
    drifted: dict[str, Drift]

    def __str__(self) -> str:
        if any(math.isinf(drift.metres) for drift in self.drifted.values()):
            return f"{self.layout_id}: the simulation diverged"
        return f"{self.layout_id}: {'; '.join(f'{key} {drift}' for key, drift in self.drifted.items()) or 'at rest'}"


@dataclass(frozen=True)
class DriftReport:
    """What `check_layouts` found, for every layout in order."""

    layouts: tuple[LayoutDrift, ...]

    @property
    def drifted(self) -> list[LayoutDrift]:
        return [layout for layout in self.layouts if layout.drifted]

    @property
    def ok(self) -> bool:
        return not self.drifted

    @property
    def largest(self) -> Drift:
        """The longest move and the widest turn of anything."""
        drifts = [Drift(0, 0), *(drift for layout in self.layouts for drift in layout.assets.values())]
        return Drift(max(drift.metres for drift in drifts), max(drift.degrees for drift in drifts))


def check_layouts(
    path: PathLike,
    environment: Environment | PathLike | None = None,
    seconds: float = 2.0,
    max_drift_m: float = 0.001,
    max_drift_deg: float = 2.0,
    *,
    restore_joints: bool = True,
    assets: PathLike | None = None,
) -> DriftReport:
    """Load every layout of a file, simulate it with its drives holding their targets, and measure what moves.

    The robot is simulated, but of its bodies only the root is measured: a real arm sags under its drives.

    Args:
        path: The layout file.
        environment: Or its spec; by default the spec that the file records.
        seconds: How long to hold each layout.
        max_drift_m: How far any body may move, at any time.
        max_drift_deg: How far it may turn.
        restore_joints: False restores root poses alone, as Isaac Lab Arena does.
        assets: The registry for a spec; by default the one that the file records.
    """
    given = {"seconds": seconds, "max_drift_m": max_drift_m, "max_drift_deg": max_drift_deg}
    limits = validated(CheckSettings, given | {"restore_joints": restore_joints}, "check_layouts")
    layouts = load_layouts(path)
    environment = find_environment(path, layouts[0], environment, assets)
    if environment is None:
        raise InputError(f"{path} does not record its environment. Name the spec with env_spec=FILE.")
    check_against(layouts, environment, path)
    found = []
    for index, drifts in enumerate(_Holder(environment, limits, len(layouts)).drifts(layouts)):
        furthest = sorted(drifts, key=lambda key: -drifts[key].metres)
        over = (key for key in furthest if _exceeds(drifts[key], limits))
        found.append(LayoutDrift(index, layouts[index].layout_id, drifts, {key: drifts[key] for key in over}))
    return DriftReport(tuple(found))


def _exceeds(drift: Drift, limits: CheckSettings) -> bool:
    return drift.metres > limits.max_drift_m or drift.degrees > limits.max_drift_deg


class _Holder:
    """Simulates layouts on all cores, in a model of its own, since applying one may move a welded body."""

    def __init__(self, environment: Environment, settings: CheckSettings, count: int) -> None:
        self._model = model = wakeful(environment.model)
        self._start, self._names = environment.make_data(), body_names(environment)
        self._restore_joints = settings.restore_joints
        self._steps = math.ceil(settings.seconds / model.opt.timestep - 1e-9) + 1  # Poses are a step behind.
        self._batch = new_batch(model, min(count, _AT_ONCE))
        self._bodies = {}
        for key, asset in environment.roots.items():
            root = model.body(asset.body).id
            links = np.flatnonzero(model.body_rootid == root)
            self._bodies[key] = np.array([root]) if asset.role == "embodiment" else np.union1d(links, [root])

    def drifts(self, layouts: Sequence[Layout]) -> Iterator[dict[str, Drift]]:
        with progress.task("Holding layouts", len(layouts)) as advance:
            for first in range(0, len(layouts), _AT_ONCE):
                for metres, degrees in zip(*self._hold(layouts[first : first + _AT_ONCE]), strict=True):
                    yield {
                        key: Drift(float(metres[bodies].max()), float(degrees[bodies].max()))
                        for key, bodies in self._bodies.items()
                    }
                    advance(1)

    def _load(self, layouts: Sequence[Layout]) -> tuple[np.ndarray, np.ndarray]:
        """Returns where every body starts: (N, 1, B, 3) and (N, 1, B, 4)."""
        model, batch, data = self._model, self._batch, mujoco.MjData(self._model)
        positions, wxyzs = np.empty((len(layouts), 1, model.nbody, 3)), np.empty((len(layouts), 1, model.nbody, 4))
        restart(batch)
        for row, layout in enumerate(layouts):
            mujoco.mj_copyData(data, model, self._start)
            layout.apply(model, data, self._names, self._restore_joints)
            for name in _STATE:
                batch.bind(name)[row] = getattr(data, name)
            for name in ("body_pos", "body_quat"):
                batch.expand(name)[row] = getattr(model, name)
            positions[row], wxyzs[row] = data.xpos, data.xquat
        return positions, wxyzs

    def _hold(self, layouts: Sequence[Layout]) -> tuple[np.ndarray, np.ndarray]:
        """The largest metres and degrees, (N, B), that each body strayed at any step."""
        positions, wxyzs = self._load(layouts)
        rows, shape = np.arange(len(layouts)), (len(layouts), self._model.nbody)
        metres, alignment = np.zeros(shape), np.ones(shape)
        for done in range(0, self._steps, _STEPS_AT_ONCE):
            steps = min(_STEPS_AT_ONCE, self._steps - done)
            seen = self._batch.rollout(steps, record=("xpos", "xquat"), ids=rows)
            metres = np.maximum(metres, np.linalg.norm(seen["xpos"] - positions, axis=-1).max(axis=1))
            alignment = np.minimum(alignment, np.abs((seen["xquat"] * wxyzs).sum(axis=-1)).min(axis=1))
        sound = ~has_diverged(self._batch, rows, self._steps, self._model.opt.timestep)[:, None] & np.isfinite(metres)
        return np.where(sound, metres, np.inf), np.where(sound, np.degrees(2 * np.arccos(alignment)), np.inf)
