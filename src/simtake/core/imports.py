"""Imports that wait until they are needed: a package's public names, and the libraries of optional extras."""

import sys
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from simtake.core.errors import SimtakeError


def lazy_names(package: str, homes: Mapping[str, str]) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """`__getattr__` and `__dir__` for a package. `homes` gives the module inside it that defines each name."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        value = getattr(import_module(f"{package}.{homes[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return find, lambda: [*homes]


class MissingExtraError(SimtakeError, ImportError):
    """A library that comes with one of simtake's extras is not installed."""


def require(module: str, extra: str, job: str) -> Any:
    """Import a module, or say how to install it. `job` starts the sentence: "Writing a video"."""
    try:
        return import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f'{job} needs {module.partition(".")[0]} ({error}). In simtake\'s folder, run: pip install ".[{extra}]"'
        ) from None
