"""Keeping a crate's time samples from OpenUSD while it adds the scene.

Opening a crate maps up to 64 kB for each animated attribute, and converting it to text maps all of it. So each
attribute has one blocked sample, at a time code that tells which it is, and gets its own back afterwards.
"""

import re
import secrets
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from simtake.core.errors import WriteError
from simtake.usd.crate.tables import replace_reps
from simtake.usd.crate.text import sample_lines
from simtake.usd.crate.values import ValueType, ValueWriter

_STAND_IN = re.compile(rb"( +)(\d{15}): None,\s*")


class Withheld:
    """The samples that were kept back from one crate, which is to end as text or else stay binary."""

    def __init__(self, *, as_text: bool) -> None:
        self._as_text = as_text
        self._first_code = 10**14 + secrets.randbelow(10**14) * as_text  # No text in the scene can pass for one.
        self._kinds: Sequence[ValueType] = ()
        self._samples = self._stand_ins = np.empty(0, np.uint64)

    def wants(self, kind: ValueType) -> bool:
        """Quoting text is left to OpenUSD."""
        return not (self._as_text and kind.is_text)

    def exchange(self, values: ValueWriter, kinds: Sequence[ValueType], samples: Sequence[int]) -> list[int]:
        """Keep the reps of some attributes' samples, and return those of their stand-ins."""
        self._kinds, self._samples = kinds, np.array(samples, np.uint64)
        self._stand_ins = values.blocked_samples(self._first_code + np.arange(len(samples)))
        return self._stand_ins.tolist()

    def restore(self, crate: Path) -> None:
        """Put the samples back into the crate, which OpenUSD has saved and closed."""
        with crate.open("r+b") as file:
            if not replace_reps(file, self._stand_ins, self._samples):
                raise WriteError(f"Cannot write {crate.name}: this version of OpenUSD moved the samples. Use .usda.")

    def restore_in_text(self, crate: Path, text: Path, whole: Path) -> None:
        """Write `whole` from `text`, which is OpenUSD's conversion of the crate."""
        with crate.open("rb") as source, text.open("rb") as lines, whole.open("wb") as out:
            for line in lines:
                found = _STAND_IN.fullmatch(line)
                if found and 0 <= (place := int(found[2]) - self._first_code) < len(self._samples):
                    out.writelines(sample_lines(source, self._kinds[place], int(self._samples[place]), found[1]))
                else:
                    out.write(line)
