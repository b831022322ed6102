"""A table of text, as programs and people save it: its separator, its header and its numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from simtake.core import limits, progress
from simtake.core.errors import InputError, count, listing
from simtake.formats.logs.spill import ArrayFile, spill_file

_EMPTY_BITS = np.uint64(0x7FF8_0000_0000_0E0E)
_EMPTY = _EMPTY_BITS.view(np.float64)
"""The NaN that stands for an empty cell, which differs from the NaN of a cell that says `nan`."""
_SEPARATORS = {",": "commas", "\t": "tabs", ";": "semicolons", "|": "bars", " ": "spaces"}
_SAMPLE_LINES, _BLOCK_CELLS = 200, 50_000
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "-"}
_FLAGS = {"true": 1.0, "false": 0.0}
_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?((\d+([.,]\d+|\.)?|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.IGNORECASE)
_UNIT = re.compile(r"[\[(]?(s|secs?|seconds|[mnuµμ]s|rad|radians|deg|degrees|°|[mc]?m|N|Nm)(/\S+)?[\])]?")
_BEFORE_UNIT = re.compile(r" (?<=\w )(?=[\[(][^\d\s]+[\])])")
"""The space in `time (s)`, which does not separate two titles."""
_COMMENT = re.compile(r"%|//|#(?!N/A$|[A-Z/0]+[!?]$)")
"""A spreadsheet's errors, such as `#DIV/0!`, are no comments."""
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FORMATTED = re.compile(
    r"\([\d.,\s]+\)|[\d.,\s]+-|-?\d{1,3}([.,'\s])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?|[-\d.,]+ ?(°|deg|rad)"
)
"""Numbers as a spreadsheet may show them: `(1.5)`, `1.5-`, `1,234.5` or `90°`."""
_NOT_WRITTEN = re.compile(r",0\d")
"""In an export, `007` is text."""
_EXPORT_TITLES = (
    ["episode", "time_s"],
    ["episode", "env", "time_s"],
    ["episode", "success", "time_s"],
    ["episode", "env", "success", "time_s"],
)
"""How the header of one of simtake's own tables begins."""


def is_filled(numbers: np.ndarray) -> np.ndarray:
    """Which of a table's numbers come from a cell that is not empty."""
    return numbers.view(np.uint64) != _EMPTY_BITS


class _Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass
class Column:
    """What a column's cells turned out to be.

    Attributes:
        title: With its unit in brackets, if a row of units has one. Without a header, its number from 0.
        numbers, texts: How many cells there are of each.
        first_text: The line and the cell.
        is_whole: Whether every number is written as an integer, and fits in 64 bits.
    """

    title: str
    numbers: int = 0
    texts: int = 0
    first_text: tuple[int, str] = (0, "")
    is_whole: bool = True


