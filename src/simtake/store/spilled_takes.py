"""The motion of short takes of environments in a temporary file, between writing their session and baking it.

Reading an episode back from HDF5 costs several times what baking its frames does.
"""

import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

import numpy as np

from simtake.core.lazy import BLOCK_BYTES, LazyArray
from simtake.core.take import Take


class SpilledTakes:
    """Takes of one session, by number. The file is in `folder`, since the system's temporary one may be memory."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: IO[bytes] | None = None
        self._example: Take | None = None
        self._size = 0
        self._entries: dict[int, tuple[int, int, tuple[np.dtype, ...], float, int, np.ndarray | None]] = {}

    def __len__(self) -> int:
        return len(self._entries)

    def add(self, take: Take) -> None:
        """Keep a take, unless it is long, is not of an environment, or has more to bake than poses and joints."""
        if take.env is None or take.number is None or take.properties or not 0 < take.wxyzs.size * 8 <= BLOCK_BYTES:
            return
        arrays = [np.ascontiguousarray(each) for each in (take.times, take.positions, take.wxyzs)]
        arrays.append(np.array([np.asarray(each) for each in take.joints.values()], np.float64))
        with suppress(OSError):  # The session has the take too, and comes first on a full disk.
            self._file = self._file or tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
            self._file.seek(self._size)
            if self._file.write(content := b"".join(each.tobytes() for each in arrays)) == len(content):
                types = tuple(each.dtype for each in arrays)
                self._entries[take.number] = self._size, len(take.times), types, take.start_time, take.env, take.origin
                self._example, self._size = self._example or take, self._size + len(content)

    def get(self, number: int, stage: Path | None) -> Take | None:
        """What a bake needs of a take, on `stage`; None if it was not kept."""
        if number not in self._entries or not (example := self._example):
            return None
        offset, frames, types, start_time, env, origin = self._entries[number]

        def following(dtype: np.dtype, *shape: int) -> LazyArray:
            nonlocal offset
            array = LazyArray((frames, *shape), dtype, partial(self._rows, offset, np.dtype((dtype, shape))))
            offset += array.size * dtype.itemsize
            return array

        return replace(
            example,
            times=following(types[0])[:],
            positions=following(types[1], len(example.paths), 3),
            wxyzs=following(types[2], len(example.paths), 4),
            joints={name: following(types[3]) for name in example.joints},
            stage=stage,
            start_time=start_time,
            number=number,
            env=env,
            origin=origin,
            channels={},
            simulation={},
            events=(),
        )

    def close(self) -> None:
        if self._file:
            self._file.close()

    def _rows(self, offset: int, row: np.dtype, start: int, stop: int) -> np.ndarray:
        assert self._file
        self._file.seek(offset + start * row.itemsize)
        return np.frombuffer(self._file.read((stop - start) * row.itemsize), row, stop - start)
