"""Which files a recording may reference: those in its own folder, and any that the user allows."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from simtake.core.errors import InputError, listing
from simtake.core.files import PathLike, existing
from simtake.core.lazy import LazyList
from simtake.core.take import Recording, Take

Allowed = bool | PathLike | Iterable[PathLike]
"""What `allow_outside` takes: True for any file, or folders and files."""

_ADVICE = "If you trust it, open it with allow_outside=True (--allow-outside), or allow folders (--allow-folder)."
_MOST_LISTED = 50
_WITHHELD = "withheld"


class OutsideError(InputError):
    """A recording names files outside its folder."""


@dataclass(frozen=True)
class Confinement:
    """The files that one recording may reference. Symbolic links are resolved before a path is judged.

    Attributes:
        source: The file or folder that the user named.
        folder: The recording's folder. Hidden files in it count as outside, since a download may lie in a home folder.
        allowed: Further folders and files, or None if all are.
    """

    source: Path
    folder: Path
    allowed: tuple[Path, ...] | None

    @classmethod
    def of(cls, source: Path, allow_outside: Allowed = False) -> Self:
        """The boundary is `source` if that is a folder, and else the folder that holds it."""
        is_folder, places = os.path.isdir(source), allowed_places(allow_outside)  # noqa: PTH112 - it never raises.
        allowed = None if places is None else tuple(map(_real, places if is_folder else [*places, source]))
        return cls(source, _real(source if is_folder else source.parent), allowed)

    def allowing(self, file: Path | None) -> Self:
        return self if self.allowed is None or file is None else replace(self, allowed=(*self.allowed, _real(file)))

    def permits(self, file: PathLike) -> bool:
        if self.allowed is None or any(map((real := _real(file)).is_relative_to, self.allowed)):
            return True
        return real.is_relative_to(self.folder) and not any(
            part.startswith(".") for part in real.parts[len(self.folder.parts) :]
        )

    def outside(self, files: Iterable[PathLike]) -> list[Path]:
        """The files that exist and are not permitted."""
        there = filter(os.path.exists, dict.fromkeys(files))
        return sorted({_real(file) for file in there if not self.permits(file)})

    def check(self, files: Iterable[PathLike]) -> None:
        """Raise `OutsideError`, listing them, if any of these files exist and are not permitted."""
        if outside := self.outside(files):
            raise OutsideError(self.objection(outside))

    def objection(self, outside: Iterable[Path]) -> str:
        where = f"outside its folder, {self.folder}, or hidden in it"
        return f"{self.source} names files {where}: {listing(outside, _MOST_LISTED)}. {_ADVICE}"


def mark_unexportable(recording: Recording, objection: str) -> Recording:
    """Mark a recording that references files outside its folder: it can be read, but not exported or served."""

    def take(place: int) -> Take:
        found = recording[place]
        return replace(found, provenance={**found.provenance, _WITHHELD: objection})

    takes, warnings = LazyList(len(recording), take), [*recording.warnings, objection]
    return Recording(
        recording.path, recording.format, takes, metadata=recording.metadata, warnings=warnings, close=recording.close
    )


def refuse_unexportable(source: object) -> None:
    """Refuse to export or serve a take, a list of takes or a recording that `withheld` has marked."""
    takes = source[:1] if isinstance(source, Recording) else source if isinstance(source, Sequence) else [source]
    for take in takes:
        if isinstance(take, Take) and _WITHHELD in take.provenance:
            raise OutsideError(take.provenance[_WITHHELD])


def allowed_places(allow_outside: Allowed) -> list[Path] | None:
    """The absolute paths that `allow_outside` names, or None if it allows everything."""
    if allow_outside is True:
        return None
    given = [allow_outside] if isinstance(allow_outside, str | os.PathLike) else allow_outside or []
    places = list(given) if isinstance(given, Iterable) else [given]
    if not all(isinstance(place, str | os.PathLike) and os.fspath(place) for place in places):
        raise InputError(f"allow_outside is True, a folder or a list of folders, not {allow_outside!r}.")
    return [existing(place) for place in places]


def _real(path: PathLike) -> Path:
    try:
        return Path(os.path.realpath(path))
    except ValueError:  # No file has such a name.
        return Path(path)
