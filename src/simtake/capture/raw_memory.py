"""Views of MuJoCo's own memory. `bytearray == view` is one `memcmp`, which is far quicker than any call into MuJoCo."""

import ctypes
from collections.abc import Mapping

import mujoco
import numpy as np

from simtake.physics.compat import STATE_ARRAYS
from simtake.physics.state import INTEGRATION

Run = tuple[int, int, list[str]]
"""Where a stretch of memory starts and stops, and the names of the arrays in it."""

_GAP_BYTES = 512


def memory(address: int, size: int) -> memoryview:
    """Some bytes of MuJoCo's. Whatever owns them must outlive every use."""
    return memoryview((ctypes.c_char * size).from_address(address)).cast("B")


def runs_of(arrays: Mapping[str, np.ndarray], gap: int = _GAP_BYTES) -> list[Run]:
    """The stretches that hold some arrays of one buffer. Those with no more than `gap` bytes between share one."""
    runs: list[Run] = []
    for start, size, name in sorted(
        (each.ctypes.data, each.nbytes, name) for name, each in arrays.items() if each.size
    ):
        if runs and start - runs[-1][1] <= gap:
            runs[-1] = (runs[-1][0], start + size, [*runs[-1][2], name])
        else:
            runs.append((start, start + size, [name]))
    return runs


class StateMemory:
    """Where a data keeps its state, and a copy of each stretch.

    Attributes:
        pairs: A view of each copy, with the view that it is a copy of.
        ctrl, ctrl_copy: The controls' part of those.
        is_whole: False if this MuJoCo's state has a part that is not known here, so that equal copies prove nothing.
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        arrays = {name: getattr(data, name) for name in STATE_ARRAYS}
        time = data.energy.ctypes.data - 8  # It is not an array, but the field before that one.
        runs = [(time, time + 8, ["time"]), *runs_of(arrays, 63)]  # Arrays are aligned to 64 bytes.
        self.views = [memory(start, stop - start) for start, stop, _ in runs]
        self.copies = [bytearray(view) for view in self.views]
        self.pairs = [(memoryview(copy), view) for copy, view in zip(self.copies, self.views, strict=True)]
        self.ctrl_copy = self.ctrl = memoryview(bytearray())
        for (start, _, names), (copy, view) in zip(runs, self.pairs, strict=True):
            if "ctrl" in names:
                part = slice(first := data.ctrl.ctypes.data - start, first + data.ctrl.nbytes)
                self.ctrl_copy, self.ctrl = copy[part], view[part]
        size = 1 + sum(each.size for each in arrays.values())
        self.is_whole = size == mujoco.mj_stateSize(model, INTEGRATION) and self.views[0].cast("d")[0] == data.time
