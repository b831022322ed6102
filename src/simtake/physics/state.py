"""The whole state of a simulation: all that MuJoCo needs to go on from it bit for bit."""

import zlib

import mujoco
import numpy as np

from simtake.physics.versions import SLEEP

_State = mujoco.mjtState
INTEGRATION = int(_State.mjSTATE_INTEGRATION)
_DIVERGENCE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


class Snapshot:
    """A buffer for `mjSTATE_INTEGRATION`, and views of its parts.

    Attributes:
        applied: Every input but `ctrl`: applied forces, active equalities, mocap poses and user data.
        inputs: `ctrl` and `applied` together.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self.state = np.zeros(mujoco.mj_stateSize(model, INTEGRATION))
        self.qpos = self._part(_State.mjSTATE_QPOS, _State.mjSTATE_QPOS)
        self.ctrl = self._part(_State.mjSTATE_CTRL, _State.mjSTATE_CTRL)
        self.applied = self._part(_State.mjSTATE_QFRC_APPLIED, _State.mjSTATE_USERDATA)
        self.inputs = self._part(_State.mjSTATE_CTRL, _State.mjSTATE_USERDATA)
        self._mocap = self._part(_State.mjSTATE_MOCAP_POS, _State.mjSTATE_MOCAP_QUAT)
        self._before_inputs = self.state[: start_of(model, _State.mjSTATE_CTRL)]
        self._after_inputs = self.state[len(self._before_inputs) + len(self.inputs) :]

    @property
    def time(self) -> float:
        return self.state.item(0)

    def read(self, data: mujoco.MjData) -> None:
        mujoco.mj_getState(self._model, data, self.state, INTEGRATION)

    def write(self, data: mujoco.MjData) -> None:
        mujoco.mj_setState(self._model, data, self.state, INTEGRATION)

    def checksums(self) -> tuple[int, int]:
        """The CRC-32 of the inputs, and that of all the rest, which is what a step works out."""
        return zlib.crc32(self.inputs.data), zlib.crc32(self._after_inputs.data, zlib.crc32(self._before_inputs.data))

    def same_pose(self, other: "Snapshot") -> bool:
        return np.array_equal(self.qpos, other.qpos) and np.array_equal(self._mocap, other._mocap)

    def is_finite(self) -> bool:
        """Whether the time and all that places a body are numbers."""
        return bool(np.isfinite(self.time + self.qpos.sum() + self._mocap.sum()))

    def first_broken(self) -> str:
        """Names what `is_finite` objects to."""
        if np.isfinite(self.qpos).all():
            return "the time or a mocap pose"
        address = int(np.argmin(np.isfinite(self.qpos)))
        body = self._model.jnt_bodyid[np.searchsorted(self._model.jnt_qposadr, address, "right") - 1]
        return f"qpos[{address}], which moves the body {self._model.body(body).name!r}"

    def _part(self, first: mujoco.mjtState, last: mujoco.mjtState) -> np.ndarray:
        return self.state[start_of(self._model, int(first)) : start_of(self._model, 2 * int(last))]


def start_of(model: mujoco.MjModel, component: int) -> int:
    """Components lie in the order of their bits, so one starts where all the lower bits end."""
    return mujoco.mj_stateSize(model, int(component) - 1)


def is_data_of(model: mujoco.MjModel, data: mujoco.MjData) -> bool:
    """Whether the data has the sizes that the model needs."""
    sizes = (len(data.qpos), len(data.qvel), len(data.xpos), len(data.ctrl), len(data.act), len(data.mocap_pos))
    return sizes == (model.nq, model.nv, model.nbody, model.nu, model.na, model.nmocap)


def can_sleep(model: mujoco.MjModel) -> bool:
    """Whether resting bodies fall asleep. Which of them have is not part of the state."""
    return bool(model.opt.enableflags & SLEEP)


def diverged(data: mujoco.MjData) -> bool:
    """Whether MuJoCo has met huge or invalid numbers, upon which it resets the data by itself."""
    return any(data.warning[kind].number for kind in _DIVERGENCE)


def looks(model: mujoco.MjModel) -> bytes:
    """The sizes, places and colours of a model's shapes, to tell whether they have been edited."""
    return b"".join(each.tobytes() for each in (model.geom_size, model.geom_pos, model.geom_rgba, model.mat_rgba))
