"""Hiding a crate's time samples behind placeholders while OpenUSD adds the scene to the file.

Opening a crate maps up to 64 kB for each animated attribute, and converting a crate to text maps the whole file. So
each attribute gets a placeholder: one blocked sample, whose time code identifies the attribute. The real samples are
restored afterwards.
"""

import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from simtake.core.errors import WriteError
from simtake.usd.crate.reader import read_values
from simtake.usd.crate.tables import read_array, replace_reps
from simtake.usd.crate.values import BLOCKED, PAYLOAD, ValueType, ValueWriter

_SAMPLES = 4096

_PLACEHOLDER = re.compile(rb"( +)(\d{15}): None,\s*")


class WithheldSamples:
    """The samples that placeholders replace in one crate. `as_text` says that the output will be `.usda`."""

    def __init__(self, *, as_text: bool) -> None:
        self._as_text = as_text
        # Random in text, so that no string in the scene can be mistaken for a placeholder.
        self._first_code = 10**14 + (secrets.randbelow(10**14) if as_text else 0)
        self._kinds: Sequence[ValueType] = ()
        self._samples = self._placeholders = np.empty(0, np.uint64)

    def wants(self, kind: ValueType) -> bool:
        """Whether samples of a type are withheld. In text, strings are left for OpenUSD to quote."""
        return not (self._as_text and kind.is_text)

    def exchange(self, values: ValueWriter, kinds: Sequence[ValueType], samples: Sequence[int]) -> list[int]:
        """Keep the reps of some attributes' samples, and return the reps of their placeholders."""
        self._kinds, self._samples = kinds, np.array(samples, np.uint64)
        self._placeholders = values.blocked_samples(self._first_code + np.arange(len(samples)))
        return self._placeholders.tolist()

    def restore(self, crate: Path) -> None:
        """Put the samples back into the crate, which OpenUSD has saved and closed."""
        with crate.open("r+b") as file:
            if not replace_reps(file, self._placeholders, self._samples):
                raise WriteError(f"Cannot write {crate.name}: this version of OpenUSD moved the samples. Use .usda.")

    def restore_in_text(self, crate: Path, text: Path, whole: Path) -> None:
        """Write `whole` from `text`, which is OpenUSD's conversion of the crate."""
        with crate.open("rb") as source, text.open("rb") as lines, whole.open("wb") as out:
            for line in lines:
                found = _PLACEHOLDER.fullmatch(line)
                if found and 0 <= (place := int(found[2]) - self._first_code) < len(self._samples):
                    out.writelines(_sample_lines(source, self._kinds[place], int(self._samples[place]), found[1]))
                else:
                    out.write(line)


def _sample_lines(file: BinaryIO, kind: ValueType, samples: int, indent: bytes) -> Iterator[bytes]:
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
