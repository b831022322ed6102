"""Which column of a log is which joint of a model: by name, by the user's list, or by order."""

import re
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from itertools import pairwise

from simtake.core.errors import InputError, count, listing, suggestion

BY_ORDER = "by the model's order"

_POSITION = {"position", "positions", "pos", "angle", "angles", "q", "qpos"}
_JOINT = {"joint", "joints", "jnt", "motor", "dof", "j"}
_MEASURED = {"actual", "measured", "meas", "state", "states", "feedback", "observation", "obs", "present", "encoder"}
_TARGET = {"target", "desired", "des", "cmd", "command", "commanded", "goal", "ref", "reference", "setpoint"}
_TARGET |= {"action", "actions", "ctrl", "commands", "cmds", "targets", "goals", "setpoints"}
_OTHER = {"velocity", "velocities", "vel", "qd", "qvel", "dq", "speed", "acceleration", "acc", "qdd", "qacc", "error"}
_OTHER |= {"effort", "efforts", "torque", "torques", "tau", "force", "moment", "temperature", "temperatures", "temp"}
_OTHER |= {"voltage", "mode", "tcp", "ee", "eef", "tool", "cartesian"}
_UNITS = {"rad": "rad", "radians": "rad", "deg": "deg", "degrees": "deg", "°": "deg", "m": "m", "mm": "mm"}
_DECORATION = _POSITION | _JOINT | _MEASURED | _TARGET | _OTHER | {"current", "value", *_UNITS}
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+|°")
_ADVICE = "Name the joints in the columns' order, or as column=joint, with joints= (--joints)."

_Words = tuple[str, ...]


class _Role(IntEnum):
    """What a column holds of its joint. The lowest wins."""

    MEASURED = 0
    PLAIN = 1
    TARGET = 2
    OTHER = 3

    @classmethod
    def of(cls, decoration: Sequence[str]) -> "_Role":
        words = set(decoration)
        is_rate = any(pair in _RATES for pair in pairwise(decoration))
        if words & _OTHER or is_rate or ("current" in words and not words & _POSITION):
            return cls.OTHER
        return cls.TARGET if words & _TARGET else cls.MEASURED if words & (_MEASURED | {"current"}) else cls.PLAIN


_RATES = {(unit, "s") for unit in _UNITS}


@dataclass(frozen=True)
class Binding:
    """The column of each bound joint.

    Attributes:
        columns: By joint, the place of its column.
        rule: How they were matched, to follow "bound": "by name".
        targets: The columns among them that hold where a joint was told to be.
    """

    columns: dict[str, int]
    rule: str
    targets: Sequence[str] = ()


@dataclass(frozen=True)
class _Column:
    place: int
    name: str

    @cached_property
    def words(self) -> _Words:
        return words_of(self.name)

    @cached_property
    def core(self) -> _Words:
        """The words without the decoration at either end. A number keeps the word before it: `joint1`."""
        words = self.words
        while len(words) > 1 and words[-1] in _DECORATION:
            words = words[:-1]
        while len(words) > 1 and words[0] in _DECORATION and not words[1].isdigit():
            words = words[1:]
        return words

    @property
    def family(self) -> _Words | None:
        """What the numbered columns of one quantity share, such as `actual q` of `actual_q_3`."""
        places = [place for place, word in enumerate(self.words) if word.isdigit()]
        return self.words[: places[-1]] + self.words[places[-1] + 1 :] if places else None


def words_of(name: str) -> _Words:
    """The words and numbers of a name, in lower case: `joint`, `1` and `pos` for `Joint01.pos`."""
    return tuple(str(int(word)) if word.isdecimal() else word.casefold() for word in _WORD.findall(name))


def is_target(name: str) -> bool:
    """Whether a name says that its values are where joints were told to be."""
    return not _TARGET.isdisjoint(words_of(name))


def unit_of(column: str) -> str | None:
    """The unit with which a column's name ends, such as `deg` for `elbow (deg)`."""
    words = words_of(column)
    return _UNITS.get(words[-1]) if len(words) > 1 else None


