"""The studio's comparison: `diff` of the two whole recordings, run in the background, by places in the lists."""

from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from threading import Event, RLock, Thread
from typing import Any, NamedTuple

from simtake.core.arrangement import starts_of
from simtake.core.errors import SimtakeError, StateError, count, listing
from simtake.core.take import Take
from simtake.core.take_cache import cached_takes, frame_count, infos_of, select_takes
from simtake.replay.comparing.diffing import diff
from simtake.replay.comparing.pairing import ids_of
from simtake.replay.comparing.results import Comparison, EpisodeComparison, TakeId, scope_of
from simtake.replay.comparing.selection import Patterns
from simtake.replay.findings import Difference
from simtake.replay.tolerance import Tolerance
from simtake.viewer.library import Library
from simtake.viewer.shared_takes import shared_takes


class DiffOptions(NamedTuple):
    """The arguments of `diff` that the studio takes."""

    tolerance: Tolerance | None = None
    only: Patterns = None
    align: bool = False


@dataclass
class Verdict:
    """A result of `diff`. Places are those in the libraries' lists, which hold dropped episodes too.

    Attributes:
        problem: Why there is no result, if there is none.
        partners: For a place in A, the place in B that it was compared with.
        film: `A` or `B`, if that side is one animation that was compared with all of the other's episodes.
        pairs: For a place in A, the comparisons that it took part in, each with its start on the film's timeline.
        differing: The places in A that differ from their partners.
        only_in_a: The places in A that have none.
    """

    result: Comparison | None = None
    problem: str = ""
    partners: dict[int, int] = field(default_factory=dict)
    film: str | None = None
    pairs: dict[int, list[tuple[EpisodeComparison, float]]] = field(default_factory=dict)
    differing: list[int] = field(default_factory=list)
    only_in_a: list[int] = field(default_factory=list)

    def facts(self) -> dict[str, Any]:
        """What the page says of the whole."""
        result = self.result
        return {
            "ok": bool(result),
            "compared": result is not None and bool(result.unpaired or any(not x.is_empty for x in result.episodes)),
            "overlap": result is not None and any(pair.overlap for pair in result.episodes),
            "only": result is not None and bool(result.only),
            "summary": [self.problem] if result is None else _summary(result),
            "report": "" if result is None else str(result),
            "differing": self.differing,
            "onlyInA": self.only_in_a,
            "film": self.film,
        }

    def of(self, place: int | None) -> dict[str, Any]:
        """What the page says of one episode, or with None of all together. Differences come earliest first."""
        pairs = self._pairs(place)
        alone = pairs[0][0] if len(pairs) == 1 else None
        is_on_timeline = place is None or self.film != "B"
        differences = [
            _difference_facts(each, pair, start if is_on_timeline else None)
            for pair, start in pairs
            for each in pair.differences
        ]
        return {
            "ok": not differences if any(not pair.is_empty for pair, _ in pairs) else None,
            "partner": listing(pairs[0][0].b) if place in self.partners else None,
            "differences": sorted(differences, key=lambda each: -1 if each["time"] is None else each["time"]),
            "alignment": str(alone.alignment) if alone and alone.alignment else None,
            "joints": alone.joint_table() if alone else [],
            "notes": list(dict.fromkeys(note for pair, _ in pairs for note in pair.notes)),
        }

    def offset_of(self, place: int | None) -> float:
        """The time offset that `align` took out of an episode's partner, or with None out of the only pair's."""
        pairs = self._pairs(place)
        return (len(pairs) == 1 and pairs[0][0].alignment and pairs[0][0].alignment.offset) or 0.0

    def _pairs(self, place: int | None) -> list[tuple[EpisodeComparison, float]]:
        groups = list(self.pairs.values()) if place is None else [self.pairs.get(place, [])]
        return list({id(pair): (pair, start) for group in groups for pair, start in group}.values())


class DiffRun:
    """One run of `diff` on a thread of its own, over two libraries as they are now. Call it with `lock` held.

    Attributes:
        verdict: None until `done` is set.
    """

    def __init__(self, library: Library, other: Library, lock: RLock, options: DiffOptions) -> None:
        self.verdict: Verdict | None = None
        self.done = Event()
        self._lock, self._options, self._is_cancelled = lock, options, False
        sides = [shared_takes(each.kept, self) for each in (library, other)]
        places = [each.kept_places() for each in (library, other)]
        self._thread = Thread(target=self._run, args=(sides, places), name="simtake diff", daemon=True)
        self._thread.start()

    def cancel(self) -> None:
        """Make it stop at its next read from a file."""
        self._is_cancelled = True

    def __enter__(self) -> None:
        """Surrounds each read from a file."""
        if self._is_cancelled:
            raise StateError("The recordings changed while they were being compared.")
        self._lock.acquire()

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    def _run(self, sides: Sequence[Sequence[Take]], places: Sequence[Sequence[int]]) -> None:
        try:
            self.verdict = _verdict_of(diff(sides[0], sides[1], **self._options._asdict()), sides, places)
        except Exception as error:
            said = str(error) if isinstance(error, SimtakeError) else f"The comparison failed: {error!r}."
            self.verdict = Verdict(problem=said)
        finally:
            self.done.set()


