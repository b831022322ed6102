"""Layouts for an environment: solved by number, checked again after they have moved, and queued for online resets."""

from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, OutOfRangeError, listing
from simtake.geometry import transforms
from simtake.geometry.pose import Pose
from simtake.geometry.transforms import Poses
from simtake.layouts.environment import Environment
from simtake.layouts.placement import relations
from simtake.layouts.placement.boxes import Boxes, apply_yaw, from_angles, multiply
from simtake.layouts.placement.checks import Checker, Checks, Leeway, at_rest, radii
from simtake.layouts.placement.plan import PlacementPlan
from simtake.layouts.placement.relations import RandomAroundSolution
from simtake.layouts.placement.rules import EPSILON, Rule, SupportRule
from simtake.layouts.placement.solver import Solver, branch, streams, uniform

if TYPE_CHECKING:
    from simtake.layouts.reach import Reach

_YAWS = np.linspace(0, 2 * np.pi, 120, endpoint=False)


_BOXES_AT_ONCE = 30_000

_CANDIDATES_PER_ENV = 2**32
_JITTERS = 16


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
    """The names of the checks that a valid candidate must pass."""
    valid: np.ndarray
    """(N,) whether every required check passed. Use no other candidate."""


def check_placeable(environment: Environment) -> None:
    """Raise an `InputError` if the relations are at fault, or can plainly never be met."""
    _envelopes(PlacementPlan(environment, None))


class Placer:
    """Solves an environment's relations. It holds no state, so threads can share one.

    Raises:
        InputError: As `check_placeable` does.
    """

    def __init__(self, environment: Environment) -> None:
        reach = _reach(environment)
        self.keys = tuple(environment.roots)
        """The assets that a layout gives a pose, in the order of the arrays\' second axis."""
        self.plan = PlacementPlan(environment, None if reach is None else np.asarray(reach.spheres, float))
        """The boxes, rules and order of placement that the relations were compiled to."""
        limits = _envelopes(self.plan)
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
        """Run the checks of `solve`, or those in `names`, on any poses. A pose that is not finite fails every check."""
        positions, wxyzs = np.asarray(positions, float), np.asarray(wxyzs, float)
        if positions.shape[1:] != (len(self.keys), 3) or wxyzs.shape != (*positions.shape[:2], 4):
            raise InputError(
                f"Give (N, {len(self.keys)}, 3) positions and (N, {len(self.keys)}, 4) rotations, for "
                f"{listing(self.keys)}, not {positions.shape} and {wxyzs.shape}."
            )
        checks = {name: np.zeros(len(positions), bool) for name in (self.checker.names if names is None else names)}
        finite = np.flatnonzero(np.isfinite(positions).all(axis=(1, 2)) & np.isfinite(wxyzs).all(axis=(1, 2)))
        for rows in (finite[batch] for batch in self._batches(len(finite))):
            scene = self._scene(positions[rows], transforms.normalized(wxyzs[rows]))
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
        scene.data[:, moved] = slots.boxes_in(scene[slots.owners[moved]], moved).data
        return scene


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


def _reach(environment: Environment) -> "Reach | None":
    """The robot's reach, if a relation needs it and there is an arm."""
    needing = [
        one for one in environment.relations if isinstance(one, relations.WithinReach | relations.RequiresReachability)
    ]
    if "ik_reachable" not in environment.placer_params.enabled:
        needing = [one for one in needing if isinstance(one, relations.WithinReach)]
    if not needing:
        return None
    from simtake.layouts.reach import Reach

    reach = Reach(environment)
    if reach.available:
        return reach
    warn(f"{environment.name} has no arm that can be used, so reach is not checked for: {listing(needing)}.")
    return None


@dataclass(frozen=True)
class _OffsetLimit:
    """The centre of `subject` less that of `reference`, or of the world if that is -1, is from `low` to `high`."""

    subject: int
    reference: int
    low: np.ndarray
    high: np.ndarray


def _envelopes(plan: PlacementPlan) -> tuple[np.ndarray, np.ndarray]:
    """Two (slots, 3) arrays: the lowest and highest centre that each box can have. They err on the wide side.

    This finds what can never be met before anything is drawn. It also lets the solver look ahead: the first object of a
    row is only drawn where the rest of the row still fits on the table.
    """
    centres = np.vstack([plan.start.centre[..., 0].T, np.zeros(3)])
    moves = np.append(plan.ranks >= 0, False)[:, None]
    low, high = np.where(moves, -np.inf, centres), np.where(moves, np.inf, centres)
    limits = [limit for rule in plan.rules if (limit := _rule_limit(plan, rule))]
    limits += [_part_limit(plan, slot) for step in plan.steps for slot in step.family[1:] if not plan.slots[slot].solid]
    for _ in range(2 * len(plan.steps) + 2):
        before = np.array([low, high])
        for limit in limits:
            _narrow(
                plan, low, high, limit.subject, low[limit.reference] + limit.low, high[limit.reference] + limit.high
            )
            if moves[limit.reference]:
                _narrow(
                    plan, low, high, limit.reference, low[limit.subject] - limit.high, high[limit.subject] - limit.low
                )
        if np.array_equal(before, [low, high]):
            break
    return low[:-1], high[:-1]


