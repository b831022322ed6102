"""The set of prims that a stage take records."""

from collections.abc import Iterable, Iterator

from pxr import Usd

_PRESENT = Usd.TraverseInstanceProxies(Usd.PrimIsActive & Usd.PrimIsDefined & ~Usd.PrimIsAbstract)


class Scope:
    """A set of prim paths, each with or without its descendants."""

    def __init__(self, roots: Iterable[tuple[str, bool]]) -> None:
        self.roots: dict[str, bool] = {}
        for path, children in roots:
            self.roots[path] = children or self.roots.get(path, False)

    def __contains__(self, path: str) -> bool:
        return path in self.roots or self.has_all_below(path)

    def has_all_below(self, path: str) -> bool:
        """Whether the scope includes a path and all of its descendants."""
        while not self.roots.get(path):
            if path == "/":
                return False
            path = parent_of(path)
        return True

    def below(self, path: str) -> list[tuple[str, bool]]:
        """The parts of the scope that lie at or below a path."""
        if self.has_all_below(path):
            return [(path, True)]
        prefix = path.rstrip("/") + "/"
        return [each for each in self.roots.items() if each[0] == path or each[0].startswith(prefix)]


def parent_of(path: str) -> str:
    """The path of a prim's parent."""
    return path.rpartition("/")[0] or "/"


def is_present(prim: Usd.Prim) -> bool:
    """Whether a prim is part of the scene, and not missing, switched off, a class or a mere over."""
    return bool(prim) and prim.IsActive() and prim.IsDefined() and not prim.IsAbstract()


def present_prims(root: Usd.Prim, children: bool = True) -> Iterator[Usd.Prim]:
    """A prim and those below it that are part of the scene, inside instances too, parents first."""
    if is_present(root):
        yield from (prim for prim in (Usd.PrimRange(root, _PRESENT) if children else [root]) if not prim.IsPseudoRoot())
