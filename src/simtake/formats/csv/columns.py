"""Which quantities a table has, and what their columns are called."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from simtake.core.diagnostics import collecting, warn_all
from simtake.core.errors import InputError, listing, warn
from simtake.core.take import Take
from simtake.formats.quantities import Quantity, chosen, motion_of, signals_of

WIDEST_USUAL = 1000
"""A channel with more numbers in a sample is written only when it is asked for."""


class Columns:
    """The same quantities from each of some episodes, which are checked before anything is written.

    Attributes:
        header: The `leading` titles, then one for each column of each quantity.
    """

    def __init__(
        self, takes: Sequence[Take], numbers: Sequence[int], patterns: Sequence[str] | None, leading: Sequence[str]
    ) -> None:
        self._takes, self._signals = takes, list(map(signals_of, takes))
        examples: dict[str, Quantity] = {}
        owners: dict[str, int] = {}
        for number, found in zip(numbers, self._found(), strict=True):
            for key, each in found.items():
                if key not in examples or (not len(examples[key].series) and len(each.series)):
                    examples[key], owners[key] = each, number
        known = list(examples.values())
        with collecting() as left_out:
            self._kept = self._usual(known) if patterns is None else self._asked(known, patterns)
        if not self._kept:
            raise InputError(" ".join(["There is no joint, body or channel to put in a table.", *left_out]))
        warn_all(left_out)
        for number, found in zip(numbers, self._found(), strict=True):
            for example in self._kept:
                _check(example, owners[example.key], found.get(example.key), number)
        self.header = _header(self._kept, leading)

    def episodes(self) -> Iterator[list[Quantity]]:
        """Each episode's quantities, in the header's order."""
        return ([found[each.key] for each in self._kept] for found in self._found())

    def _found(self) -> Iterator[dict[str, Quantity]]:
        for take, signals in zip(self._takes, self._signals, strict=True):
            yield {each.key: each for each in (*motion_of(take), *signals)}

    def _usual(self, known: list[Quantity]) -> list[Quantity]:
        fitting = self._without_pictures(known)
        rest = {each.key: each.name for each in fitting if each.kind == "controls" or width_of(each) > WIDEST_USUAL}
        if rest:
            warn(f"These are written only if channels= (--channels) asks: {listing(rest.values())}.")
        others = ["events"] * any(take.events for take in self._takes)
        if others := others + ["USD properties"] * any(take.properties for take in self._takes):
            warn(f"The table has no place for {' and '.join(others)}; the source keeps them.")
        return [each for each in fitting if each.key not in rest]

    def _asked(self, known: list[Quantity], patterns: Sequence[str]) -> list[Quantity]:
        asked = chosen(patterns, known, "joint, body or channel")
        if named := [each.name for each in asked if {each.name, each.key} & set(patterns) and each.is_picture]:
            raise InputError(f"A table cannot hold the pictures of {listing(named)}. Export those to .mcap.")
        return self._without_pictures(asked)

    def _without_pictures(self, quantities: list[Quantity]) -> list[Quantity]:
        if pictures := {each.key: each.name for each in quantities if each.is_picture}:
            warn(f"The table has no place for the pictures of {listing(pictures.values())}.")
        return [each for each in quantities if each.key not in pictures]


def width_of(quantity: Quantity) -> int:
    """How many columns it takes. Text and arrays that change length take one."""
    return 1 if quantity.shape is None else math.prod(quantity.shape)


def _check(example: Quantity, owner: int, own: Quantity | None, number: int) -> None:
    if own is not None and (own.shape, own.parts) == (example.shape, example.parts):
        return
    raise InputError(
        f"The episodes cannot share a table: {example.name!r} is {_described(example)} in episode {owner}, "
        f"but {'missing' if own is None else _described(own)} in episode {number}. "
        "Choose others with channels= (--channels), or one episode with episode= (--episode)."
    )


def _described(quantity: Quantity) -> str:
    if quantity.parts:
        return f"({listing(quantity.parts)})"
    if quantity.shape is None:
        return "text or of varying length"
    return f"of shape {quantity.shape}" if quantity.shape else "a number"


def _header(quantities: Sequence[Quantity], leading: Sequence[str]) -> list[str]:
    """Titles that two columns would share start with their kind, and if that is not enough, end with a count."""
    titles = [(each.kind, title) for each in quantities for title in _titles(each)]
    counts = Counter([*leading, *(title for _, title in titles)])
    header = dict.fromkeys(leading)
    for kind, title in titles:
        unique = wanted = title if counts[title] == 1 else f"{kind}/{title}"
        count = 1
        while unique in header:
            count += 1
            unique = f"{wanted}#{count}"
        header[unique] = None
    return list(header)


def _titles(quantity: Quantity) -> list[str]:
    if quantity.parts:
        return [f"{quantity.name}_{part}" for part in quantity.parts]
    return ["_".join([quantity.name, *map(str, index)]) for index in np.ndindex(quantity.shape or ())]
