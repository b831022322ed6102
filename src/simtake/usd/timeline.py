"""Held properties, collected from the moments at which prims come to differ from their stage."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from simtake.core.series import Series

Values = dict[str, Any]
"""By attribute path, values as a property holds them."""


def held(samples: Mapping[float, Any], usd_type: str) -> Series:
    """A held property, from its values by time."""
    values = list(samples.values())
    return Series(np.array(list(samples)), values if isinstance(values[0], str) else np.array(values), "held", usd_type)


class Timeline:
    """How one episode's prims differ from the stage's, as time goes on.

    Args:
        rest: Gives the stage's own value of an attribute, and the name of its type.
        start: When the episode begins.
    """

    def __init__(self, rest: Callable[[str], tuple[Any, str]], start: float) -> None:
        self._rest, self._start = rest, start
        self._differing: defaultdict[str, set[str]] = defaultdict(set)
        self._samples: dict[str, dict[float, Any]] = {}

    def replace(self, part: str, time: float, values: Values) -> None:
        """From `time` on, a part of the scene has these values, and otherwise the stage's."""
        for attribute in sorted(self._differing.pop(part, set()) - values.keys()):
            self._set(attribute, time, self._rest(attribute)[0])
        self.update(part, time, values)

    def update(self, part: str, time: float, values: Values) -> None:
        """From `time` on, a part of the scene has these values too."""
        self._differing[part].update(values)
        for attribute, value in values.items():
            self._set(attribute, time, value)

    def properties(self) -> dict[str, Series]:
        """A series for each attribute that ever differs. All begin with the episode."""
        return {
            attribute: held(samples, self._rest(attribute)[1])
            for attribute, samples in self._samples.items()
            if len(samples) > 1 or not np.array_equal(samples[self._start], self._rest(attribute)[0])
        }

    def _set(self, attribute: str, time: float, value: Any) -> None:
        if time <= self._start:
            self._samples[attribute] = {self._start: value}
            return
        samples = self._samples.setdefault(attribute, {self._start: self._rest(attribute)[0]})
        samples.pop(time, None)
        if not np.array_equal(next(reversed(samples.values())), value):
            samples[time] = value
