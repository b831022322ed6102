"""The route of a warning. Inner code calls `warn`; a public function that returns or holds warnings collects them.

A collector belongs to one thread, and must not stay open across a generator's `yield`. Whatever is cached or read
lazily collects its warnings as it is made, and keeps them as data.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from simtake.core.errors import collector, listing, warn


@contextmanager
def collecting() -> Iterator[list[str]]:
    """Keep the block's warnings from the user. When the block ends, the list has each of them once, in order."""
    distinct: dict[str, None] = {}
    messages: list[str] = []
    token = collector.set(distinct.setdefault)
    try:
        yield messages
    finally:
        collector.reset(token)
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
