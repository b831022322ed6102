"""A tree of timed transforms, as ROS's `/tf` and Foxglove's `FrameTransform` give it, resolved into world poses."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray, lazy_poses
from simtake.core.series import bracket
from simtake.geometry import transforms
from simtake.geometry.transforms import Poses


@dataclass(frozen=True, eq=False)
class FrameLink:
    """The poses of a frame in its parent. The first and the last are held, so one sample is a fixed link.

    Attributes:
        times: (N,) seconds, never decreasing. There is at least one, and a fixed link's may be minus infinity.
        poses: (N, 7) a position and a `wxyz` quaternion.
    """

    parent: str
    child: str
    times: np.ndarray
    poses: Array

    def at(self, times: np.ndarray) -> Poses:
        """The poses at these times, interpolated."""
        before, after, fractions = bracket(self.times if len(self.times) > 1 else np.zeros(1), times)
        after = np.where(fractions > 0, after, before)
        first = int(before.min())
        rows = np.asarray(self.poses[first : int(after.max()) + 1], np.float64)
        early, late = rows[before - first], rows[after - first]
        with np.errstate(invalid="ignore", divide="ignore"):  # Whoever uses a pose says that it is none.
            wxyzs = transforms.slerp(early[:, 3:], late[:, 3:], fractions)
            return early[:, :3] + fractions[:, None] * (late[:, :3] - early[:, :3]), wxyzs


class FrameTree:
    """Frames that hang from each other. One without a parent lies at the world's origin.

    A frame with several links changes its parent, as a grasped object does: at each time the latest sample decides.

    Attributes:
        links: By child.
        frames: All of them, each after its parents.

    Raises:
        InputError: Frames hang from each other in a circle. The message starts with `what`.
    """

    def __init__(self, links: Iterable[FrameLink], what: object) -> None:
        self.links: dict[str, list[FrameLink]] = {}
        for link in sorted(links, key=lambda each: each.times[0]):
            self.links.setdefault(link.child, []).append(link)
        parents = {child: [link.parent for link in own] for child, own in sorted(self.links.items())}
        try:
            self.frames = list(TopologicalSorter(parents).static_order())
        except CycleError as error:
            raise InputError(f"{what}: its transforms form a circle: {' > '.join(error.args[1])}.") from None

    def above(self, frames: Iterable[str]) -> list[str]:
        """These frames and all that they hang from, each after its parents."""
        needed = set(frames)
        for frame in reversed(self.frames):
            if frame in needed:
                needed.update(link.parent for link in self.links.get(frame, ()))
        return [frame for frame in self.frames if frame in needed]

    def poses(self, frames: Sequence[str], times: np.ndarray) -> tuple[LazyArray, LazyArray]:
        """The (T, B) world positions and `wxyz` quaternions of these frames at these times. Nothing is read yet."""
        needed = self.above(frames)

        def read(start: int, stop: int) -> Poses:
            world: dict[str, Poses] = {}
            for frame in needed:
                world[frame] = self._placed(frame, times[start:stop], world)
            return transforms.stack([world[frame] for frame in frames], stop - start)

        return lazy_poses(len(times), len(frames), read)

    def _placed(self, frame: str, times: np.ndarray, world: dict[str, Poses]) -> Poses:
        positions, wxyzs = np.zeros((len(times), 3)), np.tile(transforms.IDENTITY_WXYZ, (len(times), 1))
        if not (links := self.links.get(frame)):
            return positions, wxyzs
        counts = [np.searchsorted(link.times, times, "right") for link in links]
        latest = [np.where(seen, link.times[seen - 1], -np.inf) for link, seen in zip(links, counts, strict=True)]
        chosen = np.argmax(latest, axis=0)
        for place in np.unique(chosen):
            link, rows = links[place], chosen == place
            parent = world[link.parent][0][rows], world[link.parent][1][rows]
            positions[rows], wxyzs[rows] = transforms.compose(parent, link.at(times[rows]))
        return positions, wxyzs
