"""Checks of what callers hand in: prim paths, poses, rates and selections of environments."""

import math
import re
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from simtake.core.errors import InputError, listing

UNIT_TOLERANCE = 1e-2
"""How far a quaternion's length may be from 1: half precision and three typed decimals pass, a wrong array does not."""

_ONES = np.ones(4, np.float32)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")

_PRIM_PATH = re.compile(r"(/[^/]+)+")


def checked_paths(paths: Iterable[Any]) -> tuple[str, ...]:
    """Distinct, absolute paths. A bare name such as `cube` stands for `/World/cube`."""
    if isinstance(paths, str) or not isinstance(paths, Iterable):
        raise InputError(f"paths must be a list with one prim path per body, not {paths!r}.")
    absolute = tuple(path if path.startswith("/") else f"/World/{path}" for path in map(str, paths))
    if malformed := [path for path in absolute if not _PRIM_PATH.fullmatch(path)]:
        raise InputError(f"Not a prim path: {listing(map(repr, malformed))}. A path looks like '/World/cube'.")
    if len(set(absolute)) < len(absolute):
        repeated = [path for path, count in Counter(absolute).items() if count > 1]
        raise InputError(f"Each body needs its own path, but these are repeated: {listing(repeated)}.")
    return absolute


def checked_rate(fps: Any) -> float:
    """A positive, finite number of frames a second."""
    if not isinstance(fps, int | float | np.integer | np.floating) or not 0 < fps < math.inf:
        raise InputError(f"fps must be a positive number of frames a second, not {fps!r}.")
    return float(fps)


def check_whole(value: object, name: str, least: int) -> None:
    """Refuse all but a whole number from `least` up."""
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")


def one_order(wxyzs: Any, xyzws: Any) -> tuple[str, Any]:
    """The name and value of whichever quaternion argument was given."""
    if (wxyzs is None) == (xyzws is None):
        raise InputError(
            "Give the orientations once, under the name of their order: wxyzs= when the real part comes first "
            "(MuJoCo, USD, Isaac Lab 2) or xyzws= when it comes last (Warp, PyBullet, SciPy, Isaac Lab 3)."
        )
    return ("wxyzs", wxyzs) if xyzws is None else ("xyzws", xyzws)


def numbers(value: Any, name: str) -> np.ndarray:
    """An array of real numbers, without a copy where it is one already."""
    try:
        array = np.asarray(value)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers: {error}") from None
    if array.dtype.kind not in "fiub":
        raise InputError(f"{name} must be an array of numbers, not {type(value).__name__} of {array.dtype}.")
    return array


def check_shape(actual: tuple[int, ...], expected: tuple[int, ...], name: str, axes: str) -> None:
    """Refuse another shape; `axes` says what the axes mean."""
    if tuple(actual) != expected:
        raise InputError(f"{name} must have shape {expected} ({axes}), not {tuple(actual)}.")


def check_poses(positions: np.ndarray, quaternions: np.ndarray, place: Callable[..., str]) -> None:
    """Refuse NaN, infinity and quaternions that are not of unit length. `place(*index)` names a pose."""
    if not positions.size:
        return
    # This runs on every capture, where each NumPy call counts. argmin finds a NaN too, and sooner than min does.
    squares = (quaternions * quaternions) @ _ONES
    shortest, longest = (1 - UNIT_TOLERANCE) ** 2, (1 + UNIT_TOLERANCE) ** 2
    unit = squares.item(squares.argmin()) >= shortest and squares.item(squares.argmax()) <= longest
    if unit and math.isfinite(positions.item(positions.argmin()) - positions.item(positions.argmax())):
        return
    for name, values in (("position", positions), ("orientation", quaternions)):
        broken = ~np.isfinite(values).all(axis=-1)
        if broken.any():
            index = tuple(np.argwhere(broken)[0])
            raise InputError(
                f"The {name} of {place(*index)} is not finite (NaN or infinity): {values[index].tolist()}. "
                "The simulation may have diverged."
            )
    index = tuple(np.argwhere((squares < shortest) | (squares > longest))[0])
    raise InputError(
        f"The orientation of {place(*index)} is not a unit quaternion: {np.round(quaternions[index], 4).tolist()} "
        f"has length {math.sqrt(squares[index]):.4g}. Check that the array holds quaternions, and normalise them."
    )


def is_mask(values: np.ndarray, total: int) -> bool:
    """Whether `values` has a 0 or a 1, of any type, for each of `total` environments. It may be a column."""
    if values.shape not in ((total,), (total, 1)):
        return False
    return values.dtype == bool or bool(((values == 0) | (values == 1)).all())


def is_every_number(values: np.ndarray, total: int) -> bool:
    """Whether signed integers list every one of one or two environments, as `[0, 1]` does, and so resemble a mask."""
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


def is_storable(text: str) -> bool:
    """Whether HDF5, OpenUSD and MuJoCo can hold a text: it has no NUL, and no bytes that were never decoded."""
    return not _UNSTORABLE.search(text)
