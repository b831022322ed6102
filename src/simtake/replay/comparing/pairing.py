"""Pairing takes for `diff`: episodes in order, or a recording with a "film", the one animation that plays all of it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simtake.capture.branches import is_branch
from simtake.core.arrangement import arrange, starts_of
from simtake.core.errors import OutOfRangeError, listing
from simtake.core.lazy import LazyList
from simtake.core.series import Series
from simtake.core.take import Recording, Take
from simtake.core.take_cache import TakeInfo, cached_takes, frame_count, infos_of, select_takes
from simtake.core.take_ops import SAME_TIME, resampled
from simtake.formats import opening
from simtake.replay.comparing.log_columns import bound_together
from simtake.replay.comparing.results import TakeId
from simtake.replay.comparing.sides import NEAR, Side, Span
from simtake.replay.findings import Difference
from simtake.store.edits import edits_file

_Key = tuple[int | None, int]
"""An environment, and how many of its episodes came before."""


def ids_of(takes: Sequence[Take]) -> list[TakeId]:
    facts: Sequence[TakeInfo] = infos_of(cached_takes(takes))
    return [TakeId(place if each.number is None else each.number, each.env) for place, each in enumerate(facts)]


def _partners(a: Sequence[Take], b: Sequence[Take], ids: Sequence[Sequence[TakeId]]) -> dict[int, int]:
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
    ours, theirs = (
        [place for place, each in enumerate(infos_of(cached_takes(side))) if frame_count(each)] for side in (a, b)
    )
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


class Pair(NamedTuple):
    """Two sides to compare, and the takes that they stand for, as `EpisodeComparison` names them.

    Attributes:
        span: The time that both share, if one is a branch or a part of a longer animation, and is not meant to end
            with the other.
        relaid: Gives the episodes' side again, with each resampled before they were joined, as for Blender.
    """

    episode: int | None
    env: int | None
    a: Side
    b: Side
    a_ids: Sequence[TakeId]
    b_ids: Sequence[TakeId]
    span: Span | None = None
    is_branch: bool = False
    relaid: Callable[[], Side] | None = None

    def swapped(self) -> "Pair":
        return self._replace(a=self.b, b=self.a, a_ids=self.b_ids, b_ids=self.a_ids)


class Pairing(NamedTuple):
    """The pairs, and what is left over, as `Comparison` names it."""

    pairs: list[Pair]
    only_in_a: Sequence[TakeId] = ()
    only_in_b: Sequence[TakeId] = ()
    unpaired: Difference | None = None


def pair_takes(a: Sequence[Take], b: Sequence[Take], episode: int | None) -> Pairing:
    ids = ids_of(a), ids_of(b)
    if episode is not None:
        return Pairing([_chosen(a, b, ids, episode)])
    if _plays_all(b, a):
        return Pairing(list(_lanes(a, ids[0], "A", b[0], "B")), unpaired=_other_envs(b[0], "B", ids[0]))
    if _plays_all(a, b):
        lanes = [each.swapped() for each in _lanes(b, ids[1], "B", a[0], "A")]
        return Pairing(lanes, unpaired=_other_envs(a[0], "A", ids[1]))
    places = _partners(a, b, ids)
    pairs = [_pair(ids[0][x].episode, ids[0][x].env, a[x], b[y], [ids[0][x]], [ids[1][y]]) for x, y in places.items()]
    alone = [
        [side[place] for place in range(len(takes)) if place not in taken and not _is_blank(takes[place])]
        for takes, side, taken in zip((a, b), ids, (set(places), set(places.values())), strict=True)
    ]
    detail = f"A has {len(a):,} and B has {len(b):,}" + (", but not the same ones" if len(a) == len(b) else "")
    return Pairing(pairs, alone[0], alone[1], Difference(quantity="episodes", detail=detail) if any(alone) else None)


def _is_blank(take: Take) -> bool:
    return not len(take.times) and not any(map(len, take.channels.values()))


def sides_of(a: Take, b: Take) -> tuple[Side, Side, Span | None]:
    """Align two takes at their starts; or a branch and its parent on the simulator's clock, with their overlap."""
    if (is_branch(a) or is_branch(b)) and all(each.simulation.get("state") and len(each.times) for each in (a, b)):
        shift = float(b.simulation["state"].values[0][0] - a.simulation["state"].values[0][0])
        first, last = max(shift, 0.0), min(a.duration, shift + b.duration)
        has_parent = is_branch(a) != is_branch(b) if abs(shift) <= NEAR else is_branch(b if shift > 0 else a)
        if has_parent and first <= last + NEAR:
            return Side("A", a), Side("B", b, start=-shift), (first, last)
    a, b = bound_together(a, b)
    return Side("A", a), Side("B", b), None


def _pair(episode: int, env: int | None, a: Take, b: Take, *ids: Sequence[TakeId]) -> Pair:
    ours, theirs, overlap = sides_of(a, b)
    return Pair(episode, env, ours, theirs, ids[0], ids[1], overlap, is_branch=overlap is not None)


