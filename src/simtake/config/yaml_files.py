"""YAML that people type, read safely."""

import re
from collections.abc import Iterable
from typing import Any, ClassVar

import yaml

from simtake.core import limits
from simtake.core.checks import is_storable
from simtake.core.errors import InputError
from simtake.core.files import PathLike, existing

_TAG = "tag:yaml.org,2002:"
_INVISIBLE = {
    rb"^ *\t": "is indented with a tab: use spaces",
    rb"\xc2\xa0": "has a no-break space: type a plain one",
}


def read_yaml(path: PathLike) -> dict[str, Any]:
    """The mapping that a YAML file holds."""
    try:
        with existing(path).open("rb") as file:
            content = file.read(limits.SETTINGS_BYTES + 1)
    except (IsADirectoryError, PermissionError) as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Name a YAML file that you may read.") from error
    if len(content) > limits.SETTINGS_BYTES:
        raise InputError(f"{path} is too large for a file of settings: it is {limits.over('SETTINGS_BYTES')}.")
    document = parse_yaml(content, str(path))
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold `key: value` lines, but {'is empty' if document is None else 'does not'}.")
    return document


def parse_yaml(text: str | bytes, source: str) -> Any:
    """The value that some YAML stands for. Only `true` and `false` are booleans, and `1e-3` is a number."""
    content = text.encode(errors="surrogatepass") if isinstance(text, str) else text
    try:
        _refuse_excess(yaml.parse(content, _Loader))
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        start = f" from line {error.context_mark.line + 1}" if error.context_mark else ""
        context = f" ({error.context}{start})" if error.context else ""
        raise InputError(f"{source}{line}: {error.problem}{context}.{_advice(content)}") from None
    except (yaml.YAMLError, ValueError) as error:
        cause = str(error).splitlines()[0]
        if isinstance(error, yaml.reader.ReaderError) and "UTF-8" in cause.upper():
            number = content.count(b"\n", 0, error.position) + 1
            raise InputError(f"{source}, line {number}: this is not UTF-8 text. Save the file as UTF-8.") from None
        raise InputError(f"{source} is not YAML: {cause}.") from None


def _advice(content: bytes) -> str:
    """What to do about a faulty character that an editor does not show."""
    for pattern, advice in _INVISIBLE.items():
        if found := re.search(pattern, content, re.MULTILINE):
            line = content.count(b"\n", 0, found.start()) + 1
            return f" Line {line} {advice}."
    return ""


def _fault(problem: str, mark: Any) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=mark)


def _refuse_excess(events: Iterable[Any]) -> None:
    """Measure a document with its aliases written out, before anything is built from it."""
    nodes = 0
    anchored: dict[str | None, tuple[int, int]] = {}  # The size and depth of what an alias stands for.
    unclosed: list[tuple[str | None, int]] = []
    deepest = [0]
    for event in events:
        if isinstance(event, yaml.CollectionStartEvent):
            unclosed.append((event.anchor, nodes))
            deepest.append(len(unclosed))
            nodes += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, before), depth = unclosed.pop(), deepest.pop()
            anchored[anchor] = nodes - before, depth - len(unclosed)
            deepest[-1] = max(deepest[-1], depth)
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in unclosed):
                raise _fault(f"the alias *{event.anchor} is inside what it stands for", event.start_mark)
            size, depth = anchored.get(event.anchor, (1, 0))
            nodes += size
            deepest[-1] = max(deepest[-1], len(unclosed) + depth)
        elif isinstance(event, yaml.ScalarEvent):
            nodes += 1
        if deepest[-1] > limits.NESTING:
            raise _fault(f"values are nested to a depth {limits.over('NESTING')}", event.start_mark)
        if nodes > limits.YAML_VALUES:
            excess = limits.over("YAML_VALUES")
            raise _fault(f"with its aliases written out, the number of values is {excess}", event.start_mark)


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """Reads scalars as YAML 1.2 does, and builds only mappings, lists, text, numbers, booleans and null."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {}
    yaml_constructors: ClassVar[dict[Any, Any]] = {
        _TAG + name: yaml.SafeLoader.yaml_constructors[_TAG + name] for name in ("map", "seq", "null")
    }

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        """Refuse a repeated key, then bring in those of `<<`."""
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _fault("a key must be plain text", key.start_mark)
            if key.value in lines:
                raise _fault(f"the key {key.value!r} is given already, on line {lines[key.value]}", key.start_mark)
            lines[key.value] = key.start_mark.line + 1
        super().flatten_mapping(node)
        node.value = list({key.value: (key, value) for key, value in node.value}.values())

    def text(self, node: yaml.Node) -> str:
        if not is_storable(text := self.construct_scalar(node)):
            raise _fault(f"{text!a:.60} has an escape that stands for no character: use single quotes", node.start_mark)
        return text

    def number(self, node: yaml.Node) -> float:
        return float(self.construct_scalar(node).lower().replace(".inf", "inf").replace(".nan", "nan"))

    def refuse_tag(self, node: yaml.Node) -> None:
        raise _fault(f"the tag {node.tag.replace(_TAG, '!!')} is not allowed: write a plain value", node.start_mark)


_Loader.add_constructor(None, _Loader.refuse_tag)
_Loader.add_constructor(_TAG + "str", _Loader.text)
_Loader.add_constructor(_TAG + "float", _Loader.number)
_Loader.add_constructor(_TAG + "int", lambda loader, node: int(loader.construct_scalar(node)))
_Loader.add_constructor(_TAG + "bool", lambda loader, node: loader.construct_scalar(node).lower() == "true")
for _name, _pattern in {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?[0-9]+(_[0-9]{3})*",
    "float": r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?|[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)",
    "merge": r"<<",
}.items():
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(rf"(?:{_pattern})\Z"), None)
