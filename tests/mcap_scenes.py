"""Takes with a little of everything that an MCAP export holds."""

import numpy as np

import simtake
from simtake.core.series import Event, Series


def episode(number, frames=5, start=0.0, channels=None, **fields):
    """An action leads into each frame, the first included."""
    rng, times = np.random.default_rng(number), np.arange(frames) / 30
    wxyzs = rng.normal(size=(frames, 3, 4))
    usual = {
        "actions": Series(times - 1 / 30, rng.normal(size=(frames, 2)).astype(np.float32), "held"),
        "reward": Series(times, rng.normal(size=frames)),
        "instruction": Series(times[:1], [f"task {number} é"], "held"),
        "wrist": Series(times[::2], rng.integers(0, 256, (len(times[::2]), 6, 8, 3), np.uint8), "held"),
    }
    return simtake.Take.from_arrays(
        ["/World/left/hand", "/World/right/hand", "/World/cube"],
        times + start,
        rng.normal(size=(frames, 3, 3)),
        wxyzs / np.linalg.norm(wxyzs, axis=-1, keepdims=True),
        joints={"elbow": rng.normal(size=frames), "wheel": 100 * rng.normal(size=frames)},
        channels=usual | (channels or {}),
        **{"fps": 30, "number": number, "success": number % 2 == 0, "events": [Event(0.0, "reset")], **fields},
    )


def environments():
    """The first resets at the moment at which its episode ends."""
    plan = [(0, 4, 0.0), (1, 7, 0.0), (0, 5, 3 / 30), (1, 3, 7 / 30)]
    return [
        episode(number, frames, start, env=env, origin=np.array([2.0 * env, 1, 0]))
        for number, (env, frames, start) in enumerate(plan)
    ]
