"""Takes into a dataset, an episode at a time."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core import progress
from simtake.core.diagnostics import collecting, warn_all
from simtake.core.errors import InputError
from simtake.core.extras import require
from simtake.core.files import PathLike
from simtake.core.take import Take
from simtake.formats.export_request import ExportRequest
from simtake.formats.lerobot import dataset_files
from simtake.formats.lerobot.cameras import CameraImages, VideoFiles
from simtake.formats.lerobot.dataset_files import MEGABYTE, FileNumbering, Limits
from simtake.formats.lerobot.features import DatasetOptions, DatasetPlan, EpisodeFrames, observation_key
from simtake.formats.lerobot.statistics import ColumnStore, Statistics, of_values
from simtake.formats.logs.dataset_folders import STATE_SOURCES
from simtake.formats.measured_channels import with_measurements
from simtake.render.options import RenderOptions
from simtake.render.renderer import Size, checked_size

_BATCH = 100
"""Episodes in a row group of their table."""
_TASK_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    ],
}
"""LeRobot reads the tasks with pandas, and looks for the text in the index."""


def write_lerobot(
    takes: Sequence[Take],
    folder: PathLike,
    *,
    fps: float | None = None,
    state: Sequence[str] | None = None,
    action: Sequence[str] | None = None,
    task: str | None = None,
    cameras: Sequence[str] | None = None,
    size: Size | None = None,
    metadata: Mapping[str, Any] | None = None,
    limits: Limits | None = None,
    observations: Sequence[str] = (),
    **rendering: Any,
) -> list[str]:
    """Write a LeRobot v3.0 dataset with a frame for each action, and return warnings. See docs/lerobot.md.

    Args:
        takes: The episodes.
        folder: It appears once it is whole. A dataset or an empty folder of that name is then replaced.
        fps: A whole number; by default the action rate.
        state: Names or patterns of joints, channels and bodies.
        action: Names or patterns of channels, or `ctrl` for MuJoCo's controls.
        task: The instruction, instead of each episode's own.
        cameras: Image channels, cameras to render, `auto` or `none`; by default all image channels and added cameras.
        size: Width and height of the videos.
        metadata: The whole recording's, for a `task`, `robot_type` or `action_names` that the episodes lack.
        limits: The sizes of files; by default LeRobot's.
        observations: Channels of numbers that each become a feature of their own, `observation.<name>`.
        rendering: `depth`, `segmentation`, `add_cameras`, `geom_groups` and `from_stage`, as for `simtake.export`.
    """
    _arrow("pyarrow.parquet")
    target, shared = Path(folder).expanduser().resolve(), metadata or {}
    dataset_files.check_replaceable(target)
    size, options = None if size is None else checked_size(size), RenderOptions(**rendering)
    plan = DatasetPlan(takes, DatasetOptions(fps, state, action, task, cameras, size, options, shared, observations))
    robot = plan.takes[0].metadata.get("robot_type", shared.get("robot_type"))
    with dataset_files.staged(target) as root, progress.task("Writing episodes", len(plan.takes)) as advance:
        with ExitStack() as stack:
            dataset = _Dataset(root, plan, options, limits or Limits(), stack)
            for episode in plan.episodes():
                dataset.add(episode)
                advance(1)
            dataset.flush()
            overall = dataset.statistics()
        dataset.describe(robot if isinstance(robot, str) else None, overall)
    with collecting() as warnings:
        plan.warn_of_losses()
        warn_all(warning for images in dataset.images.values() for warning in images.warnings)
    return warnings


def export_lerobot(request: ExportRequest, *, measure: Sequence[str] | None = None, **options: Any) -> None:
    """`write_lerobot` for `simtake.export`."""
    _arrow("pyarrow.parquet")
    if request.recording is not None and request.recording.path.resolve() == request.file.resolve():
        raise InputError(f"{request.file} is what is being exported, and would lose by it. Choose another name.")
    request = with_measurements(request, measure, as_observations=True, spelling=observation_key)
    options["observations"] = request.measured
    metadata = None if request.recording is None else request.recording.metadata
    warn_all(write_lerobot(request.episodes(), request.file, fps=request.fps, metadata=metadata, **options))


def _arrow(module: str = "pyarrow") -> Any:
    """PyArrow, or a part of it."""
    return require(module, "lerobot", "Writing a LeRobot dataset")


class _ParquetFiles:
    """Tables of one schema, end to end in numbered files of about `megabytes` at most."""

    def __init__(self, files: FileNumbering, megabytes: float) -> None:
        self._files, self._limit = files, megabytes * MEGABYTE
        self._open = ExitStack()
        self._file: Any = None
        self._writer: Any = None
        self._rows = 0

    def reserve(self, rows: int) -> dict[str, int]:
        """Say in which file the next `rows` rows will be."""
        if self._file is None or (self._rows and self._file.tell() * (1 + rows / self._rows) >= self._limit):
            self.close()
            self._file = self._open.enter_context(self._files.advance().open("wb"))
            self._writer, self._rows = None, 0
        return self._files.place

    def add(self, table: Any) -> None:
        """Write the rows that were reserved."""
        if self._writer is None:
            # Floats seldom repeat, so a dictionary would only add to them.
            writer = _arrow("pyarrow.parquet").ParquetWriter(self._file, table.schema, use_dictionary=False)
            self._writer = self._open.enter_context(writer)
        self._writer.write_table(table)
        self._rows += len(table)

    def close(self) -> None:
        """Finish the current file."""
        self._open.close()


def _frame_table(columns: Mapping[str, np.ndarray]) -> Any:
    """(N,) and (N, D) columns as a table. LeRobot stores a feature of one number as a scalar."""
    pyarrow = _arrow()

    def column(values: np.ndarray) -> Any:
        flat, width = pyarrow.array(values.ravel()), values[0].size
        return flat if width == 1 else pyarrow.FixedSizeListArray.from_arrays(flat, width)

    return pyarrow.table({name: column(values) for name, values in columns.items()})


def _write_tasks(tasks: Iterable[str], path: Path) -> None:
    """The tasks, numbered in order."""
    texts = list(tasks)
    columns = {"task_index": np.arange(len(texts), dtype=np.int64), "task": texts}
    with path.open("wb") as file:
        table = _arrow().table(columns, metadata={"pandas": json.dumps(_TASK_AS_INDEX)})
        _arrow("pyarrow.parquet").write_table(table, file)


class _Dataset:
    """The open files, which `stack` closes, and the running totals."""

    def __init__(self, root: Path, plan: DatasetPlan, options: RenderOptions, limits: Limits, stack: ExitStack) -> None:
        def table_files(pattern: str, prefix: str) -> _ParquetFiles:
            return stack.enter_context(
                closing(_ParquetFiles(FileNumbering(root, pattern, prefix, limits), limits.data_mb))
            )

        self._root, self._limits, self._fps, self._names = root, limits, plan.pace.fps, plan.features.names
        self._sources = plan.features.state_sources
        self._data = table_files(dataset_files.DATA, "data")
        self._episodes = table_files(dataset_files.EPISODES, "meta/episodes")
        self._waiting: list[dict[str, Any]] = []
        self._cameras = cameras = plan.features.cameras
        self._videos = {
            each.key: stack.enter_context(closing(VideoFiles(root, each, self._fps, limits))) for each in cameras
        }
        self.images = {
            each.source: stack.enter_context(closing(CameraImages(each, options)))
            for each in cameras
            if each.kind == "picture"
        }
        self._features: dict[str, Any] = {}
        self._tasks: dict[str, int] = {}
        self._columns: dict[str, ColumnStore] = defaultdict(
            lambda: ColumnStore(stack.enter_context(tempfile.TemporaryFile(dir=root)))  # noqa: SIM115
        )
        self._count = self._frames = 0

    def add(self, episode: EpisodeFrames) -> None:
        length = len(episode.steps)
        columns = episode.columns | self._indices(episode.tasks)
        row: dict[str, Any] = {"episode_index": self._count, "tasks": list(dict.fromkeys(episode.tasks))}
        row |= {"length": length, **self._data.reserve(length)}
        row |= {"dataset_from_index": self._frames, "dataset_to_index": self._frames + length}
        self._data.add(_frame_table(columns))
        for key, values in columns.items():
            self._columns[key].add(values)
        own = {key: of_values(values) for key, values in columns.items()}
        for each in self._cameras:
            images = self.images[each.source].of(episode.take, episode.steps, each.kind)
            place, own[each.key] = self._videos[each.key].add(images, length)
            row |= place
        for key, found in own.items():
            row |= {f"stats/{key}/{name}": value.tolist() for name, value in found.items()}
        self._waiting.append(row)
        if len(self._waiting) == _BATCH:
            self.flush()
        self._features = self._features or {key: self._feature(key, values) for key, values in columns.items()}
        self._count, self._frames = self._count + 1, self._frames + length

    def flush(self) -> None:
        """Write the waiting rows of the table of episodes."""
        if self._waiting:
            place = self._episodes.reserve(len(self._waiting))
            self._episodes.add(_arrow().Table.from_pylist([row | place for row in self._waiting]))
            self._waiting = []

    def statistics(self) -> dict[str, Statistics]:
        """The statistics of each feature, over all frames."""
        numeric = {key: store.statistics() for key, store in self._columns.items()}
        return numeric | {key: videos.pixels.statistics() for key, videos in self._videos.items()}

    def describe(self, robot: str | None, overall: Mapping[str, Statistics]) -> None:
        """Write what remains. `info.json` is last: without it, nothing takes the folder for a dataset."""
        _write_tasks(self._tasks, self._root / dataset_files.TASKS)
        videos = {each.key: self._videos[each.key].feature(self.images[each.source].labels) for each in self._cameras}
        info = {
            "codebase_version": dataset_files.VERSION,
            "robot_type": robot,
            "total_episodes": self._count,
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": self._limits.files_per_chunk,
            "data_files_size_in_mb": self._limits.data_mb,
            "video_files_size_in_mb": self._limits.video_mb,
            "fps": self._fps,
            "splits": {"train": f"0:{self._count}"},
            "data_path": dataset_files.DATA,
            "video_path": dataset_files.VIDEOS if self._videos else None,
            "features": videos | self._features,
        }
        described = {STATE_SOURCES: self._sources, dataset_files.STATS: overall, dataset_files.INFO: info}
        for name, content in described.items():
            (self._root / name).write_text(json.dumps(content, indent=4, default=np.ndarray.tolist) + "\n", "ascii")

    def _indices(self, tasks: Sequence[str]) -> dict[str, np.ndarray]:
        frames = np.arange(len(tasks), dtype=np.int64)
        return {
            "timestamp": (frames / self._fps).astype(np.float32),
            "frame_index": frames,
            "episode_index": np.full_like(frames, self._count),
            "index": frames + self._frames,
            "task_index": np.array([self._tasks.setdefault(task, len(self._tasks)) for task in tasks], np.int64),
        }

    def _feature(self, key: str, values: np.ndarray) -> dict[str, Any]:
        return {"dtype": values.dtype.name, "shape": [values[0].size], "names": self._names.get(key)}
