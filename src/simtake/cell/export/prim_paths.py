"""Which prim each part of a cell becomes. The rules are botrail's, so that each tool plays the other's files."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

from simtake.usd.names import unique_identifiers
from simtake.usd.specs import Place

WORLD = "/World"
ENV, TOOLPATHS, CAMERAS, LOOKS = (f"{WORLD}/{name}" for name in ("Env", "Toolpaths", "Cameras", "Looks"))
OVERVIEW = "/main_cam"
"""The camera that OpenUSD's tools look through unless told otherwise. It is no part of the cell."""
SHAPE = "geom"
"""The child that holds the shape of an obstacle which has others below it."""


def sanitise(name: str) -> str:
    """`a b` is `a_b`, `2nd` is `_2nd` and `/a/b` is `__a_b`."""
    return re.sub(r"[^A-Za-z0-9_]", "_", name if re.match(r"[A-Za-z_]", name) else f"_{name}")


def lineage(path: str) -> list[str]:
    """A prim's path and those of its ancestors, nearest first."""
    return [path.rsplit("/", steps)[0] for steps in range(path.count("/"))]


def siblings(parent: str, names: Sequence[str], taken: Iterable[str] = ()) -> list[Place]:
    """A distinct child of `parent` for each name."""
    chosen = unique_identifiers([sanitise(name) for name in names], taken)
    return [Place(f"{parent}/{each}", name) for each, name in zip(chosen, names, strict=True)]


def robot_places(names: Sequence[str]) -> dict[str, Place]:
    """Each robot's prim below `/World`, by name."""
    taken = [path.rpartition("/")[2] for path in (ENV, TOOLPATHS, CAMERAS, LOOKS)]
    return dict(zip(names, siblings(WORLD, names, taken), strict=True))


def obstacle_places(names: Iterable[str]) -> tuple[dict[str, Place], list[Place]]:
    """Each obstacle's prim, nested at the slashes in its name; and every prim below `Env`, parents first."""
    Key = tuple[tuple[str, int], ...]
    keys: dict[str, Key] = {}
    repeats: dict[tuple[str, ...], int] = defaultdict(int)
    children: dict[Key, dict[Key, None]] = defaultdict(dict)
    for name in names:
        *groups, leaf = pieces = tuple(filter(None, name.split("/")))
        key = keys[name] = (*((group, 0) for group in groups), (leaf, repeats[pieces]))
        repeats[pieces] += 1  # `a/b` and `/a/b` are two obstacles.
        for depth in range(len(key)):
            children[key[:depth]][key[: depth + 1]] = None
    places: dict[Key, Place] = {(): Place(ENV)}
    shaped = set(keys.values())
    for parent in sorted(children, key=len):
        taken = [SHAPE] if parent in shaped else []
        below = siblings(places[parent].path, [key[-1][0] for key in children[parent]], taken)
        places |= zip(children[parent], below, strict=True)
    return {name: places[key] for name, key in keys.items()}, list(places.values())[1:]
