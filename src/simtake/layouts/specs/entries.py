"""A spec and the files that it includes, merged so that each value still knows where it was written."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from simtake.config.validation import ModelT, validated
from simtake.config.yaml_files import read_yaml
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, MissingFileError
from simtake.core.files import PathLike, existing
from simtake.core.path_case import typed_path

INCLUDE = "external_yaml"


class FileValue(NamedTuple):
    """A value in one file."""

    value: Any
    source: str
    """What messages call the file."""
    file: Path | None
    """None for a mapping in memory."""


@dataclass(frozen=True)
class Entry:
    """One place in a document, with what each file has there. An entry that no file has is false."""

    written: tuple[FileValue, ...]
    place: str = ""

    def __bool__(self) -> bool:
        return bool(self.written)

    def __getitem__(self, key: str) -> "Entry":
        found = (each._replace(value=each.value.get(key)) for each in self.written if isinstance(each.value, Mapping))
        return Entry(tuple(each for each in found if each.value is not None), f"{self.place}.{key}".removeprefix("."))

    @property
    def where(self) -> str:
        """The file and the place, for messages."""
        return ", ".join(filter(None, [" with ".join(each.source for each in self.written), self.place]))

    @property
    def files(self) -> tuple[Path, ...]:
        """The files that have something here."""
        return tuple(each.file for each in self.written if each.file)

    @property
    def value(self) -> Any:
        """Mappings merge, and lists of items with an `id` are joined. Anything else can be set only once."""
        values = [each.value for each in self.written]
        if len(values) < 2:
            return values[0] if values else None
        if all(isinstance(value, Mapping) for value in values):
            return {key: self[key].value for key in dict.fromkeys(key for value in values for key in value)}
        if all(_lists_ids(value) for value in values):
            return [item for value in values for item in value]
        first, second, *_ = (each.source for each in self.written)
        raise InputError(f"{self.place} is set in both {first} and {second}. Keep it in one of them.")

    def items(self) -> "list[Entry]":
        """The items of a list, numbered as in their own files."""
        for each in self.written:
            if not isinstance(each.value, list | tuple):
                raise InputError(f"{each.source}, {self.place}: it must be a list, with `- ` before each item.")
        return [
            Entry((each._replace(value=item),), f"{self.place}[{index}]")
            for each in self.written
            for index, item in enumerate(each.value)
        ]

    def read(self, model: type[ModelT]) -> ModelT:
        """The value as a `model`. Nothing counts as an empty mapping."""
        value = self.value
        return validated(model, {} if value is None else value, self.where)

    def path(self) -> Path:
        """The existing file that the value names, relative to the file that it is written in."""
        name, _, file = self.written[0]
        if not isinstance(name, str | os.PathLike) or not str(name).strip():
            raise InputError(f"{self.where}: it must be the path of a file, not {name!r:.60}.")
        if "://" in str(name):
            raise InputError(f"{self.where}: {name} is not downloaded. Save it on this computer, and give its path.")
        try:
            return existing(typed_path(file.parent if file else Path(), str(name)))
        except MissingFileError as error:
            raise MissingFileError(f"{self.where}: {error}") from None


def _lists_ids(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(isinstance(item, Mapping) and "id" in item for item in value)


def document(source: PathLike | Mapping[str, Any], what: str) -> Entry:
    """The whole of a file, or of a mapping in its shape, which messages then call `what`."""
    if isinstance(source, Mapping):
        return Entry((FileValue(source, what, None),))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"{what} must be the path of a YAML file, or a mapping in its shape, not {source!r:.60}.")
    return Entry((FileValue(read_yaml(source), str(source), existing(source).resolve()),))


def with_includes(spec: Entry) -> Entry:
    """A spec followed by the files under its `external_yaml`."""
    named = spec[INCLUDE]
    written = list(spec.written)
    for entry in named.items() if not named or isinstance(named.value, list | tuple) else [named]:
        path = entry.path().resolve()
        if any(each.file == path for each in written):
            raise InputError(f"{entry.where}: {path} is part of this spec already.")
        included = document(path, "An include")
        if included[INCLUDE]:
            raise InputError(f"{included[INCLUDE].where}: includes do not nest. List them all in {spec.where}.")
        written += included.written
    return Entry(tuple(written))


@dataclass
class Remarks:
    """Filled in while a spec is read."""

    unused: list[str] = field(default_factory=list)
    unrecordable: list[str] = field(default_factory=list)

    def unsupported(self, what: str, cause: str, remedy: str) -> None:
        """Note something that has no effect here, and that a recorded layout could not hold."""
        self.unused.append(what)
        self.unrecordable.append(f"{cause}: {remedy}.")

    def report(self, source: str) -> None:
        """Warn of all that is unused."""
        if self.unused:
            warn(f"{source}: these have no effect in simtake: {', '.join(dict.fromkeys(self.unused))}.")