def bind(
    columns: Sequence[str],
    joints: Sequence[str],
    given: Sequence[str] | None,
    driven: Sequence[str],
    *,
    in_order: bool = True,
) -> Binding:
    """Match a log's columns to a model's joints. The error's message follows the names of the two files.

    Args:
        joints: In the model's order.
        given: The user's `joints`.
        driven: The joints that mimic no other.
        in_order: Whether the columns may be matched by their order.
    """
    table = [_Column(*each) for each in enumerate(columns)]
    if given is not None:
        return _as_given(table, given, joints)
    named = _by_name(table, joints)
    if named.columns.keys() >= set(driven):
        return named
    for order in (joints, driven) if in_order else ():
        if found := _fitting(table, len(order)):
            ordered = {joint: column.place for joint, column in zip(order, found, strict=True)}
            if named.columns.items() <= ordered.items():
                return Binding(ordered, BY_ORDER, _targets(found))
    if not named.columns:
        raise InputError(
            f"no column is named after a joint, and the model's {count(len(joints), 'joint')} ({listing(joints, 12)}) "
            f"cannot be matched in order to the {count(len(columns), 'column')} ({listing(columns, 12)}). {_ADVICE}"
        )
    return named


def joints_without_model(columns: Sequence[str], given: Sequence[str] | None, *, are_joints: bool) -> Binding:
    """The columns whose names say that they are joints' positions, each under its name without the decoration."""
    table = [_Column(*each) for each in enumerate(columns)]
    if given is not None:
        return _as_given(table, given, None)
    if are_joints:
        return Binding({column.name: column.place for column in table}, "as they are named")
    likely = [each for each in table if _is_position(each.words) and _Role.of(each.words) < _Role.OTHER]
    best = min((_Role.of(each.words) is _Role.TARGET for each in likely), default=False)
    chosen = [each for each in likely if (_Role.of(each.words) is _Role.TARGET) == best]
    names = [_undecorated(each.name) for each in chosen]
    if len(set(names)) < len(names):
        names = [each.name for each in chosen]
    places = [each.place for each in chosen]
    return Binding(dict(zip(names, places, strict=True)), "as they are named", _targets(chosen))


def _is_position(words: _Words) -> bool:
    is_point = not {"x", "y", "z"}.isdisjoint(words) and _JOINT.isdisjoint(words)
    return not (is_point or (_POSITION | _JOINT).isdisjoint(words))


def _undecorated(name: str) -> str:
    ending = rf"[\W_]+({'|'.join(_POSITION | _UNITS.keys())})\W*$"
    while (shorter := re.sub(ending, "", name, flags=re.IGNORECASE)) != name and shorter:
        name = shorter
    return re.sub(r"^\W+", "", name) or name


def _targets(columns: Sequence[_Column]) -> list[str]:
    return [each.name for each in columns if _Role.of(each.words) is _Role.TARGET]


def _by_name(table: Sequence[_Column], joints: Sequence[str]) -> Binding:
    """Each column goes to the joint that explains most of its name, and each joint to the best of its columns."""
    offers = defaultdict(list)
    for column, joint, rank in _matches(table, joints):
        offers[joint].append((rank, column))
    chosen: dict[str, _Column] = {}
    targets = []
    for joint in filter(offers.__contains__, joints):
        best = min(rank for rank, _ in offers[joint])
        if len(tied := [column for rank, column in offers[joint] if rank == best]) > 1:
            raise InputError(f"the columns {listing(repr(each.name) for each in tied)} all fit {joint!r}. {_ADVICE}")
        chosen[joint] = tied[0]
        targets += [tied[0].name] * (best[0] is _Role.TARGET)
    # Columns that count from 0 would lie one off beside joints that count from 1.
    bound = set(chosen.values())
    shifted = {each.family for each in table if each.core[-1:] == ("0",) and each not in bound}
    found = {joint: each.place for joint, each in chosen.items() if each.family not in shifted}
    return Binding(found, "by name", targets)


