"""Runs of vector, quaternion and matrix samples straight from a crate that OpenUSD has open.

OpenUSD's Python API returns one sample per call. This module reads only plain samples, and leaves the rest to OpenUSD.
"""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import lz4.block
import numpy as np

from simtake.geometry.transforms import XYZW_TO_WXYZ
from simtake.usd.crate.tables import read_array, read_integers, read_sections, unpacked
from simtake.usd.crate.values import PAYLOAD, TIME_SAMPLES, ValueType

_VERSIONS = range(8, 15)
_NEAR_BYTES = 512
_LEAST_RUN = 8
"""With fewer values than this per file read, OpenUSD is faster."""
_FAILURES = (OSError, ValueError, LookupError, OverflowError, struct.error, lz4.block.LZ4BlockError)


class CrateSamples:
    """Direct access to a crate file's time samples. Reads give None for other formats, or once the file changes."""

    def __init__(self, path: str) -> None:
        self._path = Path(path)
        self._identity = None
        with suppress(OSError):
            self._identity = _identity(self._path.stat())

    def read(self, attribute: str, kind: ValueType, rows: slice, count: int) -> np.ndarray | None:
        """Some of an attribute's `count` samples, with quaternions as `wxyz`. None if OpenUSD must read them."""
        if attribute not in self._samples or not kind.shape or not kind.interpolates or kind.is_array:
            return None
        with suppress(*_FAILURES), self._opened() as file:
            reps = _reps(file, self._samples[attribute], rows, count)
            starts = (reps & np.uint64(PAYLOAD)).astype(np.int64)
            is_plain = (reps >> np.uint64(48) == kind.number).all()  # None is blocked, or held in its rep.
            if is_plain and _LEAST_RUN * len(_breaks(starts)) <= len(starts):
                return read_values(file, kind, starts)
        return None

    @cached_property
    def _samples(self) -> dict[str, int]:
        with suppress(*_FAILURES), self._opened() as file:
            head = file.read(10)
            if head[:9] == b"PXR-USDC\0" and head[9] in _VERSIONS:
                return _samples_by_path(read_sections(file))
        return {}

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        with self._path.open("rb", buffering=0) as file:
            if _identity(os.fstat(file.fileno())) != self._identity:
                raise OSError("The file has been replaced.")
            yield file


def read_values(file: BinaryIO, kind: ValueType, starts: np.ndarray) -> np.ndarray:
    """The values at some offsets in a file. Neighbouring values share one read."""
    edges = np.concatenate([[0], _breaks(starts), [len(starts)]])
    firsts = starts[edges[:-1]]
    sizes = starts[edges[1:] - 1] + kind.size - firsts
    raw = np.concatenate([read_array(file, *run, "u1") for run in zip(firsts.tolist(), sizes.tolist(), strict=True)])
    places = starts + np.repeat(np.cumsum(sizes) - sizes - firsts, np.diff(edges))
    if (np.diff(places) != kind.size).any():
        raw = np.lib.stride_tricks.sliding_window_view(raw, kind.size)[places]
    values = raw.view(kind.dtype).reshape(-1, *kind.shape)
    return values.take(XYZW_TO_WXYZ, axis=1) if kind.is_quaternion else values


def _breaks(starts: np.ndarray) -> np.ndarray:
    """The indices at which an offset is not shortly after the previous offset."""
    steps = np.diff(starts)
    return np.flatnonzero((steps < 0) | (steps > _NEAR_BYTES)) + 1


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_ino, status.st_size, status.st_mtime_ns


def _reps(file: BinaryIO, start: int, rows: slice, count: int) -> np.ndarray:
    """The times and the values each follow a jump, over whatever was written for them."""
    start += int(read_array(file, start, 1, "<i8")[0]) + 8
    start += int(read_array(file, start, 1, "<i8")[0])
    if read_array(file, start, 1, "<u8")[0] != count:
        raise ValueError("These are other samples than OpenUSD has.")
    return read_array(file, start + 8 + 8 * rows.start, rows.stop - rows.start, "<u8")


def _samples_by_path(sections: dict[bytes, bytes]) -> dict[str, int]:
    """Where each attribute's `timeSamples` lie."""
    _, size = struct.unpack_from("<QQ", sections[b"TOKENS"])
    tokens = unpacked(sections[b"TOKENS"][24:], size).decode(errors="replace").split("\0")
    (names,), rest = read_integers(sections[b"FIELDS"], 1)
    reps = np.frombuffer(unpacked(rest[8:], 8 * len(names)), "<u8")
    is_samples = (names == tokens.index("timeSamples")) & (reps >> np.uint64(48) == TIME_SAMPLES)
    (sets,), _ = read_integers(sections[b"FIELDSETS"], 1)
    found, starts = np.flatnonzero((sets >= 0) & is_samples[sets]), np.append(0, np.flatnonzero(sets < 0) + 1)
    owners = starts[starts.searchsorted(found, "right") - 1]
    by_set = dict(zip(owners.tolist(), (reps[sets[found]] & np.uint64(PAYLOAD)).tolist(), strict=True))
    paths = _paths(tokens, *read_integers(sections[b"PATHS"][8:], 3)[0])
    numbers, own_sets, _ = read_integers(sections[b"SPECS"], 3)[0]
    specs = zip(numbers.tolist(), own_sets.tolist(), strict=True)
    return {paths[number]: by_set[own] for number, own in specs if own in by_set}


def _paths(tokens: list[str], numbers: np.ndarray, names: np.ndarray, jumps: np.ndarray) -> dict[int, str]:
    """Each path by its number. They are stored depth first, each with a jump to its sibling."""
    paths, parents = {}, {0: ""}
    for index, (number, name, jump) in enumerate(zip(numbers.tolist(), names.tolist(), jumps.tolist(), strict=True)):
        parent = parents.pop(index)
        paths[number] = path = f"{parent}{'.' if name < 0 else '/'}{tokens[abs(name)]}" if index else ""
        if jump > 0 or jump == -1:
            parents[index + 1] = path
        if jump >= 0:
            parents[index + max(jump, 1)] = parent
    return paths
