"""Where a file may be, when the path that names it was written for another machine or folder."""

from collections.abc import Iterator, Sequence
from pathlib import Path


def moved_places(parts: Sequence[str], home: Path) -> Iterator[Path]:
    """Ever shorter ends of a path, in `home` and each folder above it. A bare file name is tried in `home` alone."""
    parts = [part for part in parts if part != ".." and not Path(part).anchor]
    for start in range(len(parts)):
        for folder in (home, *home.parents) if start < len(parts) - 1 else [home]:
            yield folder.joinpath(*parts[start:])
