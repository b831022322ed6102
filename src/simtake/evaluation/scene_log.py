"""`unfinished.jsonl`: each episode's scene from above, which the report needs and the rows do not hold.

The file is in an evaluation's folder from its start until its report is written, and is locked while its process lives.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from pathlib import Path

from simtake.core.errors import StateError
from simtake.core.files import once_free, writing
from simtake.core.forms import COUNT, FINITE, TEXT, fault_in
from simtake.core.locks import try_lock
from simtake.evaluation.report.outlines import Outline
from simtake.evaluation.results import Row

SCENE_LOG = "unfinished.jsonl"

_LINE = (TEXT, COUNT, COUNT, [(TEXT, TEXT, [[(FINITE, FINITE)]])])

EpisodeKey = tuple[str, int, int]
"""The run's name, the rebuild and the episode's index."""


def key_of(run: str, row: Row) -> EpisodeKey:
    return run, row["rebuild"], row["episode_index"]


class SceneLog:
    """The open file. Each line is an episode's key followed by its outlines."""

    def __init__(self, path: Path, file: FileIO) -> None:
        self._path, self._file = path, file

    def add(self, key: EpisodeKey, outlines: tuple[Outline, ...]) -> None:
        with writing(self._path):
            self._file.write(json.dumps([*key, outlines]).encode() + b"\n")

    def read(self) -> dict[EpisodeKey, tuple[Outline, ...]]:
        """A line that cannot be read is passed over: it costs only a picture."""
        self._file.seek(0)
        scenes = {}
        for text in self._file.readall().splitlines():
            with suppress(ValueError, RecursionError):
                if not fault_in(line := json.loads(text), _LINE, "line"):
                    scenes[tuple(line[:3])] = tuple(
                        Outline(key, kind, tuple(tuple(map(tuple, polygon)) for polygon in polygons))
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
