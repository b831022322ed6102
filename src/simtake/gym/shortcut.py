"""The way into the journal for a step that only simulates, from one array to another, in a single environment.

Most steps are such. The simulator leaves the processor's caches cold, so that each call and each copy here costs about
a hundredth of a step: that is why this is one function, which builds its record in place.
"""

import struct
from collections.abc import Callable
from functools import partial
from math import isfinite
from time import time as wall_time
from typing import Any
from zlib import crc32

import numpy as np
from mujoco import mj_getState

from simtake.formats.journal.records import CHECKSUM, MARK_HEAD, RECORD_HEAD, STEP, STEP_HEAD, Kind
from simtake.gym.journaling import EpisodeLog, Form
from simtake.gym.tap import Tap
from simtake.physics.state import INTEGRATION

Shortcut = Callable[[EpisodeLog, bytes, tuple[Any, ...]], bool]
"""Commits a step, given its action and its result; or returns False, having done nothing."""


def shortcut(tap: Tap, form: Form, write: Callable[[Any], None]) -> Shortcut:
    """For the episodes of one form, whose observation and action are each one array."""
    model, (dtype, shape), sizes = tap.model, form.arrays[0], [np.dtype(each).itemsize for each in form.arrays]
    front = struct.Struct(f"{STEP_HEAD.format}{sizes[0]}s{sizes[1]}s{MARK_HEAD.format[1:]}")
    size = front.size + len(tap.last)
    record = bytearray(RECORD_HEAD.pack(0, Kind.SAMPLE, size) + bytes(size))
    checked, start, seal = memoryview(record)[CHECKSUM.size :], RECORD_HEAD.size, CHECKSUM.pack_into
    state, read_time = np.frombuffer(tap.now), struct.Struct("d").unpack_from
    pack = partial(front.pack_into, record, start)
    tail, qpos = memoryview(record)[start + front.size :], state[1 : 1 + model.nq].data

    def commit(log: EpisodeLog, action: bytes, result: tuple[Any, ...]) -> bool:
        seen, reward, terminated, truncated, _ = result
        if type(seen) is not np.ndarray or seen.dtype is not dtype or seen.shape != shape:
            return False
        if tap.marks or tap.was_reset or tap.model is not model:
            return False
        mj_getState(model, tap.data, state, INTEGRATION)
        now = bytes(tap.now)
        elapsed = read_time(now)[0] - read_time(tap.last)[0]
        if not (elapsed > 0 and isfinite(sum(qpos))):
            return False
        tail[:] = tap.last = now
        tap.stepped, steps = False, round(elapsed / log.timestep)
        log.steps += steps
        time = log.start + log.steps * log.timestep
        pack(STEP, time, 0, 1, wall_time(), reward, terminated, truncated, seen.tobytes(), action, steps, time)
        seal(record, 0, crc32(checked))
        write(record)
        return True

    return commit
