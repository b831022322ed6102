"""Reads a file of JSON objects, one to a line, strictly."""

import io
import json
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

from simtake.core import limits
from simtake.core.errors import InputError

_TOO_DEEP = f"it is nested to a depth {limits.over('NESTING')}."


def json_lines(path: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each object in a file, with its line number. Blank lines are skipped."""
    try:
        with path.open("rb") as file:
            encoding = json.detect_encoding(file.peek(4)[:4])
            text = io.TextIOWrapper(file, encoding, "surrogateescape" if "8" in encoding else "strict")
            for number in count(1):
                if not (line := text.readline(limits.LINE_BYTES + 1)):
                    return
                try:
                    row = _parse(line)
                except InputError as error:
                    raise InputError(f"{path}, line {number}: {error}") from None
                if row is not None:
                    yield number, row
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from error
    except UnicodeError as error:
        raise InputError(f"{path} is not a text file, or is cut short. Layouts are lines of JSON in UTF-8.") from error


def _parse(line: str) -> dict[str, Any] | None:
    if len(line) > limits.LINE_BYTES:
        raise InputError(f"its length is {limits.over('LINE_BYTES')}. Each layout goes on a line of its own.")
    if not (line := line.lstrip("\ufeff").strip()):
        return None
    try:
        line.encode()
        row = json.loads(line, object_pairs_hook=_unique)
    except UnicodeError:
        raise InputError("it is not UTF-8 text.") from None
    except json.JSONDecodeError as error:
        cause = f"{error.msg.removesuffix(' at')} at column {error.colno}"
        raise InputError(f"it is not valid JSON ({cause}). Each line must hold one whole object.") from None
    except RecursionError:
        raise InputError(_TOO_DEEP) from None
    except ValueError as error:
        raise InputError(str(error) if isinstance(error, InputError) else "a number has too many digits.") from None
    if not isinstance(row, dict):
        raise InputError("it is not a JSON object. Each line must hold one, in braces.")
    if line.count("{") + line.count("[") > limits.NESTING and _too_deep(row):
        raise InputError(_TOO_DEEP)
    return row


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise InputError(f"the key {Counter(key for key, _ in pairs).most_common(1)[0][0]!r} appears twice.")
    return found


def _too_deep(row: dict[str, Any]) -> bool:
    level: list[Any] = [row]
    for _ in range(limits.NESTING):
        inside = (value for each in level for value in (each.values() if isinstance(each, dict) else each))
        if not (level := [value for value in inside if isinstance(value, dict | list)]):
            return False
    return True
