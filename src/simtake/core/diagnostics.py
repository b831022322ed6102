"""The route of a warning. Inner code calls `warn`; a public function that returns or holds warnings collects them.

A collector belongs to one thread, and must not stay open across a generator's `yield`. Whatever is cached or read
lazily collects its warnings as it is made, and keeps them as data.
"""

import sys
import traceback
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile

from simtake.core.errors import SimtakeWarning, listing

_NOT_THE_USER = {"simtake", "contextlib", "functools", "collections", "pydantic"}
"""This package, and those through which it calls itself."""


_collector: ContextVar[Callable[[str], None] | None] = ContextVar("warnings", default=None)
"""Takes the warnings of this thread while it is inside `collecting`."""


def warn(message: str) -> None:
    """Add to the innermost `collecting` block, or else issue a `SimtakeWarning` at the user's line."""
    if collect := _collector.get():
        collect(message)
        return
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    own = list(takewhile(lambda module: module.partition(".")[0] in _NOT_THE_USER, modules))
    warnings.warn(message, SimtakeWarning, stacklevel=len(own) + 1)


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Keep the block's warnings from the user. When the block ends, the list has each of them once, in order."""
    distinct: dict[str, None] = {}
    messages: list[str] = []
    token = _collector.set(distinct.setdefault)
    try:
        yield messages
    finally:
        _collector.reset(token)
        messages += distinct


@contextmanager
def deferring() -> Iterator[None]:
    """Warn only once the block has succeeded, so that a filter that makes warnings errors cannot break it off."""
    with collecting() as messages:
        yield
    warn_all(messages)


def warn_all(messages: Iterable[str]) -> None:
    for message in messages:
        warn(message)


class Notes:
    """Groups many names under one warning of each kind. A message has a `{}` for the first `most` of its names."""

    def __init__(self, most: int = 3) -> None:
        self._most = most
        self._names: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def add(self, message: str, name: object) -> None:
        self._names[message][str(name)] = None

    def has(self, message: str, name: object) -> bool:
        return str(name) in self._names.get(message, ())

    def warnings(self) -> list[str]:
        return [message.format(listing(names, self._most)) for message, names in self._names.items()]
