"""What `measure` can read from a simulation after each step, by name."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import mujoco
import numpy as np

from simtake.core.errors import InputError, UnknownNameError, listing, suggestion
from simtake.physics.compat import output_addresses
from simtake.physics.elements import Elements
from simtake.resimulation.contacts import party_names, touch_of

_Constraint = mujoco.mjtConstraint
_EQUALITY_ROWS = {
    int(getattr(mujoco.mjtEq, f"mjEQ_{name}")): rows
    for name, rows in {"CONNECT": 3, "WELD": 6, "JOINT": 1, "TENDON": 1}.items()
}
_DATA_FIELDS = re.compile(r"(sensordata|ctrl|act|qacc|qfrc_.*|actuator_(length|velocity)|ten_length)$")
"""MuJoCo's own arrays that can be asked for whole."""


class Probe(NamedTuple):
    """One measurement: some values of an array of the data, or of one that a function works out after each step.

    Attributes:
        source: The array's name, or the function, which is given the model and the data. Probes share equal sources.
        parts: What its values are, with their units, where that is known.
    """

    source: str | Callable[[mujoco.MjModel, mujoco.MjData], np.ndarray]
    start: int
    stop: int
    parts: tuple[str, ...] = ()


class Probes(Mapping[str, Probe]):
    """All that can be measured on a model."""

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._model, self._elements = model, Elements(model)
        self._probes = dict(self._all())
        for name in (each for each in dir(data) if _DATA_FIELDS.match(each)):
            if isinstance(array := getattr(data, name), np.ndarray) and array.dtype == np.float64 and array.size:
                self._probes.setdefault(name, Probe(name, 0, array.size))

    def __getitem__(self, name: str) -> Probe:
        return self._probes[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._probes)

    def __len__(self) -> int:
        return len(self._probes)

    def chosen(self, patterns: list[str]) -> dict[str, Probe]:
        """The probes that names stand for: each its own, all that it matches, or all of its kind, such as `sensor`."""
        if not patterns or not all(isinstance(each, str) for each in patterns):
            raise InputError(f"Give the names of what to measure, such as ['actuator_force'], not {patterns!r}.")
        found: dict[str, Probe] = {}
        for pattern in patterns:
            names = [pattern] if pattern in self else [name for name in self if _matches(name, pattern)]
            if not names:
                raise UnknownNameError(f"There is no {pattern!r} to measure. {self._advice(pattern)}")
            found |= {name: self[name] for name in names}
        if len(forces := [name for name in found if name.startswith("contact_force/")]) > 1:  # One pass serves all.
            starts = {f"contact_force/{name}": 3 * party for party, name in enumerate(party_names(self._model))}
            found |= {name: Probe(_contact_forces, starts[name], starts[name] + 3, _axes("N")) for name in forces}
        return found

    def _advice(self, pattern: str) -> str:
        kind = pattern.partition("/")[0]
        if alike := [name for name in self if name.startswith(f"{kind}/")]:
            return suggestion(pattern, alike)
        kinds = list(dict.fromkeys(name.partition("/")[0] for name in self if not name.startswith("qfrc_")))
        return f"This model has: {listing(kinds, 20)}."

    def _all(self) -> Iterator[tuple[str, Probe]]:
        model, names = self._model, self._elements.names
        for number, name in enumerate(names("sensor")):
            start, size, parts = int(model.sensor_adr[number]), int(model.sensor_dim[number]), _sensed(model, number)
            yield f"sensor/{name}", Probe("sensordata", start, start + size, parts if len(parts) == size else ())
        forces = [_joint_parts(model, joint, "JOINTACTFRC") for joint in range(model.njnt)]
        outputs = getattr(model, "nout", model.nu)
        yield from _family("actuator_force", "actuator_force", names("actuator"), output_addresses(model), outputs)
        yield from _family("joint_force", "qfrc_actuator", names("jnt"), model.jnt_dofadr, model.nv, forces)
        yield from _family("limit_force", _limit_forces, names("jnt"), np.arange(model.njnt), model.njnt, forces)
        for number, name in enumerate(names("eq")):
            if rows := _EQUALITY_ROWS.get(int(model.eq_type[number])):
                yield f"equality_force/{name}", Probe(partial(_equality_force, number, rows), 0, rows)
        yield "energy", Probe("energy", 0, 2, ("potential_J", "kinetic_J"))
        yield "center_of_mass", Probe("subtree_com", 0, 3, _axes("m"))
        for number, name in enumerate(names("body")):
            yield f"center_of_mass/{name}", Probe("subtree_com", 3 * number, 3 * number + 3, _axes("m"))
        for number, name in enumerate(names("site")):
            yield f"site_pose/{name}", Probe(partial(_site_pose, number), 0, 7, (*_axes("m"), "qw", "qx", "qy", "qz"))
        for number, name in enumerate(party_names(model)):
            yield f"contact_force/{name}", Probe(partial(_contact_force, number), 0, 3, _axes("N"))


