"""`align`: moving B's clock to where its motion fits A's."""

from collections.abc import Iterator

import numpy as np

from simtake.core.lazy import Array, blocks, row_bytes
from simtake.formats.quantities import signals_of
from simtake.replay.comparing.joints import JointPairs
from simtake.replay.comparing.lags import STILL, Curve, CurvePair, common_offset
from simtake.replay.comparing.motion import BodyPairs
from simtake.replay.comparing.pairing import Pair
from simtake.replay.comparing.results import Alignment
from simtake.replay.comparing.selection import Patterns, Selection
from simtake.replay.comparing.sides import ALWAYS, Side

_COLUMNS_AT_ONCE = 48
_WIDEST_CHANNEL = 400


def aligned(pair: Pair, only: Patterns) -> tuple[Pair, Alignment]:
    """The pair on a common clock, confined to its overlap. The chosen joints decide; else bodies; else channels."""
    a, b = pair.a, pair.b
    selection = Selection(only, (a, b))
    for curves in (JointPairs(a, b, selection).curves(), _bodies(a, b, selection), _channels(a, b, selection)):
        if (fit := common_offset(curves)) is not STILL:
            break
    offset = fit.offset or 0.0
    b, (first, last) = b.shifted(offset), pair.span or ALWAYS
    span = float(max(first, a.times[0], b.times[0])), float(min(last, a.times[-1], b.times[-1]))
    stamps = None if fit.offset is None else round(b.take.start_time + b.start - a.take.start_time - a.start, 9)
    return pair._replace(b=b, span=span), Alignment(offset=fit.offset, clock_offset=stamps, problem=fit.problem)


def _bodies(a: Side, b: Side, selection: Selection) -> Iterator[CurvePair]:
    """Their coordinates, and the squares of their quaternions' parts, which do not depend on the sign."""
    columns = np.array(list(BodyPairs(a, b, selection).columns().values()), int).reshape(-1, 2).T
    for name, width, power in (("positions", 3, 1), ("wxyzs", 4, 2)):
        picks = [(width * each[:, None] + np.arange(width)).ravel() for each in columns]
        tables = [getattr(side.take, name) for side in (a, b)]
        for ours, theirs in _curves([a.times, b.times], tables, picks):
            yield Curve(ours.times, ours.values**power), Curve(theirs.times, theirs.values**power)


def _channels(a: Side, b: Side, selection: Selection) -> Iterator[CurvePair]:
    """And MuJoCo's controls."""
    others = {each.key: each.series for each in signals_of(b.take)}
    for signal in (each for each in signals_of(a.take) if each.key in others and selection.has(each.kind, each.name)):
        ours, theirs = signal.series, others[signal.key]
        tables = [each.values for each in (ours, theirs) if isinstance(each.values, Array)]
        if len(tables) == 2 and tables[0].shape[1:] == tables[1].shape[1:] and len(ours) and len(theirs):
            width = int(np.prod(tables[0].shape[1:]))
            if width <= _WIDEST_CHANNEL and all(each.dtype.kind in "biuf" for each in tables):
                yield from _curves([ours.times - a.start, theirs.times - b.start], tables, [np.arange(width)] * 2)


def _curves(clocks: list[np.ndarray], tables: list[Array], picks: list[np.ndarray]) -> Iterator[CurvePair]:
    """Some columns of each side's flattened table, read a few at a time."""

    def read(table: Array, columns: np.ndarray) -> np.ndarray:
        parts = (np.asarray(table[rows]) for rows in blocks(len(table), row_bytes(table)))
        return np.concatenate([part.reshape(len(part), -1)[:, columns] for part in parts], dtype=float)

    for start in range(0, len(picks[0]), _COLUMNS_AT_ONCE):
        ours, theirs = (read(table, pick[start:][:_COLUMNS_AT_ONCE]) for table, pick in zip(tables, picks, strict=True))
        for x, y in zip(ours.T, theirs.T, strict=True):
            yield Curve(clocks[0], x), Curve(clocks[1], y)
