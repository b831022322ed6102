"""A log's columns, bound to the joints and channels of the take that it is compared with."""

import math
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from simtake.core.errors import InputError, listing
from simtake.core.lazy import Array, LazyArray
from simtake.core.take import Take
from simtake.formats.logs import units
from simtake.formats.logs.binding import Binding, bind, unit_of
from simtake.formats.logs.dataset_folders import STATE, STATE_CHANNELS
from simtake.formats.logs.joint_log import BINDING, UNITS
from simtake.formats.observation_state import first_sample
from simtake.formats.transitions import channel_table

PAIRING = "pairing"
"""The key of a bound log's provenance that says in a sentence which names were changed, or is empty."""


def bound_together(a: Take, b: Take) -> tuple[Take, Take]:
    """Each take with the other as its model, if it is a log without one."""
    b = _bound(_split_state(b, a), a)
    return _bound(_split_state(a, b), b), b


def _split_state(log: Take, other: Take) -> Take:
    """A LeRobot export of ours with the channels that its state was made of, if the other take has them as such."""
    channels = dict(log.channels) if log.provenance.get(STATE_CHANNELS) and STATE not in other.channels else {}
    if (state := channels.pop(STATE, None)) is None:
        return log
    for name, (first, stop) in log.provenance[STATE_CHANNELS].items():
        if name in other.channels and (like := first_sample(other.channels[name])).size == stop - first:
            columns = channel_table(state, STATE)[:, first:stop].reshape(-1, *like.shape)
            channels[name] = replace(other.channels[name], times=state.times, values=columns)
    return replace(log, channels=channels)


def pairing_note(rule: str, pairs: Iterable[tuple[str, str]]) -> str:
    renamed = [f"{name} with {partner}" for name, partner in pairs if name != partner]
    return f"Joints are paired {rule}: {listing(renamed, 3)}." if renamed else ""


def _bound(log: Take, other: Take) -> Take:
    """The log with its joints under the other take's names.

    Alone, a column such as `elbow` is only a channel, since nothing says that it is a joint. And degrees are taken to
    hold for every joint, since nothing says which of them slide.
    """
    report, stated = log.provenance.get(BINDING), log.provenance.get(UNITS)
    if not (report and stated and other.joints) or PAIRING in log.provenance:
        return log
    is_named = stated["joints_given"] or log.joints.keys() == other.joints.keys()
    own = {name if is_named else report["joints"].get(name, name): name for name in log.joints}
    loose = [name for name in report["unbound_columns"] if not is_named and name not in other.channels]
    free: dict[str, Any] = {name: log.channels[name].values for name in loose if name in log.channels}
    columns = [*own, *(name for name in free if len(free[name]) == len(log.times))]
    binding, names = Binding({}, ""), list(other.joints)
    with suppress(InputError):  # Pairing the joints says why.
        binding = bind(columns, names, None, names, in_order=stated["in_order"])
    pairs = {columns[place]: partner for partner, place in binding.columns.items()}
    joints = {name: log.joints[name] for column, name in own.items() if column not in pairs}
    for column, partner in pairs.items():
        title, prim = report["joints"].get(own.get(column), column), other.joint_prims.get(partner)
        unit = stated["columns"].get(title) or (None if title == partner else unit_of(title))
        joint = units.LoggedJoint(title, unit, prim and prim.kind == "angular")
        if column in own:
            is_misread = stated["degrees"] and not unit and joint.is_angle is False
            joints[partner] = _scaled(log.joints[own[column]], math.degrees(1) if is_misread else 1.0)
            continue
        if stated["normalized"]:
            raise InputError(
                f"{column!r} cannot be scaled from a normalised range, since there is no model= (--model)."
            )
        joints[partner] = values = _scaled(free[column], units.conversion(joint, stated["degrees"], None)[0])
        is_open = stated["degrees"] is None and not stated["is_si"]
        if is_open and (cause := units.beyond_limits([joint], units.sample_of(values)[:, None], is_si=False)):
            raise InputError(f"The unit of the log's joints is not known: {units.unsettled(cause)}")
    channels = {name: each for name, each in log.channels.items() if name not in free or name not in pairs}
    note = pairing_note(binding.rule, pairs.items())
    return replace(log, joints=joints, channels=channels, provenance={**log.provenance, PAIRING: note})


def _scaled(values: Array, factor: float) -> Array:
    return LazyArray(values.shape, np.float64, lambda start, stop: np.asarray(values[start:stop], np.float64) * factor)
