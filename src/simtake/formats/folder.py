"""The recording folder: the names in it, making one, and checking that its assets are still the recorded ones."""

import hashlib
import os
import re
import shutil
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path

from simtake.core.errors import OutputExistsError, StateError, listing
from simtake.core.files import PARTIAL_PREFIX, PathLike, atomic, writing
from simtake.core.locks import is_locked

JOURNAL = "episodes.journal"
SESSION = "episodes.hdf5"
EDITS = "episodes.edits.json"
STAGE = "Stage.usd"
ENVIRONMENT = "Environment.usd"
"""One of several environments. `Stage.usd` then lays out copies of it."""
ASSETS = "assets"

_TAKE_FILE = re.compile(r"(Animation|TimeSample)_tk\d+\.usd")


def take_files(folder: Path, number: int) -> tuple[Path, Path]:
    """The file to open and the layer of overs, for the episode `number`, counted from 0."""
    return folder / f"Animation_tk{number + 1:03d}.usd", folder / f"TimeSample_tk{number + 1:03d}.usd"


def create(out: PathLike | None, overwrite: bool = False) -> Path:
    """Make the folder for a new recording: `out`, which may exist if it is empty, or one named by the time."""
    if out is None:
        return _create_dated(Path("recordings").absolute())
    folder = Path(out).expanduser().absolute()
    with writing(folder):
        if folder.is_file():
            raise OutputExistsError(f"{folder} exists already, and is a file. A recording is a folder.")
        folder.mkdir(parents=True, exist_ok=True)
        is_recording = (folder / JOURNAL).exists() or (folder / SESSION).exists()
        if is_locked(folder / JOURNAL):
            raise being_recorded(folder)
        if is_recording and overwrite:
            clear(folder)
        elif is_recording:
            raise OutputExistsError(
                f"{folder} holds a recording already. Choose another folder, or pass overwrite=True (--force)."
            )
        elif names := sorted(each.name for each in folder.iterdir()):
            raise OutputExistsError(
                f"{folder} exists already and holds other files ({listing(names, 3)}). Choose a new or empty folder."
            )
    return folder


def being_recorded(folder: Path) -> StateError:
    return StateError(f"{folder} is being recorded right now. Wait for that recorder to close, or stop it.")


def clear(folder: Path) -> None:
    """Remove what a recording consists of, and leave whatever else is there."""
    for each in folder.iterdir():
        if _is_own(each.name):
            _remove(each)
    remove_partial_files(folder)


def is_part_of(source: Path, file: Path) -> bool:
    """Whether `file` is one of those that make up the recording folder which `source` is, or lies in."""
    folder = source if source.is_dir() else source.parent
    is_recording = (folder / SESSION).exists() or (folder / JOURNAL).exists()
    return is_recording and _is_own(file.name) and os.path.exists(file) and folder.samefile(file.parent)  # noqa: PTH110


def _is_own(name: str) -> bool:
    return name in (JOURNAL, SESSION, EDITS, STAGE, ENVIRONMENT, ASSETS) or bool(_TAKE_FILE.fullmatch(name))


def abandon(folder: Path, existed: bool) -> None:
    """Undo `create`, after a failure."""
    with suppress(OSError):
        clear(folder)
        if not existed:
            folder.rmdir()


def adopt_model(model: Path | None, source: Path | None, folder: Path, assets: Path) -> dict[str, str | None]:
    """Copy another recording's model, and the source beside it, unless `assets` has it. Returns their new names."""
    if model is None:
        return {"model": f"{assets.name}/missing.mjb", "source": None}
    checksum, first = sha256(model), assets / model.name
    home = assets if first.is_file() and sha256(first) == checksum else assets / "models" / checksum[:16]
    sources = model.with_name("source")
    copy = home / source.relative_to(model.parent) if source and source.is_relative_to(sources) else None
    with writing(home):
        home.mkdir(parents=True, exist_ok=True)
        for file in [model, *(sources.rglob("*") if copy else [])]:
            target = home / file.relative_to(model.parent)
            if file.is_file() and not file.is_symlink() and not target.exists():
                with atomic(target) as partial:
                    shutil.copyfile(file, partial)
    names = {"model": home / model.name, "source": copy}
    return {key: file.relative_to(folder).as_posix() if file else None for key, file in names.items()}


def remove_partial_files(folder: Path) -> None:
    """Remove what a killed process had half written."""
    for each in folder.glob(f"{PARTIAL_PREFIX}*"):
        _remove(each)


def asset_hashes(folder: Path, stage: str | None, assets: Path | None = None) -> dict[str, str]:
    """The SHA-256 of the stage and of each asset, by its path in the folder."""
    files = [
        *([folder / stage] if stage else []),
        *sorted(each for each in (assets or folder / ASSETS).rglob("*") if each.is_file()),
    ]
    return {file.relative_to(folder).as_posix(): sha256(file) for file in files}


def asset_problems(folder: Path, hashes: Mapping[str, str]) -> list[str]:
    """Warnings that name the files that have gone or changed since they were recorded."""
    missing, changed = [], []
    for name, recorded in hashes.items():
        if (file := file_within(folder, name)) is None:
            missing.append(name)
        elif sha256(file) != recorded:
            changed.append(name)
    found = {"are missing from": missing, "have changed in": changed}
    return [f"Files of the recording {what} {folder}: {listing(names)}." for what, names in found.items() if names]


def file_within(folder: Path, name: str) -> Path | None:
    """The file that a recording names, if it exists and lies inside the recording's folder."""
    try:
        inside = (folder / name).resolve().is_relative_to(folder.resolve())
        return folder / name if inside and (folder / name).is_file() else None
    except (OSError, ValueError):
        return None


def _create_dated(parent: Path) -> Path:
    stem = datetime.now().strftime("%Y-%m-%d_%H-%M-%S")
    with writing(parent):
        parent.mkdir(parents=True, exist_ok=True)
        for attempt in count(1):
            folder = parent / (stem if attempt == 1 else f"{stem}_{attempt}")
            try:
                folder.mkdir()
                break
            except FileExistsError:
                continue
    return folder


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink()


def sha256(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
