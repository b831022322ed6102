"""What `diff` returns, and the tally of differences that it is made from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from simtake.core import rich_output
from simtake.core.errors import count, listing
from simtake.replay.findings import Difference, contact_lines, failures, report
from simtake.replay.tolerance import Kind, Tolerance, as_json

DEFAULT_TOLERANCE = 1e-5
_FLOAT32_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class PoseErrors(NamedTuple):
    """For each of T frames, the largest distance and the largest angle between a body and its namesake.

    Attributes:
        times: (T,) seconds.
        distances: (T,) metres.
        angles: (T,) radians.
        bodies: The paths of the bodies that were compared.
        farthest: (T,) which of `bodies` has that distance.
        most_turned: (T,) which has that angle.
    """

    times: np.ndarray
    distances: np.ndarray
    angles: np.ndarray
    bodies: tuple[str, ...]
    farthest: np.ndarray
    most_turned: np.ndarray


class TakeId(NamedTuple):
    """Names one take of a recording.

    Attributes:
        episode: Its number as stored, with dropped episodes counted. For a take without a number, its place.
        env: Its environment, if the recording has several.
    """

    episode: int
    env: int | None

    def __str__(self) -> str:
        return f"episode {self.episode}" + ("" if self.env is None else f" (environment {self.env})")


@dataclass(frozen=True, kw_only=True)
class EpisodeComparison:
    """One pair of takes.

    Attributes:
        a: The take of A. There are several where they were compared, end to end, with one file that plays them all.
        b: The take of B, likewise.
        episode: The episode's number in A. None where episodes were compared end to end.
        env: The environment, if there are several.
        clock: `A` or `B`: whose frames they were compared at, and the differences are numbered by.
        differences: The first that is beyond the tolerance in each quantity, earliest first.
        largest: The largest in each quantity, even if it is within the tolerance.
        notes: What was not compared.
        contacts: In either MuJoCo run, those that began or ended just before the first difference, in words.
        overlap: For a branch from `restore` and its parent, the span of A's clock in which they were compared.
        is_empty: Whether the two hold nothing that could be compared. They are not called equal then.
    """

    a: Sequence[TakeId]
    b: Sequence[TakeId]
    episode: int | None
    env: int | None
    clock: str
    frames: int
    bodies: int
    differences: Sequence[Difference]
    largest: Sequence[Difference]
    notes: Sequence[str]
    contacts: Sequence[str] = ()
    overlap: tuple[float, float] | None = None
    is_empty: bool = False

    @property
    def ok(self) -> bool:
        return not (self.differences or self.is_empty)

    @property
    def difference(self) -> Difference | None:
        """The first divergence."""
        return self.differences[0] if self.differences else None

    def as_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        lists = {name: [each.as_dict() for each in getattr(self, name)] for name in ("differences", "largest")}
        return vars(self) | {"ok": self.ok, "a": _as_dicts(self.a), "b": _as_dicts(self.b)} | lists

    def __str__(self) -> str:
        whole = "The whole recording" if self.env is None else f"Environment {self.env}"
        title = whole if self.episode is None else f"Episode {self.episode}"
        if self.episode is not None and self.a[0].episode == self.episode != self.b[0].episode:
            title += f" of A and {self.b[0].episode} of B"
        if self.is_empty:
            return "\n  ".join([f"{title}: there is nothing to compare.", *self.notes])
        if self.ok:
            where = " where they overlap, from {:g} s to {:g} s".format(*self.overlap) if self.overlap else ""
            bodies = f"{self.bodies:,} {'body' if self.bodies == 1 else 'bodies'}"
            return "\n  ".join([f"{title}: equal{where} ({bodies}, {count(self.frames, 'frame')}).", *self.notes])
        failed = {each.quantity for each in self.differences}
        largest = [each for each in self.largest if each.quantity in failed]
        lines = [f"{title} differs.", "First:", *map(_line, self.differences), *contact_lines(self.contacts)]
        return "\n  ".join([*lines, *(["Largest:"] if largest else []), *map(_line, largest), *self.notes])


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """The outcome of `diff`. It is true if something was compared and the two are equal. It prints as a report.

    Attributes:
        tolerance: None for the default.
        episodes: The pairs that were compared, in A's order.
        only_in_a: The takes of A that have no partner in B. Each is a difference. Blank takes are left out.
        only_in_b: The takes of B that have none in A.
        unpaired: Set if either side has episodes or environments without a partner.
        warnings: What is wrong with either recording.
    """

    tolerance: float | Tolerance | None
    episodes: Sequence[EpisodeComparison]
    only_in_a: Sequence[TakeId] = ()
    only_in_b: Sequence[TakeId] = ()
    unpaired: Difference | None = None
    warnings: Sequence[str] = ()

    @property
    def ok(self) -> bool:
        return bool(self.episodes) and self.unpaired is None and self.first is None

    @property
    def first(self) -> EpisodeComparison | None:
        """The first episode that differs. An empty pair counts only if every pair is empty."""
        return next(iter(failures(self.episodes)), None)

    def as_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        return {
            "ok": self.ok,
            "tolerance": as_json(self.tolerance),
            "warnings": list(self.warnings),
            "unpaired": self.unpaired and self.unpaired.as_dict(),
            "only_in_a": _as_dicts(self.only_in_a),
            "only_in_b": _as_dicts(self.only_in_b),
            "episodes": [episode.as_dict() for episode in self.episodes],
        }

    def __bool__(self) -> bool:
        return self.ok

    def _repr_html_(self) -> str:
        passed = "Equal where they overlap" if any(each.overlap for each in self.episodes) else "Equal"
        failed = "Different" if self.unpaired or (self.first and self.first.differences) else "Nothing to compare"
        parts = rich_output.report(self), *map(rich_output.note, self.warnings)
        return rich_output.card(passed if self.ok else failed, "", *parts, verdict=self.ok)

    def __str__(self) -> str:
        if not self.episodes and not self.unpaired:
            return "There is nothing to compare: neither side has an episode."
        match = "equal where they overlap" if any(each.overlap for each in self.episodes) else "equal"
        lines = report(self.episodes, "" if self.unpaired else match)
        lines += [f"Different {self.unpaired}."] if self.unpaired else []
        alone = {"A": self.only_in_a, "B": self.only_in_b}
        return "\n".join([*lines, *(f"  Only in {side}: {listing(ids)}." for side, ids in alone.items() if ids)])


def _as_dicts(ids: Sequence[TakeId]) -> list[dict[str, Any]]:
    return [each._asdict() for each in ids]


def _line(difference: Difference) -> str:
    return f"  {difference}" + (f", at {difference.where}" if difference.where else "")


class Tally:
    """Keeps the first and the largest difference in each quantity. The default tolerance allows for float32 rounding.

    Attributes:
        first: By quantity, the earliest that is beyond the tolerance.
        largest: By quantity, the largest, even if it is within the tolerance.
        compared: Whether any value has been compared at all.
    """

    def __init__(self, tolerance: Tolerance) -> None:
        self.tolerance = tolerance
        self.first: dict[str, Difference] = {}
        self.largest: dict[str, Difference] = {}
        self.notes: list[str] = []
        self.compared = False

    def add(self, difference: Difference) -> None:
        """Record a difference that is beyond any tolerance."""
        known = self.first.setdefault(difference.quantity, difference)
        if (difference.time or 0, -(difference.size or 0)) < (known.time or 0, -(known.size or 0)):
            self.first[difference.quantity] = difference

    def measure(
        self,
        sizes: np.ndarray,
        magnitudes: np.ndarray | float,
        describe: Callable[[int, int, float], Difference],
        kinds: Sequence[Kind] = ("default",),
    ) -> None:
        """Take in (samples, things) sizes, of values as large as `magnitudes`. `describe` gets row, column and size.

        `kinds` says which tolerance holds for each thing, or for all.
        """
        self.compared |= bool(sizes.size)
        if not sizes.size or not (sizes := np.nan_to_num(sizes, nan=np.inf, posinf=np.inf)).any():
            return
        row, column = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
        self._keep_largest(describe(row, column, float(sizes[row, column])))
        allowed = np.array([self.tolerance.of(kind) for kind in kinds], float)  # None becomes NaN.
        rounding = _FLOAT32_ROUNDING * np.nan_to_num(magnitudes, posinf=0)
        beyond = sizes > np.where(np.isnan(allowed), DEFAULT_TOLERANCE + rounding, allowed)
        if beyond.any():
            row = int(beyond.any(axis=1).argmax())
            column = int(np.where(beyond[row], sizes[row], 0).argmax())
            self.add(describe(row, column, float(sizes[row, column])))

    def _keep_largest(self, difference: Difference) -> None:
        known = self.largest.setdefault(difference.quantity, difference)
        if (difference.size or 0) > (known.size or 0):
            self.largest[difference.quantity] = difference


def gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How far apart values are. NaN on both sides is no difference."""
    if a.dtype.kind in "iu" and b.dtype.kind in "iu" and max(a.itemsize, b.itemsize) == 8:
        # A float cannot tell large neighbours apart, such as seeds or nanoseconds, but it can each of their halves.
        (a_high, a_low), (b_high, b_low) = (np.divmod(each.astype(f"{each.dtype.kind}8"), 1 << 32) for each in (a, b))
        return np.abs((a_high.astype(np.float64) - b_high) * (1 << 32) + (a_low.astype(np.float64) - b_low))
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    with np.errstate(invalid="ignore"):
        return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
