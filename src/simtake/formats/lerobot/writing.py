"""Takes into a dataset, an episode at a time."""

import json
import tempfile
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core import progress
from simtake.core.files import PathLike
from simtake.core.take import Take
from simtake.formats.lerobot import layout, tables
from simtake.formats.lerobot.cameras import Pictures
from simtake.formats.lerobot.layout import Limits, Numbering
from simtake.formats.lerobot.planning import Choices, Episode, Plan
from simtake.formats.lerobot.statistics import ColumnStore, Statistics, of_values
from simtake.formats.lerobot.videos import Videos
from simtake.render.sizes import Size, checked_size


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
) -> list[str]:
    """Write a LeRobot v3.0 dataset with a frame for each action, and return warnings. See docs/lerobot.md.

    Args:
        takes: The episodes.
        folder: It appears once it is whole. A dataset or an empty folder of that name is then replaced.
        fps: A whole number; by default the action rate.
        state: Names or patterns of joints, channels and bodies.
        action: Names or patterns of channels, or `ctrl` for MuJoCo's controls.
        task: The instruction, instead of each episode's own.
        cameras: Image channels, cameras to render, `auto` or `none`; by default all image channels.
        size: Width and height of the videos.
        metadata: The whole recording's, for a `task`, `robot_type` or `action_names` that the episodes lack.
        limits: The sizes of files; by default LeRobot's.
    """
    tables.arrow("pyarrow.parquet")
    target, shared = Path(folder).expanduser().resolve(), metadata or {}
    layout.check_replaceable(target)
    plan = Plan(takes, Choices(fps, state, action, task, cameras, None if size is None else checked_size(size), shared))
    robot = plan.takes[0].metadata.get("robot_type", shared.get("robot_type"))
    with layout.staged(target) as root, progress.task("Writing episodes", len(plan.takes)) as advance:
        with ExitStack() as stack:
            dataset = _Dataset(root, plan, limits or Limits(), stack)
            for episode in plan.episodes():
                dataset.add(episode)
                advance(1)
            dataset.episodes.flush()
            overall = dataset.statistics()
        dataset.describe(robot if isinstance(robot, str) else None, overall)
    return plan.warnings + [warning for pictures in dataset.pictures.values() for warning in pictures.warnings]


class _Dataset:
    """The open files, which `stack` closes, and the running totals."""

    def __init__(self, root: Path, plan: Plan, limits: Limits, stack: ExitStack) -> None:
        def table_files(pattern: str, prefix: str) -> tables.Tables:
            return stack.enter_context(closing(tables.Tables(Numbering(root, pattern, prefix, limits), limits.data_mb)))

        self._root, self._limits, self._fps, self._names = root, limits, plan.pace.fps, plan.features.names
        self._data = table_files(layout.DATA, "data")
        self.episodes = tables.EpisodeRows(table_files(layout.EPISODES, "meta/episodes"))
        cameras = plan.features.cameras
        self._videos = {
            each.key: stack.enter_context(closing(Videos(root, each, self._fps, limits))) for each in cameras
        }
        self.pictures = {each.key: stack.enter_context(closing(Pictures(each))) for each in cameras}
        self._features: dict[str, Any] = {}
        self._tasks: dict[str, int] = {}
        self._columns: dict[str, ColumnStore] = defaultdict(
            lambda: ColumnStore(stack.enter_context(tempfile.TemporaryFile(dir=root)))  # noqa: SIM115
        )
        self._count = self._frames = 0

    def add(self, episode: Episode) -> None:
        length = len(episode.steps)
        columns = episode.columns | self._indices(episode.tasks)
        row: dict[str, Any] = {"episode_index": self._count, "tasks": list(dict.fromkeys(episode.tasks))}
        row |= {"length": length, **self._data.reserve(length)}
        row |= {"dataset_from_index": self._frames, "dataset_to_index": self._frames + length}
        self._data.add(tables.frame_table(columns))
        for key, values in columns.items():
            self._columns[key].add(values)
        own = {key: of_values(values) for key, values in columns.items()}
        for key, videos in self._videos.items():
            place, own[key] = videos.add(self.pictures[key].of(episode.take, episode.steps), length)
            row |= place
        for key, found in own.items():
            row |= {f"stats/{key}/{name}": value.tolist() for name, value in found.items()}
        self.episodes.add(row)
        self._features = self._features or {key: self._feature(key, values) for key, values in columns.items()}
        self._count, self._frames = self._count + 1, self._frames + length

    def statistics(self) -> dict[str, Statistics]:
        """The statistics of each feature, over all frames."""
        numeric = {key: store.statistics() for key, store in self._columns.items()}
        return numeric | {key: videos.colours.statistics() for key, videos in self._videos.items()}

    def describe(self, robot: str | None, overall: Mapping[str, Statistics]) -> None:
        """Write what remains. `info.json` is last: without it, nothing takes the folder for a dataset."""
        tables.write_tasks(self._tasks, self._root / layout.TASKS)
        info = {
            "codebase_version": layout.VERSION,
            "robot_type": robot,
            "total_episodes": self._count,
            "total_frames": self._frames,
            "total_tasks": len(self._tasks),
            "chunks_size": self._limits.files_per_chunk,
            "data_files_size_in_mb": self._limits.data_mb,
            "video_files_size_in_mb": self._limits.video_mb,
            "fps": self._fps,
            "splits": {"train": f"0:{self._count}"},
            "data_path": layout.DATA,
            "video_path": layout.VIDEOS if self._videos else None,
            "features": {key: videos.feature() for key, videos in self._videos.items()} | self._features,
        }
        for name, content in ((layout.STATS, overall), (layout.INFO, info)):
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
