"""Which MuJoCo this is, and a flag that older ones lack."""

import mujoco

SLEEP = int(getattr(mujoco.mjtEnableBit, "mjENBL_SLEEP", 0))
"""The enable flag that lets resting bodies fall asleep; 0 where none can."""


def mujoco_version() -> tuple[int, ...]:
    """Such as (3, 3, 5)."""
    return tuple(map(int, mujoco.mj_versionString().split(".")[:3]))
