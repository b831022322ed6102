"""Which folders are LeRobot's and Minari's datasets, and their JSON files. Quick to import, as every `open` asks."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from simtake.core import limits
from simtake.core.errors import InputError, SimtakeError
from simtake.core.file_access import Confinement

LEROBOT_INFO = "meta/info.json"
STATE_SOURCES = "meta/simtake.json"
"""In simtake's exports, which numbers of the state are joints, poses and channels. LeRobot does not read it."""
FEATURE_KEYS = "lerobot_features"
"""The key of a take's provenance that gives, by channel, the LeRobot feature that it was read from."""
STATE, STATE_CHANNELS = "observation/state", "state_channels"
"""A LeRobot state's channel; and the key of provenance with the first and last column of each channel that made it."""
MINARI_FILE, MINARI_METADATA = "main_data.hdf5", "metadata.json"


def is_lerobot(path: Path) -> bool:
    return os.path.isfile(path / LEROBOT_INFO)  # noqa: PTH113 - it never raises.


def minari_folder(path: Path) -> Path | None:
    """The `data` folder of the Minari dataset that a path means: the dataset's own folder, that one, or its file."""
    for folder in [path.parent] if path.name == MINARI_FILE else [path / "data", path]:
        for names in ([MINARI_FILE], [MINARI_METADATA, f"0/{MINARI_METADATA}"]):
            if all(os.path.isfile(folder / name) for name in names):  # noqa: PTH113
                return folder
    return None


def is_minari(path: Path) -> bool:
    if (folder := minari_folder(path)) is None or not os.path.isfile(folder / MINARI_FILE):  # noqa: PTH113
        return folder is not None
    from simtake.store.hdf5.safe_file import GuardedFile

    file = GuardedFile(folder / MINARI_FILE)
    try:
        with file.reading(""):
            return not (file.has("manifest") or file.has("data"))  # A session or demonstrations may have that name too.
    finally:
        file.close()


@contextmanager
def reading(file: object) -> Iterator[None]:
    """Turn whatever a damaged or unexpected file raises into an error that names it."""
    try:
        yield
    except SimtakeError:
        raise
    except KeyError as error:
        raise InputError(f"Cannot read {file}: it lacks {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read {file}: {str(error.strerror or error).strip().rstrip('.')}.") from None
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, RuntimeError) as error:
        cause = str(error).strip().rstrip(".")
        raise InputError(f"Cannot read {file}: it is damaged or not laid out as expected ({cause}).") from None


def json_object(file: Path, confinement: Confinement) -> dict[str, Any]:
    """The object in a JSON file; empty if there is no such file."""
    confinement.check([file])
    with reading(file):
        if not file.is_file():
            return {}
        if file.stat().st_size > limits.SETTINGS_BYTES:
            raise InputError(f"{file} is {limits.over('SETTINGS_BYTES')}.")
        if not isinstance(found := json.loads(file.read_bytes()), dict):
            raise InputError(f"Cannot read {file}: it is not a JSON object.")
        return found
