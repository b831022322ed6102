"""A Minari dataset as logs. An episode of N steps has N + 1 frames. The environment that it names is never made."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from simtake.core.errors import InputError, listing
from simtake.core.lazy import LazyArray, LazyList, rows_of
from simtake.core.series import Series
from simtake.core.take import Recording
from simtake.formats.demonstrations.demo_file import DemoFile, stated_rate
from simtake.formats.logs.arrow_columns import Samples, arrow, as_numbers, as_sample, stacked
from simtake.formats.logs.dataset_folders import MINARI_FILE, MINARI_METADATA, json_object, minari_folder, reading
from simtake.formats.logs.joint_log import JointLog
from simtake.formats.logs.pictures import compressed_picture
from simtake.formats.logs.source import LogSource
from simtake.formats.registry import ReadRequest
from simtake.formats.transitions import column_names
from simtake.store.to_takes import decode_text

_CHANNELS = {
    "observations": "observation",
    "rewards": "reward",
    "terminations": "terminated",
    "truncations": "truncated",
}
_OUTCOMES = ("rewards", "terminations", "truncations")
_SPACES = {"observations": "observation_space", "actions": "action_space"}
_QPOS = ("infos/qpos", "infos/state/qpos", "observation/qpos")
_MOST_COLUMNS = 4096

_Episode = tuple[dict[str, Samples | None], dict[str, Any]]
"""An episode's arrays by path, with None for what has no rows, and its attributes."""


def read_minari(request: ReadRequest, **options: Any) -> Recording:
    source, folder = LogSource(request, **options), minari_folder(request.path)
    assert folder
    request.confinement.check([folder / MINARI_FILE])
    stated = json_object(folder / MINARI_METADATA, request.confinement)
    storage = _Hdf5Storage(folder / MINARI_FILE) if (folder / MINARI_FILE).is_file() else _ArrowStorage(folder, request)
    try:
        with reading(folder / MINARI_METADATA):
            stated = storage.metadata() | stated
            shapes = {path: shape for key, name in _SPACES.items() for path, shape in _shapes(key, stated.get(name))}
            spec = _parsed(stated.get("env_spec")) or {}
            rate = stated_rate({"env_kwargs": spec.get("kwargs")})
            metadata = {"dataset_id": stated.get("dataset_id"), "env_id": spec.get("id")}
            metadata |= {"env_kwargs": spec.get("kwargs"), "algorithm_name": stated.get("algorithm_name")}
        numbers = storage.numbers()
        if not numbers and stated.get("total_episodes") != 0:
            raise InputError(f"{request.given} is not a Minari dataset: it has no episodes.")
    except BaseException:
        storage.close()
        raise

    def log(place: int) -> JointLog:
        with reading(f"{request.given}, episode {numbers[place]}"):
            return _log(source, numbers[place], rate, *storage.episode(numbers[place], shapes))

    metadata = {key: value for key, value in metadata.items() if value}
    return source.recording("Minari", LazyList(len(numbers), log), metadata=metadata, close=storage.close)


def _parsed(value: Any) -> Any:
    """Minari's metadata holds JSON as text inside its JSON."""
    return json.loads(value) if isinstance(value, str) else value


def _shapes(path: str, space: Any) -> Iterator[tuple[str, tuple[int, ...]]]:
    """The path and the shape of each box in a space."""
    space = _parsed(space) or {}
    members = space.get("subspaces", {})
    for key, member in members.items() if isinstance(members, dict) else enumerate(members):
        yield from _shapes(f"{path}/{key}", member)
    if space.get("type") == "Box":
        yield path, tuple(space["shape"])


def _pictures(count: int, data: Any, what: str) -> LazyArray:
    """Minari stores an image space as JPEG files. `data` gives the bytes of one."""

    def picture(row: int) -> np.ndarray:
        try:
            with reading(what):
                return compressed_picture(data(row), "jpeg")
        except InputError as error:
            raise InputError(f"{what}, picture {row}: {error}") from None

    return stacked(count, picture(0), picture, what)


