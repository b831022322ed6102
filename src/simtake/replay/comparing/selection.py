"""What `only` chooses of two takes: joints, bodies, channels and controls, by name or pattern."""

from collections.abc import Iterable, Sequence

from simtake.core.errors import InputError, suggestion
from simtake.core.take import Take
from simtake.formats.quantities import Kind, Quantity, matching, motion_of, signals_of
from simtake.replay.comparing.sides import Side

Patterns = tuple[str, ...] | None
"""None chooses everything."""


def as_patterns(only: str | Iterable[str] | None) -> Patterns:
    """A list of names, or one text with commas between them."""
    if only is None:
        return None
    given = only.split(",") if isinstance(only, str) else list(only) if isinstance(only, Iterable) else [only]
    if not all(isinstance(each, str) for each in given):
        raise InputError(f"only (--only) takes names or patterns of joints, bodies and channels, not {only!r}.")
    if not (patterns := tuple(dict.fromkeys(each.strip() for each in given if each.strip()))):
        raise InputError("only (--only) is empty, so it chooses nothing. Leave it out to compare everything.")
    return patterns


def check_patterns(patterns: Patterns, takes: Iterable[Take]) -> None:
    """Refuse a pattern that matches nothing. Takes are read only until each pattern has a match."""
    left, known = list(patterns or ()), dict[str, None]()
    for take in takes if left else ():
        held = _quantities(take)
        if not (left := [pattern for pattern in left if not _matching(pattern, held)]):
            return
        known |= dict.fromkeys(each.name for each in held)
    if left:
        advice = suggestion(left[0], list(known))
        raise InputError(f"Neither side has a joint, body or channel that matches {left[0]!r}. {advice}")


class Selection:
    """The chosen things of two sides. A body goes by its shared path."""

    def __init__(self, patterns: Patterns = None, sides: Sequence[Side] = ()) -> None:
        self.is_all = patterns is None
        held = [(side, _quantities(side.take)) for side in sides if patterns]
        self._uncompared = {
            pattern: {key for side, quantities in held for key in _keys(side, _matching(pattern, quantities))}
            for pattern in patterns or ()
        }
        self._chosen = {key for keys in self._uncompared.values() for key in keys}

    def has(self, kind: Kind, *names: str) -> bool:
        """Whether a thing is chosen under any of its names."""
        return self.is_all or any((kind, name) in self._chosen for name in names)

    def compares(self, kind: Kind, *names: str) -> bool:
        """`has`, for a thing that both sides hold."""
        keys = {(kind, name) for name in names}
        self._uncompared = {pattern: own for pattern, own in self._uncompared.items() if own.isdisjoint(keys)}
        return self.has(kind, *names)

    def one_sided(self) -> list[str]:
        """The patterns that match something, but nothing that `compares` was asked about."""
        return [pattern for pattern, keys in self._uncompared.items() if keys]


def _quantities(take: Take) -> list[Quantity]:
    return [*motion_of(take), *signals_of(take)]


def _matching(pattern: str, quantities: Sequence[Quantity]) -> list[Quantity]:
    """A kind alone, such as `joints`, stands for all of that kind."""
    return matching(pattern, quantities) or [each for each in quantities if each.kind == pattern]


def _keys(side: Side, quantities: Sequence[Quantity]) -> list[tuple[Kind, str]]:
    keys = [(each.kind, each.name) for each in quantities if each.kind != "bodies"]
    return keys + [("bodies", path) for path in side.named((each.path, None) for each in quantities if each.path)]
