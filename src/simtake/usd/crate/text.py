"""Time samples that `ValueWriter` wrote, read back a few at a time as the lines of a `.usda` file."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from simtake.usd.crate.reading import read_values
from simtake.usd.crate.tables import read_array
from simtake.usd.crate.values import BLOCKED, PAYLOAD, ValueType

_SAMPLES = 4096


def sample_lines(file: BinaryIO, kind: ValueType, samples: int, indent: bytes) -> Iterator[bytes]:
    """The body of an attribute's `timeSamples`. Numbers have the fewest digits that read back the same."""
    start = samples & PAYLOAD
    _, times, _, count = read_array(file, start, 4, "<u8").tolist()
    step = 1 if kind.is_array else _SAMPLES
    for first in range(0, count, step):
        codes = read_array(file, (times & PAYLOAD) + 8 + 8 * first, min(step, count - first), "<f8")
        reps = read_array(file, start + 32 + 8 * first, len(codes), "<u8")
        texts = np.full(len(reps), "None", object)
        if (given := reps != BLOCKED).any():
            payloads = (reps[given] & np.uint64(PAYLOAD)).astype(np.int64)
            texts[given] = (_arrays if kind.is_array else _values)(file, kind, payloads)
        lines = "".join(map(f"{indent.decode()}%r: %s,\n".__mod__, zip(codes.tolist(), texts.tolist(), strict=True)))
        yield lines.replace(".0,", ",").replace(".0)", ")").replace(".0:", ":").encode()


def _values(file: BinaryIO, kind: ValueType, payloads: np.ndarray) -> list[str]:
    if kind.size <= 4 and not kind.is_array:
        return _texts(kind, payloads.astype(f"<u{kind.size}").view(kind.dtype))
    return _texts(kind, read_values(file, kind, payloads))


def _arrays(file: BinaryIO, kind: ValueType, payloads: np.ndarray) -> list[str]:
    def text(start: int) -> str:
        length = int(read_array(file, start, 1, "<u8")[0]) if start else 0
        return f"[{', '.join(_values(file, kind, start + 8 + kind.size * np.arange(length)) if length else ())}]"

    return list(map(text, payloads.tolist()))


def _texts(kind: ValueType, stored: np.ndarray) -> list[str]:
    rows = stored.reshape(-1, kind.size // kind.dtype.itemsize)
    if kind.dtype.kind == "b":
        rows = rows.astype(np.uint8)
    elif kind.interpolates and kind.dtype.itemsize < 8:
        rows = rows.astype(str)
    pattern = "%s"
    for length in kind.shape:
        pattern = f"({', '.join([pattern] * length)})"
    return list(map(pattern.__mod__, zip(*rows.T.tolist(), strict=True)))
