"""`key=value` settings, as Hydra takes them on Arena's command line."""

import re
from collections.abc import Iterable
from typing import Any

from simtake.config.validation import ModelT, validated
from simtake.config.yaml_files import parse_yaml
from simtake.core.errors import InputError

_PATH_KEYS = ("env_spec", "output", "assets")
"""Their values are taken as typed, since a file's name may look like a number, a list or a comment."""

_KEY = re.compile(r"\+{0,2}([^.\s=+][^.=]*(?:\.[^.=]+){0,15})")


def read_overrides(model: type[ModelT], tokens: Iterable[str], where: str) -> ModelT:
    """A command's `key=value` arguments as a `model`. `where` names the command in messages."""
    return validated(model, parse_settings(tokens), where)


def parse_settings(tokens: Iterable[str]) -> dict[str, Any]:
    """A mapping, nested by the dots in each key. Values are YAML, a leading `+` is optional, and the last one wins."""
    settings: dict[str, Any] = {}
    for token in tokens:
        name, equals, text = token.partition("=")
        key = _KEY.fullmatch(name.strip())
        if not equals or not key:
            raise InputError(f"A setting is written key=value, such as min_layouts=16, not {token!r}.")
        value = _unquoted(text) if key[1] in _PATH_KEYS else parse_yaml(text, f"the setting {key[1]}")
        for part in reversed(key[1].split(".")):
            value = {part: value}
        settings = _merged(settings, value)
    return settings


def _unquoted(text: str) -> str:
    """Hydra needs quotes round a path with spaces, besides the shell's."""
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}
