"""Where a dataset keeps its files, and how it takes the place of another."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from simtake.core.errors import OutputExistsError
from simtake.core.files import Replacement, replacing, settle, writing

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


class FileNumbering:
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
    settle(folder)
    with writing(folder):
        if not folder.exists() or (folder.is_dir() and (not any(folder.iterdir()) or _is_dataset(folder))):
            return
    raise OutputExistsError(f"{folder} exists and is not a LeRobot dataset, so it is kept. Choose another name.")


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a new folder beside `folder`, whose parts take the place of that one's if all goes well.

    What else the old one holds, such as a dataset card or a `.git`, stays.
    """
    with replacing(folder) as change:
        yield (new := change.scratch(folder))
        place(change, new, folder)


def place(change: Replacement, new: Path, folder: Path) -> None:
    """Put the dataset `new` at `folder`. Its `meta` is last: without that, nothing takes it for a dataset."""
    check_replaceable(folder)
    if not folder.exists():
        change.move(new, folder)
        return
    for part in reversed(_PARTS):
        if (new / part).exists():
            change.move(new / part, folder / part)
        else:
            change.remove(folder / part)


def _is_dataset(folder: Path) -> bool:
    try:
        info = json.loads((folder / INFO).read_bytes())
    except (OSError, ValueError):
        return False
    return isinstance(info, dict) and {"codebase_version", "features"} <= info.keys()
