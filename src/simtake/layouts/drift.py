"""Loads saved layouts again, lets physics run, and measures how far things move."""

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np
from pydantic import Field

from simtake.config.validation import Settings, validated
from simtake.core import progress
from simtake.core.errors import InputError
from simtake.core.files import PathLike
from simtake.geometry.transforms import Poses
from simtake.layouts.environment import Asset, Environment
from simtake.layouts.jsonl import load_layouts
from simtake.layouts.layout import Layout
from simtake.layouts.matching import body_names, check_against, find_environment
from simtake.layouts.settling.simulation import Settler, States

_AT_ONCE = 64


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
        """The layouts in which something moved further than a limit."""
        return [layout for layout in self.layouts if layout.drifted]

    @property
    def ok(self) -> bool:
        """Whether no layout drifted."""
        return not self.drifted

    @property
    def largest(self) -> Drift:
        """The largest translation and the largest rotation of any asset."""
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
        max_drift_deg: How far any body may rotate.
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
    for index, drifts in enumerate(_drifts(layouts, environment, limits)):
        furthest = sorted(drifts, key=lambda key: -drifts[key].metres)
        over = (key for key in furthest if _exceeds(drifts[key], limits))
        found.append(LayoutDrift(index, layouts[index].layout_id, drifts, {key: drifts[key] for key in over}))
    return DriftReport(tuple(found))


def _exceeds(drift: Drift, limits: CheckSettings) -> bool:
    return drift.metres > limits.max_drift_m or drift.degrees > limits.max_drift_deg


def _drifts(layouts: Sequence[Layout], environment: Environment, settings: CheckSettings) -> Iterator[dict[str, Drift]]:
    """For each layout, how far each root's asset gets."""
    own = {key: _measured_bodies(environment.model, asset) for key, asset in environment.roots.items()}
    bodies = np.array(sorted({body for each in own.values() for body in each}), int)
    columns = {key: np.searchsorted(bodies, each) for key, each in own.items()}
    settler = Settler(environment, hold_robot=False)
    with progress.task("Holding layouts", len(layouts)) as advance:
        for first in range(0, len(layouts), _AT_ONCE):
            states, welds = _applied(layouts[first : first + _AT_ONCE], environment, settings.restore_joints)
            for metres, degrees in zip(*settler.drift(states, settings.seconds, bodies, welds=welds), strict=True):
                yield {key: Drift(float(metres[at].max()), float(degrees[at].max())) for key, at in columns.items()}
                advance(1)


def _measured_bodies(model: mujoco.MjModel, asset: Asset) -> list[int]:
    root = model.body(asset.body).id
    return [root] if asset.role == "embodiment" else [root, *np.flatnonzero(model.body_rootid == root).tolist()]


def _applied(layouts: Sequence[Layout], environment: Environment, restore_joints: bool) -> tuple[States, Poses]:
    """Each layout's state, and the model's `body_pos` and `body_quat`, since applying one may move a welded body."""
    model, start, names = copy.copy(environment.model), environment.make_data(), body_names(environment)
    data, states = mujoco.MjData(model), States.repeating(start, len(layouts))
    positions, wxyzs = np.empty((len(layouts), model.nbody, 3)), np.empty((len(layouts), model.nbody, 4))
    for row, layout in enumerate(layouts):
        mujoco.mj_copyData(data, model, start)
        layout.apply(model, data, names, restore_joints)
        states.store(row, data)
        positions[row], wxyzs[row] = model.body_pos, model.body_quat
    return states, (positions, wxyzs)
