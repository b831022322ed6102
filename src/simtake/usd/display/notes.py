"""What a scene has that the viewport cannot show."""

from collections import defaultdict

from simtake.core.errors import listing


class Notes:
    """Collects names under messages, each of which has a `{}` for them, to make one warning of each kind."""

    def __init__(self) -> None:
        self._names: defaultdict[str, dict[str, None]] = defaultdict(dict)

    def add(self, message: str, name: object) -> None:
        self._names[message][str(name)] = None

    def warnings(self) -> list[str]:
        return [message.format(listing(list(names), 3)) for message, names in self._names.items()]
