"""Faults that many prims or attributes may share, as one warning of each kind."""

from collections import defaultdict

from simtake.core.errors import listing


class Notes:
    """Collects names under messages, each of which has a `{}` for the first `most` of them."""

    def __init__(self, most: int = 3) -> None:
        self._most = most
        self._names: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def add(self, message: str, name: object) -> None:
        self._names[message][str(name)] = None

    def has(self, message: str, name: object) -> bool:
        return str(name) in self._names.get(message, ())

    def warnings(self) -> list[str]:
        return [message.format(listing(names, self._most)) for message, names in self._names.items()]
