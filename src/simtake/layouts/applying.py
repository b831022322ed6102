"""Writes a layout into a simulation, and reads it back."""

import math
from typing import TYPE_CHECKING

import mujoco
import numpy as np

from simtake.core.errors import StateError, listing
from simtake.core.pose import Pose
from simtake.layouts.binding import Binding, Names, activation_span, bind, control_span, position_span
from simtake.layouts.environment import motion_of
from simtake.physics.start import control_addresses, output_addresses, position_drives
from simtake.physics.versions import SLEEP

if TYPE_CHECKING:
    from simtake.layouts.layout import Layout

TOLERANCE = 2e-5
"""How far each number that is read back may be from the layout's."""

_SAME_WELD = 1e-6
"""A welded body that differs by less, as after rounding to float32, leaves the model alone."""
_FILTERS = (int(mujoco.mjtDyn.mjDYN_FILTER), int(mujoco.mjtDyn.mjDYN_FILTEREXACT), int(mujoco.mjtDyn.mjDYN_MUSCLE))


def apply(layout: "Layout", model: mujoco.MjModel, data: mujoco.MjData, names: Names | None, joints: bool) -> None:
    """See `Layout.apply`."""
    binding = bind(layout, model, names, joints)
    for name, joint in binding.joints.items():
        data.qpos[position_span(model, joint)] = layout.joints[name]
    welded = {}
    for key, body in binding.bodies.items():
        if motion_of(model, body) == "fixed":
            welded[body] = layout.poses[key]
        else:
            _place(model, data, body, layout.poses[key])
    _bring_to_rest(model, data)
    for body in sorted(welded):  # Parents come first.
        _weld(model, data, body, welded[body])
    _restore_drives(layout, model, data, binding)
    mujoco.mj_forward(model, data)
    data.qacc_warmstart[:] = 0
    _compare(layout, model, data, binding)


def verify(layout: "Layout", model: mujoco.MjModel, data: mujoco.MjData, names: Names | None, joints: bool) -> None:
    """See `Layout.verify`."""
    binding = bind(layout, model, names, joints)
    mujoco.mj_kinematics(model, data)  # Body poses are stale after a step or a reset.
    _compare(layout, model, data, binding)


def _place(model: mujoco.MjModel, data: mujoco.MjData, body: int, pose: Pose) -> None:
    """Move a free or a mocap body."""
    if (mocap := model.body_mocapid[body]) >= 0:
        data.mocap_pos[mocap], data.mocap_quat[mocap] = pose.position, pose.wxyz
    else:
        start = model.jnt_qposadr[model.body_jntadr[body]]
        data.qpos[start : start + 3], data.qpos[start + 3 : start + 7] = pose.position, pose.wxyz


def _bring_to_rest(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    data.qvel[:] = -0.0  # MuJoCo's way to wake a sleeping body: any bit that is set in its velocity.
    mujoco.mj_kinematics(model, data)
    data.qvel[:] = data.qacc_warmstart[:] = 0
    if hasattr(data, "tree_asleep"):
        data.tree_asleep[:] = -1 - mujoco.mjMINAWAKE  # The countdown to sleep starts again.


def _weld(model: mujoco.MjModel, data: mujoco.MjData, body: int, pose: Pose) -> None:
    if _difference(data, body, pose) < _SAME_WELD:
        return
    above = model.body_parentid[body]
    parent, now = Pose(data.xpos[above], data.xquat[above]), Pose(data.xpos[body], data.xquat[body])
    local = parent.inverse() @ pose @ now.inverse() @ parent @ Pose(model.body_pos[body], model.body_quat[body])
    model.body_pos[body], model.body_quat[body] = local.position, local.wxyz
    flags = model.opt.enableflags
    model.opt.enableflags = flags & ~SLEEP  # Or static bodies are skipped.
    mujoco.mj_forward(model, data)
    model.opt.enableflags = flags


def _restore_drives(layout: "Layout", model: mujoco.MjModel, data: mujoco.MjData, binding: Binding) -> None:
    for name, actuator in binding.actuators.items():
        if name in layout.targets:
            data.ctrl[control_span(model, actuator)] = layout.targets[name]
        if name in layout.activations:
            data.act[activation_span(model, actuator)] = layout.activations[name]
        elif model.actuator_actnum[actuator]:
            data.act[activation_span(model, actuator)[-1]] = _settled_activation(model, data, actuator)


def _settled_activation(model: mujoco.MjModel, data: mujoco.MjData, actuator: int) -> float:
    """A filter has reached its control, and an integrating drive holds its joint where it is."""
    if int(model.actuator_dyntype[actuator]) in _FILTERS:
        return float(data.ctrl[control_addresses(model)[actuator]])
    if actuator not in position_drives(model):
        return 0.0
    mujoco.mj_fwdPosition(model, data)
    length = data.actuator_length[output_addresses(model)[actuator]]
    constant, stiffness = model.actuator_biasprm[actuator, :2]
    return float(-(constant + stiffness * length) / model.actuator_gainprm[actuator, 0])


def _difference(data: mujoco.MjData, body: int, pose: Pose) -> float:
    """The largest difference in any number. A quaternion and its negative are one rotation."""
    wxyz = data.xquat[body]
    turn = wxyz - math.copysign(1, wxyz @ pose.wxyz) * pose.wxyz
    return float(np.abs(np.concatenate([data.xpos[body] - pose.position, turn])).max())


def _compare(layout: "Layout", model: mujoco.MjModel, data: mujoco.MjData, binding: Binding) -> None:
    moved = []
    for key, body in binding.bodies.items():
        pose = layout.poses[key]
        if not _difference(data, body, pose) <= TOLERANCE:
            degrees = math.degrees(2 * math.acos(min(abs(data.xquat[body] @ pose.wxyz), 1.0)))
            moved.append(f"{key} (by {math.dist(data.xpos[body], pose.position):.6f} m and {degrees:.3f} deg)")
    for what, values, found, state, span in (
        ("joint", layout.joints, binding.joints, data.qpos, position_span),
        ("the target of", layout.targets, binding.actuators, data.ctrl, control_span),
    ):
        for name in filter(found.__contains__, values):
            if not (error := np.abs(state[span(model, found[name])] - values[name]).max(initial=0)) <= TOLERANCE:
                moved.append(f"{what} {name} (by {error:.6f})")
    if moved:
        raise StateError(
            f"The simulation is not in layout {layout.layout_id!r}. These have moved: {listing(moved, 50)}. "
            "Apply the layout after any reset, and before stepping."
        )
