"""A slider for each of a model's controls."""

import math
from typing import Any

import mujoco

from simtake.physics.naming import names_of
from simtake.physics.start import control_addresses, position_drives


def sliders(model: mujoco.MjModel, data: mujoco.MjData) -> list[dict[str, Any]]:
    """The `name`, `low` and `high` of each control. The range holds the control's present value."""
    starts, drives, found = control_addresses(model).tolist(), set(position_drives(model).tolist()), []
    for actuator, (name, start) in enumerate(zip(names_of(model, "actuator"), starts, strict=True)):
        controls = range(start, [*starts, model.nu][actuator + 1])
        for control in controls:
            limited = model.actuator_ctrllimited[control]
            low, high = model.actuator_ctrlrange[control] if limited else _guess(model, actuator, actuator in drives)
            label = (name or f"actuator {actuator}") + f" [{control - start}]" * (len(controls) > 1)
            value = data.ctrl[control]
            found.append({"name": label, "low": float(min(low, value)), "high": float(max(high, value))})
    return found


def _guess(model: mujoco.MjModel, actuator: int, is_drive: bool) -> tuple[float, float]:
    """A useful range for a control that has none: for a position drive that of its joint, and otherwise one unit."""
    if not is_drive or int(model.actuator_trntype[actuator]) != int(mujoco.mjtTrn.mjTRN_JOINT):
        return -1.0, 1.0
    joint = model.actuator_trnid[actuator, 0]
    if model.jnt_limited[joint]:
        return model.jnt_range[joint, 0], model.jnt_range[joint, 1]
    return (-1.0, 1.0) if int(model.jnt_type[joint]) == int(mujoco.mjtJoint.mjJNT_SLIDE) else (-math.pi, math.pi)
