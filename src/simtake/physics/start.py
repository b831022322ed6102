"""The state that a simulation starts from."""

import mujoco
import numpy as np

from simtake.physics.compiling import reporting

_SCALAR_JOINTS = [int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)]


def initial_data(model: mujoco.MjModel) -> mujoco.MjData:
    """The first keyframe with its controls, after `mj_forward`.

    Without a keyframe it is the model's reference pose, moved inside the joint limits, with coupled joints following
    their leaders and position drives set to hold it.
    """
    with reporting("the model's starting state"):
        data = mujoco.MjData(model)
        if model.nkey:
            mujoco.mj_resetDataKeyframe(model, data, 0)
        else:
            _enter_limits(model, data)
            hold_joints(model, data)
        mujoco.mj_forward(model, data)
    return data


def hold_joints(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Make coupled joints follow their leaders, and set the position drives to hold the joints where they are."""
    _follow_leaders(model, data)
    mujoco.mj_fwdPosition(model, data)
    _hold(model, data)


def _enter_limits(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    limited = np.isin(model.jnt_type, _SCALAR_JOINTS) & model.jnt_limited.astype(bool)
    addresses = model.jnt_qposadr[limited]
    data.qpos[addresses] = np.clip(data.qpos[addresses], *model.jnt_range[limited].T)


def _follow_leaders(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    couplings = np.flatnonzero((model.eq_type == int(mujoco.mjtEq.mjEQ_JOINT)) & model.eq_active0.astype(bool))
    for _ in couplings:  # A follower may lead another, in any order.
        before = data.qpos.copy()
        for coupling in couplings:
            follower, leader = model.eq_obj1id[coupling], model.eq_obj2id[coupling]
            travel = (data.qpos - model.qpos0)[model.jnt_qposadr[leader]] if leader >= 0 else 0.0
            address = model.jnt_qposadr[follower]
            data.qpos[address] = model.qpos0[address] + np.polyval(model.eq_data[coupling, 4::-1], travel)
        _enter_limits(model, data)
        if np.array_equal(before, data.qpos):
            return


def position_drives(model: mujoco.MjModel) -> np.ndarray:
    """Indices of the actuators that pull towards a commanded position."""
    return np.flatnonzero(
        (model.actuator_gaintype == int(mujoco.mjtGain.mjGAIN_FIXED))
        & (model.actuator_biastype == int(mujoco.mjtBias.mjBIAS_AFFINE))
        & (model.actuator_gainprm[:, 0] != 0)
        & (model.actuator_biasprm[:, 1] < 0)
    )


def control_addresses(model: mujoco.MjModel) -> np.ndarray:
    """Where each actuator's first control is in `data.ctrl`. From MuJoCo 4 an actuator may have several."""
    return getattr(model, "actuator_ctrladr", np.arange(model.nu))


def output_addresses(model: mujoco.MjModel) -> np.ndarray:
    """Where each actuator's first length, gear and force are."""
    return getattr(model, "actuator_outadr", control_addresses(model))


def _hold(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    controls, outputs = control_addresses(model), output_addresses(model)
    for drive in position_drives(model):
        constant, stiffness = model.actuator_biasprm[drive, :2]
        target = -(constant + stiffness * data.actuator_length[outputs[drive]]) / model.actuator_gainprm[drive, 0]
        if model.actuator_actnum[drive]:
            data.act[model.actuator_actadr[drive] + model.actuator_actnum[drive] - 1] = target
        if int(model.actuator_dyntype[drive]) != int(mujoco.mjtDyn.mjDYN_INTEGRATOR):  # There the control is a speed.
            data.ctrl[controls[drive]] = target
