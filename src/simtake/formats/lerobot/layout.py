"""Where a dataset keeps its files, and how it takes the place of another."""

import json
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from simtake.core.errors import OutputExistsError
from simtake.core.files import PARTIAL_PREFIX, writing

VERSION = "v3.0"
INFO, STATS, TASKS = "meta/info.json", "meta/stats.json", "meta/tasks.parquet"
_NUMBERED = "chunk-{chunk_index:03d}/file-{file_index:03d}"
DATA = f"data/{_NUMBERED}.parquet"
EPISODES = f"meta/episodes/{_NUMBERED}.parquet"
VIDEOS = f"videos/{{video_key}}/{_NUMBERED}.mp4"
MEGABYTE = 1 << 20

_PARTS = ("meta", "data", "videos", "images")


@dataclass(frozen=True)
class Limits:
    """When the next file and the next chunk begin. An episode is never split.

    Attributes:
        video_seconds: LeRobot wants a frame within 1e-4 s of its time, and compares them as float32, whose steps are
            larger than that from 1,024 s on.
    """

    data_mb: float = 100
    video_mb: float = 200
    files_per_chunk: int = 1000
    video_seconds: float = 1000


class Numbering:
    """Counts the files of one kind. `prefix` starts the names of the columns that say where an episode is."""

    def __init__(self, root: Path, pattern: str, prefix: str, limits: Limits) -> None:
        self._root, self._pattern, self._prefix, self._per_chunk = root, pattern, prefix, limits.files_per_chunk
        self._number = -1

    @property
    def path(self) -> Path:
        """The current file."""
        chunk, file = divmod(self._number, self._per_chunk)
        return self._root / self._pattern.format(chunk_index=chunk, file_index=file)

    @property
    def place(self) -> dict[str, int]:
        """Its numbers, as an episode's row has them."""
        chunk, file = divmod(self._number, self._per_chunk)
        return {f"{self._prefix}/chunk_index": chunk, f"{self._prefix}/file_index": file}

    def advance(self) -> Path:
        """Go on to the next file, and make its folder."""
        self._number += 1
        self.path.parent.mkdir(parents=True, exist_ok=True)
        return self.path


def check_replaceable(folder: Path) -> None:
    """Refuse anything but a free name, an empty folder or a dataset."""
    with writing(folder):
        if not folder.exists() or (folder.is_dir() and (not any(folder.iterdir()) or _is_dataset(folder))):
            return
    raise OutputExistsError(f"{folder} exists and is not a LeRobot dataset, so it is kept. Choose another name.")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a new folder beside `folder`, which takes its place if all goes well.

    What else the old one held, such as a dataset card or a `.git`, moves over.
    """
    new, old = (folder.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}") for _ in range(2))
    with writing(folder):
        try:
            new.mkdir(parents=True)
            yield new
            check_replaceable(folder)
            if folder.exists():
                folder.rename(old)
            new.rename(folder)
        finally:
            if old.exists() and not folder.exists():
                old.rename(folder)
            shutil.rmtree(new, ignore_errors=True)
        if old.exists():
            for other in [each for each in old.iterdir() if each.name not in _PARTS]:
                other.rename(folder / other.name)
            shutil.rmtree(old)


def _is_dataset(folder: Path) -> bool:
    try:
        info = json.loads((folder / INFO).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(info, dict) and {"codebase_version", "features"} <= info.keys()
