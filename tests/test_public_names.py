"""Programs that are written against a release keep working: its names, signatures and flags are pinned.

After adding to them, run this file as a program. In the change to public_names.txt, nothing may be lost: a line may
only gain optional parameters.
"""

import enum
import inspect
from importlib import import_module
from pathlib import Path

import simtake
from simtake.cli import app

PINNED = Path(__file__).with_name("public_names.txt")
MODULES = "cell cell.cycles.seq core.errors episodes episodes.target_discovery evaluation gym layouts render"


def signature(function):
    """Without annotations, and with only such defaults as read the same everywhere."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        plain = each.default is each.empty or type(each.default) in (bool, int, float, str, tuple, type(None))
        parameters.append(each.replace(annotation=each.empty, default=each.default if plain else ...))
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def is_ours(value):
    return (getattr(value, "__module__", None) or "").startswith("simtake")


def described(name, value):
    if not inspect.isclass(value):
        yield name + signature(value) if inspect.isfunction(value) else name
        return
    if issubclass(value, BaseException):
        yield f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
        return
    yield name + (signature(value) if is_ours(value.__init__) and not issubclass(value, enum.Enum) else "")
    members = {key: member for base in reversed(value.__mro__) if is_ours(base) for key, member in vars(base).items()}
    for key in sorted(key for key in members if not key.startswith("_")):
        yield from described(f"{name}.{key}", getattr(value, key))


def flags(name, command):
    for key in command:
        if not key.startswith("-"):
            yield from flags(f"{name} {key}", command[key])
    if command.default_command:
        for argument in command.assemble_argument_collection():
            yield from (f"{name} {flag}" for flag in argument.names if flag.startswith("-"))


def public_names():
    lines, seen = [], {}
    for module in (simtake, *(import_module(f"simtake.{name}") for name in MODULES.split())):
        own = [key for key, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        for key in sorted(dir(module) if module is simtake else getattr(module, "__all__", own)):
            if not key.startswith("_"):
                name, value = f"{module.__name__}.{key}", getattr(module, key)
                first = seen.setdefault(id(value), name) if callable(value) else name
                lines += described(name, value) if first == name else [f"{name} is {first}"]
    return [*lines, *flags("$ simtake", app)]


def test_the_public_names_are_as_pinned():
    assert public_names() == PINNED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_names()) + "\n", encoding="utf-8", newline="\n")