class TextTable:
    """Reads a file once. Its numbers go to a temporary file, and its text is read again when that is wanted.

    Attributes:
        numbers: (N, C), with NaN for text and for empty cells. `is_filled` tells which are empty.
        has_header: False if the first row is already numbers.
        is_export: Whether it has the header of `simtake export`.
    """

    def __init__(self, path: Path, given: object) -> None:
        self._path, self.given = path, given
        self.warnings: list[str] = []
        self._marks: dict[str, set[int]] = {".": set(), ",": set()}  # The columns that have each.
        self._starts: list[tuple[int, int, int]] = []  # Of each block: its row, its offset, and the lines before it.
        self._block = lru_cache(maxsize=1)(self._read_block)
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
        with self._opened() as stream:
            sample = list(islice((line for line in self._lines(stream) if line.strip()), _SAMPLE_LINES))
            self._separator = _separator(sample)
            self._is_verbatim = self._separator == "," and _is_export(sample[0].rstrip().split(",") if sample else [])
            stream.seek(0)
            self._find_header(list(islice(self._rows(stream, 0), _SAMPLE_LINES)))
            stream.seek(0)
            self._read_numbers(stream)
        if not self._is_verbatim:
            self._check_columns()
            self._check_marks()

    def cell(self, row: int, column: int) -> str:
        """A cell's own text."""
        return self._row(row).cells[column]

    def place(self, row: int) -> str:
        """The file and the line, for a message."""
        return f"{self.given}, line {self._row(row).line}"

    def _row(self, row: int) -> _Row:
        block = row // self._block_rows
        return self._block(block)[row - self._starts[block][0]]

    @contextmanager
    def _opened(self) -> Iterator[TextIO]:
        try:
            with self._path.open(encoding="utf-8-sig", newline="") as stream:
                yield stream
        except UnicodeDecodeError:
            raise InputError(f"{self.given} is not UTF-8 text. If it is a table, save it as CSV in UTF-8.") from None
        except (PermissionError, FileNotFoundError) as error:
            raise InputError(f"Cannot read {self.given}: {error.strerror}.") from None

    def _lines(self, stream: TextIO) -> Iterator[str]:
        while line := stream.readline(limits.LINE_BYTES + 1):
            if len(line) > limits.LINE_BYTES:
                raise InputError(f"{self.given} has a line that is {limits.over('LINE_BYTES')}.")
            yield line

    def _rows(self, stream: TextIO, before: int) -> Iterator[_Row]:
        """The rows that are not empty, from where the stream is, which is after so many lines."""
        self._line, latest = before, ""

        def lines() -> Iterator[str]:
            nonlocal latest
            for line in self._lines(stream):
                self._line += not (line == "\r\n" and latest.endswith("\r"))  # An editor takes CR CR LF for one.
                latest, self._is_line_whole = line, line.endswith(("\n", "\r"))
                yield _BEFORE_UNIT.sub("", " ".join(line.split())) if self._separator == " " else line

        try:
            for cells in csv.reader(
                lines(), delimiter=self._separator, skipinitialspace=not self._is_verbatim, strict=self._is_verbatim
            ):
                if any(map(str.strip, cells)):
                    yield _Row(self._line, cells)
        except csv.Error as error:
            raise InputError(f"{self.given}, line {self._line}, is not a row of a table: {error}.") from None

    def _find_header(self, sample: list[_Row]) -> None:
        header, units, self._first_line = (
            (sample[0], None, sample[0].line + 1) if self._is_verbatim else _heading(sample)
        )
        if not self._first_line:
            raise InputError(f"{self.given} has no rows of numbers, or none among its first {_SAMPLE_LINES} lines.")
        self._header, self.has_header = header.cells if header else None, header is not None
        if header:
            titles = header.cells if self._is_verbatim else _titles(header.cells, units.cells if units else [])
        else:
            titles = [""] * next(len(row.cells) for row in sample if row.line >= self._first_line)
        self.columns, self.is_export = [Column(title) for title in titles], _is_export(titles)
        self._width = max(
            1, _used_width(titles if header else next(r.cells for r in sample if r.line >= self._first_line))
        )
        self._block_rows = max(1, _BLOCK_CELLS // len(titles))

    def _data(self, stream: TextIO, before: int, warnings: list[str]) -> Iterator[_Row]:
        """The rows of samples, each with a cell for every column."""
        width, notes = len(self.columns), []
        for row in self._rows(stream, before):
            line, cells = row
            if line < self._first_line or cells == self._header:
                continue
            if not self._is_verbatim and _is_note(cells, self._width):
                notes += [] if _COMMENT.match(cells[0]) else [line]
            elif len(cells) == width:
                yield row
            elif len(cells) >= self._width and _used_width(cells) <= width:
                yield _Row(line, [*cells, *[""] * width][:width])
            elif len(cells) < width and not self._is_line_whole:
                warnings.append(f"The last row, on line {line}, is cut short and left out.")
            else:
                raise InputError(
                    f"{self.given}, line {line}, has {count(len(cells), 'cell')} between "
                    f"{_SEPARATORS[self._separator]}, but the {'header' if self.has_header else 'first row'} has "
                    f"{self._width}."
                )
        if notes:
            warnings.append(f"Lines that hold only a remark are left out: {listing(notes)}.")

    def _read_block(self, block: int) -> list[_Row]:
        _, offset, before = self._starts[block]
        with self._opened() as stream:
            if self._version != _version(self._path):
                raise InputError(f"{self.given} has changed since it was opened. Open it again.")
            stream.seek(offset)
            return list(islice(self._data(stream, before, []), self._block_rows))

    def _read_numbers(self, stream: TextIO) -> None:
        self._version, total, self._line = _version(self._path), 0, 0
        rows = self._data(stream, 0, self.warnings)
        with spill_file(self.given) as spill, progress.task(f"Reading {self._path.name}", self._version[0]) as advance:
            done = 0
            while True:
                self._starts.append((total, stream.tell(), self._line))
                if not (block := list(islice(rows, self._block_rows))):
                    break
                columns = enumerate(zip(*(row.cells for row in block), strict=True))
                spill.write(np.column_stack([self._converted(*each, block) for each in columns]).tobytes())
                total += len(block)
                advance(-done + (done := stream.buffer.tell()))
            if not total:
                raise InputError(f"{self.given} has a header, but no rows.")
            self.numbers = ArrayFile(spill, self.given).array((total, len(self.columns)), np.dtype(np.float64))

    def _converted(self, place: int, cells: Sequence[str], block: list[_Row]) -> np.ndarray:
        """A block of one column as numbers. What its cells are is noted."""
        column, joined = self.columns[place], "".join(cells)
        column.is_whole &= not joined.strip("0123456789- ")
        for mark, found in self._marks.items():
            if mark in joined:
                found.add(place)
        if "," in joined and not self._is_verbatim:
            cells = [cell.replace(",", ".") for cell in cells]
        is_spelled = self._is_verbatim and _NOT_WRITTEN.search(",".join(["", *cells]))
        if "_" not in joined and not is_spelled:  # Python would read 1_0 as ten.
            try:
                values = np.array([float(cell) if cell else _EMPTY for cell in cells])
                column.numbers += int(is_filled(values).sum())
                column.is_whole &= not (np.abs(values) >= 2**63).any()
                return values
            except ValueError:
                pass
        numbers = [self._number(cell) for cell in cells]
        values = np.array([np.nan if each is None else each for each in numbers])
        if (texts := numbers.count(None)) and not column.texts:
            row = block[numbers.index(None)]
            column.first_text = row.line, row.cells[place]
        column.texts += texts
        column.numbers += int(is_filled(values).sum()) - texts
        return values

    def _number(self, cell: str) -> float | None:
        if not self._is_verbatim and (word := cell.strip().casefold()) in _MISSING | _FLAGS.keys():
            return _FLAGS.get(word, _EMPTY)
        if _NUMBER.fullmatch(cell.strip()) and not (self._is_verbatim and _NOT_WRITTEN.search(f",{cell}")):
            return float(cell.strip().replace("\N{MINUS SIGN}", "-")) if "," not in cell else None
        return None if cell else _EMPTY

    def _check_columns(self) -> None:
        """Refuse what would turn a column of numbers into text."""
        for place, column in enumerate(self.columns):
            line, cell = column.first_text
            is_numeric = column.numbers > column.texts or _FORMATTED.fullmatch(cell.strip())
            if column.texts and (is_numeric or (not self.has_header and (place or column.numbers))):
                raise InputError(
                    f"{self.given}, line {line}: {cell[:60]!r} is not a plain number, in column "
                    f"{repr(column.title) if column.title else place + 1}."
                )
        blank = [
            each.title or place + 1
            for place, each in enumerate(self.columns[: self._width])
            if not each.numbers + each.texts and (each.title or not self.has_header)
        ]
        if blank and not self.is_export:
            self.warnings.append(f"Columns without a value are left out: {listing(blank)}.")

    def _check_marks(self) -> None:
        """Refuse `1,234` where the other mark is in use too, unless a number such as `0,5` shows it to be decimal."""
        marked = {mark: [each for each in found if not self.columns[each].texts] for mark, found in self._marks.items()}
        if not marked[","] or not (marked["."] or self._separator == ","):
            return
        for mark, places in marked.items():
            rows = map(self._row, range(len(self.numbers)))
            cells = ((row.line, row.cells[each].strip()) for row in rows for each in places if mark in row.cells[each])
            if (first := next(cells, None)) and all(_GROUPED.fullmatch(cell) for _, cell in chain([first], cells)):
                raise InputError(
                    f"{self.given}, line {first[0]}: the {mark!r} in {first[1]!r} may be a decimal mark, or separate "
                    "thousands. Save the table with decimal points, and no separator of thousands."
                )


def _version(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def _is_export(titles: Sequence[str]) -> bool:
    return any(titles[: len(leading)] == leading for leading in _EXPORT_TITLES)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell.strip()))


