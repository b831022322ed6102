"""What a file's body positions say about the order of its quaternions and of its joints."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simtake.core.errors import InputError
from simtake.formats.logs.binding import Binding
from simtake.formats.logs.joint_log import JointLog
from simtake.formats.logs.root_poses import WXYZ_PLACES
from simtake.formats.logs.source import LogSource
from simtake.geometry import transforms

NEAR = 0.02
"""Metres within which a body is the model's. Revisions of one robot differ by about half of that."""
_FITTING_SHARE = 0.75
"""The rest may be bodies that the model lacks, such as sensors or an object."""
_RIGID = 1e-4
_MOST_COMPARED = 200


@dataclass(frozen=True)
class Fit:
    """One reading of a file, and how far that puts each of the file's bodies from the nearest of the model's.

    Attributes:
        order: Of the quaternions, if the positions tell the two apart.
        distances: (B,) metres, the largest over some frames.
    """

    order: str | None
    binding: Binding
    distances: np.ndarray

    @property
    def fits(self) -> bool:
        return bool(np.mean(self.distances < NEAR) >= _FITTING_SHARE)

    @property
    def cost(self) -> float:
        return float(np.minimum(self.distances, NEAR).mean())


def best_fit(source: LogSource, log_in: Callable[[str], JointLog], positions: np.ndarray, *, is_ordered: bool) -> Fit:
    """The reading under which the model's kinematics come nearest to (N, B, 3) positions.

    Args:
        log_in: Those N frames with their root's pose, for an order of quaternions.
        is_ordered: Whether the file or the user has said which column is which joint.
    """
    assert source.figure
    first, count = source.binding(log_in("wxyz")), len(source.figure.paths)
    fits, refusals = [], []
    for binding in [first] if is_ordered else _joint_orders(source, first):
        for order in WXYZ_PLACES:
            try:
                take = source.take(replace(log_in(order), binding=binding))
            except InputError as error:  # In the wrong order, values lie beyond their joints' limits.
                refusals.append(error)
            else:
                fits.append(Fit(order, binding, _distances(positions, take.positions[:][:, :count])))
    if refusals and not any(each.fits for each in fits) and not any(each.binding is first for each in fits):
        raise refusals[0]
    best = min(fits, key=lambda each: round(each.cost, 6))
    is_open = any(each.order != best.order and each.cost < 2 * best.cost + 1e-6 for each in fits)
    return replace(best, order=None) if is_open else best


def _distances(positions: np.ndarray, posed: np.ndarray) -> np.ndarray:
    """Bodies are matched by where they are, since files differ in their order and in which ones they merge."""
    nearest = [np.linalg.norm(posed - each[:, None], axis=-1).max(axis=0).min() for each in positions.swapaxes(0, 1)]
    return np.nan_to_num(np.array(nearest), nan=np.inf)


def _joint_orders(source: LogSource, first: Binding) -> Iterator[Binding]:
    """The model's order, then breadth first as in Isaac Lab, which may merge fixed links and sort siblings by name."""
    assert source.figure
    model, seen = source.figure.model, [list(first.columns)]
    yield first

    def lineage(joint: str, is_merged: bool, label: Callable[[int], Any]) -> tuple[int, Sequence[Any]]:
        above = [int(model.jnt_bodyid[source.model_joints[joint]])]
        while above[-1]:
            above.append(int(model.body_parentid[above[-1]]))
        kept = [label(body) for body in reversed(above) if model.body_jntnum[body] or not is_merged]
        return len(kept), kept

    for is_merged in (False, True):
        for label in (int, lambda body: model.body(body).name):
            if (joints := sorted(first.columns, key=lambda joint: lineage(joint, is_merged, label))) not in seen:
                seen.append(joints)
                places = dict(zip(joints, first.columns.values(), strict=True))
                yield Binding({joint: places[joint] for joint in first.columns}, "in Isaac Lab's breadth-first order")


def rigid_order(positions: np.ndarray, quaternions: np.ndarray) -> str | None:
    """Without a model: the order in which links keep their distance and direction from the links that carry them."""
    positions, quaternions = positions[:, :_MOST_COMPARED], quaternions[:, :_MOST_COMPARED]
    offsets = positions[:, None] - positions[:, :, None]
    is_turning = offsets.std(axis=0).max(axis=-1) > 10 * _RIGID  # What stands still is rigid in either order.
    pairs = {}
    for order, places in WXYZ_PLACES.items():
        local = transforms.rotate(transforms.conjugate(transforms.unit(quaternions[:, :, None, places])), offsets)
        pairs[order] = int((is_turning & (local.std(axis=0).max(axis=-1) < _RIGID)).sum())
    best = max(pairs, key=pairs.__getitem__)
    return best if pairs[best] > 2 * min(pairs.values()) else None
