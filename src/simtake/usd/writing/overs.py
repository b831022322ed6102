"""Where one lane of an animation writes: its clock, and its place in the layer."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
from pxr import Usd

from simtake.core.lazy import blocks
from simtake.core.take import Take
from simtake.usd.crate import CrateLayer
from simtake.usd.specs import enclosing_instances
from simtake.usd.stages import rate_of

JUMP = 1e-4
"""Time codes that a jump takes. USD has one sample per code and blends between them, so it cannot take none."""


def time_codes(seconds: np.ndarray, fps: float, start: float = 0.0) -> np.ndarray:
    """Strictly increasing codes. Rounding noise beside a whole code goes, and the earlier side of a jump moves back."""
    codes = np.add(seconds, start, dtype=np.float64)
    codes *= fps
    for part in (codes[block] for block in blocks(len(codes), 8)):
        whole = np.round(part)
        np.copyto(part, whole, where=np.abs(part - whole) < 1e-7)
    for index in np.flatnonzero(codes[1:] <= codes[:-1])[::-1]:
        earlier = np.searchsorted(codes[: index + 1], codes[index]) - 1
        room = codes[index + 1] - codes[earlier] if earlier >= 0 else np.inf
        codes[index] = codes[index + 1] - min(JUMP, room / 2)
    return codes


class Overs:
    """Writes opinions about the prims of `stage` for one take.

    Args:
        start: Seconds from the start of the animation to the start of the take.
        stage_start: The stage's own time at the start of the animation.
        placed: Gives the path in the layer for a path in the stage.
    """

    def __init__(
        self,
        crate: CrateLayer,
        stage: Usd.Stage,
        take: Take,
        *,
        fps: float,
        start: float,
        stage_start: float,
        placed: Callable[[str], str],
    ) -> None:
        self.values = crate.values
        self.stage = stage
        self.take = take
        self._crate = crate
        self._fps = fps
        self._start = start
        self._stage_start = stage_start
        self._placed = placed
        self._latest: tuple[Usd.Prim | None, str] = (None, "")

    def times(self, seconds: np.ndarray, *, stepped: bool = False) -> int:
        """Write times on the take's clock as codes, and return their rep.

        A `stepped` value changes at once, so rounding must not make it late for a reader who asks at its very time.
        """
        codes = time_codes(seconds, self._fps, self._start)
        if stepped and (np.diff(early := np.minimum(codes, (seconds + self._start) * self._fps)) > 0).all():
            codes = early
        return self.values.times(codes)

    @cached_property
    def frames(self) -> int:
        """The rep of the take's frame times."""
        return self.times(self.take.times)

    def stage_codes(self, seconds: np.ndarray) -> np.ndarray:
        """Times on the take's clock as the stage's own time codes."""
        return time_codes(seconds, rate_of(self.stage), self._start + self._stage_start)

    def attribute(
        self, prim: Usd.Prim, name: str, type_name: str, default: int, samples: int = 0, *, uniform: bool = False
    ) -> None:
        """Override an attribute. The default is what a reader sees that asks for no time."""
        self._crate.add_attribute(self._home(prim), name, type_name, default=default, samples=samples, uniform=uniform)

    def op_order(self, prim: Usd.Prim, ops: list[str]) -> None:
        self.attribute(prim, "xformOpOrder", "token[]", self.values.token_array(ops), uniform=True)

    def apply_schemas(self, prim: Usd.Prim, schemas: list[str]) -> None:
        self._crate.set_prim_field(self._home(prim), "apiSchemas", self.values.prepended_tokens(schemas))

    def _home(self, prim: Usd.Prim) -> str:
        """A prim's path in the layer. The instances above it stop being instances."""
        if prim is not self._latest[0]:
            for instance in enclosing_instances(prim):
                self._crate.set_prim_field(self._placed(instance), "instanceable", self.values.flag(False))
            self._latest = prim, self._placed(str(prim.GetPath()))
        return self._latest[1]
