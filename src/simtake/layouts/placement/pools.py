"""Queues of solved layouts, for placing objects online at each reset."""

from collections import Counter, deque

import numpy as np

from simtake.core.errors import InputError, OutOfRangeError, listing
from simtake.geometry.pose import Pose
from simtake.geometry.transforms import Poses
from simtake.layouts.environment import Environment
from simtake.layouts.placement.boxes import from_angles, multiply
from simtake.layouts.placement.checks import Checks, Leeway, radii
from simtake.layouts.placement.placer import Placer
from simtake.layouts.placement.relations import RandomAroundSolution
from simtake.layouts.placement.solver import branch, streams, uniform

_CANDIDATES_PER_ENV = 2**32
_JITTERS = 16


class Pools:
    """A queue of valid layouts for each environment. An environment's layouts depend only on the seed and its number.

    Args:
        seed: Used unless the spec sets `placer_params.placement_seed`.
        layouts_per_env: How many layouts a refill adds, if not `placer_params.min_unique_layouts_per_env`.
    """

    def __init__(self, environment: Environment, num_envs: int, seed: int, layouts_per_env: int | None = None) -> None:
        self._name, self._params = environment.name, environment.placer_params
        self._size = self._params.min_unique_layouts_per_env if layouts_per_env is None else layouts_per_env
        if min(num_envs, self._size) < 1:
            raise InputError(f"num_envs and layouts_per_env must be at least 1, not {num_envs} and {self._size}.")
        self.placer = Placer(environment)
        self._seed = seed if self._params.placement_seed is None else self._params.placement_seed
        self._queues: list[deque[Poses]] = [deque() for _ in range(num_envs)]
        self._solved, self._jittered = np.zeros(num_envs, np.int64), np.zeros(num_envs, np.int64)
        self._ranges = np.array([self._range(key) for key in self.placer.keys]).reshape(-1, 6)

    def next(self, env: int) -> dict[str, Pose]:
        """The pose of every root for this environment's next reset.

        Raises:
            InputError: No valid layout was found. The message names the checks that failed.
        """
        if not 0 <= env < len(self._queues):
            raise OutOfRangeError(f"There is no environment {env}: they are numbered 0 to {len(self._queues) - 1}.")
        queue = self._queues[env]
        if not queue:
            self._refill(env)
        layout = queue.popleft() if self._params.resolve_on_reset else queue[0]
        positions, wxyzs = self._jitter(env, layout) if self._ranges.any() else layout
        return dict(zip(self.placer.keys, map(Pose, positions, wxyzs), strict=True))

    def _refill(self, env: int) -> None:
        """Queue valid layouts, those that pass the most optional checks first."""
        found: list[tuple[int, Poses]] = []
        failures: Counter[str] = Counter()
        for _ in range(self._params.max_placement_attempts):
            numbers = env * _CANDIDATES_PER_ENV + self._solved[env] + np.arange(self._size)
            solved = self.placer.solve(self._seed, numbers)
            self._solved[env] += self._size
            failures += self._failures(solved.checks)
            for row in np.flatnonzero(solved.valid):
                failed = sum(not passed[row] for passed in solved.checks.values())
                found.append((failed, (solved.positions[row], solved.wxyzs[row])))
            if len(found) >= self._size:
                break
        if not found:
            raise self._stuck(env, self._size, failures, "Make more room, or loosen the relations")
        self._queues[env].extend(layout for _, layout in sorted(found, key=lambda entry: entry[0]))

    def _jitter(self, env: int, layout: Poses) -> Poses:
        """Apply `random_around_solution`, drawing again until the result is valid."""
        checker, leeway = self.placer.checker, self._leeway()
        failures: Counter[str] = Counter()
        for _ in range(self._params.max_placement_attempts):
            self._jittered[env] += 1
            stream = streams(self._seed, np.array([-1 - env]))
            draws = uniform(branch(stream, int(self._jittered[env]), np.arange(_JITTERS)), self._ranges.size)
            offsets = (2 * draws.T.reshape(_JITTERS, -1, 6) - 1) * self._ranges
            positions = layout[0] + offsets[..., :3]
            wxyzs = multiply(from_angles(*offsets.T[3:]), layout[1].T[..., None]).T
            checks = self.placer.check(positions, wxyzs, checker.required, leeway)
            if len(rows := np.flatnonzero(checker.valid(checks, _JITTERS))):
                return positions[rows[0]], wxyzs[rows[0]]
            failures += self._failures(checks)
        raise self._stuck(env, _JITTERS, failures, "Narrow the ranges of random_around_solution")

    def _range(self, key: str) -> list[float]:
        one = self.placer.plan.find(key, RandomAroundSolution) or RandomAroundSolution(subject=key)
        return [one.x_half_m, one.y_half_m, one.z_half_m, one.roll_half_rad, one.pitch_half_rad, one.yaw_half_rad]

    def _leeway(self) -> Leeway:
        """Targets give way by as much as the ranges. Edges, limits and clearances do not."""
        plan = self.placer.plan
        ranges = np.array([self._range(plan.slots[owner].key) for owner in plan.slots.owners])
        angle = ranges[:, 3:].sum(axis=1)
        shift = np.linalg.norm(ranges[:, :3], axis=1) + angle * radii(plan)
        return Leeway(shift, angle, np.zeros(len(angle)), resting=False)

    def _failures(self, checks: Checks) -> Counter[str]:
        """IK counts only where it was tried."""
        geometry = {name: checks[name] for name in self.placer.checker.required if name != "ik_reachable"}
        failures = Counter({name: int((~passed).sum()) for name, passed in geometry.items()})
        if "ik_reachable" in self.placer.checker.required:
            reached = checks["ik_reachable"]
            failures["ik_reachable"] = int((self.placer.checker.valid(geometry, len(reached)) & ~reached).sum())
        return failures

    def _stuck(self, env: int, batch: int, failures: Counter[str], advice: str) -> InputError:
        tried = batch * self._params.max_placement_attempts
        failed = listing(f"{count} failed {name}" for name, count in failures.most_common())
        return InputError(f"{self._name}: no valid layout for environment {env}. Of {tried} tried, {failed}. {advice}.")
