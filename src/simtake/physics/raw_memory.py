"""Views of MuJoCo's own memory. `bytearray == view` is one `memcmp`, which is far quicker than any call into MuJoCo."""

import ctypes
from collections.abc import Mapping
from zlib import crc32

import mujoco
import numpy as np

from simtake.physics.compat import INPUT_ARRAYS, MOTION_ARRAYS
from simtake.physics.state import INTEGRATION

Run = tuple[int, int, list[str]]
"""Where a stretch of memory starts and stops, and the names of the arrays in it."""

_GAP_BYTES = 4096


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
        ctrl, ctrl_copy: The controls' part of those.
        clock, clock_copy: The time, as one float.
        motion, motion_copy: The part that a step writes.
        parts: Joined, these are `mjSTATE_INTEGRATION` up to the controls.
        forces: Its part after the controls, as it was at `refresh`. `forces_checksum` is the CRC-32 of that.
        is_whole: False if the state has a part that is not known here, or that a plugin keeps. The rest is then void.
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        arrays = {name: getattr(data, name) for name in (*MOTION_ARRAYS, *INPUT_ARRAYS)}
        moved = [name for name in MOTION_ARRAYS if arrays[name].size]
        time = data.energy.ctypes.data - 8  # It is not an array, but the field before that one.
        runs = [(time, time + 8, ["time"]), *runs_of(arrays, 63)]  # Arrays are aligned to 64 bytes.
        self.views = [memory(start, stop - start) for start, stop, _ in runs]
        self.copies = [bytearray(view) for view in self.views]
        self.clock, self.clock_copy = self.views[0].cast("d"), memoryview(self.copies[0]).cast("d")
        self.forces, self.forces_checksum = bytearray(), 0
        self.parts = [self.views[0], *(memory(arrays[name].ctypes.data, arrays[name].nbytes) for name in moved)]
        self._runs = runs
        self.ctrl_copy, self.ctrl = self._stretch([data.ctrl])
        self.motion_copy, self.motion = self._stretch([arrays[name] for name in moved])
        inputs = sum(arrays[name].size for name in INPUT_ARRAYS)
        is_all = sum(map(len, self.parts)) // 8 + inputs == mujoco.mj_stateSize(model, INTEGRATION)
        is_found = len(self.motion) >= sum(map(len, self.parts[1:])) and self.clock[0] == data.time
        self.is_whole = is_all and is_found

    def refresh(self, forces: memoryview) -> None:
        """Copy the data's state, of which `forces` is the part after the controls."""
        for copy, view in zip(self.copies, self.views, strict=True):
            copy[:] = view
        self.forces[:], self.forces_checksum = forces, crc32(forces)

    def _stretch(self, arrays: list[np.ndarray]) -> tuple[memoryview, memoryview]:
        """Some neighbouring arrays in the copy and in the data. Both are empty if no one run holds them all."""
        edges = [each.ctypes.data + end for each in arrays if each.size for end in (0, each.nbytes)]
        for (start, stop, _), copy, view in zip(self._runs, self.copies, self.views, strict=True):
            if edges and start <= min(edges) and max(edges) <= stop:
                part = slice(min(edges) - start, max(edges) - start)
                return memoryview(copy)[part], view[part]
        return memoryview(bytearray()), memoryview(bytearray())
