"""What `diff` returns, and the tally of differences that it is made from."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import numpy as np

from simtake.core import rich_output
from simtake.core.errors import count, listing
from simtake.replay.comparing.lags import seconds
from simtake.replay.findings import Difference, contact_lines, failures, report
from simtake.replay.tolerance import Kind, Tolerance, as_json

DEFAULT_TOLERANCE = 1e-5
_MOST_JOINTS = 60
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
class JointError:
    """How far one joint of B is from A's, at the frames that were compared.

    Attributes:
        partner: Its name in B.
        unit: `rad` or `m`; empty if neither side says.
        rms: The root of the mean squared error.
        offset: The mean of B minus A, once the lag is taken out.
        lag: How many seconds later B moves than A, counted from each one's first frame, even with `align`. None if
            the motion does not tell; and for two recordings whose joints are equal, where it is not looked for.
    """

    name: str
    partner: str
    unit: str
    rms: float
    largest: float
    offset: float
    lag: float | None

    def cells(self) -> list[str]:
        """Its row of the report: the name, the RMS, the largest error, the offset and the lag."""
        name = f"{self.name} ({self.unit})" if self.unit else self.name
        sizes = [f"{self.rms:.3g}", f"{self.largest:.3g}", f"{self.offset:+.3g}" if self.offset else "0"]
        return [name, *sizes, "-" if self.lag is None else seconds(self.lag)]


@dataclass(frozen=True, kw_only=True)
class Alignment:
    """What `align` found. It prints as a sentence.

    Attributes:
        offset: How many seconds later B does what A does, counted from each one's first frame. None if nothing tells,
            and B was not moved. For a motion that repeats, the smallest of those that fit.
        clock_offset: The same between the time stamps that the two were recorded with.
        problem: Why the motion does not settle the offset. Empty if it does.
    """

    offset: float | None
    clock_offset: float | None
    problem: str

    def __str__(self) -> str:
        if self.offset is None or self.problem:
            used = "They are compared from their first frames" if self.offset is None else "The smallest is used"
            return f"The time offset cannot be settled: {self.problem}. {used}."
        found = f"Aligned: B is {_late(self.offset)} A"
        if self.clock_offset is None or abs(self.clock_offset - self.offset) < 5e-5:
            return f"{found}."
        return f"{found} from their first frames, and {_late(self.clock_offset)} A by their time stamps."


def _late(offset: float) -> str:
    return f"{seconds(abs(offset))} {'ahead of' if offset < 0 else 'behind'}"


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
        overlap: With `align`, or for a branch from `restore` and its parent, the span of A's clock that was compared.
        joints: The error of each joint that was compared.
        alignment: The time offset, with `align`.
        only: The names and patterns that chose what was compared. None for everything.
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
    joints: Sequence[JointError] = ()
    alignment: Alignment | None = None
    only: Sequence[str] | None = None
    is_empty: bool = False

    @property
    def ok(self) -> bool:
        return not (self.differences or self.is_empty)

    @property
    def difference(self) -> Difference | None:
        """The first divergence."""
        return self.differences[0] if self.differences else None

    def joint_table(self) -> list[list[str]]:
        """The report's table, with its header. There is none if all joints are equal and no lag was looked for."""
        differs = any(each.quantity == "position of joint" for each in self.differences)
        if not (differs or any(each.lag is not None and each.largest > DEFAULT_TOLERANCE for each in self.joints)):
            return []
        worst = {each.name for each in sorted(self.joints, key=lambda each: -each.rms)[:_MOST_JOINTS]}
        rows = [each.cells() for each in self.joints if each.name in worst]
        return [["Joint", "RMS", "Largest", "Offset", "Lag"], *rows] if rows else []

    def as_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        lists = {name: [each.as_dict() for each in getattr(self, name)] for name in ("differences", "largest")}
        lists["joints"] = [asdict(each) for each in self.joints]
        return (
            vars(self)
            | {
                "alignment": self.alignment and asdict(self.alignment),
                "ok": self.ok,
                "a": _as_dicts(self.a),
                "b": _as_dicts(self.b),
            }
            | lists
        )

    def __str__(self) -> str:
        whole = "The whole recording" if self.env is None else f"Environment {self.env}"
        title = whole if self.episode is None else f"Episode {self.episode}"
        if self.episode is not None and self.a[0].episode == self.episode != self.b[0].episode:
            title += f" of A and {self.b[0].episode} of B"
        scope, lines = scope_of(self.only), [str(self.alignment)] if self.alignment else []
        if self.is_empty:
            return "\n  ".join([f"{title}: there is nothing to compare{scope}.", *self.notes])
        if self.ok:
            where = " where they overlap, from {:g} s to {:g} s".format(*self.overlap) if self.overlap else ""
            is_of_joints = self.joints and not self.bodies
            things = (
                count(len(self.joints), "joint")
                if is_of_joints
                else f"{self.bodies:,} {'body' if self.bodies == 1 else 'bodies'}"
            )
            verdict = f"{title}: equal{where}{scope} ({things}, {count(self.frames, 'frame')})."
        else:
            failed = {each.quantity for each in self.differences}
            largest = [each for each in self.largest if each.quantity in failed]
            verdict = f"{title} differs{scope}."
            lines += ["First:", *map(_line, self.differences), *contact_lines(self.contacts)]
            lines += ["Largest:", *map(_line, largest)] if largest else []
        if table := self.joint_table():
            hidden = len(self.joints) + 1 - len(table)
            lines += _columns(table) + [f"and {hidden:,} with a smaller RMS; --json lists them all"] * bool(hidden)
        return "\n  ".join([verdict, *lines, *self.notes])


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
        only: The names and patterns that chose what was compared. None for everything.
    """

    tolerance: float | Tolerance | None
    episodes: Sequence[EpisodeComparison]
    only_in_a: Sequence[TakeId] = ()
    only_in_b: Sequence[TakeId] = ()
    unpaired: Difference | None = None
    warnings: Sequence[str] = ()
    only: Sequence[str] | None = None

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
            "only": self.only and list(self.only),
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
        return rich_output.card((passed if self.ok else failed) + scope_of(self.only), "", *parts, verdict=self.ok)

    def __str__(self) -> str:
        if not self.episodes and not self.unpaired:
            return "There is nothing to compare: neither side has an episode."
        match = "equal where they overlap" if any(each.overlap for each in self.episodes) else "equal"
        lines = report(self.episodes, "" if self.unpaired else match + scope_of(self.only))
        lines += [f"Different {self.unpaired}."] if self.unpaired else []
        alone = {"A": self.only_in_a, "B": self.only_in_b}
        return "\n".join([*lines, *(f"  Only in {side}: {listing(ids)}." for side, ids in alone.items() if ids)])


def scope_of(only: Sequence[str] | None) -> str:
    """What a verdict covers, to follow it: ", comparing only elbow, wrist*"."""
    return f", comparing only {listing(only)}" if only else ""


def _columns(table: Sequence[Sequence[str]]) -> list[str]:
    """The first column is set to the left, and the others to the right."""
    first, *widths = (max(map(len, column)) for column in zip(*table, strict=True))
    return ["  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in table]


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
