"""Finds the bodies, joints and actuators of a model that a layout names."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import mujoco

from simtake.core.errors import InputError, listing, suggestion
from simtake.core.forms import is_storable
from simtake.physics.start import control_addresses

if TYPE_CHECKING:
    from simtake.layouts.layout import Layout

Names = Mapping[str, str | None]
"""What a model calls the things in a layout. None leaves one out."""

_KINDS = {
    "body": mujoco.mjtObj.mjOBJ_BODY,
    "joint": mujoco.mjtObj.mjOBJ_JOINT,
    "actuator": mujoco.mjtObj.mjOBJ_ACTUATOR,
}


@dataclass(frozen=True)
class Binding:
    """Indices in a model, by the layout's names."""

    bodies: dict[str, int]
    joints: dict[str, int] = field(default_factory=dict)
    actuators: dict[str, int] = field(default_factory=dict)


def bind(layout: "Layout", model: mujoco.MjModel, names: Names | None, with_joints: bool) -> Binding:
    """Find everything in a layout, or raise one error that lists all that does not fit."""
    finder = _Finder(model, names or {}, tuple(layout.poses))
    bodies = finder.find("body", layout.poses)
    joints = finder.find("joint", layout.joints if with_joints else ())
    actuators = finder.find("actuator", {**layout.targets, **layout.activations} if with_joints else ())
    finder.problems += [f"{key!r} names the world, which cannot be moved." for key in bodies if bodies[key] == 0]
    for what, values, found, span in (
        ("position", layout.joints, joints, position_span),
        ("target", layout.targets, actuators, control_span),
        ("activation", layout.activations, actuators, activation_span),
    ):
        for name in filter(found.__contains__, values):
            if len(values[name]) != (wanted := len(span(model, found[name]))):
                finder.problems.append(f"The {what} of {name!r} has {len(values[name])} numbers, not {wanted}.")
    if finder.problems:
        raise InputError(f"Layout {layout.layout_id!r} does not fit the model. {' '.join(finder.problems)}")
    return Binding(bodies, joints, actuators)


def position_span(model: mujoco.MjModel, joint: int) -> range:
    """A joint's place in `qpos`."""
    return range(model.jnt_qposadr[joint], model.jnt_qposadr[joint + 1] if joint + 1 < model.njnt else model.nq)


def control_span(model: mujoco.MjModel, actuator: int) -> range:
    """An actuator's place in `ctrl`."""
    start = control_addresses(model)[actuator]
    return range(start, start + (model.actuator_ctrlnum[actuator] if hasattr(model, "actuator_ctrlnum") else 1))


def activation_span(model: mujoco.MjModel, actuator: int) -> range:
    """An actuator's place in `act`."""
    return range(model.actuator_actadr[actuator], model.actuator_actadr[actuator] + model.actuator_actnum[actuator])


@dataclass
class _Finder:
    model: mujoco.MjModel
    names: Names
    keys: tuple[str, ...]
    problems: list[str] = field(default_factory=list)

    def find(self, kind: str, wanted: Iterable[str]) -> dict[str, int]:
        found, missing = {}, []
        for name in wanted:
            spellings = self._spellings(kind, name)
            indices = (mujoco.mj_name2id(self.model, _KINDS[kind], each) for each in spellings if is_storable(each))
            if (index := next((index for index in indices if index >= 0), None)) is not None:
                found[name] = index
            elif spellings:
                missing.append(spellings[0])
        if missing:
            self.problems.append(self._missing(kind, missing))
        if len(set(found.values())) < len(found):
            uses = Counter(found.values())
            self.problems.append(f"{listing(repr(name) for name in found if uses[found[name]] > 1)} name one {kind}.")
        return found

    def _spellings(self, kind: str, name: str) -> list[str]:
        """What the model may call it, the likeliest first. There is none for what is left out."""
        if name in self.names and (kind == "body" or name not in self.keys):
            return [] if (given := self.names[name]) is None else [given]
        if kind == "body":
            return [name]
        key = max((key for key in self.keys if name.startswith(f"{key}/")), key=len, default=None)
        if key is None:
            return [name, *(f"{self.names.get(key) or key}/{name}" for key in self.keys)]
        if (body := self.names.get(key, key)) is None:
            return []
        bare = name[len(key) + 1 :]
        return [f"{body}/{bare}", f"{body.rpartition('/')[0]}/{bare}", name, bare]

    def _missing(self, kind: str, missing: list[str]) -> str:
        count = {"body": self.model.nbody, "joint": self.model.njnt, "actuator": len(self.model.actuator_trnid)}[kind]
        known = [name for index in range(count) if (name := mujoco.mj_id2name(self.model, _KINDS[kind], index))]
        advice = "Map them with names=" + ("." if kind == "body" else ", or set restore_joints to false.")
        return f"There is no {kind} {listing(map(repr, missing), 50)}. {suggestion(missing[0], known)} {advice}"
