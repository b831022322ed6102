"""Telling an environment's set-up steps from those of its episodes, by who takes them."""

import sys
from types import CodeType, FrameType

import mujoco

from simtake.capture.markers import has_markers

LONGEST = 10.0
"""Simulated seconds. What goes on for longer is recorded, whoever steps it."""

_METHODS = frozenset(("reset", "__init__", "step"))


class SetUp:
    """Steps are set-up while an environment, which is anything with `reset` and `step`, is being made or reset.

    Attributes:
        seconds: About how much simulated time the set-up steps so far have taken.
    """

    def __init__(self) -> None:
        self.seconds = 0.0
        self._spans: dict[int, tuple[float, float]] = {}  # By data in set-up: its time at the first and latest step.
        self._is_method: dict[CodeType, bool] = {}

    def is_stepping(self, model: mujoco.MjModel, data: mujoco.MjData) -> bool:
        """Whether the step of `data` that is being taken is set-up."""
        if not self._is_on_the_stack():
            self._spans.pop(id(data), None)
            return False
        time = data.time
        first, latest = self._spans.get(id(data), (time, None))
        self._spans[id(data)] = (first := time if latest is None or time < latest else first), time
        if time - first > LONGEST:
            return False
        if time != latest:
            self.seconds += model.opt.timestep if latest is None or time < latest else time - latest
        return True

    def _is_on_the_stack(self) -> bool:
        """An `__init__` that calls an environment's `step` may be running episodes, as a trainer's warm-up does."""
        frame: FrameType | None = sys._getframe()
        is_in_step = False
        while frame:
            if (name := frame.f_code.co_name) in _METHODS and self._is_environments(frame):
                if name == "reset" or (name == "__init__" and not is_in_step):
                    return True
                is_in_step |= name == "step"
            frame = frame.f_back
        return False

    def drawing_environment(self, data: mujoco.MjData) -> object | None:
        """The environment whose `step` is stepping `data`, if that has markers."""
        frame: FrameType | None = sys._getframe()
        while frame := frame and frame.f_back:
            is_step = frame.f_code.co_name == "step" and self._is_environments(frame)
            if is_step and has_markers(env := frame.f_locals.get(frame.f_code.co_varnames[0]), data):
                return env
        return None

    def _is_environments(self, frame: FrameType) -> bool:
        code = frame.f_code
        if (known := self._is_method.get(code)) is None:  # Reading a frame's locals keeps them alive, so it is rare.
            owner = type(frame.f_locals.get(code.co_varnames[0])) if code.co_argcount else None
            known = self._is_method[code] = hasattr(owner, "reset") and hasattr(owner, "step")
        return known
