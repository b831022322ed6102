"""Temporary folders that last as long as anything needs them."""

import shutil
import tempfile
import weakref
from pathlib import Path


class Scratch:
    """A folder that is removed when nobody holds this any more."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="simtake-cell-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)
