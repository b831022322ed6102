"""An environment's relations, turned once into what the solver and the checks work from."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from simtake.core.errors import InputError
from simtake.layouts.environment import Environment
from simtake.layouts.placement import relations as kinds
from simtake.layouts.placement import rules
from simtake.layouts.placement.boxes import Boxes, from_angles
from simtake.layouts.placement.ordering import placing_order
from simtake.layouts.placement.rules import Rule, Support
from simtake.layouts.placement.slots import Slots, whole_of

KindT = TypeVar("KindT", bound=kinds.Relation)

_LEVEL = np.cos(np.radians(0.1))
_PLAIN_RULES: dict[type, type[Rule[Any]]] = {
    kinds.NotNextTo: rules.NotNextTo,
    kinds.AlignWith: rules.AlignWith,
    kinds.AtPosition: rules.AtPosition,
    kinds.PositionLimitsBox: rules.LimitsBox,
    kinds.PositionLimitsCylindrical: rules.LimitsRing,
    kinds.FaceTo: rules.FaceTo,
}


@dataclass(eq=False)
class Step:
    """The placing of one asset."""

    key: str
    slot: int
    family: np.ndarray
    """The slots that move with it, its own first."""
    random_yaw: bool
    clutter: bool
    positioned: bool
    """False if its relations only turn it."""
    support: Support | None = None
    facing: Rule[Any] | None = None
    guides: list[Rule[Any]] = field(default_factory=list)
    """Its rules whose references have their places by then."""
    tests: list[Rule[Any]] = field(default_factory=list)
    """The rules, its own or not, that can be checked once it has its place."""

    @property
    def turns(self) -> bool:
        return self.random_yaw or self.facing is not None


class Plan:
    """The boxes, rules and steps of an environment. `spheres` is the robot's reach, or None if it has no arm."""

    def __init__(self, environment: Environment, spheres: np.ndarray | None) -> None:
        self.environment, self.params = environment, environment.placer_params
        order = placing_order(environment)
        self.slots = Slots(environment, self._split(order))
        self.start = self._starting_boxes()
        """(slots, 1) boxes before anything is placed, with each fixed orientation applied."""
        self._refuse_tilted_anchors()
        self.rules = [rule for relation in environment.relations if (rule := self._rule(relation, spheres))]
        self.steps = [self._step(key) for key in order]
        for rule in self.rules:
            self._schedule(rule)

    def find(self, key: str, kind: type[KindT]) -> KindT | None:
        """An asset's relation of this kind."""
        return next((one for one in self.environment.relations if one.subject == key and isinstance(one, kind)), None)

    @cached_property
    def ranks(self) -> np.ndarray:
        """For each slot, the number of the step that places it, or -1."""
        ranks = np.full(len(self.slots.all), -1)
        for rank, step in enumerate(self.steps):
            ranks[step.family] = rank
        return ranks

    def step_of(self, slot: int) -> Step | None:
        """The step that places a slot, if it moves."""
        return self.steps[self.ranks[slot]] if self.ranks[slot] >= 0 else None

    def _split(self, order: list[str]) -> set[str]:
        """One box is wrong for what stays put, for a robot, and for anything whose parts are used as supports."""
        assets = self.environment.assets
        supports = {one.reference or "" for one in self.environment.relations if isinstance(one, kinds.Supported)}
        parted = {whole_of(self.environment, key)[0] for key in supports if assets[key].role == "reference"}
        return parted | {key for key, asset in assets.items() if key not in order or asset.role == "embodiment"}

    def _starting_boxes(self) -> Boxes:
        frames = {}
        for owner in set(self.slots.owners.tolist()):
            asset = self.environment.assets[self.slots[owner].key]
            turn = self.find(asset.key, kinds.RotateAroundSolution)
            wxyz = from_angles(turn.roll_rad, turn.pitch_rad, turn.yaw_rad) if turn else asset.pose.wxyz
            frames[owner] = Boxes.at(asset.pose.position[:, None], wxyz[:, None], asset.bounds[..., None]).data
        owners = Boxes(np.stack([frames[owner] for owner in self.slots.owners], axis=1))
        return self.slots.carried(owners, np.arange(len(self.slots.all)))

    def _refuse_tilted_anchors(self) -> None:
        for key, asset in self.environment.assets.items():
            up = self.start[self.slots.of[key], 0].axes[2, 2]
            if asset.role != "reference" and up < _LEVEL and self.find(key, kinds.IsAnchor):
                raise InputError(
                    f"{self.environment.name}: the anchor {key!r} is tilted by {np.degrees(np.arccos(max(up, -1))):.3g}"
                    " degrees. An anchor must be upright: its initial_pose may only turn it about Z."
                )

    def _rule(self, relation: kinds.Relation, spheres: np.ndarray | None) -> Rule[Any] | None:
        subject, reference = self.slots.of[relation.subject], self.slots.of[relation.reference or relation.subject]
        robot = self.environment.embodiment
        if isinstance(relation, kinds.Supported):
            return self._support(relation, subject, reference)
        if isinstance(relation, kinds.NextTo):
            return rules.NextTo(relation, relation.kind, subject, reference, self.params.solver_params.clearance_m)
        if isinstance(relation, kinds.WithinReach) and spheres is not None:
            return rules.WithinReach(relation, relation.kind, subject, reference, spheres)
        if isinstance(relation, kinds.RequiresReachability) and spheres is not None and robot:
            near = kinds.WithinReach(subject=relation.subject, reference=robot.key)
            return rules.NearArm(near, relation.kind, subject, self.slots.of[robot.key], spheres)
        plain = _PLAIN_RULES.get(type(relation))
        return plain(relation, relation.kind, subject, reference) if plain else None

    def _support(self, relation: kinds.Supported, subject: int, reference: int) -> Support:
        box, hollow = self.start[reference, 0], isinstance(relation, kinds.Inside)
        up = 2 if hollow else int(np.abs(box.axes[2]).argmax())
        if (box.axes[2, up] if hollow else abs(box.axes[2, up])) < _LEVEL:
            raise InputError(
                f"{self.environment.name}: {relation}: {relation.reference!r} is tilted. "
                f"{'A container must be upright' if hollow else 'A support must be level'}."
            )
        level, tolerance = [axis for axis in range(3) if axis != up], self.params.on_relation_z_tolerance_m
        if not hollow:
            return Support(relation, f"{relation.kind}_relation", subject, reference, level, tolerance)
        cavity = self.slots.hollow_of[relation.reference or ""]
        depth = float(self.start[cavity, 0].bottom - box.bottom)
        return Support(relation, relation.kind, subject, cavity, level, tolerance, depth)

    def _step(self, key: str) -> Step:
        slot, clutter = self.slots.of[key], self.find(key, kinds.ClutterOn)
        positioned = self.find(key, kinds.Spatial) is not None
        random_yaw = clutter.random_yaw if clutter else self.params.random_yaw_init
        step = Step(key, slot, np.flatnonzero(self.slots.owners == slot), random_yaw, bool(clutter), positioned)
        for rule in self.rules:
            if rule.subject == slot and isinstance(rule, Support):
                step.support = rule
            elif rule.subject == slot and isinstance(rule, rules.FaceTo):
                step.facing, step.random_yaw = rule, False
        return step

    def _schedule(self, rule: Rule[Any]) -> None:
        own, other = self.ranks[rule.subject], self.ranks[rule.reference]
        if own >= 0 and own >= other and rule.subject == self.steps[own].slot:
            self.steps[own].guides.append(rule)
        if max(own, other) >= 0 and not isinstance(rule, rules.FaceTo):
            self.steps[max(own, other)].tests.append(rule)
