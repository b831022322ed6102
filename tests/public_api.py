"""The public API: the names that the user docs show, found by walking from the documented modules.

What a function returns is walked too, and is named by the call, as in `simtake.record().capture`.
"""

import enum
import inspect
import re
import typing
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import simtake
from simtake.cli import app
from simtake.core import errors

ROOT = Path(__file__).parents[1]
MODULES = "cell cell.cycles.seq core.errors episodes episodes.target_discovery evaluation gym layouts render"
SINGLE_NAMES = (
    "evaluation.scripted.PickAndPlace formats.lerobot.Limits formats.lerobot.write_lerobot layouts.placement.Placer "
    "layouts.specs.read_spec render.video.VideoWriter replay.comparing.diffing.pose_errors"
)
WHOLE = ("simtake.core.errors", "simtake.episodes", "simtake.episodes.target_discovery")
"""The docs promise all of these: the errors, and the names of Isaac Sim's API."""
NOT_FOR_USERS = ("api.md", "architecture.md", "glossary.md", "performance.md")


class Entry(NamedTuple):
    name: str
    value: Any = None
    same_as: str | None = None


def shown_words():
    """Every identifier in the code of the user docs and the examples."""
    pages = [ROOT / "README.md", *(page for page in (ROOT / "docs").glob("*.md") if page.name not in NOT_FOR_USERS)]
    code = [span for page in pages for span in re.findall(r"```.*?```|`[^`]+`", page.read_text("utf-8"), re.DOTALL)]
    code += [example.read_text("utf-8") for example in (ROOT / "examples").rglob("*.py")]
    return set(re.findall(r"\w+", " ".join(code)))


def signature(function):
    """Without annotations, and with only such defaults as read the same everywhere."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        plain = each.default is each.empty or type(each.default) in (bool, int, float, str, tuple, type(None))
        parameters.append(each.replace(annotation=each.empty, default=each.default if plain else ...))
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("simtake")


def is_called(value):
    return inspect.isfunction(value) or inspect.ismethod(value)


def is_constructed(value):
    return inspect.isclass(value) and is_ours(value.__init__) and not issubclass(value, enum.Enum | BaseException)


def hints(value):
    with suppress(NameError, TypeError):
        return typing.get_type_hints(value)
    return {}


def classes_in(hint):
    if inspect.isclass(hint) and is_ours(hint):
        yield hint
    for argument in typing.get_args(hint):
        yield from classes_in(argument)


def members(cls):
    """By name: each method or property, or None for a plain attribute; and the type that it gives."""
    found, types = {}, hints(cls)
    for base in filter(is_ours, reversed(cls.__mro__)):
        source = inspect.getsource(base)
        assigned = re.findall(r"self\.(\w+)(?=[^=\n(]*[^=!<>]= )", source)
        found |= {key: (None, types.get(key)) for key in (*assigned, *inspect.get_annotations(base))}
        for key in vars(base):
            member = getattr(cls, key, None)
            function = getattr(member, "fget", None) or getattr(member, "func", None) or member
            found[key] = (member, hints(function).get("return")) if callable(function) else (None, types.get(key))
    return {key: found[key] for key in sorted(found) if not key.startswith("_")}


def entries():
    """The public names in order, each once."""
    words, roots, first_names = shown_words(), [], {}
    for module in (simtake, *(import_module(f"simtake.{name}") for name in MODULES.split())):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        own = [key for key in own if module is not errors or inspect.isclass(getattr(errors, key))]
        keys = sorted(dir(module) if module is simtake else getattr(module, "__all__", own))
        shown = [key for key in keys if not key.startswith("_") and (key in words or module.__name__ in WHOLE)]
        roots += [Entry(f"{module.__name__}.{key}", getattr(module, key)) for key in shown]
    for path in SINGLE_NAMES.split():
        module, _, key = f"simtake.{path}".rpartition(".")
        roots.append(Entry(f"{module}.{key}", getattr(import_module(module), key)))
    for name, value, _ in roots:
        first_names.setdefault(id(value), name)

    def walk(name, value, gives):
        yield Entry(name, value)
        for cls in classes_in(gives):
            if id(cls) not in first_names:
                first_names[id(cls)] = name
                yield from walk_members(name + "()" * is_called(value), cls)

    def walk_members(name, cls):
        for key, (member, gives) in members(cls).items():
            if key in words:
                yield from walk(f"{name}.{key}", member, gives)

    for name, value, _ in roots:
        if callable(value) and first_names[id(value)] != name:
            yield Entry(name, value, first_names[id(value)])
        elif inspect.isclass(value):
            yield Entry(name, value)
            yield from walk_members(name, value)
        else:
            yield from walk(name, value, hints(value).get("return") if is_called(value) else None)


def flags(name="$ simtake", command=app):
    for key in command:
        if not key.startswith("-"):
            yield from flags(f"{name} {key}", command[key])
    if command.default_command:
        for argument in command.assemble_argument_collection():
            yield from (f"{name} {flag}" for flag in argument.names if flag.startswith("-"))
