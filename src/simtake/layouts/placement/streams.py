"""Random numbers that are a function of their labels, so that no draw depends on any other."""

import numpy as np

_GOLDEN = 0x9E3779B97F4A7C15
_WORD = 2**64


def branch(keys: np.ndarray, *labels: int | np.ndarray) -> np.ndarray:
    """The 64-bit keys of the streams that `labels` name within the streams `keys`. This is SplitMix64."""
    for label in labels:
        if isinstance(label, int):
            keys = keys + np.uint64((label + 1) * _GOLDEN % _WORD)
        else:
            keys = keys + (label.astype(np.uint64) + np.uint64(1)) * np.uint64(_GOLDEN)
        keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        keys = keys ^ (keys >> np.uint64(31))
    return keys


def streams(seed: int, numbers: np.ndarray) -> np.ndarray:
    """The key of each numbered stream of a seed."""
    return branch(np.zeros(1, np.uint64), int(seed), numbers)


def uniform(keys: np.ndarray, count: int) -> np.ndarray:
    """(count, N): the first numbers in [0, 1) of each stream."""
    return (branch(keys, np.arange(count)[:, None]) >> np.uint64(11)) * 2.0**-53
