"""Layouts for an environment: solved by number, and checked again after they have moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from simtake.core import poses
from simtake.core.errors import InputError, listing, warn
from simtake.layouts.environment import Environment
from simtake.layouts.placement import relations as kinds
from simtake.layouts.placement.boxes import Boxes
from simtake.layouts.placement.checking import Checker, Checks, Leeway, at_rest
from simtake.layouts.placement.envelopes import envelopes
from simtake.layouts.placement.plan import Plan
from simtake.layouts.placement.solver import Solver
from simtake.layouts.placement.streams import streams

if TYPE_CHECKING:
    from simtake.layouts.reach import Reach

_BOXES_AT_ONCE = 30_000


@dataclass(frozen=True)
class Placements:
    """N candidate layouts of R roots, in the order of `Placer.keys`."""

    positions: np.ndarray
    """(N, R, 3)"""
    wxyzs: np.ndarray
    """(N, R, 4)"""
    checks: Checks
    """(N,) booleans for each check that ran."""
    required: tuple[str, ...]
    valid: np.ndarray
    """(N,) whether every required check passed. Use no other candidate."""


def check_placeable(environment: Environment) -> None:
    """Raise an `InputError` if the relations are at fault, or can plainly never be met."""
    envelopes(Plan(environment, None))


class Placer:
    """Solves an environment's relations. It holds no state, so threads can share one.

    Raises:
        InputError: As `check_placeable` does.
    """

    def __init__(self, environment: Environment) -> None:
        reach = _reach(environment)
        self.keys = tuple(environment.roots)
        self.plan = Plan(environment, None if reach is None else np.asarray(reach.spheres, float))
        limits = envelopes(self.plan)
        self.checker = Checker(self.plan, limits, reach)
        self._solver = Solver(self.plan, limits, self.checker)
        self._roots = np.array([self.plan.slots.of[key] for key in self.keys], int)

    def solve(self, seed: int, candidates: Sequence[int] | np.ndarray) -> Placements:
        """The candidates with these numbers. Each depends on `seed` and its own number, and on nothing else."""
        keys = streams(seed, np.asarray(candidates, np.int64))
        positions, wxyzs = np.empty((len(keys), len(self.keys), 3)), np.empty((len(keys), len(self.keys), 4))
        checks = {name: np.empty(len(keys), bool) for name in self.checker.names}
        for batch in self._batches(len(keys)):
            scene, passed = self._solver.solve(keys[batch])
            roots = scene[self._roots]
            positions[batch], wxyzs[batch] = roots.origin.T, roots.wxyz.T
            for name in checks:
                checks[name][batch] = passed[name]
        return Placements(positions, wxyzs, checks, self.checker.required, self.checker.valid(checks, len(keys)))

    def recheck(
        self, positions: np.ndarray, wxyzs: np.ndarray, *, shift_m: float = 0.002, turn_deg: float = 2.0
    ) -> Checks:
        """The required checks, for (N, R, 3) and (N, R, 4) poses that have settled.

        Things now touch their supports, and margins give way by what `shift_m` and `turn_deg` could cause. Clutter
        may lie anywhere, against anything.
        """
        names = [name for name in self.checker.required if name != "clutter_on_relation"]
        return self.check(positions, wxyzs, names, at_rest(self.plan, shift_m, np.radians(turn_deg)))

    def check(
        self, positions: np.ndarray, wxyzs: np.ndarray, names: Sequence[str] | None = None, leeway: Leeway | None = None
    ) -> Checks:
        """The checks that `solve` runs, or those in `names`, for any poses. One that is not finite fails them all."""
        positions, wxyzs = np.asarray(positions, float), np.asarray(wxyzs, float)
        if positions.shape[1:] != (len(self.keys), 3) or wxyzs.shape != (*positions.shape[:2], 4):
            raise InputError(
                f"Give (N, {len(self.keys)}, 3) positions and (N, {len(self.keys)}, 4) rotations, for "
                f"{listing(self.keys)}, not {positions.shape} and {wxyzs.shape}."
            )
        checks = {name: np.zeros(len(positions), bool) for name in (self.checker.names if names is None else names)}
        finite = np.flatnonzero(np.isfinite(positions).all(axis=(1, 2)) & np.isfinite(wxyzs).all(axis=(1, 2)))
        for rows in (finite[batch] for batch in self._batches(len(finite))):
            scene = self._scene(positions[rows], poses.normalized(wxyzs[rows]))
            for name, passed in self.checker.run(scene, list(checks), leeway).items():
                checks[name][rows] = passed
        return checks

    def _batches(self, count: int) -> list[slice]:
        size = max(16, _BOXES_AT_ONCE // len(self.plan.slots.all))
        return [slice(first, first + size) for first in range(0, count, size)]

    def _scene(self, positions: np.ndarray, wxyzs: np.ndarray) -> Boxes:
        slots, scene = self.plan.slots, Boxes(np.repeat(self.plan.start.data, len(positions), axis=2))
        scene.data[:, self._roots] = Boxes.at(positions.T, wxyzs.T, np.zeros((2, 3, 1, 1))).data
        moved = np.flatnonzero(np.isin(slots.owners, self._roots))
        scene.data[:, moved] = slots.carried(scene[slots.owners[moved]], moved).data
        return scene


def _reach(environment: Environment) -> "Reach | None":
    """The robot's reach, if a relation needs it and there is an arm."""
    needing = [one for one in environment.relations if isinstance(one, kinds.WithinReach | kinds.RequiresReachability)]
    if "ik_reachable" not in environment.placer_params.enabled:
        needing = [one for one in needing if isinstance(one, kinds.WithinReach)]
    if not needing:
        return None
    from simtake.layouts.reach import Reach

    reach = Reach(environment)
    if reach.available:
        return reach
    warn(f"{environment.name} has no arm that can be used, so reach is not checked for: {listing(needing)}.")
    return None
