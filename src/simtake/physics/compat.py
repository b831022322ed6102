"""The differences between the supported versions of MuJoCo, and the check for features that need a recent one."""

from typing import Any

import mujoco
import numpy as np

from simtake.core.errors import StateError


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(".")[:3]))


SLEEP = int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0))
"""The enable flag that lets resting bodies fall asleep; 0 where none can."""
ENABLE_MULTICCD = int(getattr(mujoco.mjtEnableBit, "mjENBL_MULTICCD", 0))
"""The enable flag for several contact points between two convex shapes; 0 where that is the default."""
DISABLE_MULTICCD = int(getattr(mujoco.mjtDisableBit, "mjDSBL_MULTICCD", 0))
"""The disable flag for the same; 0 where one point is the default."""
STATE_BUFFERS = {
    name: component
    for name in ("history", "plastic")
    if (component := getattr(mujoco.mjtState, f"mjSTATE_{name.upper()}", None))
}
"""Those of the newer components of the state that this version has."""
MOTION_ARRAYS = ("qpos", "qvel", "act", *["history"] * ("history" in STATE_BUFFERS), "qacc_warmstart")
"""The arrays of a data that follow its time in `mjSTATE_INTEGRATION`, in that order."""
INPUT_ARRAYS = ("ctrl", "qfrc_applied", "xfrc_applied", "eq_active", "mocap_pos", "mocap_quat", "userdata")
"""Those that follow them. The rest of the state is that of plugins and of plastic deformation."""
PRIMITIVES_HAVE_UVS = _version(mujoco.mj_versionString()) >= (3, 12)
"""Older versions project flat images onto primitives, and ignore `texrepeat` where there are texture coordinates."""
FLEX_ELEMENTS_HAVE_UVS = hasattr(mujoco.MjModel, "flex_elemtexcoord")
"""Older versions have one texture coordinate for each vertex of a flex."""
SPOT_LIGHT, DIRECTIONAL_LIGHT, POINT_LIGHT, IMAGE_LIGHT = range(4)
"""As in `mjtLightType`, which older versions lack."""


def require_mujoco(oldest: str, purpose: str) -> None:
    """Refuse a MuJoCo before `oldest`, such as "4.2". `purpose` starts the message: "The demo"."""
    if _version(mujoco.mj_versionString()) < _version(oldest):
        raise StateError(
            f"{purpose} needs MuJoCo {oldest} or newer, and this is {mujoco.mj_versionString()}, which is enough "
            f'to record and replay. Run: pip install "mujoco>={oldest}"'
        )


def require_mujoco_for_layouts() -> None:
    """Building an environment uses parts of `MjSpec` that older versions lack, and settling uses `mujoco.batch`."""
    require_mujoco("4.2", "Working with layouts")


def control_addresses(model: mujoco.MjModel) -> np.ndarray:
    """Where each actuator's first control is in `data.ctrl`."""
    return getattr(model, "actuator_ctrladr", np.arange(model.nu))


def control_counts(model: mujoco.MjModel) -> np.ndarray:
    """How many controls each actuator has. Before MuJoCo 4 that is always one."""
    return getattr(model, "actuator_ctrlnum", np.ones(model.nu, int))


def output_addresses(model: mujoco.MjModel) -> np.ndarray:
    """Where each actuator's first length, gear and force are."""
    return getattr(model, "actuator_outadr", control_addresses(model))


def orthographic_cameras(model: mujoco.MjModel) -> np.ndarray:
    """Whether each camera is orthographic. The flag became one of several projections, and kept its value."""
    return (model.cam_projection if hasattr(model, "cam_projection") else model.cam_orthographic) == 1


def distorted_cameras(model: mujoco.MjModel) -> np.ndarray:
    """Whether each camera is a fisheye or has lens distortion."""
    if not hasattr(model, "cam_distortion"):
        return np.zeros(model.ncam, bool)
    return model.cam_distortion.any(axis=1) | (model.cam_projection == int(mujoco.mjtProjection.mjPROJ_FISHEYE))


def light_types(model: mujoco.MjModel) -> np.ndarray:
    """Each light's type, such as `SPOT_LIGHT`."""
    return model.light_type if hasattr(model, "light_type") else model.light_directional.astype(int)


def light_softness(model: mujoco.MjModel, light: int) -> float:
    """The share of a spot light's cone over which it fades."""
    return float(model.light_softness[light]) if hasattr(model, "light_softness") else 0.2


def is_directional(light: Any) -> bool:
    """Whether a light of a spec is directional."""
    return bool(light.directional) if hasattr(light, "directional") else int(light.type) == DIRECTIONAL_LIGHT


def delete(spec: mujoco.MjSpec, element: Any) -> None:
    """Remove an element from a spec."""
    if hasattr(spec, "delete"):
        spec.delete(element)
    elif isinstance(element, mujoco.MjsBody):
        spec.detach_body(element)
    else:
        element.delete()


def set_numbers(element: Any, field: str, value: Any) -> None:
    """Set a field of a spec's element, or the start of a field that is a vector, as `damping` is from MuJoCo 4."""
    if isinstance(current := getattr(element, field), np.ndarray):
        values = np.atleast_1d(np.array(value, float))
        current[: len(values)] = values
    else:
        setattr(element, field, value)


def unprefixed_kinds(spec: mujoco.MjSpec) -> list[str]:
    """Which of a spec's "flexes" and "skins" keep their own names when it is attached, as they do in older versions."""
    kinds = [kind for kind in ("flexes", "skins") if getattr(spec, kind)]
    trial = mujoco.MjSpec()
    if kinds:
        trial.attach(spec.copy(), prefix="trial/", frame=trial.worldbody.add_frame())
    return [kind for kind in kinds if any(not each.name.startswith("trial/") for each in getattr(trial, kind))]
