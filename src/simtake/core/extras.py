"""Importing the libraries of optional extras, with an error that says how to install them."""

from importlib import import_module
from typing import Any

from simtake.core.errors import SimtakeError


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
