"""Images of a take at any time: drawn from its stage, or taken from a recorded image channel."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from simtake.core.arrangement import Arrangement, arrange_one
from simtake.core.channels import can_be_picture, is_picture
from simtake.core.colours import white_level
from simtake.core.errors import InputError, StateError
from simtake.core.limits import PICTURE_SIDE
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME
from simtake.render.cameras import (
    OVERVIEW,
    camera_view,
    default_floor,
    extend_floor,
    find_camera,
    find_subject,
    named_cameras,
    overview_view,
)
from simtake.render.frame_scene import SceneSampler
from simtake.render.rasterizer import Rasterizer

Size = tuple[int, int]
"""Width and height in pixels."""


class Renderer:
    """Draws a take from its stage, without a window. Close it, or use it in a `with` block.

    Args:
        arrangement: A take, or several on one timeline.
        camera: The name or path of a camera of the stage, in the first environment if there are several. The default is
            the camera `overview` if it exists, else a static camera that frames all of the motion.
        size: Width and height. The default has the camera's aspect ratio and fits in `within`.

    Attributes:
        size: Width and height of the pictures.
    """

    def __init__(
        self,
        arrangement: Arrangement | Take,
        *,
        camera: str | None = None,
        size: Size | None = None,
        within: Size = (1280, 720),
    ) -> None:
        size = None if size is None else checked_size(size)
        arrangement = arrange_one(arrangement) if isinstance(arrangement, Take) else arrangement
        self._camera, self._sampler = camera, SceneSampler(arrangement)
        self._earlier_warnings: list[str] = []
        self._choose_camera(arrangement)
        film = within if self._node is None else next(self._sampler.frames(np.zeros(1))).cameras[self._node][1][1:3]
        self.size = size or _largest_within(film[0] / film[1] if min(film) > 0 else 1.0, within)
        self._rasterizer: Rasterizer | None = Rasterizer(self.size, self._sampler.scene.images)

    @property
    def warnings(self) -> list[str]:
        """What is missing or could not be drawn, in all that has been shown so far."""
        return list(dict.fromkeys([*self._earlier_warnings, *self._sampler.display.warnings]))

    def show(self, arrangement: Arrangement | Take) -> None:
        """Switch to other takes. If they have the same stage and bodies, nothing is loaded again."""
        arrangement = arrange_one(arrangement) if isinstance(arrangement, Take) else arrangement
        self._open_rasterizer()
        if display := self._sampler.display.of_other(arrangement):
            self._sampler.display = display
        else:
            self._earlier_warnings, self._sampler = self.warnings, SceneSampler(arrangement)
            self.close()
            self._rasterizer = Rasterizer(self.size, self._sampler.scene.images)
        self._choose_camera(arrangement)

    def picture(self, time: float) -> np.ndarray:
        """The (H, W, 3) sRGB bytes at some seconds from the start. Beyond the ends, the scene stands still."""
        return next(self.pictures([time]))

    def pictures(self, times: ArrayLike) -> Iterator[np.ndarray]:
        """The picture at each of some times. This is faster than asking for one at a time."""
        wanted, aspect = np.asarray(times, np.float64), self.size[0] / self.size[1]
        if wanted.ndim != 1 or np.isnan(wanted).any():
            raise InputError(f"Pictures are drawn at numbers of seconds, not at {times!r}.")
        framed = overview_view(self._subject, aspect)
        for frame in self._sampler.frames(wanted.clip(0, self._duration)):
            shapes = [extend_floor(shape, self._subject) for shape in frame.shapes]
            if self._node is None:
                shapes, view = shapes + default_floor(self._subject), framed
            else:
                view = camera_view(*frame.cameras[self._node], aspect, self._subject.radius)
            yield self._open_rasterizer().draw(shapes, view, self._subject, frame.lighting)

    def close(self) -> None:
        """Release the OpenGL context."""
        if self._rasterizer:
            self._rasterizer.close()
            self._rasterizer = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _choose_camera(self, arrangement: Arrangement) -> None:
        scene = self._sampler.scene
        if self._camera is None:
            self._node = named_cameras(scene).get(OVERVIEW) if len(arrangement.lanes) == 1 else None
        else:
            self._node = find_camera(scene, self._camera, image_channels(arrangement.lanes[0].take))
        if not scene.shapes:
            self._earlier_warnings.append("The take has no shapes and no bodies, so the pictures are empty.")
        self._duration = arrangement.duration
        self._subject = find_subject(self._sampler, arrangement, thorough=self._node is None)

    def _open_rasterizer(self) -> Rasterizer:
        if self._rasterizer is None:
            raise StateError("This renderer is closed.")
        return self._rasterizer


def camera_names(take: Take) -> list[str]:
    """The cameras that a take can be drawn through. Cameras that share a name are listed by their paths."""
    return list(named_cameras(SceneSampler(arrange_one(take)).scene))


def image_channels(take: Take) -> list[str]:
    """The channels that can be shown as images. Channels that may equally be matrices come last."""
    firsts = {name: np.asarray(series.values[0]) for name, series in take.channels.items() if len(series)}
    shown = [name for name, sample in firsts.items() if can_be_picture(sample)]
    return sorted(shown, key=lambda name: not is_picture(firsts[name]))


class ChannelImages:
    """An image channel with the interface of a `Renderer`. At any time it gives the latest recorded image."""

    def __init__(self, arrangement: Arrangement, name: str, size: Size | None) -> None:
        lane, *others = (lane for lane in arrangement.lanes if name in image_channels(lane.take))
        self._series, self._start = lane.take.channels[name], lane.start
        first = np.asarray(self._series.values[0])
        self._black, self._white = _levels(self._series, first)
        self.size = (first.shape[1], first.shape[0]) if size is None else checked_size(size)
        shown = f"Only environment {lane.take.env}'s {name!r} is shown. Choose another with envs= (--envs)."
        self.warnings = [shown] if others else []

    def picture(self, time: float) -> np.ndarray:
        """The (H, W, 3) bytes of the latest image at a time, scaled to `size`."""
        row = max(int(np.searchsorted(self._series.times, time - self._start + SAME_TIME, "right")) - 1, 0)
        sample = np.atleast_3d(self._series.values[row])[..., :3]
        if sample.dtype != np.uint8:
            levels = np.nan_to_num((sample.astype(np.float64) - self._black) / (self._white - self._black))
            sample = (levels.clip(0, 1) * 255).round().astype(np.uint8)
        image = Image.fromarray(np.ascontiguousarray(np.broadcast_to(sample, (*sample.shape[:2], 3))))
        return np.asarray(image.resize(self.size, Image.Resampling.LANCZOS))

    def pictures(self, times: np.ndarray) -> Iterator[np.ndarray]:
        """The picture at each of some times."""
        return map(self.picture, times.tolist())


def _levels(series: Series, first: np.ndarray) -> tuple[float, float]:
    """The numbers for black and white. They hold for the whole video, so that depth does not flicker."""
    rows = np.unique(np.linspace(0, len(series) - 1, 8).astype(int)).tolist()
    values = np.concatenate([np.ravel(series.values[row]) for row in rows]).astype(np.float64)
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    if first.ndim == 3 and first.shape[2] > 1:
        return 0.0, white_level(high)
    return low, high if high > low else low + 1


def checked_size(size: Any) -> Size:
    """A width and a height, refused unless both are whole numbers within the limit."""
    sides = list(size) if isinstance(size, tuple | list) else []
    if len(sides) != 2 or not all(isinstance(side, Integral) and 1 <= int(side) <= PICTURE_SIDE for side in sides):
        raise InputError(f"A size is a width and a height in whole pixels from 1 to {PICTURE_SIDE}, not {size!r}.")
    return int(sides[0]), int(sides[1])


def _largest_within(aspect: float, within: Size) -> Size:
    """The largest size with an aspect ratio that fits `within`, with even sides."""
    height = min(within[1], within[0] / aspect)
    return max(2 * round(height * aspect / 2), 2), max(2 * round(height / 2), 2)
