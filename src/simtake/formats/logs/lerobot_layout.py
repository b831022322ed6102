"""Where a LeRobot dataset keeps each episode. The files are believed before the metadata, whose counts often lie."""

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core import limits
from simtake.core.errors import InputError, count, listing
from simtake.core.file_access import OutsideError
from simtake.formats.logs.arrow_columns import ParquetFiles
from simtake.formats.logs.dataset_folders import LEROBOT_INFO, json_object, reading
from simtake.formats.registry import ReadRequest

_FIELD = re.compile(r"\{(\w+)(?::(0?\d)?d)?\}")
"""All that a template may hold. `str.format` would also follow attributes, and pad to any length."""
_VERSIONS = ("v2.0", "v2.1", "v3.0")


@dataclass(frozen=True)
class VideoPlace:
    """An episode's video. `span` is its first and its end time in a file of several episodes, and else None."""

    file: Path
    span: tuple[float, float] | None = None


@dataclass(frozen=True)
class EpisodePlace:
    """An episode's table. `rows` is None if it has the file to itself."""

    number: int
    file: Path
    rows: range | None = None


class Layout:
    """The metadata of a dataset, and its episodes in order of their numbers.

    Attributes:
        tasks: Texts by `task_index`.
        listed: What the metadata says of each episode, by its number.
        cameras: The keys of the video features.
    """

    def __init__(self, request: ReadRequest, tables: ParquetFiles) -> None:
        self._root, self._confinement, self._tables = request.path, request.confinement, tables
        self.warnings: list[str] = []
        self.info = json_object(self._root / LEROBOT_INFO, self._confinement)
        with reading(self._root / LEROBOT_INFO):
            self.version = str(self.info["codebase_version"])
            if self.version not in _VERSIONS:
                raise InputError(f"{request.given} is a LeRobot {self.version} dataset. {listing(_VERSIONS)} are read.")
            self._is_packed = self.version == "v3.0"
            self.features: dict[str, dict[str, Any]] = {key: dict(each) for key, each in self.info["features"].items()}
            self.cameras = [key for key, each in self.features.items() if each.get("dtype") == "video"]
            self.tasks, self.listed = self._tasks(), self._listed()
            self.episodes = sorted(self._episodes(), key=lambda each: each.number)
            self._check_episodes(request)
            for key in self.cameras:
                self._check_videos(key)

    def video(self, key: str, number: int) -> VideoPlace | None:
        """Where an episode's video should be, if the metadata says."""
        if not self.info.get("video_path"):
            return None
        if not self._is_packed:
            chunk = number // int(self.info.get("chunks_size") or 1000)
            return VideoPlace(self._path("video_path", video_key=key, episode_chunk=chunk, episode_index=number))
        row = self.listed.get(number, {})
        names = ("chunk_index", "file_index", "from_timestamp", "to_timestamp")
        found: list[Any] = [row.get(f"videos/{key}/{name}") for name in names]
        if None in found or not np.isfinite(found).all():
            return None
        chunk, file, start, end = found
        path = self._path("video_path", video_key=key, chunk_index=int(chunk), file_index=int(file))
        return VideoPlace(path, (float(start), float(end)))

    def inside(self, name: str) -> Path:
        """A file that the dataset names, refused if the name itself leads out of the folder."""
        path = self._root / name
        if (Path(name).is_absolute() or ".." in name) and not self._confinement.permits(path):
            raise OutsideError(self._confinement.objection([path]))
        return path

    def _path(self, template: str, **fields: Any) -> Path:
        def filled(field: re.Match[str]) -> str:
            if field[1] not in fields:
                raise InputError(f"{self._root / LEROBOT_INFO}: {template} has the unknown field {field[0]}.")
            return format(value, field[2] or "") if isinstance(value := fields[field[1]], int) else value

        return self.inside(_FIELD.sub(filled, self.info[template]))

    def _confine(self, files: Iterable[Path]) -> None:
        """Resolving links is slow for many files, so only one plain file of each folder stands for the others."""
        plain, odd = {}, []
        for file in files:
            if file.name.startswith(".") or file.is_symlink():
                odd.append(file)
            else:
                plain[file.parent] = file
        self._confinement.check([*plain.values(), *odd])

    def _lines(self, name: str, key: str) -> dict[int, dict[str, Any]]:
        """The objects of a JSONL file, by their number under `key`."""
        self._confinement.check([file := self._root / name])
        found: dict[int, dict[str, Any]] = {}
        if file.is_file():
            with reading(file), file.open("rb") as stream:
                for number, line in enumerate(iter(lambda: stream.readline(limits.LINE_BYTES), b""), 1):
                    with reading(f"{file}, line {number}"):
                        found |= {int((row := json.loads(line))[key]): row} if line.strip() else {}
        return found

    def _tasks(self) -> dict[int, str]:
        if not (file := self._root / "meta/tasks.parquet").is_file():
            lines = self._lines("meta/tasks.jsonl", "task_index")
            return {number: str(row.get("task") or "") for number, row in lines.items()}
        self._confinement.check([file])
        text = "task" if "task" in self._tables.names(file) else "__index_level_0__"  # pandas' index without a name.
        with reading(file):
            rows = self._tables.whole(file, ["task_index", text]).to_pylist()
            return {int(row["task_index"]): str(row[text] or "") for row in rows}

    def _listed(self) -> dict[int, dict[str, Any]]:
        if not self._is_packed:
            return self._lines("meta/episodes.jsonl", "episode_index")
        self._confine(files := sorted(self._root.glob("meta/episodes/*/[!.]*.parquet")))
        found: dict[int, dict[str, Any]] = {}
        for file in files:
            names = [name for name in self._tables.names(file) if not name.startswith(("stats/", "meta/"))]
            with reading(file):
                found |= {int(row["episode_index"]): row for row in self._tables.whole(file, names).to_pylist()}
        return found

    def _episodes(self) -> Iterator[EpisodePlace]:
        """Those of every file that fits the template."""
        template = str(self.info["data_path"])
        self.inside(_FIELD.sub("0", template))
        texts, names = _FIELD.split(template)[::3], _FIELD.split(template)[1::3]
        digits = re.compile(r"(\d{1,18})".join(map(re.escape, texts)))
        found = glob.glob("[0-9]*".join(map(glob.escape, texts)), root_dir=self._root)  # noqa: PTH207 - may be absolute.
        files = {
            self._root / name: fit for name in sorted(found) if (fit := digits.fullmatch(name.replace(os.sep, "/")))
        }
        self._confine(files)
        for file, fit in files.items():
            if "episode_index" in names:
                yield EpisodePlace(int(fit[names.index("episode_index") + 1]), file)
                continue
            with reading(file):
                numbers = self._tables.whole(file, ["episode_index"]).column(0).to_pylist()
                numbers = np.array(numbers, np.int64).reshape(len(numbers))
            starts = np.flatnonzero(np.diff(numbers, prepend=numbers[:1] - 1)).tolist()
            for start, stop in zip(starts, [*starts[1:], len(numbers)], strict=False):
                yield EpisodePlace(int(numbers[start]), file, range(start, stop))

    def _check_episodes(self, request: ReadRequest) -> None:
        found: dict[int, EpisodePlace] = {}
        for each in self.episodes:
            if (other := found.setdefault(each.number, each)) is not each:
                raise InputError(f"{request.given} has episode {each.number} twice: in {other.file} and {each.file}.")
        if not found and (self.listed or self.info.get("total_episodes")):
            raise InputError(f"{request.given} has no data: no file fits {self.info['data_path']}.")
        if absent := sorted(self.listed.keys() - found.keys()):
            self.warnings.append(f"{request.given} lists {_episodes(absent)}, whose data is absent.")
        if unlisted := sorted(found.keys() - self.listed.keys()):
            self.warnings.append(f"{request.given} has data of {_episodes(unlisted)}, which its metadata lacks.")

    def _check_videos(self, key: str) -> None:
        places = {each.number: self.video(key, each.number) for each in self.episodes}
        there = {file for file in {each.file for each in places.values() if each} if file.is_file()}
        self._confine(there)
        if absent := [number for number, place in places.items() if not (place and place.file in there)]:
            which = "every episode" if len(absent) == len(places) else _episodes(absent)
            self.warnings.append(f"The video of {key} is absent for {which}.")


def _episodes(numbers: list[int]) -> str:
    return f"episode {numbers[0]}" if len(numbers) == 1 else f"{count(len(numbers), 'episode')} ({listing(numbers, 4)})"


def names_of(feature: Mapping[str, Any], width: int) -> tuple[str, ...]:
    """A name for each number of a feature, from a list, from lists in groups, or from `{name: place}`; or none."""
    names: Any = feature.get("names")
    if isinstance(names, dict) and all(isinstance(each, int) for each in names.values()):
        names = sorted(names, key=names.__getitem__)
    groups = names if isinstance(names, dict) else {"": names}
    pairs: list[tuple[str, Any]] = [
        (group, name)
        for group, members in groups.items()
        for each in (members if isinstance(members, list) else [members])
        for name in (each if isinstance(each, list) else [each])
    ]
    if len(pairs) == width and all(isinstance(name, str) and name for _, name in pairs):
        for found in ([name for _, name in pairs], [f"{group}.{name}" for group, name in pairs]):
            if len(set(found)) == width:
                return tuple(found)
    return ()
