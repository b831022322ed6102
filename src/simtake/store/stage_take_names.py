"""The file names of the Stage Recorder's takes. The folder is the user's, and may hold anything else."""

import filecmp
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from simtake.core.errors import InputError
from simtake.core.files import numbered_names
from simtake.store import folders

DEFAULT_NAME = "TimeSample"
JOURNAL_SUFFIX = ".take-journal"
ANIMATIONS = "Animation_*.usd"

_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|@\[\]`$#%]')
"""What some file system refuses, or USD reads as part of an asset path's syntax."""
_DEVICES = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?", re.IGNORECASE)
_SCENES = re.compile(r"stage(_\d+)?", re.IGNORECASE)
_NAME_BYTES = 100
_ROOT_LAYER_BYTES = 4096


@dataclass(frozen=True)
class TakeFiles:
    """The files of one run of the recorder.

    Attributes:
        takes: For each target, the layer of changes and the file that plays it.
    """

    journal: Path
    takes: list[tuple[Path, Path]]


def file_stem(take_name: str) -> str:
    """A take's name as part of a file name that is valid on every system."""
    if not isinstance(take_name, str) or not take_name.strip(". "):
        raise InputError(f"take_name must be a name, such as {DEFAULT_NAME!r}, not {take_name!r}.")
    stem = _short(_UNSAFE.sub("_", re.sub(r"(?<=.)\.usd[ac]?$", "", take_name.strip(". "))))
    return f"{stem}_take" if _SCENES.fullmatch(stem) else f"_{stem}" if _DEVICES.fullmatch(stem) else stem


def names_for(folder: Path, stem: str, targets: Sequence[str], increment: bool) -> TakeFiles:
    """The journal and take files for some targets. With `increment`, they are numbered above any in the folder."""
    stems = [stem] if len(targets) == 1 else [f"{stem}_{chosen}" for chosen in _target_names(targets)]
    suffix = ""
    if increment:
        used = {each.casefold() for one in (stem, *stems) for each in (f"{one}_tk", _animation(f"{one}_tk"))}
        found = (re.fullmatch(r"(.*_tk)(\d+)\..*", each.name.casefold()) for each in folder.glob("*"))
        suffix = f"_tk{max((int(each[2]) for each in found if each and each[1] in used), default=0) + 1:03d}"
    takes = [(folder / f"{each}{suffix}.usd", folder / f"{_animation(each + suffix)}.usd") for each in stems]
    return TakeFiles(folder / f"{stem}{suffix}{JOURNAL_SUFFIX}", takes)


def journals(folder: Path) -> list[Path]:
    """The journals of the takes in a folder that are still being recorded, or were never finished."""
    return sorted(folder.glob(f"*{JOURNAL_SUFFIX}"))


def pending_scene(journal: Path) -> Path:
    """Where the stage as it began waits until the take is finished."""
    return journal.with_name(f".{journal.stem}.stage.usd")


def scene_for(pending: Path, replaced: Collection[Path], sources: Collection[str]) -> Path:
    """`Stage.usd`, or `Stage_2.usd` and so on where that would break another take or a file of the user's.

    Args:
        replaced: The animations that are being overwritten. A scene that only they use goes with them.
        sources: The names of the files in the folder that the recorded stage is made of.
    """
    folder = pending.parent
    existing = sorted(each for each in folder.glob("Stage*.usd") if _SCENES.fullmatch(each.stem) and each.is_file())
    if equal := next((each for each in existing if filecmp.cmp(each, pending, shallow=False)), None):
        return equal

    def is_free(scene: Path) -> bool:
        if not scene.exists():
            return True
        users = [each for each in folder.glob(ANIMATIONS) if _stacks(each, scene)]
        others = scene.name in sources or (scene.name == folders.STAGE and (folder / folders.SESSION).exists())
        return bool(users) and all(each in replaced for each in users) and not others

    first = folder / folders.STAGE
    return next(filter(is_free, map(first.with_stem, numbered_names(first.stem))))


def _stacks(animation: Path, scene: Path) -> bool:
    if not animation.is_file():
        return False
    with animation.open("rb") as stream:
        return f"@./{scene.name}@".encode() in stream.read(_ROOT_LAYER_BYTES)


def _animation(stem: str) -> str:
    return f"Animation_{stem.removeprefix(f'{DEFAULT_NAME}_')}"


def _short(name: str) -> str:
    return name.encode(errors="ignore")[:_NAME_BYTES].decode(errors="ignore")


def _target_names(targets: Sequence[str]) -> list[str]:
    """A prim's name, or its whole path if another has that name. They differ even where case does not count."""
    names = [path.rpartition("/")[2] or "root" for path in targets]
    folded = [name.casefold() for name in names]
    taken: dict[str, str] = {}
    for path, name in zip(targets, names, strict=True):
        stem = _short(name if folded.count(name.casefold()) == 1 else path[1:].replace("/", "_") or name)
        chosen = next(each for each in numbered_names(stem) if each.casefold() not in taken)
        taken[chosen.casefold()] = chosen
    return list(taken.values())
