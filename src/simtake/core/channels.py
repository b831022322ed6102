"""The channel names that have a meaning, as Gymnasium, robomimic and Isaac Lab use them.

An action or an outcome belongs to one step. Any other channel describes a state, which lasts until its next sample.
"""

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
