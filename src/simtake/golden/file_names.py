"""Where a test's golden files lie. The names are the same on every system, and differ even where case is ignored."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path

_PLAIN_TEST = re.compile(r"([A-Za-z0-9_.]+)(?:\[([a-z0-9_.+-]+)\])?")
_PLAIN_BLOCK = re.compile(r"[a-z0-9_.+-]+")
_LONGEST = 80


def golden_path(module: Path, test: Sequence[str], block: str | None) -> Path:
    """Such as `golden/test_arm/TestLift.test_cube-small@2.golden` beside the module.

    Args:
        test: The names of the test's classes, and its own with its parameters in brackets.
        block: The block's name, unless it is the test's first without one.
    """
    whole = ".".join(test)
    plain = _PLAIN_TEST.fullmatch(whole)
    stem = "-".join(filter(None, plain.groups())) if plain and len(whole) <= _LONGEST else _escaped(whole)
    if block is not None:
        block = str(block)
        stem += "@" + (block if _PLAIN_BLOCK.fullmatch(block) and len(block) <= _LONGEST else _escaped(block))
    return module.parent / "golden" / module.stem / f"{stem}.golden"


def _escaped(name: str) -> str:
    """What is readable of a name, and a hash of all of it."""
    readable = re.sub(r"[^A-Za-z0-9_.+]+", "-", name)[:_LONGEST].strip("-")
    return f"{readable}={hashlib.sha256(name.encode(errors='backslashreplace')).hexdigest()[:10]}"
