"""Which MuJoCo this is, and what older ones lack."""

import mujoco

from simtake.core.errors import StateError

SLEEP = int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0))
"""The enable flag that lets resting bodies fall asleep; 0 where none can."""


def mujoco_version() -> tuple[int, ...]:
    """Such as (3, 3, 5)."""
    return tuple(map(int, mujoco.mj_versionString().split(".")[:3]))


def require_mujoco(oldest: str, purpose: str) -> None:
    """Refuse a MuJoCo before `oldest`, such as "4.2". `purpose` starts the message: "The demo"."""
    if mujoco_version() < tuple(map(int, oldest.split("."))):
        raise StateError(
            f"{purpose} needs MuJoCo {oldest} or newer, and this is {mujoco.mj_versionString()}, which is enough "
            f'to record and replay. Run: pip install "mujoco>={oldest}"'
        )


def require_mujoco_for_layouts() -> None:
    """Building an environment uses parts of `MjSpec` that older versions lack, and settling uses `mujoco.batch`."""
    require_mujoco("4.2", "Working with layouts")
