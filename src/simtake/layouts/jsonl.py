"""Layout files: a layout on each line, in either of Isaac Lab Arena's envelopes."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from simtake.core.errors import InputError, listing, warn
from simtake.core.files import PathLike, atomic, existing, path_from, refuse_existing
from simtake.core.spelling import as_utf8, typed_path
from simtake.layouts.blocks import read_block, write_block
from simtake.layouts.layout import Layout, numbered_id
from simtake.layouts.lines import json_lines

FORMATS = ("arena-0.3", "arena-0.4")
"""The envelopes. The first is the default."""

VARIATION = "scene.relation_placement"
"""The key of the block inside `variations`, in the first envelope."""

_OLD, _NEW = FORMATS
_PLACES = {_OLD: f'variations["{VARIATION}"]', _NEW: "'placement'"}
_ENCODER = json.JSONEncoder(check_circular=False)


def load_layouts(path: PathLike, *, required: bool = True) -> list[Layout]:
    """Every layout in a layout file or a file of episode results, in order.

    Args:
        path: The file, in either envelope.
        required: False gives an empty list for a file in which no row has a layout, instead of an error.
    """
    return list(each_layout(path, required))


def each_layout(path: PathLike, required: bool = True) -> Iterator[Layout]:
    """The same, one at a time."""
    file, indices = existing(path), count()
    first: tuple[int, str | None] | None = None
    example: Layout | None = None
    for number, row in json_lines(file):
        try:
            format = _envelope(row)
            first = first or (number, format)
            if format != first[1]:
                raise InputError(f"it has {_holding(format)}, but line {first[0]} has {_holding(first[1])}.")
            if format is None:
                continue
            layout = _read_row(row, format, next(indices))
            _same_names(layout, example := example or layout, f"line {first[0]}")
        except InputError as error:
            raise InputError(f"{file}, line {number}: {error}") from None
        yield layout
    if first is None:
        raise InputError(f"{file} is empty: it has no layouts.")
    if required and example is None:
        raise InputError(f"{file}, line {first[0]}: there is no layout under {' or '.join(_PLACES.values())}.")
    if first[1] == _NEW and file.suffix.lower() != ".jsonl":
        warn(f"Arena 0.4 would refuse {file}, because its name does not end in .jsonl.")


def placement_block(layout: Layout, format: str = _OLD) -> dict[str, Any]:
    """The JSON object that stands for a layout inside a row."""
    return write_block(layout, with_source=checked_format(format) == _OLD)


def format_row(layout: Layout, format: str = _OLD) -> str:
    """A layout's line in a file, with its newline."""
    format = checked_format(format)
    block, row = placement_block(layout, format), dict(layout.foreign.row)
    if format == _NEW:
        row["placement"] = block
    elif isinstance(others := row.get("variations") or {}, dict):
        row["variations"] = {**others, VARIATION: block}
    else:
        raise InputError(f"Layout {layout.layout_id!r} cannot be written as {_OLD}: its 'variations' is not an object.")
    return _ENCODER.encode(row) + "\n"


def checked_format(format: str) -> str:
    """One of `FORMATS`, in any letter case."""
    if format not in FORMATS and (format := str(format).strip().lower()) not in FORMATS:
        raise InputError(f"There is no layout format {format!r}. Choose {' or '.join(FORMATS)}.")
    return format


def write_layouts(path: PathLike, layouts: Iterable[Layout], format: str = _OLD, overwrite: bool = False) -> Path:
    """Write a layout file, whole or not at all, and return its path."""
    file, format, layouts = Path(path).expanduser(), checked_format(format), list(layouts)
    if not overwrite:
        refuse_existing(file)
    _check_writable(file, layouts, format)
    with atomic(file) as partial, partial.open("w", encoding="utf-8", newline="\n") as text:
        text.writelines(format_row(layout, format) for layout in layouts)
    return file


def convert_layouts(source: PathLike, output: PathLike, format: str = _OLD, overwrite: bool = False) -> list[Layout]:
    """Write a layout file again in the envelope `format`, losing nothing, and return the layouts."""
    layouts = load_layouts(source)
    before, after = (Path(path).expanduser().absolute().parent.resolve() for path in (source, output))
    if before != after:
        layouts = [_seen_from(after, layout, before) for layout in layouts]
    write_layouts(output, layouts, format, overwrite)
    return layouts


def rejected_path(path: PathLike) -> Path:
    """Where the rejected candidates of a layout file are kept."""
    return Path(path).with_name(f"{Path(path).stem}.rejected.jsonl")


def _envelope(row: dict[str, Any]) -> str | None:
    old = isinstance(row.get("variations"), dict) and VARIATION in row["variations"]
    new = row.get("placement") is not None
    if old and new:
        raise InputError(f"it has a layout under both {' and '.join(_PLACES.values())}. Keep one.")
    return _OLD if old else _NEW if new else None


def _holding(format: str | None) -> str:
    return "no layout" if format is None else f"its layout under {_PLACES[format]}"


def _read_row(row: dict[str, Any], format: str, index: int) -> Layout:
    if format == _OLD:
        block = row["variations"].pop(VARIATION)
        if not row["variations"]:
            del row["variations"]
    else:
        block = row.pop("placement")
        if isinstance(block, dict) and not (isinstance(name := block.get("layout_id"), str) and name.strip()):
            raise InputError("placement.layout_id must be text that is not empty.")
    return read_block(block, numbered_id(index), row)


def _same_names(layout: Layout, first: Layout, called: str) -> None:
    if layout.poses.keys() != first.poses.keys():
        missing, extra = first.poses.keys() - layout.poses.keys(), layout.poses.keys() - first.poses.keys()
        raise InputError(
            f"it must name the same things as {called}. Missing: {listing(sorted(missing))}. "
            f"Extra: {listing(sorted(extra))}."
        )


def _check_writable(file: Path, layouts: list[Layout], format: str) -> None:
    """Refuse what could not be read again, and warn of what Arena may not read."""
    if not layouts:
        raise InputError(f"There are no layouts to write to {file}.")
    for layout in layouts:
        try:
            if not layout.poses or not all(name.strip() for name in (layout.layout_id, *layout.poses)):
                raise InputError("it needs an id and at least one pose, and no name may be empty.")
            _same_names(layout, layouts[0], "the first")
        except InputError as error:
            raise InputError(f"Cannot write layout {layout.layout_id!r} to {file}: {error}") from None
    if format == _NEW:
        if file.suffix.lower() != ".jsonl":
            raise InputError(f"Arena 0.4 reads only files whose names end in .jsonl, which {file} does not.")
        variations = (layout.foreign.row.get("variations") for layout in layouts)
        if others := sorted({name for each in variations if isinstance(each, dict) for name in each}):
            warn(f"Arena 0.4 will read {file} only with these other variations of its rows enabled: {listing(others)}.")


def _seen_from(folder: Path, layout: Layout, before: Path) -> Layout:
    """The layout with its recorded paths leading to the same files from another folder."""
    provenance = dict(layout.provenance)
    for key in ("env_spec", "registry"):
        if provenance.get(key) and not Path(provenance[key]).is_absolute():
            provenance[key] = as_utf8(path_from(folder, typed_path(before, provenance[key])))
    return replace(layout, provenance=provenance)
