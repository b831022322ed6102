"""Frames for the studio to show while an environment is being recorded. They are no part of any episode."""

import time
from collections.abc import Sequence

import mujoco
import numpy as np

from simtake.formats.journal.writer import JournalWriter
from simtake.formats.session.from_takes import BODIES, CLOCK
from simtake.gym.tap import Report
from simtake.physics.state import Snapshot

_SOONEST, _LATEST = 1 / 30, 1 / 4
_SHARE = 0.002


class Preview:
    """From 4 to 30 frames a second of wall time: as many as take a small share of it."""

    def __init__(self, journal: JournalWriter, model: mujoco.MjModel) -> None:
        self._journal, self._model = journal, model
        self._data, self._snapshot, self.due = mujoco.MjData(model), Snapshot(model), 0.0
        journal.frame[BODIES]["orientations"][..., 0] = 1

    def show(self, reports: Sequence[Report]) -> None:
        """Queue a frame of where the environments are now, if one is due."""
        if (now := time.monotonic()) < self.due:
            return
        frame, data = self._journal.frame, self._data
        for row, report in enumerate(reports):
            state = report.first or (report.marks[-1][1] if report.marks and report.finite else b"")
            if len(state) == self._snapshot.state.nbytes:
                self._snapshot.state[:] = np.frombuffer(state)
                self._snapshot.write(data)
                mujoco.mj_kinematics(self._model, data)
                frame[BODIES]["positions"][row], frame[BODIES]["orientations"][row] = data.xpos[1:], data.xquat[1:]
                frame[CLOCK]["sim_time"][:] = data.time
        self._journal.add_frame()
        self.due = now + min(max(_SOONEST, (time.monotonic() - now) / _SHARE), _LATEST)
