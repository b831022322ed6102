"""A user's function, named on the command line or in a file that may name code."""

import functools
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from simtake.core.errors import InputError, SimtakeError, suggestion
from simtake.core.files import existing


def load_function(reference: str, option: str) -> Callable[..., Any]:
    """`module:function`, looked for in the current folder too, or `file.py:function`.

    If the user's code fails, now or when it is called, the error names their file and line.
    """
    home, _, name = reference.rpartition(":")
    if not home or not name.isidentifier():
        raise InputError(f"{option} takes module:function or file.py:function, not {reference!r}.")
    module = _guarded(_module, f"{option} {reference}")(home)
    if not callable(function := getattr(module, name, None)):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{option}: {home} has no function {name!r}. {suggestion(name, known)}")
    return _guarded(function, f"{option} {reference}")


def _module(home: str) -> ModuleType:
    if not home.lower().endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(home)
    file = existing(home)
    sys.path.insert(0, str(file.parent))
    spec = importlib.util.spec_from_file_location("simtake_user_code", file)
    if not spec or not spec.loader:
        raise InputError(f"Python cannot import {file}.")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _guarded(function: Callable[..., Any], what: str) -> Callable[..., Any]:
    @functools.wraps(function, updated=())
    def call(*arguments: Any) -> Any:
        try:
            return function(*arguments)
        except SimtakeError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            theirs = [each for each in frames if each.filename != __file__ and "importlib" not in each.filename]
            place = f" ({theirs[0].filename}, line {theirs[0].lineno})" if theirs else ""
            raise InputError(f"{what} failed{place}: {type(error).__name__}: {error}") from error

    return call
