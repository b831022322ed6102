"""An episode's return and its flags, by which bad episodes are found."""

import math
from typing import Any, Literal

import numpy as np

from simtake.core.channels import REWARDS
from simtake.core.jumps import MotionScan
from simtake.core.lazy import Array, blocks, row_bytes
from simtake.core.take import DIVERGED, Names, Review, Summary, Take, changes_by, summary_of

Flag = Literal["diverged", "cut-short", "never-moved", "jump", "unreadable"]

UNREADABLE = Summary(None, 0, 0.0, 0.0, None, True, None, None, 0, {}, False, (), Names((), (), (), ()))
"""Stands for an episode that cannot be read."""

_SETTLING = 1e-3
"""Metres, or radians. Bodies at rest sink and creep by less than this."""


def reviewed(take: Take) -> Summary:
    """A take's summary with its `review`, for which every position, joint and reward is read."""
    scan, total = MotionScan(take), _total_reward(take)
    has_moved = scan.longest_step > 2 * _SETTLING or not scan.is_finite or changes_by(take, _SETTLING)
    is_finite = total is None or math.isfinite(total)
    diverged = not (is_finite and scan.is_finite) or any(event.name == DIVERGED for event in take.events)
    review = Review(total if is_finite else None, diverged, not has_moved, scan.jump)
    return summary_of(take, has_moved or take.moves(), review)


def _total_reward(take: Take) -> float | None:
    """Terms such as `reward/reach` are added up only where there is no channel of their total."""
    names = [name for name in REWARDS if name in take.channels][:1]
    names = names or [name for name in take.channels if name.partition("/")[0] in REWARDS]
    totals = [name for name in names if name.partition("/")[2] == "total"]
    arrays = [take.channels[name].values for name in totals[:1] or names]
    numeric = [each for each in arrays if isinstance(each, Array) and each.dtype.kind in "biuf"]
    with np.errstate(all="ignore"):
        sums = [each[part].sum(dtype=np.float64) for each in numeric for part in blocks(len(each), row_bytes(each))]
        return float(sum(sums)) if numeric else None


def episode_facts(summary: Summary, task: object = None) -> dict[str, Any]:
    """What lists of episodes show, sort and filter by. `task` is that of the whole recording.

    A summary without a review stands for an episode whose values cannot be read.
    """
    total, diverged, still, jump = summary.review or Review(None, False, False, None)
    flags: dict[Flag, object] = {
        "diverged": diverged,
        "cut-short": not summary.complete,
        "never-moved": still,
        "jump": jump,
        "unreadable": not summary.review,
    }
    return {
        "frames": summary.frames,
        "duration": summary.duration,
        "success": summary.success,
        "task": summary.metadata.get("task", task),
        "complete": summary.complete,
        "env": summary.env,
        "return": total,
        "flags": [name for name, is_raised in flags.items() if is_raised],
        "jump": jump and jump._asdict(),
    }
