"""Finding things by name, with an error that says what there is."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from simtake.cell.errors import NotInCellError
from simtake.core.errors import listing, suggestion

T = TypeVar("T")


def named(things: Mapping[str, T], name: str, kind: str, *, owner: str = "scene") -> T:
    """One of a scene's frames, obstacles, robots or motions, or of a cycle's signals."""
    if not isinstance(name, str) or name not in things:
        raise NotInCellError(f"The {owner} has no {kind} {name!r}. {suggestion(str(name), list(things))}")
    return things[name]


def index_of(name: str, known: Sequence[str], kind: str, robot: str) -> int:
    """The place of a link or joint.

    A prim path also answers to its ending. A plain name also answers to the path that Isaac's assets would give it,
    `/<robot>/<robot>_<name>` with any underscores, so that a script runs with either description of its robot.
    """
    if name in known:
        return known.index(name)
    found = [index for index, each in enumerate(known) if each.endswith(f"/{name}")]
    if not found and str(name).startswith(f"/{robot}/"):
        wanted = _bare(name, robot)
        found = [index for index, each in enumerate(known) if "/" not in each and _bare(each, robot) == wanted]
    if len(found) > 1:
        raise NotInCellError(f"{name!r} fits several {kind}s of {robot!r}: {listing(known[each] for each in found)}.")
    if not found:
        raise NotInCellError(f"Robot {robot!r} has no {kind} {name!r}. {suggestion(str(name), known)}")
    return found[0]


def _bare(name: str, robot: str) -> str:
    return name.rpartition("/")[2].removeprefix(f"{robot}_").replace("_", "")
