"""Pictures as an MP4 video: by default H.264, which browsers, editors and LeRobot read."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from fractions import Fraction
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from simtake.core.checks import checked_rate
from simtake.core.errors import InputError, WriteError
from simtake.core.extras import require
from simtake.core.files import PathLike

_SMPTE170M, _BT709, _SRGB, _LIMITED = 6, 1, 13, 1
"""FFmpeg's numbers for the colour tags. Its converter uses the BT.601 matrix, which readers that ignore tags assume."""


class VideoCodec(NamedTuple):
    """FFmpeg's names for an encoder and for the pixels that it stores, and the encoder's options."""

    encoder: str
    pixels: str
    options: Mapping[str, str]


H264 = VideoCodec("libx264", "yuv420p", {})


class VideoWriter:
    """Writes an MP4 file in which frame n is at exactly n/fps seconds. If the block fails, the file is removed.

    Args:
        path: The file, whatever its extension.
        fps: Frames a second.
        size: Width and height of the pictures. H.264 needs even sides, so an odd one gets its last pixels twice.
        keyframe_interval: The most frames from one keyframe to the next. Few make seeking quick and the file large.
        quality: x264's constant rate factor, from 0 to 51. Lower is better and larger.
        codec: One whose pixels are `gray12le` takes (H, W) uint16 in place of pictures.

    Attributes:
        size: Width and height as stored.
        frames: How many have been added.
    """

    def __init__(
        self,
        path: PathLike,
        fps: float,
        size: tuple[int, int],
        *,
        keyframe_interval: int | None = None,
        quality: int = 18,
        codec: VideoCodec = H264,
    ) -> None:
        self._av = require("av", "video", "Writing a video")
        self._path, self._pixels, is_grey = Path(path).absolute(), codec.pixels, codec.pixels == "gray12le"
        self._shape = (size[1], size[0]) if is_grey else (size[1], size[0], 3)
        self._dtype = np.dtype("<u2" if is_grey else np.uint8)
        self.size = (size[0] + size[0] % 2, size[1] + size[1] % 2)
        self.frames = 0
        rate = Fraction(checked_rate(fps)).limit_denominator(1001)
        self._step = 1 / rate
        options = {"crf": str(quality), "preset": "veryfast", **codec.options}
        if keyframe_interval is not None:
            # B-frames stay on, as in LeRobot's videos: they delay decoding, and files of unlike delay cannot be joined.
            options["g"] = str(keyframe_interval)
        with self._writing():
            self._file = self._av.open(str(self._path), "w", format="mp4", options={"movflags": "+faststart"})
            self._stream = self._file.add_stream(codec.encoder, rate=rate, options=options)
        context = self._stream.codec_context
        context.width, context.height = self.size
        context.pix_fmt, context.time_base = codec.pixels, self._step
        if codec.pixels == H264.pixels:
            context.colorspace, context.color_primaries, context.color_trc = _SMPTE170M, _BT709, _SRGB
            context.color_range = _LIMITED

    def add(self, rgb: np.ndarray) -> None:
        """Append an (H, W, 3) picture of bytes."""
        if rgb.shape != self._shape or rgb.dtype != self._dtype:
            raise InputError(
                f"Frame {self.frames} is {rgb.dtype} of shape {rgb.shape}, "
                f"but the video needs {self._dtype} of {self._shape}."
            )
        even = np.pad(rgb, [(0, rgb.shape[0] % 2), (0, rgb.shape[1] % 2), (0, 0)][: rgb.ndim], "edge")
        if rgb.ndim == 3:
            frame = self._av.VideoFrame.from_ndarray(np.ascontiguousarray(even), "rgb24").reformat(format=self._pixels)
        else:  # Not every PyAV makes such a frame from an array.
            frame = self._av.VideoFrame(*self.size, self._pixels)
            np.frombuffer(frame.planes[0], self._dtype).reshape(len(even), -1)[:, : self.size[0]] = even
        frame.pts, frame.time_base = self.frames, self._step
        with self._writing():
            self._file.mux(self._stream.encode(frame))
        self.frames += 1

    def close(self) -> None:
        """Finish the file."""
        if self._stream is not None:
            stream, self._stream = self._stream, None
            with self._writing(), self._file:
                self._file.mux(stream.encode(None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self.close()
            return
        with suppress(WriteError):
            self.close()
        self._path.unlink(missing_ok=True)

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except self._av.FFmpegError as error:
            raise WriteError(f"Cannot write the video {self._path}: {error.strerror}.") from None
