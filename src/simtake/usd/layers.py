"""The layers behind a stage, looked at before it is composed: a few lines can stand for a billion prims."""

import os
from collections.abc import Generator, Iterator
from contextlib import suppress

from pxr import Ar, Sdf, Tf

from simtake.core import limits
from simtake.core.errors import InputError
from simtake.usd.specs import listed

_ARCS = ("references", "payload", "inheritPaths", "specializes")
_LEADING_ON = frozenset((*_ARCS, "variantSetNames"))

_Site = tuple[Sdf.Layer, Sdf.Path]


def layer_at(path: str) -> Sdf.Layer | None:
    """The layer at a resolved path; None if there is none, or it is damaged, which composing will report."""
    is_file = os.path.isfile(Ar.SplitPackageRelativePathOuter(path)[0])  # noqa: PTH113 - it never raises.
    with suppress(Tf.ErrorException):
        if is_file and Sdf.FileFormat.FindByExtension(Ar.SplitPackageRelativePathInner(path)[1] or path):
            return Sdf.Layer.FindOrOpen(path)
    return None


class Census:
    """Counts the prims of a stage with its references and instances written out, visiting each written prim once.

    It keeps the layers that it has opened, so that composing the stage need not read them again.
    """

    def __init__(self, root: Sdf.Layer) -> None:
        self._root = root
        self._stacks: dict[Sdf.Layer, list[Sdf.Layer]] = {}
        self._named: dict[tuple[Sdf.Layer, str], Sdf.Layer | None] = {}

    def check(self) -> None:
        """Refuse a stage that has too many."""
        top = (self._root, Sdf.Path.absoluteRootPath)
        sizes, pending, size = {top: 0}, [(top, self._size(*top))], None
        while pending:  # Not by recursion, which a long chain of references would exhaust.
            site, counting = pending[-1]
            try:
                needed = counting.send(size)  # type: ignore[arg-type]
            except StopIteration as done:
                size = sizes[site] = done.value
                pending.pop()
                continue
            if (size := sizes.get(needed)) is None:
                sizes[needed] = 0  # Until it is known: OpenUSD does not follow a loop.
                pending.append((needed, self._size(*needed)))

    def _size(self, root: Sdf.Layer, path: Sdf.Path) -> Generator[_Site, int, int]:
        """The prims at and below a path. It yields each site that they draw on, and is sent that site's size."""
        count = 1
        for layer in self._stack(root):
            pending = list(filter(None, [layer.GetPrimAtPath(path)]))
            while pending:
                spec = pending.pop()
                children = listed(spec.nameChildren)
                if not _LEADING_ON.isdisjoint(spec.ListInfoKeys()):
                    for choice in spec.variantSets.values():
                        largest = 0
                        for variant in choice.variantList:
                            largest = max(largest, (yield root, variant.primSpec.path))
                        count += largest
                    for site in self._sites(root, layer, spec):
                        count += yield site
                pending += children
                if (count := count + len(children)) > limits.PRIMS:
                    raise InputError(
                        f"Cannot read {self._root.realPath}: with its references and instances written out, "
                        f"the number of its prims is {limits.over('PRIMS')}."
                    )
        return count

    def _sites(self, root: Sdf.Layer, layer: Sdf.Layer, spec: Sdf.PrimSpec) -> Iterator[_Site]:
        for arc in filter(spec.HasInfo, _ARCS):
            for item in spec.GetInfo(arc).ApplyOperations([]) or ():
                name, path = ("", item) if isinstance(item, Sdf.Path) else (item.assetPath, item.primPath)
                if target := self._layer(layer, name) if name else root:
                    default = Sdf.Path(target.defaultPrim) if Sdf.Path.IsValidPathString(target.defaultPrim) else None
                    if chosen := default if path.isEmpty else path:
                        yield target, chosen.MakeAbsolutePath(Sdf.Path.absoluteRootPath)

    def _stack(self, root: Sdf.Layer) -> list[Sdf.Layer]:
        """A layer and all its sublayers. OpenUSD lists one again each time that it is named."""
        if root not in self._stacks:
            found: list[tuple[Sdf.Layer, tuple[Sdf.Layer, ...]]] = [(root, (root,))]
            for layer, above in found:
                below = filter(None, (self._layer(layer, name) for name in layer.subLayerPaths))
                found += [(each, (*above, each)) for each in below if each not in above]
                if len(found) > limits.INCLUDES:
                    raise InputError(
                        f"Cannot read {root.realPath}: the number of its sublayers is {limits.over('INCLUDES')}."
                    )
            self._stacks[root] = list(dict.fromkeys(layer for layer, _ in found))
        return self._stacks[root]

    def _layer(self, anchor: Sdf.Layer, name: str) -> Sdf.Layer | None:
        if (anchor, name) not in self._named:
            path = Sdf.Layer.SplitIdentifier(name)[0]
            found = path and Ar.GetResolver().Resolve(anchor.ComputeAbsolutePath(path)).GetPathString()
            self._named[anchor, name] = layer_at(found) if found else None
        return self._named[anchor, name]
