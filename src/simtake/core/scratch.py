"""Temporary folders for files that are handed out by their paths."""

import os
import shutil
import tempfile
import weakref
from pathlib import Path


def scratch_folder(owner: object = os) -> Path:
    """A new folder that lasts as long as `owner`, or by default as long as the process. A fork never removes it."""
    folder = tempfile.mkdtemp(prefix="simtake-")
    weakref.finalize(owner, _remove, folder, os.getpid())
    return Path(folder)


def _remove(folder: str, maker: int) -> None:
    if os.getpid() == maker:
        shutil.rmtree(folder, ignore_errors=True)