def _matches(table: Sequence[_Column], joints: Sequence[str]) -> Iterator[tuple[_Column, str, tuple[_Role, int]]]:
    """A column, its joint, and how well it suits that: its role, and the number of words that nothing explains."""
    by_words = defaultdict(list)
    for joint in joints:
        words = words_of(joint)
        by_words[words[:-1] if len(words) > 1 and words[-1] == "joint" else words].append(joint)
    unmatched = []
    for column in table:
        if column.name in joints:
            yield column, column.name, (_Role.PLAIN, -1)
        elif span := _longest_span(column.words, by_words.keys()):
            rest = column.words[: span.start] + column.words[span.stop :]
            if (role := _Role.of(rest)) < _Role.OTHER and len(fitting := by_words[column.words[span]]) == 1:
                yield column, fitting[0], (role, sum(word not in _DECORATION for word in rest))
        elif _Role.of(column.words) < _Role.OTHER and not "".join(column.core).isdecimal():
            unmatched.append(column)
    # The model's names may have a prefix that the log lacks, such as `panda_`. It must be one prefix for several.
    prefixed = defaultdict(list)
    for column in unmatched:
        for words, fitting in by_words.items():
            if len(words) > len(column.core) > 0 and words[-len(column.core) :] == column.core and len(fitting) == 1:
                prefixed[words[: -len(column.core)]].append((column, fitting[0], (_Role.of(column.words), 100)))
    sizes = Counter({prefix: len({joint for _, joint, _ in found}) for prefix, found in prefixed.items()})
    if sizes and (most := max(sizes.values())) >= min(2, len(joints)):
        if len(tied := [prefix for prefix, size in sizes.items() if size == most]) > 1:
            both = listing(repr(prefixed[prefix][0][1]) for prefix in tied)
            raise InputError(f"the column {prefixed[tied[0]][0][0].name!r} fits each of {both}. {_ADVICE}")
        yield from prefixed[tied[0]]


def _longest_span(words: _Words, known: Container[_Words]) -> slice | None:
    """The longest run of words that names a joint. Anything may come before it, and only decoration after it."""
    stops = [len(words)]
    while stops[-1] > 1 and words[stops[-1] - 1] in _DECORATION | {"s"}:
        stops.append(stops[-1] - 1)
    spans = [slice(start, stop) for stop in stops for start in range(stop) if words[start:stop] in known]
    return max(spans, key=lambda span: span.stop - span.start, default=None)


def _fitting(table: Sequence[_Column], wanted: int) -> Sequence[_Column]:
    """The one family of numbered columns, or else all that could be positions, if there are `wanted` of them."""
    families = defaultdict(list)
    usable = [each for each in table if _Role.of(each.words) < _Role.OTHER]
    for column in usable:
        families[column.family].append(column)
    fitting = {words: found for words, found in families.items() if words is not None and len(found) == wanted}
    ranks = {words: (not _is_position(words), _Role.of(words)) for words in fitting}
    if len(best := [words for words, rank in ranks.items() if rank == min(ranks.values())]) > 1:
        firsts = listing(repr(fitting[words][0].name) for words in best)
        raise InputError(f"the columns from each of {firsts} on are as many as the joints. {_ADVICE}")
    if best:
        return sorted(fitting[best[0]], key=lambda each: [int(word) for word in each.words if word.isdecimal()])
    measured = [each for each in usable if _Role.of(each.words) is not _Role.TARGET]
    return next((each for each in (measured, usable) if len(each) == wanted), ())


def _as_given(table: Sequence[_Column], given: Sequence[str], joints: Sequence[str] | None) -> Binding:
    """Joints in the columns' order, where `-` passes over a column; or `column=joint` for each."""
    names = [each.name for each in table]
    if given and all("=" in each for each in given):
        pairs = [(column.strip(), joint.strip()) for column, _, joint in (each.rpartition("=") for each in given)]
        if unknown := [column for column, _ in pairs if column not in names]:
            raise InputError(f"there is no column {unknown[0]!r}. {suggestion(unknown[0], names)}")
        found = [(joint, names.index(column)) for column, joint in pairs]
    elif columns := table if len(given) == len(table) else _fitting(table, len(given)):
        found = [(joint, column.place) for joint, column in zip(given, columns, strict=True) if joint != "-"]
    else:
        raise InputError(
            f"joints (--joints) has {count(len(given), 'name')} for {count(len(names), 'column')} "
            f"({listing(names, 12)}). Give one for each, with - for a column that is no joint, or give column=joint."
        )
    if twice := [joint for joint, times in Counter(joint for joint, _ in found).items() if times > 1]:
        raise InputError(f"joints (--joints) names {twice[0]!r} twice.")
    if unknown := [joint for joint, _ in found if joints is not None and joint not in joints]:
        raise InputError(f"the model has no joint {unknown[0]!r}. {suggestion(unknown[0], joints or ())}")
    return Binding(dict(found), "as given")
