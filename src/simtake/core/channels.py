"""The channel names that have a meaning in Gymnasium, robomimic and Isaac Lab, and which channels hold images.

An action or an outcome belongs to one step. Any other channel describes a state, which lasts until its next sample.
"""

import numpy as np

ACTIONS = ("actions", "action")
OBSERVATIONS = ("observation", "observations", "obs")
REWARDS = ("reward", "rewards")
ENDS = ("done", "dones", "terminated", "truncated")
SUCCESSES = ("success", "is_success")

_OUTCOMES = frozenset(REWARDS + ENDS + SUCCESSES)


def is_action(name: str) -> bool:
    """Whether a channel is the action, or a part of it such as `actions/left`."""
    return str(name).partition("/")[0] in ACTIONS


def is_outcome(name: str) -> bool:
    """Whether a channel is what a step led to: a reward, a term of one such as `reward/reach`, or an end flag."""
    return str(name).partition("/")[0] in _OUTCOMES


# Which samples of a channel are pictures. Nothing but their shape and type can tell.

_LEAST_SIDE = 5
_LEAST_MATRIX_SIDE = 32


def can_be_picture(value: object) -> bool:
    """Whether a sample can be shown as rows of pixels: grey, depth, RGB or RGBA. For when a picture is asked for."""
    if not isinstance(value, np.ndarray) or value.dtype.kind not in "biuf" or value.ndim not in (2, 3):
        return False
    return min(value.shape[:2]) >= _LEAST_SIDE and value.shape[2:] in ((), (1,), (3,), (4,))


def is_picture(value: object) -> bool:
    """Whether to take a sample for a picture unasked. A small matrix, such as a Jacobian, is none unless of bytes."""
    if not isinstance(value, np.ndarray) or not can_be_picture(value):
        return False
    return value.ndim == 3 or value.dtype == np.uint8 or min(value.shape) >= _LEAST_MATRIX_SIDE
