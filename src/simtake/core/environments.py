"""Reading an `envs` argument, which is either the environments' numbers or a mask with an entry for each."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from simtake.core.checks import numbers
from simtake.core.errors import InputError


def is_mask(values: np.ndarray, total: int) -> bool:
    """Whether `values` has a 0 or a 1, of any type, for each of `total` environments. It may be a column."""
    if values.shape not in ((total,), (total, 1)):
        return False
    return values.dtype == bool or bool(((values == 0) | (values == 1)).all())


def is_every_number(values: np.ndarray, total: int) -> bool:
    """Whether signed integers name each environment once. With one or two, such as `[0, 1]`, they look like a mask."""
    return values.dtype.kind == "i" and values.size == total <= 2 and sorted(values.flat) == list(range(total))


def env_numbers(values: np.ndarray, total: int) -> np.ndarray:
    """(N,) `values` as numbers of environments, refused unless each is below `total`."""
    if values.size and (values.dtype.kind not in "iu" or values.min() < 0 or values.max() >= total):
        raise InputError(
            f"envs must be numbers from 0 to {total - 1}, or a mask of {total} 0s and 1s, not {values.tolist()}."
        )
    return values.ravel().astype(int)


def wanted_envs(envs: Iterable[Any], recorded: Iterable[int | None]) -> set[int]:
    """The numbers that `envs` chooses from a recording. A mask may be longer, since not all may have been kept."""
    if not isinstance(envs, np.ndarray):
        envs = envs.tolist() if hasattr(envs, "tolist") else list(envs)  # A tensor may be on any device.
    values = numbers(envs, "envs")
    total = max(values.size, 1 + max((env or 0 for env in recorded), default=0))
    if is_mask(values, total) and not is_every_number(values, total):
        return set(np.flatnonzero(values).tolist())
    if values.dtype == bool or (values % 1 != 0).any():
        raise InputError(f"envs must be whole numbers, or a mask of at least {total} 0s and 1s, not {values.tolist()}.")
    return set(map(int, values.flat))
