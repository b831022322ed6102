"""Time samples that `ValueWriter` wrote, read back a few at a time as the lines of a `.usda` file."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from simtake.core.poses import XYZW_TO_WXYZ
from simtake.usd.crate.values import BLOCKED, PAYLOAD, ValueType

_SAMPLES = 4096


def sample_lines(file: BinaryIO, kind: ValueType, samples: int, indent: bytes) -> Iterator[bytes]:
    """The body of an attribute's `timeSamples`. Numbers have the fewest digits that read back the same."""
    start = samples & PAYLOAD
    _, times, _, count = _read(file, start, "<u8", 4).tolist()
    step = 1 if kind.is_array else _SAMPLES
    for first in range(0, count, step):
        codes = _read(file, (times & PAYLOAD) + 8 + 8 * first, "<f8", min(step, count - first))
        reps = _read(file, start + 32 + 8 * first, "<u8", len(codes))
        texts = np.full(len(reps), "None", object)
        if (given := reps != BLOCKED).any():
            payloads = (reps[given] & np.uint64(PAYLOAD)).astype(np.int64)
            texts[given] = (_arrays if kind.is_array else _values)(file, kind, payloads)
        lines = "".join(map(f"{indent.decode()}%r: %s,\n".__mod__, zip(codes.tolist(), texts.tolist(), strict=True)))
        yield lines.replace(".0,", ",").replace(".0)", ")").replace(".0:", ":").encode()


def _values(file: BinaryIO, kind: ValueType, payloads: np.ndarray) -> list[str]:
    if kind.size <= 4:
        return _texts(kind, payloads.astype(f"<u{kind.size}").view(kind.dtype))
    starts, rows = np.unique(payloads, return_inverse=True)
    runs = np.split(starts, np.flatnonzero(np.diff(starts) != kind.size) + 1)
    raw = np.concatenate([_read(file, int(run[0]), "u1", len(run) * kind.size) for run in runs])
    return _texts(kind, raw.view(kind.dtype).reshape(len(starts), -1)[rows])


def _arrays(file: BinaryIO, kind: ValueType, payloads: np.ndarray) -> list[str]:
    def text(start: int) -> str:
        length = int(_read(file, start, "<u8", 1)[0]) if start else 0
        return f"[{', '.join(_texts(kind, _read(file, start + 8, 'u1', length * kind.size).view(kind.dtype)))}]"

    return list(map(text, payloads.tolist()))


def _texts(kind: ValueType, stored: np.ndarray) -> list[str]:
    rows = stored.reshape(-1, kind.size // kind.dtype.itemsize)
    rows = rows[:, XYZW_TO_WXYZ] if kind.is_quaternion else rows
    if kind.dtype.kind == "b":
        rows = rows.astype(np.uint8)
    elif kind.interpolates and kind.dtype.itemsize < 8:
        rows = rows.astype(str)
    pattern = "%s"
    for length in kind.shape:
        pattern = f"({', '.join([pattern] * length)})"
    return list(map(pattern.__mod__, zip(*rows.T.tolist(), strict=True)))


def _read(file: BinaryIO, start: int, dtype: str, count: int) -> np.ndarray:
    file.seek(start)
    return np.frombuffer(file.read(count * np.dtype(dtype).itemsize), dtype)
