"""`Recordable`, the protocol of a track that users can add; the registry of its classes; and the clock."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from simtake.core.errors import InputError, StateError, UnknownNameError, listing
from simtake.store.schema import ChannelDescriptor
from simtake.store.tracks import CLOCK, CLOCK_CHANNELS, clock_frame


@dataclass(frozen=True)
class ReplayPolicy:
    """An unknown track, a missing prim or a failed write is a warning with `best_effort`, an error with `strict`."""

    strictness: str = "best_effort"

    def __post_init__(self) -> None:
        if self.strictness not in ("best_effort", "strict"):
            raise InputError(f"strictness is 'best_effort' or 'strict', not {self.strictness!r}.")

    @property
    def strict(self) -> bool:
        """Whether a problem is an error, and not a warning."""
        return self.strictness == "strict"


class Recordable(ABC):
    """A track of a session: channels of fixed shape that get a row on every frame.

    To be replayed, a subclass also needs `apply` and `register_recordable`.

    Attributes:
        TYPE_ID: The track's `type` in the manifest.
        group: Where the track lies within an episode, such as `state/robot`.
    """

    TYPE_ID: ClassVar[str]

    def __init__(self, *, group: str) -> None:
        self.group = group.strip("/")
        if not all(part not in ("", ".") for part in self.group.split("/")):
            raise InputError(f"A group is names joined by single slashes, such as 'state/robot', not {group!r}.")

    @abstractmethod
    def describe_channels(self) -> Mapping[str, ChannelDescriptor]:
        """The shape and type of one frame of each channel."""

    @abstractmethod
    def sample(self) -> Mapping[str, Any]:
        """Each channel's value now. With several environments, a value may have a leading axis for them."""

    def apply(self, frame: Mapping[str, Any], *, policy: ReplayPolicy) -> None:
        """Put one recorded frame back."""
        raise StateError(f"{type(self).__name__} has no `apply`, so its track cannot be replayed.")

    def to_manifest(self) -> dict[str, Any]:
        """The track's entry in the manifest."""
        return {"type": self.TYPE_ID, "group": self.group}

    @classmethod
    def from_manifest(cls, entry: Mapping[str, Any]) -> Self:
        """The track that an entry describes. By default, the keys that the constructor names are passed to it."""
        accepted = inspect.signature(cls).parameters
        return cls(**{key: value for key, value in entry.items() if key in accepted})

    def pose_paths(self) -> Sequence[str] | None:
        """Prims whose world poses the recorder should hand to `consume_pose_batch` before each `sample`."""
        return None

    def consume_pose_batch(self, positions: np.ndarray, orientations: np.ndarray) -> None:  # noqa: B027
        """Receives (N, 3) positions in the stage's units and (N, 4) `wxyz` orientations."""

    def on_session_open(self, stage: Any) -> None:  # noqa: B027
        """Called before the channels are described, and before a replay."""

    def on_session_close(self) -> None:  # noqa: B027
        """Called after the session, or a replay."""

    def on_episode_start(self) -> None:  # noqa: B027
        """Called before an episode's first frame."""

    def on_episode_end(self) -> None:  # noqa: B027
        """Called after an episode's last frame."""


_Class = TypeVar("_Class", bound=type[Recordable])
_registry: dict[str, type[Recordable]] = {}


def register_recordable(cls: _Class) -> _Class:
    """A class decorator that lets a replayer make the class's tracks. A file can name only classes registered so."""
    if not (isinstance(cls, type) and issubclass(cls, Recordable) and hasattr(cls, "TYPE_ID")):
        raise InputError(f"{cls!r} must be a subclass of Recordable with a TYPE_ID.")
    if _registry.setdefault(cls.TYPE_ID, cls) is not cls:
        raise StateError(f"The type {cls.TYPE_ID!r} belongs to {_registry[cls.TYPE_ID].__qualname__} already.")
    return cls


def unregister_recordable(type_id: str) -> None:
    """Forget the class of a track type, if one is registered."""
    _registry.pop(type_id, None)


def get_registered(type_id: str) -> type[Recordable] | None:
    """The class that is registered for a track type, or None."""
    return _registry.get(type_id)


def registered_types() -> list[str]:
    """The track types that have a class, in alphabetical order."""
    return sorted(_registry)


def rehydrate(entry: Mapping[str, Any]) -> Recordable:
    """The track that a manifest's entry describes."""
    if (cls := get_registered(entry["type"])) is None:
        known = listing(registered_types(), 20)
        raise UnknownNameError(f"No class is registered for the track type {entry['type']!r}. There are: {known}.")
    return cls.from_manifest(entry)


@register_recordable
class SimTimeRecordable(Recordable):
    """The clock. Whoever drives the recording sets `sim_time` and `physics_step`, and a replay sets them back.

    Attributes:
        sim_time: The simulator's time, in seconds.
    """

    TYPE_ID = "sim_time"

    def __init__(self, *, group: str = CLOCK) -> None:
        super().__init__(group=group)
        self.sim_time = 0.0
        self.physics_step = 0

    def describe_channels(self) -> dict[str, ChannelDescriptor]:
        return dict(CLOCK_CHANNELS)

    def sample(self) -> dict[str, Any]:
        return clock_frame(self.sim_time, self.physics_step)

    def apply(self, frame: Mapping[str, Any], *, policy: ReplayPolicy) -> None:
        self.sim_time, self.physics_step = float(frame["sim_time"]), int(frame["physics_step"])
