"""Noting what a program compiles its models from, so that a recording can keep that for another MuJoCo."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any, NamedTuple

import mujoco

_MOST_SOURCES = 64


class Source(NamedTuple):
    """A model's XML, as the path of a file or as text.

    Attributes:
        folder: The program's working folder at the time.
        assets: The files that were given along with it, by name.
    """

    path: str | None
    text: str | None
    assets: dict[str, bytes]
    folder: str


_sources: dict[tuple[bytes, int], Source] = {}


def note_sources() -> None:
    for name, argument in (("from_xml_path", "filename"), ("from_xml_string", "xml")):
        setattr(mujoco.MjModel, name, staticmethod(_noting(getattr(mujoco.MjModel, name), argument)))


def source_of(model: mujoco.MjModel) -> Source | None:
    """The latest source that gave a model with these parts, and so also that of a copy."""
    return _sources.get((model.names, model.nbuffer))


def _noting(load: Callable[..., mujoco.MjModel], first: str) -> Callable[..., mujoco.MjModel]:
    @wraps(load)
    def wrapper(*arguments: Any, **keywords: Any) -> mujoco.MjModel:
        model = load(*arguments, **keywords)
        given = dict(zip((first, "assets"), arguments, strict=False)) | keywords
        try:
            source = Source(given.get("filename"), given.get("xml"), dict(given.get("assets") or {}), os.getcwd())  # noqa: PTH109
        except OSError:
            return model
        _sources.pop(key := (model.names, model.nbuffer), None)
        _sources[key] = source
        for old in list(_sources)[:-_MOST_SOURCES]:
            _sources.pop(old, None)
        return model

    wrapper.__module__, wrapper.__qualname__ = "mujoco", f"MjModel.{load.__name__}"  # So that it pickles by name.
    return wrapper
