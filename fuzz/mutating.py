"""Changes that leave a document well formed, so that the fuzzer gets past its syntax.

Each mutator returns None for an input whose syntax is broken already.
"""

import copy
import json
import math
from collections.abc import Iterator, Sequence
from random import Random
from typing import Any
from xml.etree import ElementTree

import yaml

NUMBERS = (0, 1, -1, 2, 3, 0.5, -0.5, 1e-9, 1e-320, 1e9, 1e39, 1e200, 1.7e308, 10**9, 2**63, 10**400)
TEXTS = ("", " ", ".", "..", "a", "a/b", "/", "world", "é", "\0", "a\n", "\ud800", "x" * 300, "0", "1,5", "{0}", "%s")
ODD = (*NUMBERS, *TEXTS, math.nan, math.inf, -math.inf, None, None, True, False, [], {}, [[]], [None], {"a": 1}, {1: 2})

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
_MOST_PLACES = 5000


def places(tree: Any) -> Iterator[tuple[Any, Any]]:
    """The container and key of every value below `tree`."""
    for key in list(tree) if isinstance(tree, dict) else range(len(tree)) if isinstance(tree, list) else ():
        yield tree, key
        yield from places(tree[key])


def mutated(tree: Any, chance: Random, words: Sequence[str] = ()) -> Any:
    """A tree with a value replaced, removed, added or wrapped. `words` are keys and names that it may lack."""
    root = [tree]
    found = [place for place, _ in zip(places(root), range(_MOST_PLACES), strict=False)]
    (holder, key), (donor, donated) = chance.choice(found), chance.choice(found)
    old = holder[key]
    like = NUMBERS if type(old) in (int, float) else (*TEXTS, *words) if isinstance(old, str) else ODD
    new = copy.deepcopy(chance.choice([chance.choice(ODD), chance.choice(like), chance.choice(like), donor[donated]]))
    name = chance.choice([donated, chance.choice(TEXTS), *chance.sample(words, min(4, len(words)))])
    match chance.randrange(8):
        case 0 if holder is not root:
            del holder[key]
        case 1 | 2 if isinstance(holder, dict):
            holder[name] = chance.choice([new, [new] * 3, {name: new}, copy.deepcopy(old)])
        case 1 if holder is not root:
            holder.insert(key, copy.deepcopy(old))
        case 3:
            holder[key] = chance.choice([[old], {name: old}, {name: new}])
        case _:
            holder[key] = new
    return root[0]


def in_json(data: bytes, chance: Random, words: Sequence[str] = ()) -> bytes | None:
    try:
        return json.dumps(mutated(json.loads(data), chance, words)).encode()
    except (ValueError, RecursionError):
        return None


def in_json_lines(data: bytes, chance: Random, words: Sequence[str] = ()) -> bytes | None:
    lines = data.splitlines() or [b"{}"]
    place = chance.randrange(len(lines))
    line = in_json(lines[place], chance, words)
    return line and b"\n".join([*lines[:place], line, *lines[place + chance.choice([0, 1, 1, 1]) :]])


def in_yaml(data: bytes, chance: Random, words: Sequence[str] = ()) -> bytes | None:
    try:
        return as_yaml(mutated(yaml.load(data, _LOADER), chance, words))
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError):
        return None


def as_yaml(tree: Any) -> bytes:
    return yaml.dump(tree, Dumper=_DUMPER, default_flow_style=None, sort_keys=False).encode()


def in_xml(data: bytes, chance: Random, words: Sequence[str] = ()) -> bytes | None:
    try:
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    elements = list(root.iter())
    element, donor = chance.choice(elements), chance.choice(elements)
    key = chance.choice(list(element.attrib) or words)
    match chance.randrange(10):
        case 0 if len(element):
            element.remove(chance.choice(element))
        case 1:
            element.insert(chance.randint(0, len(element)), copy.deepcopy(donor))
        case 2:
            element.attrib.pop(key, None)
        case 3:
            element.tag = chance.choice([donor.tag, *words])
        case 4:
            element.attrib |= donor.attrib
        case 5:
            element.set(key, chance.choice([each.get(key, "") for each in elements if key in each.attrib] or TEXTS))
        case 6:
            element.set(key, chance.choice([*TEXTS, *words]))
        case _:
            parts, number = element.get(key, "").split() or [""], str(chance.choice([*NUMBERS, "nan", "inf", "-inf"]))
            parts[chance.randrange(len(parts))] = number
            element.set(key, " ".join(chance.choice([parts, [number] * len(parts)])))
    return ElementTree.tostring(root)
