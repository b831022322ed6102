"""Arrays of torch, JAX, Warp or CuPy as NumPy arrays, without importing any of those libraries."""

import sys
from typing import Any

import numpy as np

from simtake.core.checks import numbers
from simtake.core.errors import InputError


def to_host(value: Any, name: str) -> np.ndarray:
    """A NumPy, torch, JAX, Warp or CuPy array, or plain numbers, as a NumPy array. It may share their memory."""
    if not isinstance(value, np.ndarray):
        if hasattr(value, "detach"):  # torch
            value = value.detach().cpu()
            value = (value.float() if "bfloat" in str(value.dtype) else value).numpy()
        elif hasattr(value, "numpy"):  # Warp
            value = value.numpy()
        elif hasattr(value, "__cuda_array_interface__") and hasattr(value, "get"):  # CuPy
            value = value.get()
        elif "bfloat" in str(getattr(value, "dtype", "")):  # JAX
            value = np.asarray(value, np.float32)
    return numbers(value, name)


class Selection:
    """The environments to keep, of `total`. Rows are picked on an array's own device, so only those are copied."""

    def __init__(self, total: int, envs: list[int]) -> None:
        self.total = total
        self.envs = envs
        self.rows = {env: row for row, env in enumerate(envs)}
        self._indices = None if envs == list(range(total)) else np.array(envs, np.int32)

    def to_host(self, value: Any, name: str) -> np.ndarray:
        """The selected rows of an array that has a row for each environment."""
        if not hasattr(value, "shape"):
            value = numbers(value, name)
        if tuple(value.shape[:1]) != (self.total,):
            raise InputError(
                f"{name} needs a row for each of the {self.total} environments, but has shape {tuple(value.shape)}."
            )
        if self._indices is not None:
            warp = sys.modules.get("warp")
            if warp and isinstance(value, warp.array):
                value = value[warp.array(self._indices, dtype=warp.int32, device=value.device)]
            else:
                value = value[self._indices]
        return to_host(value, name)
