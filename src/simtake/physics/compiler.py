"""Calls into MuJoCo's compiler, with its complaints turned into simtake's errors and warnings."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import mujoco

from simtake.core.diagnostics import collecting, warn
from simtake.core.errors import InputError, SimtakeError


@contextmanager
def mujoco_warnings() -> Iterator[list[str]]:
    """Collect MuJoCo's warnings, which it would otherwise append to MUJOCO_LOG.TXT in the working folder."""
    messages: list[str] = []
    previous = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(messages.append)
    try:
        yield messages
    finally:
        mujoco.set_mju_user_warning(previous)


@contextmanager
def reporting(source: object, *, quiet: bool = False) -> Iterator[None]:
    """Name `source` in whatever MuJoCo raises or warns about. `quiet` is for trial runs, whose warnings come again."""
    with mujoco_warnings() as messages, collecting() as own, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            yield
        except SimtakeError:
            raise
        except (ValueError, mujoco.FatalError) as error:
            raise InputError(f"MuJoCo cannot load {source}: {_one_line(str(error))}") from None
    if not quiet:
        for message in dict.fromkeys(map(_one_line, [*messages, *own, *(str(each.message) for each in caught)])):
            warn(f"MuJoCo warns about {source}: {message}")


def compile_spec(spec: mujoco.MjSpec, source: object, *, quiet: bool = False) -> mujoco.MjModel:
    """Compile a spec; `source` names it in messages."""
    with reporting(source, quiet=quiet):
        return spec.compile()


def _one_line(message: str) -> str:
    lines = [re.sub(r"^(XML )?Error: ", "", line).strip().rstrip(".") for line in message.splitlines() if line.strip()]
    return ". ".join(lines) + "."
