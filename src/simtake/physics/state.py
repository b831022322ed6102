"""The whole state of a simulation: all that MuJoCo needs to go on from it bit for bit."""

import mujoco
import numpy as np

_State = mujoco.mjtState
INTEGRATION = int(_State.mjSTATE_INTEGRATION)
_DIVERGENCE = [int(getattr(mujoco.mjtWarning, f"mjWARN_BAD{name}")) for name in ("QPOS", "QVEL", "QACC")]


class Snapshot:
    """A buffer for `mjSTATE_INTEGRATION`, and views of its parts.

    Attributes:
        applied: Every input but `ctrl`: applied forces, active equalities, mocap poses and user data.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self._model = model
        self.state = np.zeros(mujoco.mj_stateSize(model, INTEGRATION))
        self.qpos = self._part(_State.mjSTATE_QPOS, _State.mjSTATE_QPOS)
        self.ctrl = self._part(_State.mjSTATE_CTRL, _State.mjSTATE_CTRL)
        self.applied = self._part(_State.mjSTATE_QFRC_APPLIED, _State.mjSTATE_USERDATA)
        self._mocap = self._part(_State.mjSTATE_MOCAP_POS, _State.mjSTATE_MOCAP_QUAT)

    @property
    def time(self) -> float:
        return self.state.item(0)

    def read(self, data: mujoco.MjData) -> None:
        mujoco.mj_getState(self._model, data, self.state, INTEGRATION)

    def write(self, data: mujoco.MjData) -> None:
        mujoco.mj_setState(self._model, data, self.state, INTEGRATION)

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
        """Components lie in the order of their bits, so one starts where all the lower bits end."""
        start, stop = (mujoco.mj_stateSize(self._model, bit - 1) for bit in (int(first), 2 * int(last)))
        return self.state[start:stop]


def diverged(data: mujoco.MjData) -> bool:
    """Whether MuJoCo has met huge or invalid numbers, upon which it resets the data by itself."""
    return any(data.warning[kind].number for kind in _DIVERGENCE)


def looks(model: mujoco.MjModel) -> bytes:
    """The sizes, places and colours of a model's shapes, to tell whether they have been edited."""
    return b"".join(each.tobytes() for each in (model.geom_size, model.geom_pos, model.geom_rgba, model.mat_rgba))
