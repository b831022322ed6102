"""A LeRobot dataset as logs: a take for each episode, a channel for each feature, and the state as its joints."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core import checks
from simtake.core.channels import NEXT_OBSERVATIONS, is_outcome
from simtake.core.errors import InputError, count
from simtake.core.file_access import OutsideError
from simtake.core.lazy import LazyArray, LazyList
from simtake.core.series import Series, checked_times
from simtake.core.take import Recording
from simtake.formats.logs.arrow_columns import ParquetFiles, Samples, stacked
from simtake.formats.logs.dataset_folders import (
    FEATURE_KEYS,
    LEROBOT_INFO,
    STATE,
    STATE_CHANNELS,
    STATE_SOURCES,
    json_object,
    reading,
)
from simtake.formats.logs.joint_log import JointLog
from simtake.formats.logs.lerobot_layout import Layout, VideoPlace, names_of
from simtake.formats.logs.pictures import compressed_picture
from simtake.formats.logs.source import LogSource
from simtake.formats.logs.videos import Videos
from simtake.formats.observation_state import POSE_AXES
from simtake.formats.registry import ReadRequest

_ACTIONS = "actions"
_INDICES = ("timestamp", "frame_index", "episode_index", "index", "task_index")
_OUTCOMES = ("reward", "done", "truncated", "terminated", "success")
_TOLERANCE = 1e-4
"""Seconds by which LeRobot lets a timestamp differ from its frame's number over the rate."""
_TOP_DEPTH_CODE = 4095

_NUMBERED = re.compile(r"((motor|state|dim)s?[_.]?)?\d+")
"""A name that says nothing: datasets call the pixels of a cursor `motor_0` too."""
_JOINT = re.compile(r"joint|qpos|\.pos$", re.IGNORECASE)
_NO_JOINT = re.compile(r"(^|[\W_])(q?[xyz]|eef?|tcp|quat|quaternion)($|[\W_\d])|^obs", re.IGNORECASE)
_LIMB = re.compile(r"((left|right|single)_)?(arm|hand|leg|neck|head|waist|torso|gripper)|.*joint(s|_pos|_positions?)?")
_PERCENT_ROBOTS = re.compile(r"so[-_]?(10[01]|follower)|koch|lekiwi|omx", re.IGNORECASE)


def read_lerobot(request: ReadRequest, **options: Any) -> Recording:
    source = LogSource(request, **options)
    dataset = _Dataset(source)
    layout = dataset.layout
    return source.recording(
        f"LeRobot {layout.version}",
        LazyList(len(layout.episodes), dataset.log),
        metadata={"robot_type": robot} if isinstance(robot := layout.info.get("robot_type"), str) else {},
        warnings=layout.warnings,
        close=dataset.close,
    )


def _channel_names(keys: Sequence[str], pictures: Sequence[str]) -> dict[str, str]:
    """By feature, the name under which the rest of simtake knows what it is."""
    has_action = not {"action", _ACTIONS}.isdisjoint(keys)

    def name_of(key: str) -> str:
        group, _, rest = key.partition(".")
        if key == "action" or (group == "action" and not has_action):  # Beside a whole action, a part repeats it.
            return f"{_ACTIONS}/{rest}".rstrip("/")
        if group == "next" and rest:
            return rest if rest in _OUTCOMES else f"{NEXT_OBSERVATIONS}/{rest.removeprefix('observation.')}"
        if group == "observation" and rest:
            return "observation/" + re.sub(r"^images\.", "images/", rest)
        return f"observation/{key}" if key == "state" or key in pictures else key

    names: dict[str, str] = {}
    for key in keys:
        names[key] = key if (name := name_of(key)) in keys or name in names.values() else name
    return names


