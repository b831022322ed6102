"""Which take of one recording corresponds to which take of another."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise

from simtake.core.shelving import Facts, facts_of, frames_of, shelved
from simtake.core.take import Recording, Take
from simtake.formats import opening
from simtake.formats.session.edits import edits_file
from simtake.replay.comparing.results import TakeId

_Key = tuple[int | None, int]
"""An environment, and how many of its episodes came before."""


def ids_of(takes: Sequence[Take]) -> list[TakeId]:
    facts: Sequence[Facts] = facts_of(shelved(takes))
    return [TakeId(place if each.number is None else each.number, each.env) for place, each in enumerate(facts)]


def partners(a: Sequence[Take], b: Sequence[Take], ids: Sequence[Sequence[TakeId]]) -> dict[int, int]:
    """For each place in `a` that has a partner, the partner's place in `b`. `ids` are those of each side's takes.

    The n-th episode of an environment goes with the n-th of the same environment. Dropped episodes count, so a drop
    leaves one take without a partner and shifts no other. They do not count against a side that holds just as many
    as were kept, as an export does.
    """
    if len(a) != len(b) and (with_frames := _with_frames(a, b)):
        return with_frames
    by_env = all(each.env is not None for side in ids for each in side)
    keys = [_keys(each.env if by_env else None for each in side) for side in ids]
    stored = [_stored(takes, side, by_env) for takes, side in zip((a, b), ids, strict=True)]
    are_recordings = isinstance(a, Recording) and isinstance(b, Recording)
    if len(a) == len(b) and not are_recordings and set(keys[0]) != set(keys[1]):
        return {place: place for place in range(len(a))}  # The caller chose these takes.
    if set(keys[0]) != set(keys[1]) or (all(stored) and are_recordings):
        keys = [own or kept for own, kept in zip(stored, keys, strict=True)]
    places = {key: place for place, key in enumerate(keys[1])}
    return {place: places[key] for place, key in enumerate(keys[0]) if key in places}


def _with_frames(a: Sequence[Take], b: Sequence[Take]) -> dict[int, int] | None:
    """The takes that have frames, in order, if the shorter side is an export that has left out the others."""
    shorter = min(a, b, key=len)
    if not len(shorter) or not shorter[0].provenance.get("exported"):
        return None
    ours, theirs = ([place for place, each in enumerate(facts_of(shelved(side))) if frames_of(each)] for side in (a, b))
    return dict(zip(ours, theirs, strict=True)) if len(ours) == len(theirs) == len(shorter) else None


def _keys(envs: Iterable[int | None]) -> list[_Key]:
    seen, keys = Counter[int | None](), []
    for env in envs:
        keys.append((env, seen[env]))
        seen[env] += 1
    return keys


def _stored(takes: Sequence[Take], ids: Sequence[TakeId], by_env: bool) -> list[_Key] | None:
    """Each take's key with the dropped episodes counted, or None if none is known to have been dropped."""
    numbers = [each.episode for each in ids]
    if not isinstance(takes, Recording):
        return None if by_env or any(x >= y for x, y in pairwise(numbers)) else [(None, each) for each in numbers]
    if takes.format not in ("journal", "HDF5 session") or not edits_file(takes.path).is_file():
        return None
    with opening.open_unshown(takes.path, edits=False, allow_outside=True) as whole:
        keys = _keys(env if by_env else None for env in whole.envs())
    return [keys[number] for number in numbers] if len(keys) > len(numbers) else None
