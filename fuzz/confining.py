"""Keeps the paths in a mutated input inside the temporary folder: an input that names any other is not read."""

import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from mutating import places

_LEADS_ELSEWHERE = re.compile(r"^\s*/|\.\.|[\\:%~@]")


def stay_inside(names: Iterable[str]) -> bool:
    """Whether each leads only downwards, as a path, an address or a USD asset."""
    return not any(map(_LEADS_ELSEWHERE.search, names))


def texts_in(tree: Any) -> Iterator[str]:
    """Every key and value that is text."""
    return (each for holder, key in places([tree]) for each in (key, holder[key]) if isinstance(each, str))


def texts_under(tree: Any, keys: Collection[str]) -> Iterator[str]:
    """Those at any depth below one of `keys`."""
    return (text for holder, key in places(tree) if key in keys for text in texts_in(holder[key]))
