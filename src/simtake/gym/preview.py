"""Frames for the studio to show while an environment is being recorded. They are no part of any episode."""

import time
from collections.abc import Sequence

import mujoco
import numpy as np

from simtake.formats.journal.writer import JournalWriter
from simtake.formats.session.from_takes import BODIES, CLOCK
from simtake.gym.tap import Report
from simtake.physics.state import Snapshot

_SECONDS = 1 / 20


class Preview:
    """At most 20 frames a second of wall time, however fast the environment runs."""

    def __init__(self, journal: JournalWriter, model: mujoco.MjModel) -> None:
        self._journal, self._model = journal, model
        self._data, self._snapshot, self.due = mujoco.MjData(model), Snapshot(model), 0.0
        journal.frame[BODIES]["orientations"][..., 0] = 1

    def show(self, reports: Sequence[Report]) -> None:
        """Queue a frame of where the environments are now, if one is due."""
        if (now := time.monotonic()) < self.due:
            return
        frame, data, self.due = self._journal.frame, self._data, now + _SECONDS
        for row, report in enumerate(reports):
            state = report.first or (report.marks[-1][1] if report.marks and report.finite else b"")
            if len(state) == self._snapshot.state.nbytes:
                self._snapshot.state[:] = np.frombuffer(state)
                self._snapshot.write(data)
                mujoco.mj_kinematics(self._model, data)
                frame[BODIES]["positions"][row], frame[BODIES]["orientations"][row] = data.xpos[1:], data.xquat[1:]
                frame[CLOCK]["sim_time"][:] = data.time
        self._journal.add_frame()
