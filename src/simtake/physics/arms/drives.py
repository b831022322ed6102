"""Controls that make position drives follow a motion."""

import mujoco
import numpy as np

from simtake.physics.start import output_addresses


class Drives:
    """The position drives of some joints, one for each."""

    def __init__(self, model: mujoco.MjModel, joints: list[int], actuators: list[int]) -> None:
        self._model, self._actuators, self._dofs = model, actuators, model.jnt_dofadr[joints]
        self._gears = model.actuator_gear[output_addresses(model)[actuators], 0]

    def controls(self, data: mujoco.MjData, angles: np.ndarray, speeds: np.ndarray) -> np.ndarray:
        """Controls at which the drives carry the arm's weight while on target, so that it neither sags nor lags."""
        constant, stiffness, damping = self._model.actuator_biasprm[self._actuators, :3].T
        load = data.qfrc_bias[self._dofs] - data.qfrc_gravcomp[self._dofs]
        bias = constant + self._gears * (stiffness * angles + damping * speeds)
        return (load / self._gears - bias) / self._model.actuator_gainprm[self._actuators, 0]
