"""A file of demonstrations as a recording: a take for each demo, and a channel for each dataset."""

from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from simtake.core.errors import InputError, listing
from simtake.core.lazy import Array, LazyList, concatenated
from simtake.core.series import Series
from simtake.core.take import Recording, Take
from simtake.formats.demonstrations import demo_file
from simtake.formats.demonstrations.demo import DemoMotion
from simtake.formats.demonstrations.demo_file import AFTER_STEP, ORIGIN, DemoFile, DemoOptions, initial_name
from simtake.formats.demonstrations.from_isaac_lab import SceneStates
from simtake.formats.registry import ReadRequest
from simtake.store.to_takes import decode_text

if TYPE_CHECKING:
    from simtake.formats.demonstrations.robosuite_states import FlatStates

_DEFAULT_RATE = 20.0
"""robosuite's default, and that of Isaac Lab's stacking tasks."""

_UNUSED = {
    "Isaac Lab": ("assets",),
    "robomimic": ("robot", "joints", "quaternion_order"),
    "robosuite": ("robot", "joints", "quaternion_order"),
}


def read_demonstrations(request: ReadRequest, **given: Any) -> Recording:
    """Demos are read on demand, except the first, so that a model that does not fit is refused at once."""
    options = DemoOptions(confinement=request.confinement, **given)
    file = DemoFile(path := request.path)
    try:
        with file.reading("data"):
            reader = _DemoReader(file, options)
        takes = LazyList(len(reader.demos), lru_cache(maxsize=8)(reader.take))
        if takes:
            takes[0]  # Reading it is the check.
    except BaseException:
        file.close()
        raise
    format = f"{reader.kind} demonstrations"
    return Recording(path, format, takes, metadata=reader.metadata, warnings=reader.warnings, close=file.close)


