"""The inputs that a reset left in each data. By the time that an episode's first step is seen, they are its action."""

from weakref import WeakKeyDictionary

import mujoco

from simtake.physics.state import Snapshot, steps_taken


class ResetInputs:
    """Keeps each data's state as of its last reset or `mj_forward`."""

    def __init__(self) -> None:
        self._known: WeakKeyDictionary[mujoco.MjData, tuple[Snapshot, int, bool]] = WeakKeyDictionary()

    def note(self, model: mujoco.MjModel, data: mujoco.MjData, *, is_forward: bool) -> None:
        if isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData):
            state = known[0] if (known := self._known.get(data)) else Snapshot(model)
            state.read(data)
            self._known[data] = state, steps_taken(data), is_forward

    def before_action(self, model: mujoco.MjModel, data: mujoco.MjData, result: Snapshot | None) -> Snapshot:
        """The state of a data that is about to be stepped, with the inputs that its reset left, if those are known.

        Without an `mj_forward`, only controls and forces are taken back: mocap poses may have been set for the episode.

        Args:
            result: That of the data's last step, whose inputs are left by a reset that only sets the state.
        """
        now, count = Snapshot(model), steps_taken(data)
        now.read(data)
        earlier, counted, is_forward = self._known.get(data) or (Snapshot(model), 0, False)
        if count - counted > 1 or earlier.time != now.time:  # `mj_step1` may have counted this step.
            earlier, is_forward = result if result and count > 1 else now, False
        size = len(now.inputs) if is_forward else model.nu + model.nv + 6 * model.nbody
        now.inputs[:size] = earlier.inputs[:size]
        return now
