"""Exports that the page asks for: kept under the output folder, or held until they are downloaded."""

import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

from simtake.core.errors import InputError, MissingFileError, listing
from simtake.core.files import numbered_names
from simtake.core.take import Take
from simtake.formats.export import export

FORMATS = ("html", "usdz", "usdc", "usda", "hdf5")
_FOLDER = "exports"


class PageExporter:
    """The page chooses a format and a range, and never a path."""

    def __init__(self, out: Path | None) -> None:
        self.out, self.folder = out, out and out / _FOLDER
        self._held: tempfile.TemporaryDirectory[str] | None = None
        self._download: Path | None = None
        self._lock = Lock()

    def save(self, takes: Take | Sequence[Take], name: str, request: dict[str, Any]) -> dict[str, Any]:
        format, start, end = (request.get(key) for key in ("format", "start", "end"))
        if format not in FORMATS:
            raise InputError(f"The format must be one of {listing(FORMATS)}, not {format!r}.")
        if not all(isinstance(bound, int | float | None) for bound in (start, end)):
            raise InputError(f"The range must be in seconds, not {start!r} to {end!r}.")
        stem = re.sub(r"[^\w-]+", "_", name).strip("_")[:100]
        with self._lock:
            if request.get("keep"):
                file = self._unused(stem, format)
                return {"path": str(file), "warnings": export(takes, file, start=start, end=end)}
            self.close()
            self._held = tempfile.TemporaryDirectory(prefix="simtake-", ignore_cleanup_errors=True)
            file = Path(self._held.name, stem, f"{stem}.{format}")
            warnings = export(takes, file, start=start, end=end)
            warnings = [warning.replace(str(file.parent), stem) for warning in warnings]
            has_side_files = len(list(file.parent.iterdir())) > 1
            self._download = Path(shutil.make_archive(str(file.parent), "zip", file.parent)) if has_side_files else file
            return {"name": self._download.name, "warnings": warnings}

    def download(self) -> Path:
        """The latest export that was not kept."""
        if self._download is None:
            raise MissingFileError("There is nothing to download: export first.")
        return self._download

    def close(self) -> None:
        if self._held:
            self._held.cleanup()
        self._held = self._download = None

    def _unused(self, stem: str, format: str) -> Path:
        if (folder := self.folder) is None:
            raise InputError("The studio has no output folder. Start it with --out, or download the file.")
        stems = numbered_names(stem)
        return folder / f"{next(each for each in stems if not any(folder.glob(f'{each}.*')))}.{format}"
