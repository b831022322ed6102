"""Convex parts for `collision: concave`, kept in the user's cache folder between runs."""

import contextlib
import hashlib
import os
import zipfile
from importlib import metadata
from pathlib import Path

import numpy as np

from simtake.core.errors import InputError, SimtakeError
from simtake.core.files import atomic
from simtake.physics.decomposition import convex_parts


def coacd_version() -> str:
    """The version of CoACD.

    Raises:
        InputError: It is not installed.
    """
    try:
        import coacd  # noqa: F401
    except ImportError:
        raise InputError('`collision: concave` needs CoACD. Install it with: pip install ".[concave]"') from None
    return metadata.version("coacd")


def cached_parts(points: np.ndarray, faces: np.ndarray) -> list[np.ndarray]:
    """The vertices of each convex part. A cache that is damaged or cannot be written only costs time."""
    name = hashlib.sha256(coacd_version().encode() + points.tobytes() + faces.tobytes()).hexdigest()
    path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "simtake" / "concave-1" / f"{name}.npz"
    with contextlib.suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), path.open("rb") as file:
        return list(np.load(file).values())
    parts = convex_parts(points, faces)
    with contextlib.suppress(OSError, SimtakeError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as partial, partial.open("wb") as out:
            np.savez(out, *parts)
    return parts
