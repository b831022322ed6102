"""Turning any name into a USD identifier."""

import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from simtake.core.files import numbered_names

_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def is_identifier(name: str) -> bool:
    """Whether every version of USD takes `name` as a prim's name."""
    return _IDENTIFIER.fullmatch(name) is not None


def identifier(name: str) -> str:
    """The nearest identifier: accents are dropped, and whatever else is not allowed becomes `_`."""
    letters = "".join(each for each in unicodedata.normalize("NFKD", name) if not unicodedata.combining(each))
    plain = re.sub(r"[^A-Za-z0-9_]", "_", letters)
    return plain if is_identifier(plain) else f"_{plain}"


def unique_identifiers(names: Sequence[str], taken: Iterable[str] = ()) -> list[str]:
    """A distinct identifier for each of some siblings. A name that is valid and free keeps its spelling."""
    used = set(taken)
    chosen = [""] * len(names)
    for index, name in enumerate(names):
        if is_identifier(name) and name not in used:
            chosen[index] = name
            used.add(name)
    untried: dict[str, Iterator[str]] = {}
    for index, name in enumerate(names):
        if not chosen[index]:
            stem = identifier(name)
            chosen[index] = next(each for each in untried.setdefault(stem, numbered_names(stem)) if each not in used)
            used.add(chosen[index])
    return chosen
