"""The channel names that have a meaning in Gymnasium, robomimic and Isaac Lab, and which channels hold images.

An action or an outcome belongs to one step. Any other channel describes a state, which lasts until its next sample.
"""

import numpy as np

ACTIONS = ("actions", "action")
OBSERVATIONS = ("observation", "observations", "obs")
NEXT_OBSERVATIONS = "next_obs"
REWARDS = ("reward", "rewards")
ENDS = ("done", "dones", "terminated", "truncated")
SUCCESSES = ("success", "is_success")

_OUTCOMES = frozenset(REWARDS + ENDS + SUCCESSES)
_LEAST_SIDE = 5
_LEAST_MATRIX_SIDE = 32


def is_action(name: str) -> bool:
    """Whether a channel is the action, or a part of it such as `actions/left`."""
    return str(name).partition("/")[0] in ACTIONS


def is_outcome(name: str) -> bool:
    """Whether a channel is what a step led to: a reward, a term of one such as `reward/reach`, or an end flag."""
    return str(name).partition("/")[0] in _OUTCOMES


def is_next_observation(name: str) -> bool:
    """Whether a channel is what was observed as a step ended, such as robomimic's `next_obs/object`."""
    return str(name).partition("/")[0] == NEXT_OBSERVATIONS


def can_be_picture(value: object) -> bool:
    """Whether a sample has the shape and type of a grey, depth, RGB or RGBA image. For when the user asks for one."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or value.ndim not in (2, 3):
        return False
    return min(value.shape[:2]) >= _LEAST_SIDE and value.shape[2:] in ((), (1,), (3,), (4,))


def is_picture(value: object) -> bool:
    """Whether to treat a sample as an image by default. A small matrix, such as a Jacobian, counts only if uint8."""
    if not isinstance(value, np.ndarray) or not can_be_picture(value):
        return False
    return value.ndim == 3 or value.dtype == np.uint8 or min(value.shape) >= _LEAST_MATRIX_SIDE