class _Hdf5Storage(DemoFile):
    def metadata(self) -> dict[str, Any]:
        """Before Minari 0.5 it was kept here."""
        return self.plain_attributes("")

    def numbers(self) -> list[int]:
        with self.reading(""):
            return sorted(int(found[1]) for name in self.names("") if (found := re.fullmatch(r"episode_(\d+)", name)))

    def episode(self, number: int, shapes: Mapping[str, tuple[int, ...]]) -> _Episode:
        arrays = {}
        with self.reading(group := f"episode_{number}"):
            for name in self.walk(group):
                if not self.is_group(name):
                    path = re.sub(r"/_index_(?=\d+(/|$))", "/", name.removeprefix(f"{group}/"))
                    arrays[path] = self._samples(name, shapes.get(path, ()))
            return arrays, self.plain_attributes(group)

    def _samples(self, name: str, shape: tuple[int, ...]) -> Samples | None:
        dataset = self._node(name, h5py.Dataset)
        is_bytes = h5py.check_vlen_dtype(dataset.dtype) == np.uint8 or (dataset.ndim, dataset.dtype) == (2, np.uint8)
        if is_bytes and len(shape) > 1 and len(dataset):
            return _pictures(len(dataset), lambda row: self._node(name, h5py.Dataset)[row], f"{self.path}, {name}")
        if (table := self.table(name)) is None or table.dtype.kind in "biuf":
            return table
        return LazyList(len(table), lambda row: decode_text(table[row]))


class _ArrowStorage:
    """A folder for each episode, with one table in Arrow's or Parquet's format, which is read whole."""

    def __init__(self, folder: Path, request: ReadRequest) -> None:
        self._folder, self._confinement = folder, request.confinement
        with reading(folder):
            folders = {int(each.name): each for each in folder.iterdir() if each.name.isdecimal() and each.is_dir()}
            self._files = {number: sorted(each.glob("part-*")) for number, each in folders.items()}
        self._confinement.check(file for each in folders.values() for file in each.glob("[!.]*"))

    def metadata(self) -> dict[str, Any]:
        return {}

    def numbers(self) -> list[int]:
        return sorted(self._files)

    def close(self) -> None:
        """No file stays open."""

    def episode(self, number: int, shapes: Mapping[str, tuple[int, ...]]) -> _Episode:
        if not (files := self._files[number]):
            raise InputError(f"{self._folder / str(number)} has no table.")
        table = arrow().concat_tables(map(self._table, files))
        arrays: dict[str, Samples | None] = {}
        for field, column in zip(table.schema, table.columns, strict=True):
            is_padded = field.name in ("actions", *_OUTCOMES)  # To the length of the observations.
            rows = column.combine_chunks()[: len(table) - is_padded]
            arrays |= dict(self._leaves(field.name, field, rows, shapes, files[0]))
        return arrays, json_object(self._folder / str(number) / MINARI_METADATA, self._confinement)

    def _table(self, file: Path) -> Any:
        with reading(file):
            if file.suffix == ".parquet":
                with arrow("pyarrow.parquet").ParquetFile(file, pre_buffer=False) as opened:
                    return opened.read(use_threads=False)
            with arrow().memory_map(str(file)) as mapped:
                table = arrow("pyarrow.ipc").open_file(mapped).read_all()
            table.validate(full=True)  # Arrow itself trusts the offsets in a file.
            return table

    def _leaves(
        self, path: str, field: Any, column: Any, shapes: Mapping[str, tuple[int, ...]], file: Path
    ) -> Iterator[tuple[str, Samples]]:
        if arrow().types.is_struct(column.type):
            for place, member in enumerate(column.type):
                yield from self._leaves(f"{path}/{member.name}", member, column.field(place), shapes, file)
        elif arrow().types.is_binary(column.type) and path in shapes:
            yield path, _pictures(len(column), lambda row: column[row].as_py(), f"{file}, {path}")
        elif (numbers := as_numbers(column)) is None:
            yield path, LazyList(len(column), lambda row: as_sample(column[row].as_py()))
        elif (stated := (field.metadata or {}).get(b"shape")) is not None:
            yield path, numbers.reshape(len(numbers), *map(int, filter(None, stated.split(b","))))
        else:
            yield path, numbers.reshape(len(numbers), *shapes.get(path, numbers.shape[1:]))