def _is_text(cell: str) -> bool:
    return not (_is_number(cell) or cell.strip().casefold() in _MISSING)


def _used_width(cells: Sequence[str]) -> int:
    """The number of cells up to the last that is not empty."""
    return next((len(cells) - back for back, cell in enumerate(reversed(cells)) if cell.strip()), 0)


def _is_note(cells: Sequence[str], width: int) -> bool:
    """Whether a row is a comment, or a remark that does not reach across the table."""
    if _COMMENT.match(cells[0]):
        return True
    return (
        bool(cells[0])
        and not cells[0][0].isdigit()
        and 2 * _used_width(cells) <= width
        and all(map(_is_text, filter(None, cells)))
    )


def _separator(lines: Sequence[str]) -> str:
    """The separator that leaves the most characters in cells that are numbers. Spaces must leave no others inside."""
    if lines and _is_export(lines[0].rstrip().split(",")):
        return ","

    def score(separator: str) -> int:
        rows = [line.split(None if separator == " " else separator) for line in lines[len(lines) // 2 :]]
        cells = [cell.strip().strip('"') for row in rows if len(row) > 1 for cell in row]
        if separator == " " and 2 * sum(bool({",", ";"} & set(cell)) and _is_text(cell) for cell in cells) > len(rows):
            return 0
        return sum(len(cell) for cell in cells if _is_number(cell))

    return max(_SEPARATORS, key=score)


def _heading(sample: Sequence[_Row]) -> tuple[_Row | None, _Row | None, int]:
    """The header, the row of units, and the line of the first samples, which is 0 if there are none.

    The last rows of the sample show which columns hold numbers. Samples begin with the first row that has numbers
    there and next to no text, unless a header follows that. The header is the last row above that names them all.
    """
    tail = [row.cells for row in sample[len(sample) // 2 :] if any(map(_is_number, row.cells))]
    if not tail:
        return None, None, 0
    width = Counter(map(len, tail)).most_common(1)[0][0]
    numeric = {place for cells in tail for place, cell in enumerate(cells) if _is_number(cell)}
    header = units = None
    for row in (rows := [_uncommented(row) for row in sample]):
        cells = [cell for place, cell in enumerate(row.cells) if place in numeric]
        texts, numbers = sum(map(_is_text, cells)), sum(map(_is_number, cells))
        if header and not numbers and _is_units(row.cells) and not _is_units(header.cells):
            units = row
        elif (2 * texts > len(numeric) or _is_numbering(row.cells, header)) and _fits(row.cells, header, width):
            header, units = row, None
        elif numbers > texts and row in sample and (header or not _is_preamble(row, rows, numeric)):
            return header, units, row.line
    return None, None, 0


def _fits(cells: Sequence[str], header: _Row | None, width: int) -> bool:
    """Whether a row is at least as near to the table's width as the header so far."""
    return not header or abs(_used_width(cells) - width) <= abs(_used_width(header.cells) - width)


def _is_preamble(row: _Row, rows: Sequence[_Row], numeric: set[int]) -> bool:
    """Whether a row with numbers, such as `Rate,100`, is much shorter than the table or has a header below it."""
    if len(row.cells) <= max(numeric) and 2 * len(row.cells) <= len(numeric):
        return True
    below = (each.cells for each in rows[: len(rows) // 2 + 1] if each.line > row.line)
    return 2 * _used_width(row.cells) <= len(numeric) + 2 and any(
        all(place < len(cells) and _is_text(cells[place]) for place in numeric) for cells in below
    )


def _is_units(cells: Sequence[str]) -> bool:
    return 3 * sum(bool(_UNIT.fullmatch(cell.strip())) for cell in cells) >= sum(map(_is_text, cells)) > 0


def _is_numbering(cells: Sequence[str], header: _Row | None) -> bool:
    """Whether a row is a header that numbers its columns: `0,1,2` as pandas does, or `time,1,2,3`."""
    numbers = [cell for cell in cells if _is_number(cell)]
    first = int(numbers[:1] == ["1"] and _is_text(cells[0]))
    return not header and len(numbers) > 2 and numbers == [str(first + each) for each in range(len(numbers))]


def _uncommented(row: _Row) -> _Row:
    """NumPy writes its header as a comment."""
    if not row.cells[0].startswith("#") or not _COMMENT.match(row.cells[0]):
        return row
    first = row.cells[0].lstrip("# ")
    return _Row(row.line, [first, *row.cells[1:]] if first else row.cells[1:])


def _titles(cells: Sequence[str], units: Sequence[str]) -> list[str]:
    """Titles with their units. A repeated one ends with a count."""
    titles, seen = [], Counter[str]()
    for cell, unit in zip(cells, [*units, *[""] * len(cells)], strict=False):
        title = " ".join(cell.split())
        title += f" ({unit.strip(' []()')})" if title and _is_text(unit.strip(" []()")) else ""
        seen[title] += 1
        titles.append(f"{title}#{seen[title]}" if title and seen[title] > 1 else title)
    return titles
