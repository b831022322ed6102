"""The checks after physics, set up for one environment."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from simtake.core.errors import InputError, listing, warn
from simtake.layouts.environment import Environment
from simtake.layouts.placement import Placer
from simtake.layouts.placement.relations import On, Supported
from simtake.layouts.settling import verdicts
from simtake.layouts.settling.containment import Containment, clutter_relations
from simtake.layouts.settling.params import Check, SupportContainment, Validators
from simtake.layouts.settling.physics import Settled, Settler
from simtake.layouts.settling.states import Roots, States
from simtake.layouts.settling.verdicts import Reasons, columns, motion, too_far

_SHIFT_BEYOND_DROP = 0.005
_DISABLED = "disabled by configuration"

Test = Callable[[States, Settled], Reasons]


class Judge:
    """Runs Arena's checks on every settled candidate, then ours on those that are left."""

    def __init__(self, environment: Environment, validators: Validators, settler: Settler, placer: Placer) -> None:
        self._environment, self._settler, self._placer, self._roots = environment, settler, placer, Roots(environment)
        self._validators = validators = validators.model_copy(deep=True)
        usual_shift = round(_SHIFT_BEYOND_DROP + _longest_drop(environment), 9)
        self._slack_m = validators.pose_shift.max_translation_m or _SHIFT_BEYOND_DROP
        if validators.pose_shift.max_translation_m is None:
            validators.pose_shift.max_translation_m = usual_shift
        self._most_shift: float = validators.pose_shift.max_translation_m
        self._tumbling = {each.subject for each in environment.relations if each.kind in ("clutter_on", "inside")}
        self._links = _links(environment)

        self._first: dict[str, Test] = {
            "physics_settled": self._speeds,
            "pose_shift": self._shifts,
            "articulation_link_shift": self._link_shifts,
        }
        if clutter_relations(environment):
            _require_gravity(environment)
            self._first["support_containment"] = self._containment(usual_shift)
        elif validators.support_containment not in (SupportContainment(), SupportContainment(enabled=False)):
            warn("settle.validators.support_containment has no effect, since nothing is placed with clutter_on.")
        self._second: dict[str, Test] = {"settled_relations": self._relations, "reload_drift": self._drifts}
        self.reports = {
            "post_physics": [self._report(name, "post_physics") for name in self._first],
            "post_settling": [self._report(name, "post_settling") for name in self._second],
        }
        """What an accepted layout's `validation` says of these checks."""
        if all(report["passed"] is None for report in self.reports["post_physics"]):
            raise InputError(f"At least one check must apply, but none does of {listing(self._first)}. Enable one.")

    def __call__(self, start: States, end: Settled) -> Reasons:
        """Why each of some candidates fails."""
        failures = self._run(self._first, start, end)
        finite = np.isfinite(end.states.qpos).all(axis=1)
        failures = dict.fromkeys(np.flatnonzero(~finite).tolist(), "the simulation diverged") | failures
        left = np.array([row for row in range(len(start)) if row not in failures], int)
        rest = replace(end, states=end.states[left], steps=end.steps[left], at_rest=end.at_rest[left])
        return failures | {int(left[row]): why for row, why in self._run(self._second, start[left], rest).items()}

    def _run(self, tests: dict[str, Test], start: States, end: Settled) -> Reasons:
        failures: dict[int, list[str]] = {}
        for name, test in tests.items():
            if len(start) and not self._skipped(name):
                for row, reason in test(start, end).items():
                    failures.setdefault(row, []).append(f"{name}: {reason}")
        return {row: "; ".join(reasons) for row, reasons in failures.items()}

    def _skipped(self, name: str) -> str:
        if not getattr(self._validators, name).enabled:
            return _DISABLED
        return "no articulated task objects selected" if name == "articulation_link_shift" and not self._links else ""

    def _report(self, name: str, stage: str) -> dict[str, Any]:
        check: Check = getattr(self._validators, name)
        skip = self._skipped(name)
        verdict = {"passed": None if skip else True, "reason": skip}
        return {"check": name, "stage": stage, "configuration": check.configuration(), **verdict}

    def _speeds(self, start: States, end: Settled) -> Reasons:
        return verdicts.too_fast(end.states.qvel[:, self._roots.dofs], self._validators.physics_settled)

    def _shifts(self, start: States, end: Settled) -> Reasons:
        placed = [index for index, key in enumerate(self._roots.keys) if key not in self._tumbling]
        moved = motion(*(columns(self._roots.poses(states), placed) for states in (start, end.states)))
        names = [self._roots.keys[index] for index in placed]
        return too_far(names, *moved, self._most_shift, self._validators.pose_shift.max_rotation_deg)

    def _link_shifts(self, start: States, end: Settled) -> Reasons:
        links, limits = list(self._links), self._validators.articulation_link_shift
        roots = self._environment.model.body_rootid[links]
        world = [self._settler.body_poses(states) for states in (start, end.states)]
        moved = motion(*(verdicts.relative(columns(each, roots), columns(each, links)) for each in world))
        return too_far(list(self._links.values()), *moved, limits.max_translation_m, limits.max_rotation_deg)

    def _containment(self, support_shift_m: float) -> Test:
        if not self._validators.support_containment.enabled:
            return lambda start, end: {}
        check = Containment(self._environment, self._validators.support_containment, support_shift_m)
        return lambda start, end: check(start, end.states)

    def _relations(self, start: States, end: Settled) -> Reasons:
        slack_deg = self._validators.pose_shift.max_rotation_deg
        checks = self._placer.recheck(*self._roots.poses(end.states), shift_m=self._slack_m, turn_deg=slack_deg)
        failed = {row for passed in checks.values() for row in np.flatnonzero(~passed).tolist()}
        return {row: "no longer met: " + ", ".join(name for name in checks if not checks[name][row]) for row in failed}

    def _drifts(self, start: States, end: Settled) -> Reasons:
        """Reload and hold those that might still move. A pile can shift after seeming to be at rest."""
        limits = self._validators.reload_drift
        rows = np.flatnonzero(~end.at_rest | (limits.always or bool(self._tumbling)))
        every = self._environment.decimation
        metres, degrees = self._settler.drift(end.states[rows], limits.hold_s, self._roots.bodies, every)
        reasons = too_far(self._roots.keys, metres, degrees, limits.max_translation_m, limits.max_rotation_deg)
        return {int(rows[row]): reason for row, reason in reasons.items()}


