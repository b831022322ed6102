"""Pictures of an arrangement at any time."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from simtake.core.arranging import Arrangement, alone
from simtake.core.errors import InputError, StateError, listing
from simtake.core.take import Take
from simtake.render import floors
from simtake.render.cameras import OVERVIEW, find_camera, framing, named_cameras, through
from simtake.render.channels import image_channels
from simtake.render.painter import Painter
from simtake.render.scenery import Scenery
from simtake.render.sizes import Size, checked_size, fitted
from simtake.render.survey import survey


class Renderer:
    """Draws a take from its stage, without a window. Close it, or use it in a `with` block.

    Args:
        arrangement: A take, or several on one timeline.
        camera: The name or path of one of the stage's cameras; of environments side by side, the first one's. By
            default the camera `overview` if there is one, else a still one that frames all of the motion.
        size: Width and height. By default it has the camera's shape and fits in `within`.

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
        arrangement = alone(arrangement) if isinstance(arrangement, Take) else arrangement
        self._camera, self._scenery = camera, Scenery(arrangement)
        self._earlier: list[str] = []
        self._aim(arrangement)
        film = within if self._node is None else next(self._scenery.moments(np.zeros(1))).cameras[self._node][1][1:3]
        self.size = size or fitted(film[0] / film[1] if min(film) > 0 else 1.0, within)
        self._painter: Painter | None = Painter(self.size, self._scenery.scene["images"])

    @property
    def warnings(self) -> list[str]:
        """What is missing or could not be drawn, in all that has been shown so far."""
        return list(dict.fromkeys([*self._earlier, *self._scenery.display.warnings]))

    def show(self, arrangement: Arrangement | Take) -> None:
        """Go on to other takes. If they have the same stage and bodies, nothing is loaded again."""
        arrangement = alone(arrangement) if isinstance(arrangement, Take) else arrangement
        self._open_painter()
        if not self._scenery.display.switch(arrangement):
            self._earlier, self._scenery = self.warnings, Scenery(arrangement)
            self.close()
            self._painter = Painter(self.size, self._scenery.scene["images"])
        self._aim(arrangement)

    def picture(self, time: float) -> np.ndarray:
        """The (H, W, 3) sRGB bytes at some seconds from the start. Beyond the ends, the scene stands still."""
        return next(self.pictures([time]))

    def pictures(self, times: ArrayLike) -> Iterator[np.ndarray]:
        """The picture at each of some times. This is quicker than asking for one at a time."""
        wanted, aspect = np.asarray(times, np.float64), self.size[0] / self.size[1]
        if wanted.ndim != 1 or np.isnan(wanted).any():
            raise InputError(f"Pictures are drawn at numbers of seconds, not at {times!r}.")
        framed = framing(self._survey, aspect)
        for moment in self._scenery.moments(wanted.clip(0, self._duration)):
            pieces = [floors.widened(piece, self._survey) for piece in moment.pieces]
            if self._node is None:
                pieces, view = pieces + floors.stand_in(self._survey), framed
            else:
                view = through(*moment.cameras[self._node], aspect, self._survey.radius)
            yield self._open_painter().paint(pieces, view, self._survey)

    def close(self) -> None:
        """Release the OpenGL context."""
        if self._painter:
            self._painter.close()
            self._painter = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _aim(self, arrangement: Arrangement) -> None:
        scene = self._scenery.scene
        if self._camera is None:
            self._node = named_cameras(scene).get(OVERVIEW) if len(arrangement.lanes) == 1 else None
        else:
            self._node = find_camera(scene, self._camera, image_channels(arrangement.lanes[0].take))
        self._earlier += _unseen(scene, arrangement)
        self._duration = arrangement.duration
        self._survey = survey(self._scenery, arrangement, thorough=self._node is None)

    def _open_painter(self) -> Painter:
        if self._painter is None:
            raise StateError("This renderer is closed.")
        return self._painter


def _unseen(scene: Mapping[str, Any], arrangement: Arrangement) -> list[str]:
    """Warnings for what the pictures will not show."""
    lights = {path for path, kind in zip(scene["paths"], scene["types"], strict=True) if "Light" in kind}
    names = dict.fromkeys(name for lane in arrangement.lanes for name in lane.take.properties)
    unlit = [name for name in names if name.rpartition(".")[0] in lights]
    warnings = [f"Pictures have a light of their own, so these do not show: {listing(unlit, 3)}."] * bool(unlit)
    return warnings + ["The take has no shapes and no bodies, so the pictures are empty."] * (not scene["shapes"])


def camera_names(take: Take) -> list[str]:
    """The cameras that a take can be drawn through. One whose name is not its own alone is listed by its path."""
    return list(named_cameras(Scenery(alone(take)).scene))
