"""A file of demonstrations: what its attributes say, and which datasets each demo has."""

import json
import math
import shutil
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from numbers import Real
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from simtake.core import limits
from simtake.core.errors import InputError, listing
from simtake.core.file_access import Confinement
from simtake.core.lazy import Array, LazyArray
from simtake.geometry.transforms import XYZW_TO_WXYZ
from simtake.store.hdf5.safe_file import GuardedFile
from simtake.store.lookup import DEMO_NAME

ORDERS = ("wxyz", "xyzw")
"""Quaternion orders, by Isaac Lab's `format_version`."""
ORIGIN = "demonstration"
"""The key in a take's `provenance` of what the file said beyond the take's channels and metadata."""
AFTER_STEP = ("rewards", "dones", "next_obs")
"""Datasets and groups whose rows belong to the end of their step, as Isaac Lab's `states` do."""


@dataclass(frozen=True, kw_only=True)
class DemoOptions:
    """The arguments of `simtake.open` that are for demonstrations."""

    confinement: Confinement
    model: Path | None = None
    robot: str | None = None
    joints: Sequence[str] | None = None
    assets: Path | None = None
    quaternion_order: str | None = None
    control_rate: float | None = None

    def __post_init__(self) -> None:
        if self.assets and not self.assets.is_dir():
            raise InputError(f"assets (--assets) is a folder of meshes and textures, and {self.assets} is a file.")
        rate: Any = self.control_rate
        if rate is not None and not (isinstance(rate, Real) and 0 < float(rate) < math.inf):
            raise InputError(f"control_rate (--control-rate) is a positive number of steps a second, not {rate!r}.")


class DemoFile(GuardedFile):
    """An open file of demonstrations. It also owns the folder of the stages that are written for its models."""

    _remove: Any = None

    @cached_property
    def scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="simtake-demos-")
        self._remove = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def close(self) -> None:
        super().close()
        if self._remove:
            self._remove()

    def demos(self) -> list[str]:
        """The names of the demos, in numeric order."""
        numbered = [(int(found[1]), name) for name in self.names("data") if (found := DEMO_NAME.fullmatch(name))]
        return [name for _, name in sorted(numbered)]

    def plain_attributes(self, name: str) -> dict[str, Any]:
        """An object's attributes as plain data."""
        with self.reading(name):
            return {key: _plain(value) for key, value in self.attributes(name).items()}

    def walk(self, name: str) -> list[str]:
        """The paths of the groups and datasets below a group."""
        paths = list(islice(self._below(name), limits.DEMO_MEMBERS + 1))
        if len(paths) > limits.DEMO_MEMBERS:
            raise self.error(name, f"has a number of groups and datasets {limits.over('DEMO_MEMBERS')}")
        return paths

    def _below(self, name: str) -> Iterator[str]:
        if name.count("/") > limits.NESTING:
            raise self.error(name, f"is nested too deeply, {limits.over('NESTING')}: a group may hold itself")
        for member in self.names(name):
            yield (path := f"{name}/{member}")
            if self.is_group(path):
                yield from self._below(path)

    def table(self, name: str) -> LazyArray | None:
        """A dataset, or None if it has no rows of numbers or texts."""
        dataset = self._node(name, h5py.Dataset)
        has_rows = dataset.shape and (dataset.dtype.kind in "biuf" or h5py.check_string_dtype(dataset.dtype))
        return self.array(name) if has_rows else None

    def settings(self, key: str) -> dict[str, Any]:
        """The JSON object in an attribute of `data`; empty if there is none."""
        try:
            found = json.loads(self.plain_attributes("data").get(key, "{}"))
        except (ValueError, TypeError, RecursionError) as error:
            raise self.error("data", f"has an attribute {key} that is not JSON ({error})") from None
        if not isinstance(found, dict):
            raise self.error("data", f"has an attribute {key} that is not a JSON object")
        return found

    def quaternion_order(self) -> str:
        version = self.plain_attributes("").get("format_version", 0)
        if version not in (0, 1):
            raise InputError(
                f"{self.path} has format_version {version!r}, whose quaternion order is unknown: 0 is wxyz and 1 is "
                "xyzw. Give quaternion_order= (--quaternion-order)."
            )
        return ORDERS[int(version)]


def checked_order(order: str) -> str:
    if (name := str(order).strip().lower()) not in ORDERS:
        raise InputError(f"The quaternion order {order!r} is unknown: it is one of {listing(ORDERS)}.")
    return name


def stated_rate(env_args: dict[str, Any]) -> float | None:
    """Steps a second, from Isaac Lab's `sim_args` or robosuite's `control_freq`."""
    for read in (
        lambda: 1 / (env_args["sim_args"]["dt"] * env_args["sim_args"]["decimation"]),
        lambda: env_args["env_kwargs"]["control_freq"],
    ):
        try:
            if 0 < (rate := round(float(read()), 9)) < math.inf:
                return rate
        except (LookupError, TypeError, ValueError, ArithmeticError):
            continue
    return None


def initial_name(name: str) -> str:
    """Where Isaac Lab keeps the row that comes before those of a dataset under `states`."""
    return "initial_state" + name.removeprefix("states")


def is_root_pose(name: str, values: Any) -> bool:
    """As in Isaac Lab's loader, only these are known to hold a quaternion."""
    return name.rpartition("/")[2] == "root_pose" and getattr(values, "shape", ())[1:][-1:] == (7,)


def reorder_quaternions(values: Array, to: str) -> LazyArray:
    """Poses with their quaternions converted from the other order into the order `to`."""
    indices = np.array(XYZW_TO_WXYZ) if to == "wxyz" else np.argsort(XYZW_TO_WXYZ)
    columns = np.concatenate([np.arange(3), 3 + indices])
    return LazyArray(values.shape, values.dtype, lambda start, stop: values[start:stop][..., columns])


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value if isinstance(value, str | int | float) else str(value)