def _narrow(
    plan: PlacementPlan, low: np.ndarray, high: np.ndarray, slot: int, least: np.ndarray, most: np.ndarray
) -> None:
    low[slot], high[slot] = np.maximum(low[slot], least), np.minimum(high[slot], most)
    excess = low[slot] - high[slot]
    if excess.max() > EPSILON:
        key = plan.slots[slot].key
        involved = [rule.relation for rule in plan.rules if key in (rule.relation.subject, rule.relation.reference)]
        raise InputError(
            f"{plan.environment.name}: there is no place for {key!r}. Its relations contradict each other along "
            f"{'xyz'[excess.argmax()]}, by {excess.max():.3g} m: {listing(involved)}."
        )


def _at_each_yaw(plan: PlacementPlan, slot: int) -> tuple[Boxes, float]:
    """A slot's box at each yaw, with its owner at the origin, and how far a yaw in between could differ."""
    owner, step = plan.slots[slot].owner, plan.step_of(slot)
    yaws = _YAWS if step and step.rotates else _YAWS[:1]
    wxyzs = apply_yaw(yaws, plan.start[owner, 0].wxyz)[:, None]
    boxes = plan.slots.boxes_in(Boxes.at(np.zeros((3, 1, 1)), wxyzs, np.zeros((2, 3, 1, 1))), np.array([slot]))[0]
    radius = np.linalg.norm(boxes.centre[:, 0]) + np.linalg.norm(boxes.half[:, 0])
    return boxes, float(radius * _YAWS[1] / 2) if len(yaws) > 1 else 0.0


def _rule_limit(plan: PlacementPlan, rule: Rule[Any]) -> _OffsetLimit | None:
    (subject, own_error), (reference, error) = _at_each_yaw(plan, rule.subject), _at_each_yaw(plan, rule.reference)
    subject, reference = subject[:, None], reference[None]
    span = rule.span(subject, reference)
    if span is None:
        return None
    if isinstance(rule, SupportRule):
        _refuse_too_large(plan, rule, subject, reference)
    origin = reference.centre if rule.relation.reference else 0
    error = own_error + error + (float(subject.half.max() * _YAWS[1]) if error > 0 else 0.0)
    margin = np.array([error, error, 0])
    low, high = (span[0] - origin).min(axis=(1, 2)) - margin, (span[1] - origin).max(axis=(1, 2)) + margin
    return _OffsetLimit(rule.subject, rule.reference if rule.relation.reference else -1, low, high)


def _part_limit(plan: PlacementPlan, slot: int) -> _OffsetLimit:
    owner = plan.slots[slot].owner
    (part, part_error), (whole, error) = _at_each_yaw(plan, slot), _at_each_yaw(plan, owner)
    offset, margin = part.centre - whole.centre, np.array([1, 1, 0]) * (part_error + error)
    return _OffsetLimit(slot, owner, offset.min(axis=1) - margin, offset.max(axis=1) + margin)


def _refuse_too_large(plan: PlacementPlan, rule: SupportRule, subject: Boxes, reference: Boxes) -> None:
    if subject.data.shape[1] > 1 or reference.data.shape[2] > 1:  # Squared up with the support, too.
        heading = np.arctan2(*reference[0, 0].axes[1::-1, rule.level_axes[0]])
        yaws = _YAWS + heading - np.arctan2(*subject[0, 0].axes[1::-1, 0])
        wxyzs = apply_yaw(yaws, subject[0, 0].wxyz)[..., None]
        subject = Boxes.at(np.zeros((3, 1, 1)), wxyzs, plan.slots[rule.subject].bounds[..., None, None])
        reference = reference[:, :1]
    room = rule.room(subject, reference).min(axis=0)[:, 0]
    if room.max() >= -EPSILON:
        return
    needs, has = 2 * rule.needed(subject, reference)[:, room.argmax(), 0], 2 * rule.offered(reference)[:, 0, 0]
    spread = f" and spread {rule.relation.spread:g}" if isinstance(rule.relation, relations.ClutterOn) else ""
    raise InputError(
        f"{plan.environment.name}: {rule.relation}: {rule.relation.subject!r} is too large. Its footprint is "
        f"{needs[0]:.3g} x {needs[1]:.3g} m, and {rule.relation.reference!r} offers {max(has[0], 0):.3g} x "
        f"{max(has[1], 0):.3g} m with edge_margin_m {rule.relation.edge_margin_m:g}{spread}."
    )
