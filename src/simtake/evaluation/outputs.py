"""The files that a run writes as its episodes finish."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path
from typing import Any

from simtake.core.errors import StateError
from simtake.core.files import once_free, replacing, writing
from simtake.core.locks import try_lock
from simtake.evaluation.report.footprints import Footprint
from simtake.evaluation.results import Row
from simtake.evaluation.rollout import EpisodeResult
from simtake.store.folders import ASSETS
from simtake.store.json_types import Count, Finite, Text, parse

TAKES = "takes"

SCENE_LOG = "unfinished.jsonl"

_LINE: Any = tuple[Text, Count, Count, list[tuple[Text, Text, list[list[tuple[Finite, Finite]]]]]]

EpisodeKey = tuple[str, int, int]
"""The run's name, the rebuild and the episode's index."""


def rows_file(root: Path, run: str, rebuild: int) -> Path:
    return root / run / f"episode_results_rebuild{rebuild}.jsonl"


def recording_name(run: str, row: Row) -> str:
    """Where an episode's recording is kept, from the evaluation's folder."""
    return f"{run}/{TAKES}/rebuild{row['rebuild']}_episode{row['episode_index']:06d}"


class RunFolder:
    """Writes a run's episodes. A row follows its recording, in one write, so a kill loses no finished episode."""

    def __init__(self, root: Path, name: str) -> None:
        self._root, self._name = root, name
        self._assets: dict[bytes, Path] = {}

    def begin(self, rebuild: int) -> None:
        """Make a rebuild's file of rows."""
        with writing(file := rows_file(self._root, self._name, rebuild)):
            file.parent.mkdir(exist_ok=True)
            file.touch()

    def add(self, episode: EpisodeResult) -> Row:
        """Store an episode, and return its row, which now says where the recording is."""
        row = dict(episode.row)
        if episode.files:
            row["recording"] = recording_name(self._name, row)
            self._store(self._root / row["recording"], episode.files)
        with writing(file := rows_file(self._root, self._name, row["rebuild"])), file.open("ab", buffering=0) as rows:
            rows.write(json.dumps(row).encode() + b"\n")
        return row

    def _store(self, folder: Path, files: Mapping[str, bytes]) -> None:
        """Write a recording, with hard links to the model and meshes that earlier recordings have too."""
        digests = {name: hashlib.sha256(files[name]).digest() for name in files if name.startswith(f"{ASSETS}/")}
        with replacing(folder) as change:
            change.move(partial := change.scratch(folder), folder)
            for name, content in files.items():
                (file := partial / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    file.hardlink_to(self._assets[digests[name]])
                except (KeyError, OSError):
                    file.write_bytes(content)
        self._assets |= {digest: folder / name for name, digest in digests.items()}


def key_of(run: str, row: Row) -> EpisodeKey:
    return run, row["rebuild"], row["episode_index"]


class SceneLog:
    """`unfinished.jsonl`: a line for each episode, with its key and the footprints that the report draws.

    The file is in an evaluation's folder from the start until the report is written, and is locked by its process.
    """

    def __init__(self, path: Path, file: FileIO) -> None:
        self._path, self._file = path, file

    def add(self, key: EpisodeKey, footprints: tuple[Footprint, ...]) -> None:
        with writing(self._path):
            self._file.write(json.dumps([*key, footprints]).encode() + b"\n")

    def read(self) -> dict[EpisodeKey, tuple[Footprint, ...]]:
        """A line that cannot be read is passed over: it costs only an image."""
        self._file.seek(0)
        scenes = {}
        for text in self._file.readall().splitlines():
            with suppress(ValueError, RecursionError):
                line = parse(_LINE, json.loads(text), "line")
                scenes[line[:3]] = tuple(
                    Footprint(key, kind, tuple(map(tuple, polygons)))
                    for key, kind, polygons in line[3]
                    if polygons and all(polygons)
                )
        return scenes

    def remove(self) -> None:
        """Say that the report is written."""
        self._file.close()  # Windows cannot remove a file that is open.
        with writing(self._path):
            once_free(lambda: self._path.unlink(missing_ok=True))


@contextmanager
def locked_scene_log(folder: Path) -> Iterator[SceneLog]:
    """Open or make a folder's log.

    Raises:
        StateError: Another process has it.
    """
    with writing(path := folder / SCENE_LOG):
        file = FileIO(path, "a+")
    with file:
        if not try_lock(file):
            raise StateError(f"The evaluation in {folder} is still running.")
        yield SceneLog(path, file)