def _verdict_of(result: Comparison, sides: Sequence[Sequence[Take]], places: Sequence[Sequence[int]]) -> Verdict:
    """`places` gives the place in its library of each take of each side."""
    ours, theirs = (_by_id(takes, own) for takes, own in zip(sides, places, strict=True))
    verdict = Verdict(result)
    if any(pair.episode is None for pair in result.episodes):
        is_film = len(sides[1]) == 1 and sides[1][0].number is None and sides[1][0].env is None
        verdict.film = "B" if is_film else "A"
        _place_on_film(verdict, result, sides[0 if is_film else 1], ours)
    else:
        for pair in result.episodes:
            place = ours[pair.a[0]].popleft()
            verdict.partners[place], verdict.pairs[place] = theirs[pair.b[0]].popleft(), [(pair, 0.0)]
            if pair.differences:
                verdict.differing.append(place)
    verdict.only_in_a = sorted({place for each in result.only_in_a for place in ours[each]})
    verdict.differing = sorted(set(verdict.differing))
    return verdict


def _by_id(takes: Sequence[Take], places: Sequence[int]) -> dict[TakeId, deque[int]]:
    """Takes in a list may have come from several recordings, so one id can have several places."""
    found: dict[TakeId, deque[int]] = defaultdict(deque)
    for each, place in zip(ids_of(takes), places, strict=True):
        found[each].append(place)
    return found


def _place_on_film(
    verdict: Verdict, result: Comparison, episodes: Sequence[Take], ours: dict[TakeId, deque[int]]
) -> None:
    """Episodes that were compared end to end differ where a difference was found within their span of the film."""
    takes = cached_takes(episodes)
    filled = [(name, each) for name, each in zip(ids_of(takes), infos_of(takes), strict=True) if frame_count(each)]
    starts = starts_of(select_takes(takes, frame_count))
    ends = {name: (start, start + each.duration) for (name, each), start in zip(filled, starts, strict=True)}
    for pair in result.episodes:
        spans = {name: ends[name] for name in (pair.b if verdict.film == "A" else pair.a) if name in ends}
        start = min((begins for begins, _ in spans.values()), default=0.0)
        failed = {each.quantity for each in pair.differences}
        times = [each.time for each in [*pair.differences, *pair.largest] if each.quantity in failed]
        hit = set(pair.a) if times and (verdict.film == "A" or None in times or not spans) else set()
        for time in () if hit else times:
            hit.add(max((name for name in spans if spans[name][0] <= start + max(time or 0, 0)), key=spans.__getitem__))
        for name in pair.a:
            for place in ours[name]:
                verdict.pairs.setdefault(place, []).append((pair, start))
                if name in hit:
                    verdict.differing.append(place)


def _summary(result: Comparison) -> list[str]:
    total, failed = len(result.episodes), sum(bool(pair.differences) for pair in result.episodes)
    noun = "environment" if any(pair.episode is None for pair in result.episodes) else "episode"
    lines, scope = [], scope_of(result.only)
    if result.ok:
        is_partly = any(pair.overlap for pair in result.episodes)
        lines.append(f"The two are equal{' where they overlap' * is_partly}{scope}.")
    elif failed:
        some = f"{failed:,} of {count(total, noun)} {'differs' if failed == 1 else 'differ'}"
        lines.append(f"{'The two differ' if total == 1 else some}{scope}.")
    lines += [f"Different {result.unpaired}."] if result.unpaired else []
    alone = {"A": result.only_in_a, "B": result.only_in_b}
    lines += [f"Only in {side}: {listing(ids)}." for side, ids in alone.items() if ids]
    return lines or [str(result)]


def _difference_facts(difference: Difference, pair: EpisodeComparison, start: float | None) -> dict[str, Any]:
    """`start` is when the pair's clock starts on the timeline that is shown, or None if it is not on that one."""
    lane = f"environment {pair.env}: " if pair.episode is None and pair.env is not None else ""
    time = None if start is None or difference.time is None else start + difference.time
    where = difference.where if start == 0 else "" if time is None else f"{time:g} s"
    return {"text": f"{lane}{difference}", "time": time, "where": where, "body": None if lane else difference.body}
