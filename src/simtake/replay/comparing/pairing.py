"""What is compared with what: episodes in order, or a recording with the one animation that plays all of it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from simtake.core.arranging import arranged, starts_of
from simtake.core.editing import SAME_TIME, window
from simtake.core.errors import OutOfRangeError, listing
from simtake.core.series import Series
from simtake.core.shelving import Facts, facts_of, frames_of, selected, shelved
from simtake.core.take import Recording, Take
from simtake.replay.comparing.clocks import NEAR
from simtake.replay.comparing.sides import Side
from simtake.replay.findings import Difference

Pair = tuple[int | None, int | None, Side, Side]
"""An episode's number, an environment's, and the two sides."""


def paired(a: Sequence[Take], b: Sequence[Take], episode: int | None) -> tuple[list[Pair], Difference | None]:
    """The pairs, and the difference if one side has episodes left over."""
    if episode is not None:
        (ours,), (theirs,) = _chosen(a, b, episode)
        if span := _span(b, "B", a, ours, episode):
            return [(episode, ours.env, Side("A", _clipped(ours)), span)], None
        if span := _span(a, "A", b, theirs, episode):
            return [(episode, theirs.env, span, Side("B", _clipped(theirs)))], None
        a, b = [ours], [theirs]
    if _plays_all(b, a):
        return list(_lanes(a, "A", b[0], "B")), None
    if _plays_all(a, b):
        return [(number, env, y, x) for number, env, x, y in _lanes(b, "B", a[0], "A")], None
    pairs: list[Pair] = [
        (_number(x, place) if episode is None else episode, None, Side("A", x), Side("B", y))
        for place, (x, y) in enumerate(zip(a, b, strict=False))
    ]
    unpaired = Difference(quantity="episodes", detail=f"A has {len(a):,} and B has {len(b):,}")
    return pairs, None if len(a) == len(b) else unpaired


def _span(films: Sequence[Take], label: str, takes: Sequence[Take], take: Take, episode: int) -> Side | None:
    """The frames that show one episode's `take`, if `films` is one animation that lasts as long as all `takes` do."""
    if len(takes) < 2 or not len(take.times) or not _plays_all(films, takes):
        return None
    film, takes = films[0], shelved(takes)
    whole = arranged(filled := selected(takes, frames_of))
    if abs(film.duration - whole.duration) > 1 / film.fps - NEAR:
        return None
    if whole.side_by_side and not _shows_envs(film, [take]):
        return None
    numbers = [_number(each, place) for place, each in enumerate(facts_of(takes)) if frames_of(each)]
    start = starts_of(filled)[numbers.index(episode)]
    first, stop = np.searchsorted(film.times, [start - SAME_TIME, start + take.duration + SAME_TIME])
    if first == stop:
        return None
    begins, ends = film.times[[first, stop - 1]].tolist()
    part = _clipped(window(film, begins, ends))
    return Side(label, part, lane=take if whole.side_by_side else None, start=start - begins)


def _clipped(take: Take) -> Take:
    """Without the samples of its properties that lie beyond its ends, which in a film are other episodes'."""

    def within(series: Series) -> Series:
        after, stop = np.searchsorted(series.times, [SAME_TIME, take.duration + SAME_TIME], "right")
        rows = np.arange(max(after - 1, 0), max(stop, min(1, len(series))))
        return series.select(rows, series.times[rows].clip(0, take.duration))

    return replace(take, properties={name: within(each) for name, each in take.properties.items()})


def _number(take: Facts, place: int) -> int:
    return place if take.number is None else take.number


def _chosen(a: Sequence[Take], b: Sequence[Take], episode: int) -> tuple[list[Take], list[Take]]:
    def pick(takes: Sequence[Take], others: Sequence[Take], label: str) -> list[Take]:
        if len(takes) == 1 and len(others) > 1:
            return [takes[0]]
        if isinstance(takes, Recording):
            return [takes[takes.place_of(episode)]]
        if found := next((take for place, take in enumerate(takes) if _number(take, place) == episode), None):
            return [found]
        numbers = listing(_number(take, place) for place, take in enumerate(takes))
        raise OutOfRangeError(f"{label} has no episode {episode}. It has: {numbers}.")

    return pick(a, b, "A"), pick(b, a, "B")


def _plays_all(film: Sequence[Take], takes: Sequence[Take]) -> bool:
    """Whether one side is a single animation, and the other is episodes that an export would have laid out in it."""
    if len(film) != 1 or film[0].number is not None or film[0].stage is None or not len(takes):
        return False
    if len(takes) == 1:
        return takes[0].env is not None and _shows_envs(film[0], takes)
    return len({(take.stage, take.paths) for take in takes if len(take.times)}) == 1


def _shows_envs(film: Take, takes: Sequence[Take]) -> bool:
    home = f"/World/envs/env_{takes[0].env}"
    return not any(path.startswith(f"{home}/") for path in takes[0].paths[:1]) and Side("", film).on_stage(home)


def _lanes(takes: Sequence[Take], label: str, film: Take, film_label: str) -> Iterator[Pair]:
    arrangement = arranged([take for take in takes if len(take.times)])
    whole = Side(film_label, film)
    for lane in arrangement.lanes:
        take = replace(lane.take, number=None, success=None)
        if arrangement.side_by_side:
            part = Side(film_label, film, lane=take, start=lane.start, scenery=lambda: whole.scenery)
            yield None, take.env, Side(label, take), part
        else:
            yield None, None, Side(label, take), whole
