"""What each part of a model is called, and where its values lie in the state."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import mujoco
import numpy as np

from simtake.physics.compat import STATE_BUFFERS, control_addresses
from simtake.physics.names import names_of
from simtake.physics.state import start_of

_State, _Joint, _Target = mujoco.mjtState, mujoco.mjtJoint, mujoco.mjtTrn
_TARGETS = {
    int(_Target.mjTRN_JOINT): "jnt",
    int(_Target.mjTRN_JOINTINPARENT): "jnt",
    int(_Target.mjTRN_TENDON): "tendon",
    int(_Target.mjTRN_SITE): "site",
    int(_Target.mjTRN_SLIDERCRANK): "site",
    int(_Target.mjTRN_BODY): "body",
}
_JOINED = {int(mujoco.mjtEq.mjEQ_JOINT): "jnt", int(mujoco.mjtEq.mjEQ_TENDON): "tendon"}
_LINKS = (int(mujoco.mjtEq.mjEQ_CONNECT), int(mujoco.mjtEq.mjEQ_WELD))

# For each type of joint, the quantity, width and unit of each part of its position and of its velocity.
_JOINT_PARTS = {
    int(_Joint.mjJNT_FREE): (
        [("position", 3, "m"), ("quaternion", 4, "")],
        [("velocity", 3, "m/s"), ("angular velocity", 3, "rad/s")],
    ),
    int(_Joint.mjJNT_BALL): ([("quaternion of joint", 4, "")], [("velocity of joint", 3, "rad/s")]),
    int(_Joint.mjJNT_SLIDE): ([("position of joint", 1, "m")], [("velocity of joint", 1, "m/s")]),
    int(_Joint.mjJNT_HINGE): ([("position of joint", 1, "rad")], [("velocity of joint", 1, "rad/s")]),
}


class StateSlot(NamedTuple):
    """The `width` values from `start` in the state, which are one quantity of one element."""

    quantity: str
    kind: str
    element: int
    start: int
    width: int
    unit: str = ""


class Elements:
    """A model's elements by name. An unnamed element is called after its owner, such as `unnamed on ball`.

    Attributes:
        ambiguous: The generated names of elements that differ from a sibling only by their order.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.model = model
        self.ambiguous: list[str] = []
        self._names: dict[str, list[str]] = {}

    def names(self, kind: str) -> list[str]:
        """A different name for each `body`, `jnt`, `actuator` and so on, by id."""
        if kind not in self._names:
            names = self._names[kind] = names_of(self.model, kind)
            seen: Counter[str] = Counter()
            for index in (index for index, name in enumerate(names) if not name):
                stem = f"unnamed {self._belonging(kind, index)}".rstrip()
                seen[stem] += 1
                names[index] = stem if seen[stem] == 1 else f"{stem} #{seen[stem]}"
                if seen[stem] == 2 and kind in ("body", "jnt", "actuator"):
                    self.ambiguous.append(f"{kind.replace('jnt', 'joint')} {stem!r}")
        return self._names[kind]

    def body_of(self, slot: StateSlot) -> str | None:
        """The body that a slot moves, if it is clear which."""
        kind, index = slot.kind, slot.element
        if kind == "actuator":
            kind, index = self._target(index)
        if kind in ("jnt", "site"):
            kind, index = "body", getattr(self.model, f"{kind}_bodyid")[index]
        return self.names("body")[index] if kind == "body" else None

    def name_of(self, slot: StateSlot) -> str:
        return self.names(slot.kind)[slot.element] if slot.kind else ""

    @cached_property
    def slots(self) -> list[StateSlot]:
        """All of the state but the time, in order."""
        slots = [*self._joint_slots(), *self._input_slots(), *self._buffer_slots()]
        return sorted((slot for slot in slots if slot.width), key=lambda slot: slot.start)

    def _belonging(self, kind: str, index: int) -> str:
        model = self.model
        if kind == "body":
            first = model.body_jntadr[index]
            if first >= 0 and (joint := model.joint(first).name):
                return f"with joint {joint}"
            return f"in {self.names('body')[model.body_parentid[index]]}"
        if kind in ("jnt", "geom", "site", "cam", "light"):
            return f"on {self.names('body')[getattr(model, f'{kind}_bodyid')[index]]}"
        if kind == "actuator":
            target, number = self._target(index)
            return f"on {self.names(target)[number]}" if target else ""
        if kind == "eq":
            joined = _JOINED.get(int(model.eq_type[index]))
            if int(model.eq_type[index]) in _LINKS:
                joined = "site" if model.eq_objtype[index] == int(mujoco.mjtObj.mjOBJ_SITE) else "body"
            ends = [end for end in (model.eq_obj1id[index], model.eq_obj2id[index]) if end >= 0]
            return "on " + " and ".join(self.names(joined)[end] for end in ends) if joined else ""
        return ""

    def _target(self, actuator: int) -> tuple[str, int]:
        return _TARGETS.get(int(self.model.actuator_trntype[actuator]), ""), self.model.actuator_trnid[actuator, 0]

    def _joint_slots(self) -> Iterator[StateSlot]:
        model = self.model
        components = (_State.mjSTATE_QPOS, _State.mjSTATE_QVEL, _State.mjSTATE_WARMSTART, _State.mjSTATE_QFRC_APPLIED)
        qpos, qvel, warm, forces = (start_of(model, component) for component in components)
        for joint, kind in enumerate(model.jnt_type.tolist()):
            positions, velocities = _JOINT_PARTS[kind]
            dof, width = int(model.jnt_dofadr[joint]), sum(part[1] for part in velocities)
            for start, parts in ((qpos + int(model.jnt_qposadr[joint]), positions), (qvel + dof, velocities)):
                for quantity, size, unit in parts:
                    yield StateSlot(quantity, "jnt", joint, start, size, unit)
                    start += size
            yield StateSlot("warm start", "jnt", joint, warm + dof, width)
            yield StateSlot("force applied to joint", "jnt", joint, forces + dof, width)

    def _input_slots(self) -> Iterator[StateSlot]:
        model = self.model
        controls = control_addresses(model)
        yield from self._spans(_State.mjSTATE_CTRL, "control of actuator", {"actuator": controls})
        yield from self._spans(_State.mjSTATE_XFRC_APPLIED, "applied force", {"body": 6 * np.arange(model.nbody)})
        yield from self._spans(_State.mjSTATE_EQ_ACTIVE, "switch of equality", {"eq": np.arange(model.neq)})
        yield from self._spans(_State.mjSTATE_MOCAP_POS, "mocap position", {"body": 3 * model.body_mocapid}, "m")
        yield from self._spans(_State.mjSTATE_MOCAP_QUAT, "mocap quaternion", {"body": 4 * model.body_mocapid})
        yield StateSlot("user data", "", 0, start_of(model, _State.mjSTATE_USERDATA), model.nuserdata)

    def _buffer_slots(self) -> Iterator[StateSlot]:
        model = self.model
        yield from self._spans(_State.mjSTATE_ACT, "activation of actuator", {"actuator": model.actuator_actadr})
        stateful = np.where(model.plugin_statenum > 0, model.plugin_stateadr, -1)
        yield from self._spans(_State.mjSTATE_PLUGIN, "state of plugin", {"plugin": stateful})
        for buffer, kinds in (("history", ("actuator", "sensor")), ("plastic", ("jnt", "tendon", "flex"))):
            if component := STATE_BUFFERS.get(buffer):
                addresses = {kind: getattr(model, f"{kind}_{buffer}adr", ()) for kind in kinds}
                yield from self._spans(component, f"{buffer} state", addresses)

    def _spans(
        self, component: int, quantity: str, addresses: dict[str, Sequence[int] | np.ndarray], unit: str = ""
    ) -> Iterator[StateSlot]:
        """Each element's share of a component reaches to the next one's address. A negative address means none."""
        base, end = (start_of(self.model, bit) for bit in (int(component), 2 * int(component)))
        owners = sorted(
            (base + int(address), kind, index)
            for kind, each in addresses.items()
            for index, address in enumerate(each)
            if address >= 0
        )
        stops = [*(owner[0] for owner in owners[1:]), end]
        for (start, kind, index), stop in zip(owners, stops, strict=False):
            yield StateSlot(quantity, kind, index, start, stop - start, unit)
