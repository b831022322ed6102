"""Sessions end to end, as when one is continued or several are merged. Tracks and bodies are matched by name."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simtake.core.errors import InputError, listing
from simtake.core.lazy import Array, LazyArray, LazyList
from simtake.store.session import PACKED, Episode, Header, Session

_ROW_NAMES = {"link_paths": "bodies", "joint_names": "joints"}
_FREE_KEYS = {"group", "joint_paths", "joint_kinds", "include_root", *_ROW_NAMES}

Orders = dict[tuple[str, str], list[int]]
"""By group and list of names: where each of the first session's names stands in another's list."""


def matched(first: Header, other: Header, what: str) -> Orders:
    """Refuse `other` unless its episodes can follow those of `first`. `what` names the two for the message."""
    ours, theirs = ({entry["group"]: entry for entry in header.tracks} for header in (first, other))
    _expect_same(ours, theirs, f"{what} have different tracks")
    units = [(header.facts.get("meters_per_unit"), header.facts.get("up_axis")) for header in (first, other)]
    if units[0] != units[1] and all(unit for unit, _ in units):
        described = " and ".join(f"{unit:g} m with {up} up" for unit, up in units)
        raise InputError(f"{what} have stages in different units: {described}.")
    orders: Orders = {}
    for group, entry in ours.items():
        for key, noun in _ROW_NAMES.items():
            names, places = entry.get(key, []), {name: row for row, name in enumerate(theirs[group].get(key, []))}
            _expect_same(dict.fromkeys(names), places, f"{what} record different {noun}")
            if list(names) != list(places):
                orders[group, key] = [places[name] for name in names]
        for key in (entry.keys() | theirs[group].keys()) - _FREE_KEYS:
            if np.any(np.array(entry.get(key), object) != np.array(theirs[group].get(key), object)):
                raise InputError(
                    f"{what} differ in the {key} of {group}: {entry.get(key)} and {theirs[group].get(key)}."
                )
    return orders


def joined(sessions: Sequence[Session]) -> Session:
    """All the episodes, numbered afresh, under the first session's header. Closing it closes them all."""
    first = sessions[0]
    orders = [matched(first.header, each.header, f"{first.path} and {each.path}") for each in sessions]
    packed = not any(orders) and all(each.header.views == first.header.views for each in sessions)
    edges = np.cumsum([0, *(len(each.episodes) for each in sessions)])

    def episode(number: int) -> Episode:
        which = int(np.searchsorted(edges, number, "right")) - 1
        found = sessions[which].episodes[number - int(edges[which])]
        tracks = {group: dict(channels) for group, channels in found.tracks.items() if packed or group != PACKED}
        for (group, key), order in orders[which].items():
            for name, array in tracks[group].items():
                if name.startswith("joint_") == (key == "joint_names") and array.shape[1:2] == (len(order),):
                    tracks[group][name] = _reordered(array, order)
        return replace(found, tracks=tracks, number=number)

    def close() -> None:
        for each in sessions:
            each.close()

    facts = {key: value for key, value in first.header.facts.items() if packed or key != "views"}
    return Session(
        path=first.path,
        header=replace(first.header, facts=facts),
        episodes=LazyList(int(edges[-1]), episode),
        fastest_order=[
            int(edge) + number for edge, each in zip(edges, sessions, strict=False) for number in each.fastest_order
        ],
        close=close,
        warnings=[warning for each in sessions for warning in each.warnings],
    )


def _expect_same(ours: Mapping[str, Any], theirs: Mapping[str, Any], problem: str) -> None:
    if ours.keys() != theirs.keys():
        only = [listing(name for name in one if name not in other) for one, other in ((ours, theirs), (theirs, ours))]
        raise InputError(f"{problem}. Only in the first: {only[0]}. Only in the second: {only[1]}.")


def _reordered(array: Array, order: list[int]) -> LazyArray:
    return LazyArray(array.shape, array.dtype, lambda start, stop: array[start:stop][:, order])
