"""An episode's frames, read a block at a time, at whole or fractional frame numbers."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from simtake.core import lazy, poses
from simtake.core.series import elapsed
from simtake.formats.session.browsing import as_values
from simtake.formats.session.model import Episode, Header
from simtake.formats.session.views import PACKED

_BLOCK_BYTES = 8 * lazy.BLOCK_BYTES


class Frames:
    """Holds one block of the episode in memory, however long the episode is.

    Attributes:
        times: Seconds from the first frame. Where the recorded clock goes backwards, no time passes.
    """

    def __init__(self, episode: Episode, header: Header) -> None:
        self._episode, self._views = episode, header.views
        self.times = elapsed(episode.clock(header))
        size = sum(lazy.row_bytes(array) for channels in episode.tracks.values() for array in channels.values())
        self._length = max(1, _BLOCK_BYTES // max(1, size))
        self._start = -1
        self._block: dict[tuple[str, str], np.ndarray] = {}
        self._turns: dict[tuple[str, str], bool] = {}

    def position_at(self, time: float) -> float:
        """The frame number, with a fraction, that lies `time` seconds into the episode."""
        frame = max(0, int(np.searchsorted(self.times, time + 1e-9, "right")) - 1)
        gap = self.times[min(frame + 1, len(self.times) - 1)] - self.times[frame]
        return frame + (max(0.0, float((time - self.times[frame]) / gap)) if gap else 0.0)

    def time_at(self, position: float) -> float:
        frame = int(position)
        return float(np.interp(position - frame, [0, 1], self.times[[frame, min(frame + 1, len(self.times) - 1)]]))

    def track(self, group: str, position: float) -> Mapping[str, Any]:
        return {name: self.value(group, name, position) for name in self._episode.tracks[group]}

    def value(self, group: str, name: str, position: float) -> Any:
        """Between frames, quaternions turn, other real numbers blend, and all else is held."""
        frame, fraction = int(position), position % 1
        value = self._row(group, name, frame, 0)
        if not fraction or np.asarray(value).dtype.kind != "f" or self.times[frame] == self.times[frame + 1]:
            return value
        following = self._row(group, name, frame, 1)
        if (group, name) not in self._turns:
            self._turns[group, name] = name.endswith(
                ("orientation", "orientations")
            ) or "quaternion_order" in self._episode.labels(group, name)
        if not self._turns[group, name]:
            return value + fraction * (following - value)
        if not (value.any() and following.any()):  # A teleoperation pose that was lost.
            return value
        return poses.slerp(value, following, np.array(fraction))

    def _row(self, group: str, name: str, frame: int, ahead: int) -> Any:
        if view := self._views.get(group, {}).get(name):
            return self._row(PACKED, view.table, frame, ahead)[view.rows]
        if (start := frame - frame % self._length) != self._start:
            self._start, self._block = start, {}
        if (group, name) not in self._block:
            self._block[group, name] = self._episode.tracks[group][name][start : start + self._length + 1]
        return as_values(self._block[group, name][frame - start + ahead])
