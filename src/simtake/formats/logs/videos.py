"""Frames of video files by their time, in any order, from any thread, and in a forked process."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core import limits
from simtake.core.errors import InputError
from simtake.core.extras import require

_CONTAINERS = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "file"}
"""FFmpeg goes by a file's content, and would follow a playlist to other files and to the network."""
_OPEN_FILES = 12
_AHEAD = 8
"""A frame at most this many after the last is reached by decoding on, and any other by seeking."""


@dataclass(frozen=True)
class VideoHeader:
    """What a video says of itself. `frames` is 0 if it does not say."""

    height: int
    width: int
    rate: float
    frames: int


@contextmanager
def _reading(file: Path) -> Iterator[Any]:
    av = require("av", "lerobot", "Reading a dataset's videos")
    try:
        yield av
    except (av.FFmpegError, OSError) as error:
        raise InputError(f"Cannot read {file}: it is damaged, or is no video ({error.strerror or error}).") from None


class _Decoder:
    """An open video, and where in it the decoding stands. It starts no thread, since a fork would not have those."""

    def __init__(self, file: Path) -> None:
        with _reading(file) as av:
            self._file, self._container = file, av.open(str(file), options=_CONTAINERS, metadata_errors="replace")
        self._stream: Any = next(iter(self._container.streams.video), None)
        stream = self._stream
        if stream is None or not (codec := stream.codec_context) or not (codec.width and stream.guessed_rate):
            self.close()
            raise InputError(f"Cannot read {file}: it has no video that FFmpeg can decode.")
        codec.thread_count = 1
        self.header = VideoHeader(codec.height, codec.width, float(stream.guessed_rate), stream.frames)
        if codec.height * codec.width > limits.PICTURE_PIXELS:
            self.close()
            raise InputError(f"{file} has pictures of a size {limits.over('PICTURE_PIXELS')}.")
        self._frames: Iterator[Any] = iter(())
        self._frame: Any = None

    def close(self) -> None:
        self._container.close()

    def times(self) -> np.ndarray:
        self._frame = None
        with _reading(self._file):
            packets = self._container.demux(self._stream)
            stamps = [each.pts for each in packets if each.pts is not None and not each.is_discard]
        return np.sort(stamps) * float(self._stream.time_base)

    def picture(self, time: float, pixels: str, slack: float) -> np.ndarray:
        with _reading(self._file) as av:
            if not self._reach(time, slack):
                raise InputError(f"Cannot read {self._file}: it has no frame at {time:.3f} s. It may be cut short.")
            # A frame would keep its own converter, and with it FFmpeg's threads.
            return av.video.reformatter.VideoReformatter().reformat(self._frame, format=pixels).to_ndarray().copy()

    def _reach(self, time: float, slack: float) -> bool:
        frame, self._frame = self._frame, None
        if frame is None or not -slack <= time - frame.time <= _AHEAD / self.header.rate:
            # Where frames are stored out of order, the keyframe that a seek finds may be shown after the time.
            for back in (0, 1, 10, time + 1):
                self._container.seek(round((time - back) / self._stream.time_base), stream=self._stream)
                self._frames = (each for each in self._container.decode(self._stream) if each.time is not None)
                if (frame := next(self._frames, None)) is not None and frame.time <= time + slack:
                    break
        while frame is not None and frame.time < time - slack:
            frame = next(self._frames, None)
        self._frame = frame
        return frame is not None and frame.time <= time + slack


class Videos:
    """Reads any video files, and keeps the latest few open."""

    def __init__(self) -> None:
        self._processes: dict[int, tuple[threading.Lock, dict[Path, _Decoder]]] = {}
        self.times = lru_cache(maxsize=256)(self._times)

    def header(self, file: Path) -> VideoHeader:
        with self._decoder(file) as decoder:
            return decoder.header

    def picture(self, file: Path, time: float, pixels: str = "rgb24", *, is_exact: bool = False) -> np.ndarray:
        """The frame within half a frame of a time. `is_exact` says that the time is one of `times(file)`."""
        with self._decoder(file) as decoder:
            return decoder.picture(time, pixels, 1e-6 if is_exact else 0.5 / decoder.header.rate)

    def close(self) -> None:
        lock, decoders = self._own()
        with lock:
            while decoders:
                decoders.popitem()[1].close()

    def _times(self, file: Path) -> np.ndarray:
        """When each frame is shown. It reads the whole file, but decodes nothing."""
        decoder = _Decoder(file)
        try:
            return decoder.times()
        finally:
            decoder.close()

    def _own(self) -> tuple[threading.Lock, dict[Path, _Decoder]]:
        """A child must not use its parent's open files, whose position they share, nor a lock that may be held."""
        return self._processes.setdefault(os.getpid(), (threading.Lock(), {}))

    @contextmanager
    def _decoder(self, file: Path) -> Iterator[_Decoder]:
        lock, decoders = self._own()
        with lock:
            decoders[file] = decoders.pop(file) if file in decoders else _Decoder(file)
            if len(decoders) > _OPEN_FILES:
                decoders.pop(next(iter(decoders))).close()
            yield decoders[file]
