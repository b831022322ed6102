"""Takes as a file of demonstrations."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from simtake.core import progress
from simtake.core.checks import checked_rate
from simtake.core.errors import InputError, listing, warn
from simtake.core.files import atomic
from simtake.core.lazy import Array, blocks, row_bytes
from simtake.core.take import Take
from simtake.formats.demonstrations import files
from simtake.formats.demonstrations.contents import demo_of
from simtake.formats.demonstrations.demo import Demo
from simtake.formats.demonstrations.files import ORDERS, ORIGIN
from simtake.formats.session.making import created
from simtake.formats.steps import label

_GYM = 2
"""robomimic's `type` of any environment that is not robosuite's."""


def write_demonstrations(
    takes: Sequence[Take],
    file: Path,
    format: str,
    *,
    fps: float | None = None,
    action: Sequence[str] | None = None,
    quaternion_order: str | None = None,
) -> None:
    """Write a demo for each take. The file appears only when it is whole.

    Args:
        format: `isaaclab` or `robomimic`.
        fps: Steps a second. By default every action is a step.
        action: The channels that make up the action.
        quaternion_order: Of root poses. By default that of the file that the takes were read from, or `wxyz`.
    """
    if format not in ("isaaclab", "robomimic"):
        raise InputError(f"Demonstrations are written as isaaclab or robomimic, not {format!r}.")
    if not takes:
        raise InputError("There is nothing to export: there is no take.")
    origin, rate = takes[0].provenance.get(ORIGIN, {}), None if fps is None else checked_rate(fps)
    was = origin.get("quaternion_order", ORDERS[0])
    order = was if quaternion_order is None else files.checked_order(quaternion_order)
    with (
        atomic(file) as partial,
        created(partial) as (out, check),
        progress.task("Writing demos", len(takes)) as advance,
    ):
        data, first, total, names = out.create_group("data"), None, 0, _names(takes, format)
        for take, name in zip(takes, names, strict=True):
            demo = demo_of(take, format, rate, action)
            first = first or demo
            _check_alike(first, demo, takes[0], take)
            total += _write_demo(data.create_group(name), demo, take, order)
            check()
            advance(1)
        assert first
        has_poses = any(files.is_root_pose(*item) for item in first.tables.items())
        if quaternion_order is not None and not has_poses:
            raise InputError("quaternion_order is that of Isaac Lab's root poses, and these demonstrations have none.")
        labels = origin.get("labels", {})
        _set_labels(out, labels.get("/", {}))
        if order != ORDERS[0] or "format_version" in out.attrs:
            out.attrs["format_version"] = ORDERS.index(order)
        env_args = _env_args(takes[0], format, first.rate)
        _set_labels(data, {**labels.get("/data", {}), "total": total, "env_args": env_args})
        _write_masks(out, takes, names)
    if order != was:
        warn(
            f"Only the datasets named root_pose were turned from {was} into {order}. Any quaternions in actions and "
            "observations are as they were."
        )


def _names(takes: Sequence[Take], format: str) -> list[str]:
    """Demos of one file keep their names, which masks and notes refer to. robomimic sorts by what follows `demo_`."""
    names = [take.provenance.get(ORIGIN, {}).get("name", "") for take in takes]
    are_usable = all(name.startswith("demo_" if format == "robomimic" else "demo") for name in names)
    return names if are_usable and len(set(names)) == len(names) else [f"demo_{n}" for n in range(len(takes))]


def _check_alike(first: Demo, demo: Demo, first_take: Take, take: Take) -> None:
    """A loader builds its batches from the first demo's shapes. A flat state's width goes with its own model."""
    a, b = (
        {name: table.shape[1:] for name, table in each.tables.items() if name != "states"} for each in (first, demo)
    )
    problems = [f"it lacks {name}" for name in a if name not in b] + [f"it has {name}" for name in b if name not in a]
    problems += [f"its {name} has the shape {b[name]}, not {a[name]}" for name in a if b.get(name, a[name]) != a[name]]
    if first.rate and demo.rate and abs(demo.rate / first.rate - 1) > 0.02:
        problems.append(f"it has {demo.rate:g} steps a second, not {first.rate:g}")
    if problems:
        raise InputError(
            f"{label(take)} differs from {label(first_take).lower()}, so they cannot share a file: {listing(problems)}."
        )


def _write_demo(group: h5py.Group, demo: Demo, take: Take, order: str) -> int:
    for name, table in demo.tables.items():
        is_turned = order != ORDERS[0] and files.is_root_pose(name, table)
        _write_table(group, name, files.reordered(table, order) if is_turned else table)
    for name, labels in demo.labels.items():
        if name in group:
            _set_labels(group[name], labels)
    samples = len(demo.tables.get("actions", ()))
    own = {key: value for key, value in take.metadata.items() if key not in ("env_args", "masks")}
    if ORIGIN in take.provenance:
        own.pop("demo", None)
    _set_labels(group, own | {"num_samples": samples, "success": take.success, "model_file": demo.model_file})
    return samples


def _write_table(group: h5py.Group, name: str, table: Array) -> None:
    """A picture is a chunk of its own, since training reads them one at a time."""
    chunks = (1, *table.shape[1:]) if table.ndim > 3 else True
    packing = {"chunks": chunks, "compression": "gzip"} if table.size else {}
    dataset = group.create_dataset(name, table.shape, table.dtype, **packing)
    for block in blocks(len(table) if table.size else 0, row_bytes(table)):
        dataset[block] = table[block]


def _set_labels(node: h5py.HLObject, labels: Mapping[str, Any]) -> None:
    """What HDF5 has no type for becomes JSON text."""
    for key, value in labels.items():
        if value is not None:
            try:
                node.attrs[key] = value
            except (TypeError, ValueError, OSError):
                node.attrs[key] = json.dumps(value, default=str)


def _env_args(take: Take, format: str, rate: float | None) -> str:
    """robomimic needs all three keys of `usual`. Isaac Lab's own files have no `env_kwargs`."""
    known = take.provenance
    usual = {"env_name": str(known.get("env_id", "")), "type": _GYM, "env_kwargs": known.get("env_kwargs", {})}
    given = take.metadata.get("env_args", known.get("env_args"))
    args: dict[str, Any] = dict(given) if isinstance(given, Mapping) else {}
    if format == "robomimic" or not args:
        args |= {key: value for key, value in usual.items() if not args.get(key)}
    stated = files.stated_rate(args)
    if rate and not (stated and abs(stated / rate - 1) < 1e-6):
        if args.get("type") == 1:
            args["env_kwargs"] = {**args.get("env_kwargs", {}), "control_freq": round(rate, 6)}
        else:
            args["sim_args"] = {**args.get("sim_args", {}), "dt": 1 / round(rate, 6), "decimation": 1}
    return json.dumps(args)


def _write_masks(out: h5py.File, takes: Sequence[Take], names: Sequence[str]) -> None:
    masks = defaultdict(list)
    for take, name in zip(takes, names, strict=True):
        for mask in take.metadata.get("masks", ()):
            masks[mask].append(name)
    for mask, members in masks.items():
        out[f"mask/{mask}"] = np.array(members, "S")
