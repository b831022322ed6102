"""Paths that one file gives for another, as typed on Windows or macOS: other slashes, letter case or accents."""

import os
import sys
import unicodedata
from contextlib import suppress
from pathlib import Path

from simtake.core.errors import InputError


def typed_path(folder: Path, name: str) -> Path:
    """What `name` means in `folder`. It may start with `~` and have backslashes, and is then `as_on_disk`."""
    with suppress(ValueError):  # No user has a name that the system cannot even take.
        name = os.path.expanduser(name.replace("\\", "/"))  # noqa: PTH111 - Path.expanduser raises for unknown users.
    return as_on_disk(folder / name)


def existing_file(path: Path) -> Path | None:
    """The file at `path`, which may be spelled as the Windows or macOS machine that it came from allowed."""
    return next(filter(os.path.isfile, [as_on_disk(Path(os.path.normpath(path)))]), None)


def as_on_disk(path: Path) -> Path:
    """`path`, or if that is missing, the one that differs only in letter case or in how its accents are stored."""
    require_utf8(path)
    if os.path.lexists(path):
        return path
    found = Path(path.anchor)
    for part in path.parts[bool(path.anchor) :]:
        if (name := part if os.path.lexists(found / part) else _only_match(found, part)) is None:
            return path
        found /= name
    return found


def require_utf8(path: str | Path) -> None:
    """Refuse a path that Python would encode differently from OpenUSD and MuJoCo, which use UTF-8 in any locale."""
    if (encoding := sys.getfilesystemencoding()) != "utf-8" and not str(path).isascii():
        raise InputError(
            f"{path} has letters outside ASCII, and this locale spells file names in {encoding}, where OpenUSD and "
            "MuJoCo need UTF-8. Set PYTHONUTF8=1, or use a UTF-8 locale."
        )


def _only_match(folder: Path, wanted: str) -> str | None:
    try:
        names = {name: unicodedata.normalize("NFC", name) for name in os.listdir(folder)}  # noqa: PTH208
    except OSError:
        return None
    wanted = unicodedata.normalize("NFC", wanted)
    alike = [name for name, plain in names.items() if plain.casefold() == wanted.casefold()]
    alike = [name for name in alike if names[name] == wanted] or alike
    return alike[0] if len(alike) == 1 else None
