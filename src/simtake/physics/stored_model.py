"""A model as a recording keeps it: compiled, since saved XML is not exact, and as its source files when known."""

import os
import shutil
from pathlib import Path
from zlib import crc32

import mujoco
import numpy as np

from simtake.core.errors import InputError
from simtake.core.xml_files import read_bytes
from simtake.physics.compiler import reporting

_WORD = np.dtype("<u8")


def compiled_words(model: mujoco.MjModel) -> np.ndarray:
    """The model's binary (MJB) form as 64-bit words, the last one padded with zeros."""
    size = mujoco.mj_sizeModel(model)
    words = np.zeros(-(-size // _WORD.itemsize), _WORD)
    mujoco.mj_saveModel(model, None, words.view(np.uint8)[:size])
    return words


def model_checksum(model: mujoco.MjModel) -> int:
    return crc32(compiled_words(model).data)


def save_compiled(model: mujoco.MjModel, file: Path) -> None:
    file.parent.mkdir(exist_ok=True)
    file.write_bytes(compiled_words(model).view(np.uint8)[: mujoco.mj_sizeModel(model)].data)


def load_compiled(file: Path, edits: np.ndarray | None = None) -> mujoco.MjModel:
    """A saved model. `edits` are as version 1 stored them: (N, 2), the number and new value of each 64-bit word.

    Raises:
        InputError: The file is damaged, or was saved by another version of MuJoCo.
    """
    content = read_bytes(file)
    if edits is not None and len(edits):
        words = np.frombuffer(bytearray(content + bytes(-len(content) % _WORD.itemsize)), _WORD)
        if edits.shape[1:] != (2,) or edits.dtype.kind != "u" or edits[:, 0].max() >= len(words):
            raise InputError(f"The recorded edits of the model do not fit {file}, which has {len(words):,} words.")
        words[edits[:, 0]] = edits[:, 1]
        content = words.view(np.uint8)[: len(content)].tobytes()
    with reporting(file, quiet=True):
        return mujoco.MjModel.from_binary_path(file.name, {file.name: content})


def check_references(model: mujoco.MjModel) -> None:
    """Refuse a model with an index that points outside it. MuJoCo checks that only as it loads a model."""
    content = compiled_words(model).view(np.uint8)[: mujoco.mj_sizeModel(model)].tobytes()
    with reporting("the model with its recorded edits", quiet=True):
        mujoco.MjModel.from_binary_path("edited.mjb", {"edited.mjb": content})


def copy_files(files: list[Path], folder: Path) -> Path:
    """Copy files into `folder`, keeping their places relative to each other. Returns the copy of the first."""
    root = os.path.commonpath([file.parent for file in files])
    copies = [folder / file.relative_to(root) for file in files]
    for file, copy in zip(files, copies, strict=True):
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return copies[0]
