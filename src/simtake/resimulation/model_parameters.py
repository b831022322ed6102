"""Carrying masses, frictions, options and the like from one model to another."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import mujoco
import numpy as np

from simtake.physics.elements import Elements
from simtake.physics.model_edits import KINDS, read_field, write_field
from simtake.resimulation.state_map import matches

_LINKS = re.compile(r".*(id|adr|num|signature)$")
"""Fields that say where something else is in the same model, and so mean nothing in another."""
_ROUNDING = 1e-5
"""The share by which a value may change when a model is saved as XML, which keeps six digits."""


def copy_fields(source: mujoco.MjModel, target: mujoco.MjModel, names: list[str]) -> None:
    for field in names:
        write_field(target, field, read_field(source, field))


class Carried(NamedTuple):
    """The edited fields that changed another model, that have no place in it, and in which it kept its own values."""

    changed: list[str]
    unplaced: list[str]
    overruled: list[str]


class ModelEdits:
    """Which values of a recorded model were edited, so that another model can be given them by name."""

    def __init__(self, recorded: Elements) -> None:
        self._recorded = recorded
        self._edited: dict[str, np.ndarray] = {}

    def add(self, edited: mujoco.MjModel, fields: Iterable[str]) -> None:
        """Take in some fields of one more edited version of the model."""
        for field in fields:
            if (differs := read_field(self._recorded.model, field) != read_field(edited, field)).any():
                self._edited[field] = self._edited.get(field, False) | differs

    def carry(self, source: mujoco.MjModel, target: Elements, *, keep_own: bool = False) -> Carried:
        """Give `target` those values as they are in `source`.

        With `keep_own`, an edit never replaces a value in which `target` differs from the unedited recorded model.
        """
        carried = Carried([], [], [])
        for field, mask in self._edited.items():
            before = read_field(target.model, field)
            base, values, after = read_field(self._recorded.model, field), read_field(source, field), before.copy()
            if "." in field or not values.ndim:  # The whole field is one row.
                base, values, mask, table, rows = base[None], values[None], mask[None], after[None], np.zeros(1, int)
            else:
                table, found = after, self._rows(field, target) if values.shape[1:] == before.shape[1:] else None
                if found is None or len(found) != len(values) or (found[np.nonzero(mask)[0]] < 0).any():
                    carried.unplaced.append(field)
                    continue
                rows = found
            edited = np.unique(np.nonzero(mask)[0])
            own = table[rows[edited]]
            wanted = np.where(mask[edited], values[edited], own)
            if keep_own:
                wanted, is_overruled = _keeping(own, base[edited], wanted)
                if is_overruled:
                    carried.overruled.append(field)
            table[rows[edited]] = wanted
            if after.tobytes() != before.tobytes():
                write_field(target.model, field, after)
                carried.changed.append(field)
        return carried

    def _rows(self, field: str, target: Elements) -> np.ndarray | None:
        """For each row of a field, the row in `target` that is about the same element."""
        kind = field.partition("_")[0]
        if _LINKS.match(field):
            return None
        if kind in KINDS:
            return matches(self._recorded, target, kind)
        if kind not in ("dof", "qpos0", "qpos"):
            return None
        model, address = self._recorded.model, "jnt_dofadr" if kind == "dof" else "jnt_qposadr"
        starts = getattr(model, address)
        shifts = getattr(target.model, address)[matches(self._recorded, target, "jnt")] - starts
        rows = np.arange(model.nv if kind == "dof" else model.nq)
        return rows + shifts[np.searchsorted(starts, rows, "right") - 1]


def _keeping(own: np.ndarray, base: np.ndarray, edited: np.ndarray) -> tuple[np.ndarray, bool]:
    """The `edited` rows, except where an edit would hide how `own` differs from `base`; and whether any would.

    A row stays whole, as it may be a quaternion. A difference that is only rounding is added to the edited value.
    """
    hidden = (own != base) & (own != edited)
    if own.dtype.kind == "f":
        rounded = hidden & np.isclose(own, base, rtol=_ROUNDING, atol=1e-12)
        edited, hidden = edited.copy(), hidden & ~rounded
        edited[rounded] += own[rounded] - base[rounded]
    kept = hidden.any(axis=tuple(range(1, hidden.ndim)), keepdims=True)
    return np.where(kept, own, edited), bool(kept.any())
