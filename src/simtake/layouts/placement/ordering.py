"""Which assets are placed and in what order, and the faults that show without any geometry."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from simtake.core.errors import InputError, listing, suggestion
from simtake.layouts.environment import Environment
from simtake.layouts.placement import relations as kinds
from simtake.layouts.placement.slots import whole_of

_PLACING = (kinds.Spatial, kinds.FaceTo, kinds.RotateAroundSolution, kinds.RandomAroundSolution)
_FOLLOWING = (kinds.Supported, kinds.NextTo, kinds.AlignWith)
"""The subject of these can only be drawn once the reference has its place."""
_CONFINING = {
    *(kinds.NextTo, kinds.AlignWith, kinds.PositionLimitsBox, kinds.PositionLimitsCylindrical),
    *(kinds.WithinReach, kinds.RequiresReachability),
}


def placing_order(environment: Environment) -> list[str]:
    """The keys of the assets that get a pose, each after those that it depends on, and the hardest first."""
    if faults := list(dict.fromkeys(_unknown_names(environment))) or list(dict.fromkeys(_faults(environment))):
        raise InputError("\n".join(f"{environment.name}: {fault}" for fault in faults))
    placed = dict.fromkeys(rule.subject for rule in environment.relations if isinstance(rule, _PLACING))
    before = {key: _references(environment, key, _FOLLOWING) for key in placed}
    for key in placed:
        if cycle := _path(before, key, key):
            raise InputError(
                f"{environment.name}: the relations form a cycle, {' -> '.join(cycle)}, so none of these can be "
                "placed first. Remove one of them."
            )
    for key in placed:
        for other in _references(environment, key, (kinds.Relation,)):
            if other != key and not _path(before, other, key):
                before[key].append(other)
    order: list[str] = []

    def visit(key: str) -> None:
        if key in placed and key not in order:
            for other in before[key]:
                visit(other)
            order.append(key)

    for key in sorted(placed, key=lambda key: _ease(environment, key)):
        visit(key)
    return order


def _references(environment: Environment, key: str, among: tuple[type, ...]) -> list[str]:
    own = (rule for rule in environment.relations if rule.subject == key and isinstance(rule, among))
    return [whole_of(environment, rule.reference)[0] for rule in own if rule.reference]


def _path(before: dict[str, list[str]], start: str, end: str) -> list[str]:
    """A chain of dependencies from `start` to `end`, or an empty one."""
    paths, seen = [[start]], set()
    for path in paths:
        for other in before.get(path[-1], ()):
            if other == end:
                return [*path, end]
            if other not in seen:
                seen.add(other)
                paths.append([*path, other])
    return []


def _ease(environment: Environment, key: str) -> tuple[bool, bool, bool, bool, float]:
    own = {type(rule) for rule in environment.relations if rule.subject == key}
    asset = environment.assets[key]
    free = not own & _CONFINING
    area = float(np.ptp(asset.bounds, axis=0)[:2].prod())
    return kinds.ClutterOn in own, kinds.AtPosition not in own, asset.role != "embodiment", free, -area


def _unknown_names(environment: Environment) -> Iterator[str]:
    for rule in environment.relations:
        for key in (rule.subject, rule.reference):
            if key is not None and key not in environment.assets:
                yield f"{rule}: there is no asset {key!r}. {suggestion(key, list(environment.assets))}"


def _faults(environment: Environment) -> Iterator[str]:
    everything = environment.relations
    anchors = {rule.subject for rule in everything if isinstance(rule, kinds.IsAnchor)}
    clutter = {rule.subject for rule in everything if isinstance(rule, kinds.ClutterOn)}
    placed = {rule.subject for rule in everything if isinstance(rule, _PLACING)}
    if not environment.assets:
        yield "there is nothing in the scene to lay out."
    if not anchors and any(isinstance(rule, kinds.Spatial) for rule in everything):
        yield "no asset is an anchor. Give one that stays put, such as the table, the relation is_anchor."
    for rule in everything:
        if fault := _subject_fault(environment, rule, anchors, placed) or _reference_fault(environment, rule, clutter):
            yield f"{rule}: {fault}."
    for key in sorted(placed):
        yield from _clashes(key, [rule for rule in everything if rule.subject == key])


def _subject_fault(environment: Environment, rule: kinds.Relation, anchors: set[str], placed: set[str]) -> str | None:
    key, whole = rule.subject, whole_of(environment, rule.subject)[0]
    if isinstance(rule, kinds.IsAnchor) and whole != key and whole in placed:
        return f"it is a part of {whole!r}, which is placed, so it cannot stay put"
    if not isinstance(rule, _PLACING):
        return None
    if key in anchors:
        return f"{key!r} is an anchor, so it never moves. Remove this relation, or its is_anchor"
    if whole != key:
        return f"{key!r} is a part of {whole!r} and moves with it. Place {whole!r} instead"
    if key not in environment.roots:
        return f"{key!r} is fixed to the world, so it cannot be placed. Make it an anchor with an initial_pose"
    return None


def _reference_fault(environment: Environment, rule: kinds.Relation, clutter: set[str]) -> str | None:
    if rule.reference is None:
        return None
    reference = environment.assets[rule.reference]
    if whole_of(environment, rule.reference)[0] in clutter:
        nested = "clutter cannot be nested: " if isinstance(rule, kinds.ClutterOn) else ""
        return f"{nested}{rule.reference!r} is clutter, and has no place until it has fallen"
    if isinstance(rule, kinds.Inside) and reference.cavity is None:
        return f"{rule.reference!r} has no hollow. If it is a container, give it `collision: concave`"
    if isinstance(rule, kinds.WithinReach) and reference.role != "embodiment":
        return f"the reference must be the robot, and {rule.reference!r} is not"
    return None


def _clashes(key: str, own: list[kinds.Relation]) -> Iterator[str]:
    counts = Counter(rule.kind for rule in own)
    spatial = [rule for rule in own if isinstance(rule, kinds.Spatial)]
    supports = [rule for rule in own if isinstance(rule, kinds.Supported)]
    if counts["clutter_on"] and len(spatial) > 1:
        yield f"clutter_on must be the only relation that positions {key!r}, but it has: {listing(spatial)}."
    elif len(supports) > 1:
        yield f"{key!r} can rest on one thing only, but it has: {listing(supports)}."
    for kind in ("face_to", "rotate_around_solution", "random_around_solution"):
        if counts[kind] > 1:
            yield f"{key!r} has {counts[kind]} {kind} relations, and may have one."
    if counts["face_to"] and counts["rotate_around_solution"]:
        yield f"face_to and rotate_around_solution both set the orientation of {key!r}. Keep one."
