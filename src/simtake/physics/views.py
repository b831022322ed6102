"""How a program looks through its cameras: its display options, and whether the poses are a step behind the state.

A view is JSON: `{"is_stale": true, "groups": {"geomgroup": [0, 1, 1, 0, 0, 0]}, "flags": {"mjRND_SHADOW": 0}}`, with
only the groups and flags that differ from MuJoCo's defaults.
"""

from functools import cache
from typing import Any

import mujoco
import numpy as np

from simtake.core.errors import InputError

View = dict[str, Any]

FREE_CAMERA = -1
"""MuJoCo's number for a camera that is not the model's, such as the one that its viewer opens with."""
_GROUPS = [name for name in dir(mujoco.MjvOption) if name.endswith("group")]
_OTHER_KINDS_OF_IMAGE = ("mjRND_DEPTH", "mjRND_SEGMENT", "mjRND_IDCOLOR")


class ViewLog:
    """The latest view through each camera of one data.

    Attributes:
        latest: By the camera's id, as text.
    """

    def __init__(self) -> None:
        self.latest: dict[str, View] = {}
        self._settings: dict[str, list[Any]] = {}
        self._scratch: mujoco.MjData | None = None

    def clear(self) -> None:
        self.latest, self._settings = {}, {}

    def add(self, camera: mujoco.MjvCamera, options: mujoco.MjvOption, scene: mujoco.MjvScene, is_stale: bool) -> bool:
        """Take in one call of `mjv_updateScene`. Returns whether that has changed `latest`."""
        key = str(camera.fixedcamid if camera.type == int(mujoco.mjtCamera.mjCAMERA_FIXED) else FREE_CAMERA)
        arrays = _arrays(options, scene)
        if self._settings.get(key) == (settings := [is_stale, *(each.tobytes() for each in arrays.values())]):
            return False
        usual, earlier = _defaults(), self.latest.get(key)
        groups = {name: arrays[name].tolist() for name in _GROUPS if (arrays[name] != usual[name]).any()}
        flags = {name: int(arrays[of][at]) for name, (of, at) in _flags().items() if arrays[of][at] != usual[of][at]}
        self._settings[key], self.latest[key] = settings, {"is_stale": is_stale, "groups": groups, "flags": flags}
        return self.latest[key] != earlier

    def has_stale_poses(self, model: mujoco.MjModel, data: mujoco.MjData) -> bool:
        """Whether the data's poses are not those of its state, as they are not straight after a step."""
        scratch = self._scratch = self._scratch or mujoco.MjData(model)
        scratch.qpos, scratch.mocap_pos, scratch.mocap_quat = data.qpos, data.mocap_pos, data.mocap_quat
        mujoco.mj_kinematics(model, scratch)
        return scratch.xpos.tobytes() != data.xpos.tobytes() or scratch.xquat.tobytes() != data.xquat.tobytes()


def view_through(camera: int | None, views: Any) -> View | None:
    """Of a sample of `ViewLog.latest`: a camera's own view, or else that of any camera of the model."""
    if not (isinstance(views, dict) and all(isinstance(each, dict) for each in views.values())):
        raise InputError(f"The take's series 'views' holds {views!r}, and not a view for each camera.")
    return views.get(str(camera)) or next((view for key, view in views.items() if key != str(FREE_CAMERA)), None)


def apply_view(view: View, options: mujoco.MjvOption, scene: mujoco.MjvScene) -> None:
    """Set all groups and flags. Those that this MuJoCo does not know are left out."""
    arrays = _arrays(options, scene)
    try:
        groups, flags = view["groups"], view["flags"]
        for name, usual in _defaults().items():
            arrays[name][:] = groups.get(name, usual)
        for name in flags.keys() & _flags().keys():
            of, at = _flags()[name]
            arrays[of][at] = flags[name]
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise InputError(f"The take's series 'views' holds {view!r}, which is no view: {error}") from None


def _arrays(options: mujoco.MjvOption, scene: mujoco.MjvScene) -> dict[str, np.ndarray]:
    return {name: getattr(options, name) for name in _GROUPS} | {"mjVIS": options.flags, "mjRND": scene.flags}


@cache
def _defaults() -> dict[str, np.ndarray]:
    return _arrays(mujoco.MjvOption(), mujoco.MjvScene(mujoco.MjModel.from_xml_string("<mujoco/>"), 1))


@cache
def _flags() -> dict[str, tuple[str, int]]:
    """By its name, each flag's array and its place there."""
    members = mujoco.mjtVisFlag.__members__ | mujoco.mjtRndFlag.__members__
    named = {name: (name.partition("_")[0], int(at)) for name, at in members.items() if "_" in name}
    return {name: place for name, place in named.items() if name not in _OTHER_KINDS_OF_IMAGE}
