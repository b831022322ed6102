"""The samples of a take's series `edits`, which say how a program changed its MuJoCo model."""

from collections.abc import Iterable
from typing import Any

from simtake.core.errors import InputError

Edits = dict[str, dict[str, Any]]
"""Field, then element name, to that element's new values."""


def checked_edits(sample: Any) -> Edits:
    if not (isinstance(sample, dict) and all(isinstance(each, dict) for each in sample.values())):
        raise InputError("A recorded edit of the model is not values by field and element name.")
    return sample


def merged(samples: Iterable[Edits]) -> Edits:
    """Several edits, in the order they were made, as one."""
    total: Edits = {}
    for sample in samples:
        for field, values in checked_edits(sample).items():
            total[field] = {**total.get(field, {}), **values}
    return total
