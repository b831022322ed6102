"""Keeping the first and the largest of many differences."""

from collections.abc import Callable

import numpy as np

from simtake.replay.findings import Difference

DEFAULT_TOLERANCE = 1e-5
_FLOAT32_ROUNDING = 4 * float(np.finfo(np.float32).eps)


class Tally:
    """Without a tolerance, differences pass that storing a value as float32 in another format can cause.

    Attributes:
        first: By quantity, the earliest that is beyond the tolerance.
        largest: By quantity, the largest, even if it is within the tolerance.
        compared: Whether any value has been compared at all.
    """

    def __init__(self, tolerance: float | None) -> None:
        self.tolerance = tolerance
        self.first: dict[str, Difference] = {}
        self.largest: dict[str, Difference] = {}
        self.notes: list[str] = []
        self.compared = False

    def add(self, difference: Difference) -> None:
        """One that is beyond any tolerance."""
        known = self.first.setdefault(difference.quantity, difference)
        if (difference.time or 0, -(difference.size or 0)) < (known.time or 0, -(known.size or 0)):
            self.first[difference.quantity] = difference

    def measure(
        self, sizes: np.ndarray, magnitudes: np.ndarray | float, describe: Callable[[int, int, float], Difference]
    ) -> None:
        """Take in (samples, things) sizes, of values as large as `magnitudes`. `describe` gets row, column and size."""
        self.compared |= bool(sizes.size)
        if not sizes.size or not (sizes := np.nan_to_num(sizes, nan=np.inf, posinf=np.inf)).any():
            return
        row, column = map(int, np.unravel_index(sizes.argmax(), sizes.shape))
        self._keep_largest(describe(row, column, float(sizes[row, column])))
        allowed = self.tolerance
        rounding = _FLOAT32_ROUNDING * np.nan_to_num(magnitudes, posinf=0)
        beyond = sizes > (DEFAULT_TOLERANCE + rounding if allowed is None else allowed)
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
