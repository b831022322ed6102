"""A spec's relations and task, with assets named by their keys."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator

from simtake.core.errors import InputError
from simtake.layouts.environment import Subtask, Task
from simtake.layouts.placement.relations import (
    ClutterOn,
    RandomAroundSolution,
    Relation,
    RequiresReachability,
    parse_relation,
)
from simtake.layouts.specs.assets import Scene
from simtake.layouts.specs.entries import Entry
from simtake.layouts.specs.properties import Name
from simtake.layouts.specs.remarks import Remarks
from simtake.layouts.validating import Settings, Word

_PICKED = "pick_up_object"
_NEEDED_TO_PICK = (_PICKED, "destination_location")
_ASSET_PARAMS = (*_NEEDED_TO_PICK, "destination_object", "background_scene")
_TEXT_PARAMS = ("description", "task_description", "language_instruction")


class _Relation(Settings):
    kind: Annotated[Name, BeforeValidator(lambda kind: "on" if kind is True else kind)]  # As YAML 1.1 reads `on`.
    subject: Name
    reference: Name | None = None
    params: dict[str, Any] | None = None


class _Subtask(Settings):
    kind: Name
    params: dict[str, Any] | None = None


class _Task(Settings):
    composition: Annotated[Literal["atomic", "parallel", "sequential"], Word] = "atomic"
    description: str | None = None
    subtasks: Any


def read_task(entry: Entry, scene: Scene) -> Task | None:
    """The value of `task`."""
    if not entry:
        return None
    given = entry.read(_Task)
    subtasks = tuple(_subtask(item, scene) for item in entry["subtasks"].items())
    if given.composition == "atomic" and len(subtasks) != 1:
        raise InputError(
            f"{entry.where}: an atomic task has one subtask, not {len(subtasks)}. "
            "For several, set `composition` to parallel or sequential."
        )
    if given.composition != "atomic" and len(subtasks) < 2:
        raise InputError(f"{entry.where}: a {given.composition} task has two or more subtasks, not {len(subtasks)}.")
    return Task(given.composition, given.description or "", subtasks)


def _subtask(entry: Entry, scene: Scene) -> Subtask:
    given = entry.read(_Subtask)
    params = {
        name: value if name in _TEXT_PARAMS else _with_keys(value, scene)
        for name, value in (given.params or {}).items()
    }
    if Subtask(given.kind).is_pick_and_place:
        if missing := [name for name in _NEEDED_TO_PICK if not entry["params"][name]]:
            raise InputError(f"{entry.where}: {given.kind} needs {' and '.join(missing)} under `params`.")
        named = {name: entry["params"][name] for name in _ASSET_PARAMS}
        params |= {name: scene.key(each.value, each.where) for name, each in named.items() if each}
    return Subtask(given.kind, params)


def _with_keys(value: Any, scene: Scene) -> Any:
    if isinstance(value, Mapping):
        return {name: _with_keys(each, scene) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [_with_keys(each, scene) for each in value]
    return scene.things[value].key if isinstance(value, str) and value in scene.things else value


def read_relations(entry: Entry, scene: Scene, task: Task | None, remarks: Remarks) -> tuple[Relation, ...]:
    """The value of `relations`, then a mark on each object that the robot is to pick up, unless it is clutter."""
    relations, needs_no_mark = [], set()
    for item in entry.items():
        given = item.read(_Relation)
        subject = scene.key(given.subject, item["subject"].where)
        reference = given.reference and scene.key(given.reference, item["reference"].where)
        relations.append(relation := parse_relation(given.kind, subject, reference, given.params or {}, item.where))
        if isinstance(relation, ClutterOn | RequiresReachability):
            needs_no_mark.add(subject)
        if isinstance(relation, RandomAroundSolution):
            cause = f"{given.subject!r} has random_around_solution, which would move it from its recorded pose"
            remarks.unrecordable.append(f"{cause}: remove that relation.")
    picked = [key for key in _picked(task, scene) if key not in needs_no_mark]
    return (*relations, *(RequiresReachability(subject=key) for key in picked))


def _picked(task: Task | None, scene: Scene) -> list[str]:
    if not task or not any(asset.role == "embodiment" for asset in scene.assets):
        return []
    return list(dict.fromkeys(subtask.params[_PICKED] for subtask in task.subtasks if subtask.is_pick_and_place))
