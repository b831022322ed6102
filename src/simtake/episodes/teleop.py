"""Tracks for a teleoperator's controllers and head. The caller feeds them, from whatever device it has."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from simtake.capture.recordable import Recordable, ReplayPolicy, register_recordable
from simtake.core import checks
from simtake.core.errors import InputError, listing
from simtake.episodes.hooks import register_session_injector
from simtake.geometry.transforms import XYZW_TO_WXYZ
from simtake.store.schema import ChannelDescriptor

if TYPE_CHECKING:
    from simtake.episodes.recorder import EpisodeRecorder

SIDES = ("left", "right")
_AXIS, _BUTTON = ChannelDescriptor((), "f4", units="normalized"), ChannelDescriptor((), "u1")
_INPUTS = {
    **dict.fromkeys(("trigger", "squeeze", "thumbstick_x", "thumbstick_y"), _AXIS),
    **dict.fromkeys(("primary_click", "secondary_click", "thumbstick_click"), _BUTTON),
}
_POSITION, _ORIENTATION = ChannelDescriptor((3,), "f8"), ChannelDescriptor((4,), "f4", quaternion_order="wxyz")


class TeleopManager:
    """The latest state of the devices. Each value holds until it is set again.

    A pose that was never set, or was set to None because tracking was lost, is all zeros, its quaternion too.

    Attributes:
        state: For `left`, `right` and `head`, the latest value of each channel.
    """

    def __init__(self) -> None:
        self.state: dict[str, dict[str, Any]] = {device: {} for device in (*SIDES, "head")}

    def set_controller(self, side: str, **inputs: float) -> None:
        """Axes `trigger`, `squeeze`, `thumbstick_x` and `_y`; buttons `primary_`, `secondary_`, `thumbstick_click`."""
        if unknown := inputs.keys() - _INPUTS.keys():
            raise InputError(f"A controller has no {listing(unknown)}. It has: {listing(_INPUTS)}.")
        self.state[_checked_side(side)] |= inputs

    def set_aim(self, side: str, position: Any, *, wxyz: Any = None, xyzw: Any = None) -> None:
        """Set a controller's aim pose, with `wxyz` or `xyzw`. A `position` of None means that tracking is lost."""
        pose = _pose(position, wxyz, xyzw)
        self.state[_checked_side(side)] |= dict(zip(("aim_position", "aim_orientation"), pose, strict=True))

    def set_head(self, position: Any, *, wxyz: Any = None, xyzw: Any = None) -> None:
        """Set the head's pose, with `wxyz` or `xyzw`. A `position` of None means that tracking is lost."""
        self.state["head"] |= dict(zip(("position", "orientation"), _pose(position, wxyz, xyzw), strict=True))


class _DeviceRecordable(Recordable):
    """A track of one device. Without a `teleop_manager`, the track makes a manager for the caller to feed."""

    def __init__(self, group: str, device: str, teleop_manager: TeleopManager | None) -> None:
        super().__init__(group=group)
        self.teleop_manager = teleop_manager or TeleopManager()
        self._device = device

    def sample(self) -> dict[str, Any]:
        state = self.teleop_manager.state[self._device]
        return {
            name: state.get(name, np.zeros(each.shape, each.dtype)) for name, each in self.describe_channels().items()
        }

    def apply(self, frame: Mapping[str, Any], *, policy: ReplayPolicy) -> None:
        """Nothing on the stage changes. The manager shows the recorded inputs, for a controller to act on again."""
        self.teleop_manager.state[self._device] = dict(frame)


@register_recordable
class TeleopControllerRecordable(_DeviceRecordable):
    """The axes, buttons and aim pose of a hand controller.

    Attributes:
        side: `left` or `right`.
    """

    TYPE_ID = "teleop_controller"

    def __init__(
        self, *, group: str, side: str, record_aim_pose: bool = True, teleop_manager: TeleopManager | None = None
    ) -> None:
        super().__init__(group, _checked_side(side), teleop_manager)
        self.side = side
        self.record_aim_pose = record_aim_pose

    def describe_channels(self) -> dict[str, ChannelDescriptor]:
        return _INPUTS | ({"aim_position": _POSITION, "aim_orientation": _ORIENTATION} if self.record_aim_pose else {})

    def to_manifest(self) -> dict[str, Any]:
        return super().to_manifest() | {"side": self.side, "record_aim_pose": self.record_aim_pose}


@register_recordable
class TeleopHeadRecordable(_DeviceRecordable):
    """The pose of the teleoperator's head."""

    TYPE_ID = "teleop_head"

    def __init__(self, *, group: str = "teleop/head", teleop_manager: TeleopManager | None = None) -> None:
        super().__init__(group, "head", teleop_manager)

    def describe_channels(self) -> dict[str, ChannelDescriptor]:
        return {"position": _POSITION, "orientation": _ORIENTATION}


def install_teleop_session_injector(
    teleop_manager: TeleopManager, *, record_aim_pose: bool = True, record_head_pose: bool = True
) -> Callable[[], None]:
    """Have `apply_session_injectors` add `teleop/left`, `teleop/right` and `teleop/head`. Returns the remover."""

    def inject(recorder: "EpisodeRecorder") -> None:
        tracks: list[Recordable] = [
            TeleopControllerRecordable(
                group=f"teleop/{side}", side=side, record_aim_pose=record_aim_pose, teleop_manager=teleop_manager
            )
            for side in SIDES
        ]
        if record_head_pose:
            tracks.append(TeleopHeadRecordable(teleop_manager=teleop_manager))
        for track in tracks:
            if all(track.group != each.group for each in recorder.recordables()):
                recorder.add(track)

    return register_session_injector(inject)


def _checked_side(side: str) -> str:
    if side not in SIDES:
        raise InputError(f"side is 'left' or 'right', not {side!r}.")
    return side


def _pose(position: Any, wxyz: Any, xyzw: Any) -> tuple[np.ndarray, np.ndarray]:
    if position is None:
        return np.zeros(3), np.zeros(4)
    if (wxyz is None) == (xyzw is None):
        raise InputError("Give the orientation once, under the name of its order: wxyz= or xyzw=.")
    point = checks.numbers(position, "position")
    quaternion = checks.numbers(xyzw if wxyz is None else wxyz, "The orientation")
    checks.check_shape(point.shape, (3,), "position", "xyz")
    checks.check_shape(quaternion.shape, (4,), "The orientation", "a quaternion")
    if not (np.isfinite(point).all() and np.isfinite(quaternion).all()):
        return np.zeros(3), np.zeros(4)
    return point.copy(), quaternion[XYZW_TO_WXYZ] if wxyz is None else quaternion.copy()
