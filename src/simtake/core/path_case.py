"""Paths that one file gives for another, as typed on a system that is less strict about names than this one."""

import os
import unicodedata
from contextlib import suppress
from pathlib import Path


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
    if os.path.lexists(path):
        return path
    found = Path(path.anchor)
    for part in path.parts[bool(path.anchor) :]:
        if (name := part if os.path.lexists(found / part) else _only_match(found, part)) is None:
            return path
        found /= name
    return found


def as_utf8(path: str | Path) -> str:
    """A path as MuJoCo and UTF-8 files spell it. Under an ASCII or Latin-1 locale, Python's own spelling differs."""
    try:
        return os.fsencode(path).decode()
    except UnicodeError:
        return str(path)


def _only_match(folder: Path, wanted: str) -> str | None:
    try:
        names = {name: unicodedata.normalize("NFC", as_utf8(name)) for name in os.listdir(folder)}  # noqa: PTH208
    except OSError:
        return None
    wanted = unicodedata.normalize("NFC", as_utf8(wanted))
    alike = [name for name, plain in names.items() if plain.casefold() == wanted.casefold()]
    alike = [name for name in alike if names[name] == wanted] or alike
    return alike[0] if len(alike) == 1 else None
