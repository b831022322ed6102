"""The Parquet files: frames, episodes and tasks."""

import json
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.extras import require
from simtake.formats.lerobot.layout import MEGABYTE, Numbering

_BATCH = 100
"""Episodes in a row group of their table."""
_TASK_AS_INDEX = {
    "index_columns": ["task"],
    "column_indexes": [],
    "columns": [
        {"name": name, "field_name": name, "pandas_type": kind, "numpy_type": dtype, "metadata": None}
        for name, kind, dtype in [("task_index", "int64", "int64"), ("task", "unicode", "object")]
    ],
}
"""LeRobot reads the tasks with pandas, and looks for the text in the index."""


def arrow(module: str = "pyarrow") -> Any:
    """PyArrow, or a part of it."""
    return require(module, "lerobot", "Writing a LeRobot dataset")


class Tables:
    """Tables of one schema, end to end in numbered files of about `megabytes` at most."""

    def __init__(self, files: Numbering, megabytes: float) -> None:
        self._files, self._limit = files, megabytes * MEGABYTE
        self._open = ExitStack()
        self._file: Any = None
        self._writer: Any = None
        self._rows = 0

    def reserve(self, rows: int) -> dict[str, int]:
        """Say in which file the next `rows` rows will be."""
        if self._file is None or (self._rows and self._file.tell() * (1 + rows / self._rows) >= self._limit):
            self.close()
            self._file = self._open.enter_context(self._files.advance().open("wb"))
            self._writer, self._rows = None, 0
        return self._files.place

    def add(self, table: Any) -> None:
        """Write the rows that were reserved."""
        if self._writer is None:
            # Floats seldom repeat, so a dictionary would only add to them.
            writer = arrow("pyarrow.parquet").ParquetWriter(self._file, table.schema, use_dictionary=False)
            self._writer = self._open.enter_context(writer)
        self._writer.write_table(table)
        self._rows += len(table)

    def close(self) -> None:
        """Finish the current file."""
        self._open.close()


class EpisodeRows:
    """The table of episodes, which is written a batch at a time."""

    def __init__(self, tables: Tables) -> None:
        self._tables = tables
        self._waiting: list[Mapping[str, Any]] = []

    def add(self, row: Mapping[str, Any]) -> None:
        """Append an episode."""
        self._waiting.append(row)
        if len(self._waiting) == _BATCH:
            self.flush()

    def flush(self) -> None:
        """Write what is waiting."""
        if rows := self._waiting:
            place = self._tables.reserve(len(rows))
            self._tables.add(arrow().Table.from_pylist([{**row, **place} for row in rows]))
            self._waiting = []


def frame_table(columns: Mapping[str, np.ndarray]) -> Any:
    """(N,) and (N, D) columns as a table. LeRobot stores a feature of one number as a scalar."""
    pyarrow = arrow()

    def column(values: np.ndarray) -> Any:
        flat, width = pyarrow.array(values.ravel()), values[0].size
        return flat if width == 1 else pyarrow.FixedSizeListArray.from_arrays(flat, width)

    return pyarrow.table({name: column(values) for name, values in columns.items()})


def write_tasks(tasks: Iterable[str], path: Path) -> None:
    """The tasks, numbered in order."""
    texts = list(tasks)
    columns = {"task_index": np.arange(len(texts), dtype=np.int64), "task": texts}
    with path.open("wb") as file:
        table = arrow().table(columns, metadata={"pandas": json.dumps(_TASK_AS_INDEX)})
        arrow("pyarrow.parquet").write_table(table, file)