def _chosen(a: Sequence[Take], b: Sequence[Take], ids: Sequence[Sequence[TakeId]], episode: int) -> Pair:
    """Episode `episode` of A, and its partner. Against several takes, a side that has just one gives that."""
    if len(a) == 1 < len(b):
        x, y = 0, _place(b, ids[1], episode, "B")
    else:
        x = _place(a, ids[0], episode, "A")
        y = 0 if len(b) == 1 < len(a) else _partners(a, b, ids).get(x, -1)
        if y < 0:
            raise OutOfRangeError(f"B has no partner for {ids[0][x]} of A. It has: {listing(ids[1])}.")
    ours, theirs, named = a[x], b[y], ([ids[0][x]], [ids[1][y]])
    if film := _span(b, "B", a, ours, episode):
        return Pair(episode, ours.env, Side("A", _clipped(ours)), film, *named, span=(0.0, ours.duration))
    if film := _span(a, "A", b, theirs, episode):
        return Pair(episode, theirs.env, film, Side("B", _clipped(theirs)), *named, span=(0.0, theirs.duration))
    if _plays_all([theirs], [ours]):
        return next(_lanes([ours], named[0], "A", theirs, "B"))
    if _plays_all([ours], [theirs]):
        return next(_lanes([theirs], named[1], "B", ours, "A")).swapped()
    return _pair(episode, theirs.env if ours.env is None else ours.env, ours, theirs, *named)


def _place(takes: Sequence[Take], ids: Sequence[TakeId], episode: int, label: str) -> int:
    if isinstance(takes, Recording):
        return takes.place_of(episode)
    if episode not in (numbers := [each.episode for each in ids]):
        raise OutOfRangeError(f"{label} has no episode {episode}. It has: {listing(numbers)}.")
    return numbers.index(episode)


def _span(films: Sequence[Take], label: str, takes: Sequence[Take], take: Take, episode: int) -> Side | None:
    """The animation on the clock of one episode's `take`, if `films` is one that lasts as long as all `takes` do."""
    if len(takes) < 2 or not len(take.times) or not _plays_all(films, takes):
        return None
    film, takes = films[0], cached_takes(takes)
    whole = arrange(filled := select_takes(takes, frame_count))
    if not whole.side_by_side and abs(film.duration - whole.duration) > NEAR:
        evened = arrange(each_resampled := _resampled(filled, film.fps))
        if abs(film.duration - evened.duration) <= NEAR and film.duration - whole.duration > 1 / film.fps - NEAR:
            whole, filled = evened, each_resampled
    if abs(film.duration - whole.duration) > 1 / film.fps - NEAR:
        return None
    if whole.side_by_side and not _shows_envs(film, [take]):
        return None
    numbers = [_number(each, place) for place, each in enumerate(infos_of(takes)) if frame_count(each)]
    start = starts_of(filled)[numbers.index(episode)]
    return Side(label, film, lane=take if whole.side_by_side else None, start=start)


def _resampled(takes: Sequence[Take], fps: float) -> Sequence[Take]:
    return cached_takes(LazyList(len(takes), lambda place: resampled(takes[place], fps)))


def _clipped(take: Take) -> Take:
    """Without the samples of its properties that lie beyond its ends, which in a film are other episodes'."""

    def within(series: Series) -> Series:
        after, stop = np.searchsorted(series.times, [SAME_TIME, take.duration + SAME_TIME], "right")
        rows = np.arange(max(after - 1, 0), max(stop, min(1, len(series))))
        return series.select(rows, series.times[rows].clip(0, take.duration))

    return replace(take, properties={name: within(each) for name, each in take.properties.items()})


def _number(take: TakeInfo, place: int) -> int:
    return place if take.number is None else take.number


def _plays_all(film: Sequence[Take], takes: Sequence[Take]) -> bool:
    """Whether one side is a single animation, and the other is episodes that an export would have laid out in it."""
    if len(film) != 1 or film[0].number is not None or film[0].stage is None or not len(takes):
        return False
    if len(takes) == 1:
        return takes[0].env is not None and len(takes[0].times) > 0 and _shows_envs(film[0], takes)
    return len({(take.stage, take.paths) for take in takes if len(take.times)}) == 1


def _shows_envs(film: Take, takes: Sequence[Take]) -> bool:
    home = f"/World/envs/env_{takes[0].env}"
    return not any(path.startswith(f"{home}/") for path in takes[0].paths[:1]) and Side("", film).on_stage(home)


def _other_envs(film: Take, label: str, ids: Sequence[TakeId]) -> Difference | None:
    """A difference if the animation shows an environment that none of the episodes in `ids` belongs to."""
    if any(each.env is None for each in ids):
        return None
    known = {f"env_{each.env}" for each in ids}
    others = [name for name in Side(label, film).scenery.children("/World/envs") if name not in known]
    return Difference(quantity="environments", detail=f"only {label} has {listing(others)}") if others else None


def _lanes(takes: Sequence[Take], ids: Sequence[TakeId], label: str, film: Take, film_label: str) -> Iterator[Pair]:
    """A pair for each environment. In the film an environment stands still before and after its episodes."""
    arrangement = arrange(filled := [take for take in takes if len(take.times)])
    whole, film_ids, duration = Side(film_label, film), ids_of([film]), arrangement.duration
    by_env: dict[int | None, list[TakeId]] = defaultdict(list)
    for each in ids:
        by_env[each.env].append(each)

    def relaid() -> Side:
        (lane,) = arrange(_resampled(filled, film.fps)).lanes
        return Side(label, replace(lane.take, number=None, success=None), is_joined=True)

    for lane in arrangement.lanes:
        take = replace(lane.take, number=None, success=None)
        own = Side(label, take, end=duration - lane.start, is_joined=True)
        if arrangement.side_by_side:
            part = Side(film_label, film, lane=take, start=lane.start, scenery=lambda: whole.scenery)
            yield Pair(None, take.env, own, part, by_env[take.env], film_ids)
        else:
            yield Pair(None, None, own, whole, ids, film_ids, relaid=relaid)