def _matches(name: str, pattern: str) -> bool:
    return name.startswith(f"{pattern}/") or fnmatchcase(name, pattern)


def _axes(unit: str) -> tuple[str, ...]:
    return tuple(f"{axis}_{unit}" for axis in "xyz")


_SENSOR_PARTS = {
    int(getattr(mujoco.mjtSensor, f"mjSENS_{kind}")): parts
    for kinds, parts in {
        "TOUCH": ("force_N",),
        "RANGEFINDER": ("distance_m",),
        "FORCE": _axes("N"),
        "TORQUE": _axes("Nm"),
        "FRAMEPOS SUBTREECOM": _axes("m"),
        "FRAMEQUAT BALLQUAT": ("qw", "qx", "qy", "qz"),
        "FRAMEXAXIS FRAMEYAXIS FRAMEZAXIS": ("x", "y", "z"),
        "VELOCIMETER FRAMELINVEL SUBTREELINVEL": _axes("m_per_s"),
        "ACCELEROMETER FRAMELINACC": _axes("m_per_s2"),
        "GYRO BALLANGVEL FRAMEANGVEL": _axes("rad_per_s"),
        "FRAMEANGACC": _axes("rad_per_s2"),
    }.items()
    for kind in kinds.split()
}
"""Of the sensors whose unit does not depend on what they are attached to."""
_JOINT_PARTS = {
    "JOINTPOS": ("position_rad", "position_m"),
    "JOINTVEL": ("velocity_rad_per_s", "velocity_m_per_s"),
    "JOINTACTFRC": ("torque_Nm", "force_N"),
    "JOINTLIMITFRC": ("torque_Nm", "force_N"),
}
"""By the kind of sensor, on a hinge and on a slide."""


def _sensed(model: mujoco.MjModel, sensor: int) -> tuple[str, ...]:
    kind = int(model.sensor_type[sensor])
    if (name := mujoco.mjtSensor(kind).name.removeprefix("mjSENS_")) in _JOINT_PARTS:
        return _joint_parts(model, int(model.sensor_objid[sensor]), name)
    return _SENSOR_PARTS.get(kind, ())


def _joint_parts(model: mujoco.MjModel, joint: int, sensor: str) -> tuple[str, ...]:
    """What a kind of sensor reads on a joint. It is known only for a hinge or a slide."""
    kinds = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))
    return tuple(part for kind, part in zip(kinds, _JOINT_PARTS[sensor], strict=True) if kind == model.jnt_type[joint])


def _family(
    kind: str,
    source: str | Callable[..., np.ndarray],
    names: list[str],
    starts: np.ndarray,
    total: int,
    parts: Sequence[tuple[str, ...]] = (),
) -> Iterator[tuple[str, Probe]]:
    """A probe of all the elements' values, and one of each element's, which has that element's `parts`."""
    if total:
        yield kind, Probe(source, 0, total, tuple(names) if len(names) == total else ())
        for number, (start, stop) in enumerate(pairwise([*starts.tolist(), total])):
            yield f"{kind}/{names[number]}", Probe(source, start, stop, parts[number] if parts else ())


def _limit_forces(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """With which each joint's limit pushes back, as MuJoCo's `jointlimitfrc` sensor has it."""
    rows = data.efc_type == int(_Constraint.mjCNSTR_LIMIT_JOINT)
    return np.bincount(data.efc_id[rows], data.efc_force[rows], model.njnt).astype(float)


def _equality_force(number: int, size: int, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    forces = data.efc_force[(data.efc_type == int(_Constraint.mjCNSTR_EQUALITY)) & (data.efc_id == number)]
    return forces if len(forces) == size else np.zeros(size)


def _site_pose(number: int, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    pose = np.empty(7)
    pose[:3] = data.site_xpos[number]
    mujoco.mju_mat2Quat(pose[3:], data.site_xmat[number])
    return pose


def _contact_forces(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    return touch_of(model, data).net_forces(model.nbody + model.nflex).ravel()


def _contact_force(party: int, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    return touch_of(model, data, party).net_forces(model.nbody + model.nflex)[party]
