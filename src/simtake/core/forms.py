"""Checks stored JSON against a sketch of it. Opening a recording should not wait for pydantic to be imported.

A form is a `Plain`; or `[form]` for a list of any length; or a tuple of forms for a list of that length; or a dict
for an object. In a dict, `[key]` may be absent, `key?` may also be null, and `*` stands for every member. Members
that it does not name are let be.
"""

import reprlib
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from simtake.core.checks import is_storable


class Plain(NamedTuple):
    """One value, and what a message calls it."""

    words: str
    fits: Callable[[Any], object]

    def or_null(self) -> "Plain":
        return Plain(f"{self.words} or null", lambda value: value is None or self.fits(value))


def one_of(*choices: str) -> Plain:
    return Plain(" or ".join(map(repr, choices)), lambda value: value in choices)


ANYTHING = Plain("anything", lambda value: True)
TEXT = Plain("text", lambda value: isinstance(value, str) and is_storable(value))
FLAG = Plain("true or false", lambda value: isinstance(value, bool))
COUNT = Plain("a whole number, 0 or more", lambda value: type(value) is int and 0 <= value < 2**63)
FINITE = Plain("a finite number", lambda value: type(value) in (int, float) and abs(value) <= sys.float_info.max)
POSITIVE = Plain("a positive number", lambda value: FINITE.fits(value) and value > 0)


def fault_in(value: Any, form: Any, place: str) -> str | None:
    """The first way in which `value`, which is called `place`, departs from `form`."""
    if isinstance(form, Plain):
        return None if form.fits(value) else _must_be(form.words, value, place)
    if isinstance(form, dict):
        return _fault_in_object(value, form, place)
    if not isinstance(value, list) or (isinstance(form, tuple) and len(value) != len(form)):
        return _must_be(f"a list of {len(form)}" if isinstance(form, tuple) else "a list", value, place)
    if isinstance(form, list) and isinstance(form[0], Plain) and all(map(form[0].fits, value)):
        return None  # Such lists are long, so their places are spelled out only for a fault.
    faults = (fault_in(item, form[index % len(form)], f"{place}[{index}]") for index, item in enumerate(value))
    return next(filter(None, faults), None)


def _fault_in_object(value: Any, form: dict[str, Any], place: str) -> str | None:
    if not isinstance(value, dict):
        return _must_be("an object", value, place)
    for wanted, inner in form.items():
        for key in value if wanted == "*" else [wanted.strip("[]?")]:
            if (wanted[-1] == "?" and value.get(key) is None) or (wanted[-1] == "]" and key not in value):
                continue
            if key not in value:
                return f"{place} has no {key!r}"
            if fault := fault_in(value[key], inner, f"{place}.{key}"):
                return fault
    return None


def _must_be(words: str, value: Any, place: str) -> str:
    return f"{place} must be {words}, not {reprlib.repr(value)}"