def _longest_drop(environment: Environment) -> float:
    """Each thing is released a little above its support, which may fall too."""
    below = {each.subject: each for each in environment.relations if isinstance(each, On)}

    def drop(key: str | None) -> float:
        if key is None:
            return 0.0
        relation: Supported | None = below.get(key)
        return relation.clearance_m + drop(relation.reference) if relation else drop(environment.assets[key].parent)

    return max(map(drop, below), default=0.0)


def _links(environment: Environment) -> dict[int, str]:
    """The key of the articulated object that each link belongs to, by its body."""
    model, roots = environment.model, environment.roots.values()
    keys = {model.body(each.body).id: each.key for each in roots if each.articulated and each.role != "embodiment"}
    return {body: keys[root] for body, root in enumerate(model.body_rootid.tolist()) if root in keys and root != body}


def _require_gravity(environment: Environment) -> None:
    *sideways, down = environment.model.opt.gravity
    if any(sideways) or down >= 0:
        raise InputError(f"Clutter needs gravity along -Z, but it is {environment.model.opt.gravity.tolist()}.")
    dropped = (environment.assets[relation.subject] for relation in clutter_relations(environment))
    if held := [asset.key for asset in dropped if asset.motion != "free"]:
        raise InputError(f"Clutter must be free to fall, but these are kinematic or fixed: {listing(held)}.")
