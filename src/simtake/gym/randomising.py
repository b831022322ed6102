"""How an episode's model differs from the stored one. Mostly it does not, and that must be quick to find out."""

from collections.abc import Callable
from operator import attrgetter
from typing import Any

import mujoco
import numpy as np

from simtake.physics.stored import compiled_words


class ModelEdits:
    """The whole model is compared only when a value has changed. Textures, mostly the bulk of it, do not count."""

    def __init__(self, model: mujoco.MjModel, stored: np.ndarray) -> None:
        self._model, self._stored = model, stored
        self._arrays: list[memoryview] = []
        numbers = []
        for prefix, owner in (("", model), ("opt.", model.opt), ("stat.", model.stat)):
            for name in dir(type(owner)):
                if isinstance(field := getattr(type(owner), name), property) and name != "tex_data":
                    if isinstance(value := getattr(owner, name), np.ndarray) and value.size:
                        self._arrays.append(value.data.cast("B"))
                    elif isinstance(value, int | float) and field.fset:
                        numbers.append(prefix + name)
        self._numbers: Callable[[Any], Any] = attrgetter(*numbers)
        self._values: tuple[bytes, Any] | None = None
        self._edits: np.ndarray | None = None

    def now(self) -> np.ndarray | None:
        """(N, 2) number and new value of each word that differs; None if the model has another size."""
        if (values := (b"".join(self._arrays), self._numbers(self._model))) != self._values:
            words, self._values, self._edits = compiled_words(self._model), values, None
            if len(words) == len(self._stored):
                changed = np.flatnonzero(words != self._stored)
                self._edits = np.stack([changed.astype(words.dtype), words[changed]], axis=1)
        return self._edits
