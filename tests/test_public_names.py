"""Programs that follow the user docs keep working: the names, signatures and flags that those show are pinned.

After adding to them, run this file as a program. In the change to public_names.txt, nothing may be lost: a line may
only gain optional parameters.
"""

import inspect
from pathlib import Path

import pytest

from public_api import entries, flags, is_called, is_constructed, signature

PINNED = Path(__file__).with_name("public_names.txt")


def line(name, value, same_as):
    if same_as:
        return f"{name} is {same_as}"
    if inspect.isclass(value) and issubclass(value, BaseException):
        return f"{name}: {', '.join(base.__name__ for base in value.__bases__)}"
    return name + signature(value) if is_called(value) or is_constructed(value) else name


def public_names():
    return [*(line(*entry) for entry in entries()), *flags()]


@pytest.mark.slow
def test_the_public_names_are_as_pinned():
    assert public_names() == PINNED.read_text(encoding="utf-8").splitlines()


if __name__ == "__main__":
    PINNED.write_text("\n".join(public_names()) + "\n", encoding="utf-8", newline="\n")
