"""One camera's episodes, end to end in numbered MP4 files."""

from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.extras import require
from simtake.formats.lerobot.cameras import Camera
from simtake.formats.lerobot.layout import MEGABYTE, VIDEOS, Limits, Numbering
from simtake.formats.lerobot.statistics import ColourHistogram, Statistics
from simtake.render.video import VideoWriter

_KEYFRAME_INTERVAL = 2
"""As in LeRobot's own videos: training reads single frames, in random order."""


class Videos:
    """The files of one video feature. `colours` counts all its pictures, before compression."""

    def __init__(self, root: Path, camera: Camera, fps: int, limits: Limits) -> None:
        require("av", "lerobot", "Writing a LeRobot dataset's videos")
        self._camera, self._fps, self._limits, self._prefix = camera, fps, limits, f"videos/{camera.key}"
        self._files = Numbering(root, VIDEOS.replace("{video_key}", camera.key), self._prefix, limits)
        self.colours = ColourHistogram()
        self._open = ExitStack()
        self._writer: VideoWriter | None = None

    def add(self, pictures: Iterable[np.ndarray], frames: int) -> tuple[dict[str, Any], Statistics]:
        """Append an episode. Returns where it is, and the statistics of its pictures before compression."""
        writer, colours = self._with_room(frames), ColourHistogram()
        first = writer.frames
        for picture in pictures:
            writer.add(picture)
            colours.add(picture)
        self.colours.update(colours)
        span = {"from": first, "to": writer.frames}
        times = {f"{self._prefix}/{end}_timestamp": frame / self._fps for end, frame in span.items()}
        return {**self._files.place, **times}, colours.statistics()

    def feature(self) -> dict[str, Any]:
        """Its entry in `info.json`."""
        width, height = (side + side % 2 for side in self._camera.size)
        facts = {"height": height, "width": width, "codec": "h264", "pix_fmt": "yuv420p", "is_depth_map": False}
        info = {f"video.{name}": value for name, value in (facts | {"fps": self._fps, "channels": 3}).items()}
        names = ["height", "width", "channels"]
        return {"dtype": "video", "shape": [height, width, 3], "names": names, "info": info | {"has_audio": False}}

    def close(self) -> None:
        """Finish the current file."""
        self._open.close()

    def _with_room(self, frames: int) -> VideoWriter:
        if self._writer is None or self._would_overflow(self._writer.frames, frames):
            self.close()
            self._writer = self._open.enter_context(
                VideoWriter(self._files.advance(), self._fps, self._camera.size, keyframe_interval=_KEYFRAME_INTERVAL)
            )
        return self._writer

    def _would_overflow(self, present: int, more: int) -> bool:
        size = self._files.path.stat().st_size if self._files.path.exists() else 0  # The encoder lags a little.
        is_large = size * (1 + more / present) >= self._limits.video_mb * MEGABYTE
        return is_large or present + more > self._limits.video_seconds * self._fps