class _Dataset:
    def __init__(self, source: LogSource) -> None:
        self._source, self._tables, self._videos = source, ParquetFiles(), Videos()
        self._root, confinement = source.request.path, source.request.confinement
        self.layout = Layout(source.request, self._tables)
        self._modality = json_object(self._root / "meta/modality.json", confinement)
        self._sources = json_object(self._root / STATE_SOURCES, confinement)
        self._images = [key for key, each in self.layout.features.items() if each.get("dtype") == "image"]
        self._first_images: dict[str, np.ndarray] = {}
        try:
            self._fps = checks.checked_rate(self.layout.info.get("fps"))
        except InputError:
            self._fps = 0

    def close(self) -> None:
        self._videos.close()
        self._tables.clear()

    def log(self, place: int) -> JointLog:
        episode = self.layout.episodes[place]
        rows = episode.rows or range(self._tables.length(episode.file))
        if not rows:
            return JointLog(times=np.empty(0), is_observation=True, fields={"number": episode.number})
        with reading(f"{self._root / LEROBOT_INFO} with {episode.file}"):
            return self._log(episode.number, episode.file, rows)

    def _log(self, number: int, file: Path, rows: range) -> JointLog:
        layout, stored, warnings = self.layout, self._tables.names(file), list[str]()
        stamps, rate = self._stamps(file, rows)
        times = self._source.times(len(rows), stamps)
        rate = self._source.control_rate or rate
        ends = np.append(times[1:], times[-1] + 1 / rate)
        keys = [key for key in stored if key not in _INDICES and key not in layout.cameras]
        names = _channel_names([*keys, *layout.cameras], [*self._images, *layout.cameras])
        channels = {}
        for key in keys:
            clock = ends if is_outcome(names[key]) or key.startswith("next.") else times
            values = self._embedded(file, key, rows) if key in self._images else self._tables.samples(file, key, rows)
            shape: Any = getattr(values, "shape", ())
            parts = self._parts(key, names[key], shape[1]) if len(shape) == 2 else ()
            is_measured = names[key].startswith("observation/") and len(shape) in (1, 2)
            channels[names[key]] = Series(clock, values, "linear" if is_measured else "held", parts=parts)
        for key in layout.cameras:
            if (video := layout.video(key, number)) and video.file.is_file():
                try:
                    shown, values = self._video(key, video, stamps)
                except InputError as error:
                    warnings.append(f"{key} is left out. {error}")
                    continue
                if len(shown) < len(rows):
                    warnings.append(f"{video.file} has no picture for {count(len(rows) - len(shown), 'frame')}.")
                channels |= {names[key]: Series(times[shown], values, "held")} if len(shown) else {}
        metadata = self._metadata(number, channels)
        if len(distinct := set(tasks := self._tasks(number, file, rows))) > 1:
            channels.setdefault("task", Series(times, tasks, "held"))
        elif any(distinct):
            metadata = {"task": tasks[0]} | {key: each for key, each in metadata.items() if key != "task"}
        flags = getattr(channels.get("success"), "values", None)
        fields = {
            "number": number,
            "fps": rate,
            "metadata": metadata,
            "success": bool((np.asarray(flags) > 0).any()) if isinstance(flags, LazyArray) else None,
            "warnings": warnings,
            "provenance": {FEATURE_KEYS: {name: key for key, name in names.items() if name in channels}},
        }
        return self._with_state(JointLog(times=times, channels=channels, is_observation=True, fields=fields))

    def _stamps(self, file: Path, rows: range) -> tuple[np.ndarray, float]:
        """The frames' times and their rate. Times that only float32 keeps from being even are made even."""
        if "timestamp" not in self._tables.names(file):
            return self._source.times(len(rows), self._fps or None), self._fps
        stored = np.asarray(self._tables.samples(file, "timestamp", rows)).reshape(len(rows))
        stamps = checked_times(stored, f"The timestamps in {file}, from row {rows.start} on,")
        if self._fps:
            even = stamps[0] + np.arange(len(rows)) / self._fps
            if np.abs(stamps - even).max() <= _TOLERANCE + 2 * np.spacing(np.float32(min(stamps[-1], 1e4))):
                return even, self._fps
        if not len(steps := np.diff(stamps)[np.diff(stamps) > 0]):
            return self._source.times(len(rows), self._fps or None), self._fps
        return stamps, round(1 / float(np.median(steps)), 3) or 1 / float(np.median(steps))

    def _tasks(self, number: int, file: Path, rows: range) -> list[str]:
        """Each frame's."""
        listed = self.layout.listed.get(number, {}).get("tasks")
        own = str(listed[0] or "") if isinstance(listed, list) and listed else ""
        if "task_index" not in self._tables.names(file):
            return [own] * len(rows)
        indices = np.asarray(self._tables.samples(file, "task_index", rows)).reshape(len(rows))
        return [self.layout.tasks.get(index, own) for index in indices.tolist()]

    def _metadata(self, number: int, channels: Mapping[str, Series]) -> dict[str, Any]:
        """The labels that the dataset's author gave an episode, and what a re-export needs."""
        known = ("episode_index", "tasks", "length", "dataset_from_index", "dataset_to_index")
        row = self.layout.listed.get(number, {}).items()
        found: dict[str, Any] = {
            k: v for k, v in row if k not in known and "/" not in k and isinstance(v, str | int | float)
        }
        if _ACTIONS in channels and channels[_ACTIONS].parts:
            found["action_names"] = list(channels[_ACTIONS].parts)
        labels = {key: _settings(self.layout.features[key]).get("labels") for key in self.layout.cameras}
        return found | {f"{key}.labels": each for key, each in labels.items() if each}

    def _parts(self, key: str, channel: str, width: int) -> tuple[str, ...]:
        """The names of a feature's numbers. GR00T's groups stand in for names that are missing or only count."""
        names = names_of(self.layout.features.get(key, {}), width)
        if channel not in (STATE, _ACTIONS) or not all(map(_NUMBERED.fullmatch, names)):
            return names
        grouped = list(names or map(str, range(width)))
        with reading(self._root / "meta/modality.json"):
            groups = self._modality.get("state" if channel == STATE else "action", {})
            for group, span in groups.items():
                if (span.get("original_key") or key) == key and 0 <= span["start"] < span["end"] <= width:
                    size = span["end"] - span["start"]
                    grouped[span["start"] : span["end"]] = (
                        [f"{group}_{n}" for n in range(size)] if size > 1 else [group]
                    )
        return tuple(grouped) if len(set(grouped)) == width and not all(map(_NUMBERED.fullmatch, grouped)) else names

    def _with_state(self, log: JointLog) -> JointLog:
        """The log with the columns of its state that may be joints, and the poses that an export of ours put there."""
        vectors = [name for name, each in log.channels.items() if getattr(each.values, "ndim", 0) in (1, 2)]
        others = [name for name in vectors if re.match(r"observation/.*(joints?(_pos\w*|_state)?|qpos)$", name)]
        if (channel := STATE if STATE in vectors else next(iter(others), None)) is None:
            return log
        state: Any = log.channels[channel].values
        width, key = state.size // len(state), log.fields["provenance"][FEATURE_KEYS][channel]
        names = self._parts(key, channel, width) or tuple(map(str, range(width)))

        def table(places: Any) -> LazyArray:
            shape = (len(state), *np.shape(places))
            return LazyArray(shape, np.float64, lambda start, stop: state[start:stop].reshape(-1, width)[:, places])

        with reading(self._root / STATE_SOURCES):
            joints = [name for name in names if name in self._sources.get("joints", ())]
            spans = {name: (int(first), int(stop)) for name, (first, stop) in self._sources.get("channels", {}).items()}
            log.fields["provenance"][STATE_CHANNELS] = {k: v for k, v in spans.items() if 0 <= v[0] < v[1] <= width}
            posed = {
                str(path): [names.index(f"{name}.{axis}") for axis in POSE_AXES]
                for name, path in self._sources.get("bodies", {}).items()
                if all(f"{name}.{axis}" in names for axis in POSE_AXES)
            }
        if posed:
            places = np.array(list(posed.values()))
            log = replace(log, bodies=list(posed), positions=table(places[:, :3]), wxyzs=table(places[:, 3:]))
        robot = str(self.layout.info.get("robot_type"))
        has_percent = _PERCENT_ROBOTS.search(robot) or any("wrist_flex" in name for name in names)
        grippers = [name for name in names if "gripper" in name] or (names[-1:] if width == 6 else [])
        percentages = frozenset(grippers if has_percent and not joints else ())
        source, are_joints = self._source, False
        if source.joints is not None:
            columns = list(names)
        elif joints or posed:
            columns, are_joints = joints, True
        elif source.model:
            columns = list(names)
        else:
            limbs = tuple(filter(_LIMB.fullmatch, self._modality.get("state", {})))
            columns = [name for name in names if re.sub(r"_\d+$", "", name) in limbs or channel != STATE]
            are_joints = bool(columns)
            columns = columns or [name for name in names if _JOINT.search(name)]
            # Without its joint's limits, a percentage has no angle.
            columns = [name for name in columns if not (source.degrees and name in percentages)]
        return replace(
            log,
            columns=columns,
            values=table(np.array([names.index(name) for name in columns], int)),
            are_joints=are_joints,
            is_si=bool(joints),
            percentages=percentages,
            is_in_order=not any(_NO_JOINT.search(name) and not _JOINT.search(name) for name in names),
        )

    def _embedded(self, file: Path, key: str, rows: range) -> Samples:
        """Pictures that are held in the table, or in files that it names."""

        def picture(row: int) -> np.ndarray:
            with reading(what := f"{file}, {key} in row {rows[row]}"):
                item = self._tables.item(file, key, rows[row])
                if not (data := item if isinstance(item, bytes) else item["bytes"]):
                    if not self._source.request.confinement.permits(path := self.layout.inside(item["path"])):
                        raise OutsideError(self._source.request.confinement.objection([path]))
                    if not path.is_file():
                        raise InputError(f"Cannot read {what}: there is no file {path}.")
                    data = path.read_bytes()
            try:
                return compressed_picture(data, "image", ("PNG", "JPEG", "WEBP", "TIFF"))
            except InputError as error:
                raise InputError(f"Cannot read {what}. {error}") from None

        if key not in self._first_images:
            self._first_images[key] = picture(0)
        return stacked(len(rows), self._first_images[key], picture, f"{file}, {key}")

    def _video(self, key: str, video: VideoPlace, stamps: np.ndarray) -> tuple[np.ndarray, Samples]:
        """The rows that have a picture, and those pictures.

        A video with as many frames as the episode has rows gives them one for one, wherever the timestamps begin.
        Any other is looked up by timestamp.
        """
        videos, file, header = self._videos, video.file, self._videos.header(video.file)
        start, end = video.span or (0.0, header.frames / header.rate or np.inf)
        is_own = video.span is None and header.frames == len(stamps)
        is_whole = abs((end - start) * header.rate - len(stamps)) < 0.5
        times = start + (np.arange(len(stamps)) / header.rate if is_whole else stamps)
        shown = np.flatnonzero((times > start - 0.5 / header.rate) & (times < end - 0.5 / header.rate))
        settings = _settings(self.layout.features[key])
        is_depth = settings.get("is_depth_map") and "depth_max" in settings
        levels = _depth_levels(settings) if is_depth else None

        def picture(row: int) -> np.ndarray:
            if is_own and row >= len(videos.times(file)):
                raise InputError(f"Cannot read {file}: it has no frame {row}. It may be cut short.")
            time = videos.times(file)[row] if is_own else times[shown[row]]
            found = videos.picture(file, float(time), "gray12le" if is_depth else "rgb24", is_exact=is_own)
            if levels is not None:
                return levels[found]
            return np.ascontiguousarray(found[..., :2]).view("<i2")[..., 0] if "labels" in settings else found

        dtype, colours = (np.float32, ()) if is_depth else (np.int16, ()) if "labels" in settings else (np.uint8, (3,))
        like = np.broadcast_to(dtype(0), (header.height, header.width, *colours))
        return shown, stacked(len(shown), like, picture, str(file))


def _settings(feature: Mapping[str, Any]) -> dict[str, Any]:
    """What a video feature says of its encoding."""
    settings = feature.get("info") or feature.get("video_info") or {}
    return {name.removeprefix("video."): value for name, value in settings.items()}


def _depth_levels(settings: Mapping[str, Any]) -> np.ndarray:
    """The metres that each code of a depth video stands for."""
    near, far, shift = float(settings["depth_min"]), float(settings["depth_max"]), float(settings.get("shift") or 0)
    if settings.get("use_log"):
        return (np.geomspace(near + shift, far + shift, _TOP_DEPTH_CODE + 1) - shift).astype(np.float32)
    return np.linspace(near, far, _TOP_DEPTH_CODE + 1, dtype=np.float32)
