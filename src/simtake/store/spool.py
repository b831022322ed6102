"""The spool: where the processes of `simtake run` write until it finishes their recording.

It has a folder for each scene, with the stage, the model, and a journal for each data that is stepped at one time.
"""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from io import FileIO
from pathlib import Path
from typing import IO, NamedTuple

from simtake.core.errors import InputError, StateError
from simtake.core.files import writing
from simtake.core.locks import is_locked, lock
from simtake.store.journal.records import FILE_HEAD, RECORD_HEAD, Kind, Scanner, record

VERSION = 1
VARIABLE = "SIMTAKE_RUN"
"""The environment variable that tells a program's processes where the spool is."""

SPOOL = "episodes.spool"
SETTINGS = "run.json"
"""Locked by `simtake run` while it lives."""
HEAD = "head"
"""In a scene's folder, a journal without episodes. The scene is whole once this is there."""
NOTES = "notes.json"
STEPS_SUFFIX = ".steps"
TALLY_SUFFIX = ".tally"

_TALLY_BYTES = 512
_CHUNK_BYTES = 4 << 20


class Settings(NamedTuple):
    fps: float
    every: int


def create(folder: Path, settings: Settings) -> FileIO:
    """Make a spool. It counts as being recorded until the file that this returns is closed."""
    with writing(folder):
        folder.mkdir()
        lock(file := FileIO(folder / SETTINGS, "x"))
        file.write(json.dumps({"version": VERSION, **settings._asdict()}).encode())
    return file


def read_settings(folder: Path) -> Settings:
    try:
        document = json.loads((folder / SETTINGS).read_bytes())
        version, settings = document["version"], Settings(document["fps"], document["every"])
    except FileNotFoundError:
        raise StateError(f"The run that recorded into {folder.parent} has ended.") from None
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"Cannot read {folder / SETTINGS}: it is damaged.") from None
    if version != VERSION:
        raise InputError(f"{folder} is of version {version}, and this simtake knows {VERSION}. Upgrade the older one.")
    return settings


def is_running(folder: Path) -> bool:
    """Whether `simtake run`, or a process of its program, is using the spool."""
    return is_locked(folder / SETTINGS) or is_written(folder)


def is_written(folder: Path) -> bool:
    """Whether a process of the program is still recording."""
    return any(map(is_locked, folder.glob(f"*{TALLY_SUFFIX}")))


class TallyFile:
    """One process's counts of what it has passed over. Its size is fixed, so it can be written on a full disk."""

    def __init__(self, path: Path) -> None:
        self.counts = defaultdict[str, float](int)
        self._path, self._saved = path, b""
        with writing(path):
            lock(file := FileIO(path, "x"))
        self._file = file
        self.save()

    def save(self) -> None:
        if (text := json.dumps(self.counts).encode()) != self._saved:
            with writing(self._path):
                self._file.seek(0)
                self._file.write(text.ljust(_TALLY_BYTES))
            self._saved = text

    def close(self) -> None:
        self._file.close()


def read_tallies(folder: Path) -> dict[str, float]:
    """The sums over all processes. What none has counted is 0."""
    total = defaultdict[str, float](int)
    for file in folder.glob(f"*{TALLY_SUFFIX}"):
        with suppress(OSError, ValueError):
            for name, value in json.loads(file.read_bytes()).items():
                total[name] += value
    return total


def scene_folders(folder: Path) -> list[Path]:
    """The spool's scenes, in the order in which they were first stepped."""
    heads = [each for each in folder.glob(f"*/{HEAD}") if not each.parent.is_symlink()]
    return [each.parent for each in sorted(heads, key=lambda each: (each.stat().st_mtime_ns, each))]


def journals(scene: Path) -> list[Path]:
    return sorted(each for each in scene.glob(f"*{STEPS_SUFFIX}") if not each.is_symlink())


class _Stretch(NamedTuple):
    """An episode's bytes in a journal. It has no end record if its process was killed, or is still going."""

    date: str
    journal: Path
    start: int
    stop: int
    has_end: bool


def join(scene: Path, out: IO[bytes]) -> int:
    """Write one journal with all the scene's episodes, in the order in which they began. Returns their number."""
    stretches = sorted(each for journal in journals(scene) for each in _stretches(journal))
    out.write((scene / HEAD).read_bytes())
    for date, journal, start, stop, has_end in stretches:
        with journal.open("rb") as file:
            file.seek(start)
            for at in range(start, stop, _CHUNK_BYTES):
                out.write(file.read(min(_CHUNK_BYTES, stop - at)))
        if not has_end:
            end = {"rows": [0], "success": [None], "began": [date], "at": None, "metadata": {}, "discard": False}
            out.write(record(Kind.END, json.dumps(end).encode()))
    return len(stretches)


def _stretches(journal: Path) -> Iterator[_Stretch]:
    """Damaged bytes stay within their episode, for the reader of the joined journal to report."""
    if journal.stat().st_size <= FILE_HEAD.size + RECORD_HEAD.size:
        return
    with journal.open("rb") as file:
        date, start, last, has_frame = "", 0, 0, False
        for kind, payload, place, stop in Scanner(journal, file):
            if kind == Kind.BEGIN:
                if has_frame:
                    yield _Stretch(date, journal, start, last, False)
                date, start, has_frame = str(_field(journal, payload, "at")), place, False
            elif kind == Kind.SAMPLE and not has_frame:
                start, has_frame = start or last, True
            elif kind == Kind.END:
                if has_frame and not _field(journal, payload, "discard"):
                    yield _Stretch(date, journal, start, stop, True)
                start, has_frame = stop, False
            last = stop
        if has_frame:
            yield _Stretch(date, journal, start, last, False)


def _field(journal: Path, payload: bytes, name: str) -> object:
    try:
        return json.loads(payload)[name]
    except (ValueError, LookupError, TypeError, RecursionError):
        raise InputError(f"Cannot read {journal}: one of its records has no {name!r}.") from None
