"""The golden file, as docs/formats.md describes it: a JSON header and some arrays, compressed together."""

import json
import struct
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, Field, ValidationError

from simtake.core import limits
from simtake.core.errors import InputError
from simtake.core.files import atomic
from simtake.golden.run import TIME, Mark, Part, Run, Table

VERSION = 1
_MAGIC = b"SIMTAKEG"
_HEAD = struct.Struct("<8sII")
_LENGTH = struct.Struct("<Q")
_REMEDY = "Restore it from version control, or write it anew with --simtake-update."

_Count = Annotated[int, Field(ge=0)]
_Number = Annotated[float, Field(strict=True)]
_Parts = list[tuple[str, str, Annotated[int, Field(ge=1)], str]]


class _Digest(BaseModel, strict=True):
    count: int
    norm: float
    crc: int


_Values = dict[str, dict[str, list[_Number] | _Digest]]


class _Header(BaseModel):
    engine: str
    machine: str
    steps: Annotated[int, Field(ge=1)]
    defaults: _Values
    model: Annotated[list[tuple[_Count, _Values]], Field(min_length=1)]
    inputs: _Parts
    states: _Parts
    marks: Annotated[list[tuple[_Count, bool]], Field(min_length=2)]


def write_run(run: Run, path: Path) -> None:
    content = _content(run)
    if len(content) > limits.GOLDEN_BYTES:
        raise InputError(f"The run is too long for {path}: it is {limits.over('GOLDEN_BYTES')}.")
    packed = zlib.compress(content, 9)
    with atomic(path) as draft:
        draft.write_bytes(_HEAD.pack(_MAGIC, VERSION, zlib.crc32(packed)) + packed)


def is_same_run(a: Run, b: Run) -> bool:
    """Whether two runs would be stored alike, but for where they were made."""
    return _content(a) == _content(replace(b, engine=a.engine, machine=a.machine))


def read_run(path: Path, label: str) -> Run:
    """Read a golden file, which errors call `label`."""
    try:
        stored = path.read_bytes()
    except OSError as error:
        raise InputError(f"Cannot read the golden file {label}: {error.strerror}.") from None
    if stored.startswith(b"version https://git-lfs"):
        raise InputError(f"{label} is a Git LFS pointer, not the golden file itself. Run `git lfs pull`.")
    if len(stored) < _HEAD.size or not stored.startswith(_MAGIC):
        raise InputError(f"{label} is not a golden file of simtake's, or its start is lost. {_REMEDY}")
    _, version, checksum = _HEAD.unpack_from(stored)
    if version != VERSION:
        raise InputError(
            f"The golden file {label} has version {version}, and this simtake reads {VERSION}. Upgrade it."
        )
    if zlib.crc32(packed := stored[_HEAD.size :]) != checksum:
        raise InputError(f"The golden file {label} is damaged: it was cut short or changed. {_REMEDY}")
    try:
        content = zlib.decompressobj().decompress(packed, limits.GOLDEN_BYTES + 1)
        if len(content) > limits.GOLDEN_BYTES:
            raise ValueError(f"it is {limits.over('GOLDEN_BYTES')}")
        return _parsed(content)
    except ValidationError as error:
        first = error.errors()[0]
        cause = f"{'.'.join(map(str, first['loc'][:4])) or 'its header'}: {first['msg']}"
    except (ValueError, RecursionError, struct.error, zlib.error) as error:
        cause = str(error)
    raise InputError(f"The golden file {label} is damaged: {cause}. {_REMEDY}")


def _content(run: Run) -> bytes:
    header = {
        "engine": run.engine,
        "machine": run.machine,
        "steps": run.steps,
        "defaults": run.defaults,
        "model": list(run.model.items()),
        "inputs": run.inputs.parts,
        "states": run.states.parts,
        "marks": run.marks,
    }
    text = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
    arrays = run.inputs.rows, run.states.rows, run.velocity_sums, run.checksums, run.preparations
    return b"".join([_LENGTH.pack(len(text)), text, *map(_shuffled, arrays)])


def _shuffled(array: np.ndarray) -> bytes:
    """Each byte of each column in turn, since signs, exponents and held values then compress well."""
    little = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return little.view(np.uint8).reshape(len(array), array.size // len(array), array.itemsize).T.tobytes()


def _parsed(content: bytes) -> Run:
    start = _LENGTH.size + _LENGTH.unpack_from(content)[0]
    raw = json.loads(content[_LENGTH.size : start])
    header = _Header.model_validate(raw)
    steps, marks, edited = header.steps, [Mark(*each) for each in header.marks], [each[0] for each in header.model]
    inputs, states = ([Part(*each) for each in parts] for parts in (header.inputs, header.states))
    if marks != sorted(set(marks)) or marks[0] != (0, True) or marks[-1].steps != steps or (steps, False) not in marks:
        raise ValueError("its states do not span its steps")
    if edited != sorted({0, *edited}) or TIME not in states or len({*inputs, *states}) < len(inputs) + len(states):
        raise ValueError("its header contradicts itself")
    widths = [sum(part.width for part in parts) for parts in (inputs, states)]
    shapes = [(steps, widths[0], "f8"), (len(marks), widths[1], "f8"), (steps, 1, "f8"), *[(steps, 1, "u4")] * 2]
    sizes = [rows * columns * int(dtype[1]) for rows, columns, dtype in shapes]
    if start + sum(sizes) != len(content):
        raise ValueError("its arrays do not have the sizes that its header gives")
    arrays = []
    for (rows, columns, dtype), size in zip(shapes, sizes, strict=True):
        planes = np.frombuffer(content[start : (start := start + size)], np.uint8).reshape(int(dtype[1]), columns, rows)
        arrays.append(np.frombuffer(planes.T.tobytes(), f"<{dtype}").reshape(rows, columns))
    return Run(
        engine=header.engine,
        machine=header.machine,
        defaults=raw["defaults"],
        model={step: each[1] for step, each in zip(edited, raw["model"], strict=True)},
        inputs=Table(inputs, arrays[0]),
        marks=marks,
        states=Table(states, arrays[1]),
        velocity_sums=arrays[2][:, 0],
        checksums=arrays[3][:, 0],
        preparations=arrays[4][:, 0],
    )