def _log(
    source: LogSource, number: int, rate: float | None, arrays: Mapping[str, Samples | None], labels: Mapping[str, Any]
) -> JointLog:
    if (rewards := arrays.get("rewards")) is None:
        raise InputError(f"{source.request.given}: episode {number} has no rewards, so it is not Minari's.")
    steps, channels, odd = len(rewards), dict[str, Series](), []
    times = source.times(steps + 1, rate)
    for path, values in arrays.items():
        group, slash, rest = path.partition("/")
        if values is None or len(values) not in (steps, steps + 1):
            odd.append(path)
            continue
        # Infos without a row for the reset are what the steps returned.
        first = int(len(values) == steps and group not in _SPACES)
        name = _CHANNELS.get(group, group) + slash + rest
        channels[name] = Series(times[first : first + len(values)], values, "held")
    success = None
    for key, counted in (("success", slice(None)), ("is_success", slice(-1, None))):  # As `RecordEpisodes` has it.
        flags: Any = getattr(channels.get(f"infos/{key}"), "values", None)
        if steps and isinstance(flags, np.ndarray | LazyArray) and flags.size == len(flags):
            after = rows_of(flags, np.arange(len(flags))[-steps:])
            channels["success"], success = Series(times[1:], after, "held"), bool((after[counted] > 0).any())
    fields = {
        "number": number,
        "fps": source.control_rate or rate,
        "success": success,
        "metadata": {key: labels[key] for key in labels if key not in ("id", "total_steps") and "rewards_" not in key},
        "warnings": [f"These have no row for each step, and are left out: {listing(odd)}."] if odd else [],
    }
    log = JointLog(times=times, channels=channels, is_observation=True, is_in_order=False, fields=fields)
    tables: dict[str, Any] = {
        name: each.values
        for name, each in channels.items()
        if isinstance(each.values, np.ndarray | LazyArray)
        and len(each) == len(times)
        and each.values.ndim <= 2
        and each.values.size <= _MOST_COLUMNS * len(times)
    }
    if source.joints is not None:
        named = {pair.rpartition("=")[0].strip().rsplit(".", 1)[0] for pair in source.joints}
        return _with_columns(log, {name: tables[name] for name in tables if name in named or name.startswith("obs")})
    qpos = next((name for name in _QPOS if name in tables), None)
    return _with_qpos(log, source, qpos, tables[qpos]) if qpos and source.figure else log


def _with_columns(log: JointLog, tables: Mapping[str, Any]) -> JointLog:
    """The tables side by side, with columns such as `observation.3`."""
    columns = [column for name, each in tables.items() for column in column_names(name, each.size // len(each))]

    def read(start: int, stop: int) -> np.ndarray:
        return np.column_stack([each[start:stop] for each in tables.values()])

    return replace(log, columns=columns, values=LazyArray((len(log.times), len(columns)), np.float64, read))


def _with_qpos(log: JointLog, source: LogSource, name: str, qpos: Any) -> JointLog:
    """MuJoCo's own `qpos`, whose layout is the model's."""
    from simtake.physics.kinematics import FREE

    assert source.figure
    model, joints, warnings = source.figure.model, source.model_joints, list(log.fields["warnings"])
    if qpos.shape[1:] != (model.nq,):
        warnings.append(f"{name} has the shape {qpos.shape[1:]}, and the model's qpos has {model.nq} numbers.")
        return replace(log, fields={**log.fields, "warnings": warnings})

    def read(places: np.ndarray, start: int, stop: int) -> np.ndarray:
        return qpos[start:stop][:, places]

    def table(places: np.ndarray) -> LazyArray:
        return LazyArray((len(qpos), *places.shape), np.float64, partial(read, places))

    free = np.flatnonzero(model.jnt_type == FREE)
    if len(joints) + len(free) < model.njnt:
        warnings.append(f"The model's ball joints are not moved by {name}.")
    starts = model.jnt_qposadr[free][:, None]
    return replace(
        log,
        columns=list(joints),
        values=table(model.jnt_qposadr[list(joints.values())]),
        are_joints=True,
        is_si=True,
        bodies=[source.figure.paths[body] for body in model.jnt_bodyid[free].tolist()],
        positions=table(starts + np.arange(3)),
        wxyzs=table(starts + np.arange(3, 7)),
        fields={**log.fields, "warnings": warnings},
    )
