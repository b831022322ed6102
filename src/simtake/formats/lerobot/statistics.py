"""The statistics that LeRobot normalises with, by its definitions."""

from collections.abc import Mapping

import numpy as np

Statistics = dict[str, np.ndarray]

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
_LEVELS = np.arange(256) / 255


def of_column(values: np.ndarray) -> Statistics:
    """Of one episode's (N,) or (N, D) values. A quantile is the least value with that share at or below it."""
    rows = values.reshape(len(values), -1)
    exact = rows.astype(np.float64)
    ranks = np.ceil(np.array(list(QUANTILES.values())) * len(rows)).astype(int) - 1
    moments = {"mean": exact.mean(axis=0), "std": exact.std(axis=0), "count": np.array([len(rows)])}
    bounds = exact if rows.dtype.kind == "f" else rows
    quantiles = dict(zip(QUANTILES, np.sort(exact, axis=0)[ranks], strict=True))
    return {"min": bounds.min(axis=0), "max": bounds.max(axis=0), **moments, **quantiles}


class Colours:
    """Counts the levels of red, green and blue in the pictures and pixels of an episode that LeRobot would sample."""

    def __init__(self, frames: int) -> None:
        count = max(min(frames, 100), min(int(frames**0.75), 10_000))
        self._sampled = set(np.linspace(0, frames - 1, count).round().astype(int).tolist())
        self._counts = np.zeros((3, 256), np.int64)

    def add(self, frame: int, rgb: np.ndarray) -> None:
        """Offer the episode's picture of that number."""
        if frame in self._sampled:
            side = max(rgb.shape[:2])
            stride = 1 if side < 300 else side // 150
            self._counts += [np.bincount(rgb[::stride, ::stride, each].ravel(), minlength=256) for each in range(3)]

    def statistics(self) -> Statistics:
        """Each is (3, 1, 1), from 0 to 1."""
        running = self._counts.cumsum(axis=1)
        total = running[0, -1]
        mean = self._counts @ _LEVELS / total
        spread = np.sqrt((self._counts * (_LEVELS - mean[:, None]) ** 2).sum(axis=1) / total)

        def level(rank: float) -> np.ndarray:
            return _LEVELS[(running < rank).sum(axis=1)]

        found = {"min": level(1), "max": level(total), "mean": mean, "std": spread}
        found |= {name: level(share * total) for name, share in QUANTILES.items()}
        return {name: each.reshape(3, 1, 1) for name, each in found.items()} | {"count": np.array([len(self._sampled)])}


def combined(first: Mapping[str, np.ndarray], second: Mapping[str, np.ndarray]) -> Statistics:
    """Of two sets of frames together. As in LeRobot, a quantile is only the weighted mean of theirs."""
    count = first["count"] + second["count"]
    share = float(second["count"][0] / count[0])
    means = {name: first[name] + share * (second[name] - first[name]) for name in ("mean", *QUANTILES)}
    within = (1 - share) * first["std"] ** 2 + share * second["std"] ** 2
    between = share * (1 - share) * (second["mean"] - first["mean"]) ** 2
    bounds = {"min": np.minimum(first["min"], second["min"]), "max": np.maximum(first["max"], second["max"])}
    return {**bounds, **means, "std": np.sqrt(within + between), "count": count}