class _DemoReader:
    def __init__(self, file: DemoFile, options: DemoOptions) -> None:
        self._file, self._options, self.demos = file, options, file.demos()
        self._attrs = {"/": file.plain_attributes(""), "/data": file.plain_attributes("data")}
        self.kind = self._kind()
        for name in _UNUSED[self.kind]:
            if getattr(options, name) is not None:
                flag = name.replace("_", "-")
                raise InputError(f"{name} (--{flag}) has no use for {file.path}: it holds {self.kind} demonstrations.")
        self.warnings: list[str] = []
        self._env_args = file.settings("env_args") or self._robosuite_args()
        self.metadata = {key: value for key, value in self._attrs["/data"].items() if key not in ("total", "env_info")}
        self.metadata |= {"env_args": self._env_args} if self._env_args else {}
        given = options.quaternion_order
        self._order = file.quaternion_order() if given is None else demo_file.checked_order(given)
        known = options.control_rate or demo_file.stated_rate(self._env_args) or self._clock_rate()
        self._rate, self._rate_is_known = float(known or _DEFAULT_RATE), bool(known)
        if not known and self.demos:
            self.warnings.append(
                f"{file.path} does not say its control rate, so {_DEFAULT_RATE:g} steps a second are assumed. "
                "Give control_rate= (--control-rate)."
            )
        self._masks = self._read_masks()
        strays = [name for name in file.names("") if name not in ("data", "mask")]
        if strays := strays + [f"data/{name}" for name in sorted(set(file.names("data")) - set(self.demos))]:
            self.warnings.append(f"{file.path}: these are not demos, and are left out: {listing(strays)}.")
        self._scene_states = SceneStates(file, options)

    def _kind(self) -> str:
        first = f"data/{self.demos[0]}" if self.demos else "data"
        if "env_args" not in self._attrs["/data"] and "env_info" in self._attrs["/data"]:
            return "robosuite"
        if any(self._file.is_group(f"{first}/{name}") for name in ("states", "initial_state")):
            return "Isaac Lab"
        is_flat = self._file.has(f"{first}/states") or "env_kwargs" in self._file.settings("env_args")
        return "robomimic" if is_flat and "format_version" not in self._attrs["/"] else "Isaac Lab"

    def _robosuite_args(self) -> dict[str, Any]:
        """robosuite's `env_info`, in robomimic's terms."""
        if self.kind != "robosuite":
            return {}
        attrs, settings = self._attrs["/data"], self._file.settings("env_info")
        name = settings.pop("env_name", attrs.get("env", ""))
        return {"env_name": name, "env_version": attrs.get("repository_version"), "type": 1, "env_kwargs": settings}

    def _clock_rate(self) -> float | None:
        """A flat MuJoCo state begins with the time."""
        for demo in self.demos[:8]:
            name = f"data/{demo}/states"
            states = self._file.table(name) if self._file.has(name) and not self._file.is_group(name) else None
            has_model = self._options.model or "model_file" in self._file.plain_attributes(f"data/{demo}")
            if has_model and states is not None and states.ndim == 2 and len(states) > 1 and states.size:
                step = float(np.median(np.diff(states[:16][:, 0])))
                return round(1 / step, 6) if 1e-6 < step < 1e3 else None
        return None

    def _read_masks(self) -> Mapping[str, list[str]]:
        """robomimic's filter keys, such as `train`, by demo."""
        masks = defaultdict(list)
        for mask in self._file.names("mask"):
            for demo in decode_text(self._file.array(f"mask/{mask}")[:]):
                masks[demo].append(mask)
        return dict(masks)

    @cached_property
    def _flat_states(self) -> "FlatStates":
        from simtake.formats.demonstrations.robosuite_states import FlatStates  # Only now is MuJoCo needed.

        return FlatStates(self._file, self._options)

    def take(self, place: int) -> Take:
        with self._file.reading(f"data/{self.demos[place]}"):
            return self._take(place, self.demos[place])

    def _take(self, place: int, demo: str) -> Take:
        group, attrs = f"data/{demo}", self._file.plain_attributes(f"data/{demo}")
        tables, inner_attrs, warnings = self._datasets(group)
        model_file, success = attrs.pop("model_file", None), attrs.pop("success", None)
        attrs.pop("num_samples", None)
        channels = self._channels(tables)
        motion = self._motion(group, channels, model_file, inner_attrs)
        frames = len(motion.positions)
        origin = {
            "kind": self.kind,
            "name": demo,
            "rate": self._rate,
            "quaternion_order": self._order,
            "rate_is_known": self._rate_is_known,
            "frames": frames,
            "model_file": model_file,
            "files": {written: str(place.absolute()) for written, place in motion.files.items()},
            "given_model": self._options.model and str(self._options.model.absolute()),
            "labels": self._attrs | inner_attrs,
            "joined": [
                name
                for name in channels
                if name.startswith("states/") and initial_name(name) in tables.keys() - channels
            ],
            "scene": motion.scene,
            "lack": motion.lack and "\n  ".join([motion.lack, *motion.missing]),
            "camera": motion.camera,
        }
        extras = {"demo": demo, "env_args": self._env_args, "masks": self._masks.get(demo)}
        return Take(
            paths=motion.paths,
            times=np.arange(frames) / self._rate,
            positions=motion.positions,
            wxyzs=motion.wxyzs,
            stage=motion.stage,
            fps=self._rate,
            joints=motion.joints,
            joint_prims=motion.joint_prims,
            channels=channels,
            provenance={ORIGIN: origin},
            number=place,
            success=None if success is None else bool(np.all(success)),
            metadata=attrs | {key: value for key, value in extras.items() if value},
            warnings=[*warnings, *filter(None, [motion.lack]), *motion.warnings],
        )

    def _datasets(self, group: str) -> tuple[dict[str, Array], dict[str, Any], list[str]]:
        """A demo's arrays with `wxyz` root poses, and the attributes of its members, by path within it; warnings."""
        tables: dict[str, Array] = {}
        attrs, odd = {}, []
        for path in self._file.walk(group):
            name = path.removeprefix(f"{group}/")
            if own := self._file.plain_attributes(path):
                attrs[name] = own
            if self._file.is_group(path):
                continue
            if (table := self._file.table(path)) is None:
                odd.append(name)
            else:
                is_reordered = self._order != "wxyz" and demo_file.is_root_pose(name, table)
                tables[name] = demo_file.reorder_quaternions(table, "wxyz") if is_reordered else table
        warnings = [f"{self._file.path}: these have no row per step, and are left out: {listing(odd)}."] if odd else []
        return tables, attrs, warnings

    def _channels(self, tables: dict[str, Array]) -> dict[str, Series]:
        """Isaac Lab's `initial_state` is row 0 of its `states`. Without one, the clock starts after the first step."""
        tree = [name for name in tables if name.startswith("states/")]
        joined = {name for name in tree if _fit(tables.get(initial_name(name)), tables[name])}
        late = int(bool(tree) and not joined)
        channels, used = {}, set(map(initial_name, joined))
        for name, table in tables.items():
            if name in used:
                continue
            values = concatenated([tables[initial_name(name)], table]) if name in joined else table
            is_after = name.partition("/")[0] in AFTER_STEP or (name in tree and name not in joined)
            times = (np.arange(len(values)) + is_after - late) / self._rate
            channels[name] = Series(times, _texts(values) if values.dtype.kind in "SO" else values, "held")
        return channels

    def _motion(self, group: str, channels: dict[str, Series], model_file: Any, attrs: dict[str, Any]) -> DemoMotion:
        if motion := self._scene_states.motion(group, channels, attrs):
            return motion
        states: Any = channels["states"].values if "states" in channels else None
        is_flat = getattr(states, "ndim", 0) == 2 and states.shape[1] > 0
        if is_flat and (model_file or self._options.model):
            return self._flat_states.motion(group, states, model_file)
        if self._options.model:
            raise self._file.error(group, f"has no states, so it cannot move {self._options.model}")
        steps = channels.get("actions") or max(channels.values(), key=len, default=())
        cause = "states but no model_file. Give model= (--model)" if is_flat else "no states, so they have no poses"
        return DemoMotion.none(len(steps), lack=f"The demos of {self._file.path} have {cause}.")


def _fit(first: Array | None, rest: Array) -> bool:
    return first is not None and first.shape == (1, *rest.shape[1:])


def _texts(values: Array) -> LazyList[Any]:
    return LazyList(len(values), lambda row: decode_text(values[row]))
