"""Finding what there is to record below a prim, under the names of Isaac Sim's `target_discovery`.

Each function returns `{name: prim path}` for prims strictly below `root_path`, where `max_depth=1` means its children.
Names are the prims' own, made plain and distinct. Instances are not entered.
"""

import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator

from pxr import Sdf, Usd, UsdGeom, UsdPhysics

from simtake.core.errors import InputError, suggestion

NamePredicate = Callable[[str], bool] | None
NOT_TARGETS = ("Scope", "Camera", "DomeLight", "DistantLight", "SphereLight")


def prim_at(stage: Usd.Stage | None, path: str) -> Usd.Prim:
    """The prim at an absolute path, or an error that says what is there instead."""
    if not isinstance(stage, Usd.Stage):
        raise InputError(f"Finding {path} needs stage=, an open Usd.Stage: outside Kit there is no current stage.")
    if not Sdf.Path.IsValidPathString(str(path)) or not Sdf.Path(str(path)).IsAbsoluteRootOrPrimPath():
        raise InputError(f"{path!r} is not a prim path. A path looks like '/World/robot'.")
    if (prim := stage.GetPrimAtPath(str(path))) and prim.IsActive():
        return prim
    nearest = Sdf.Path(str(path)).MakeAbsolutePath("/")
    while not stage.GetPrimAtPath(nearest.GetParentPath()):
        nearest = nearest.GetParentPath()
    parent = stage.GetPrimAtPath(nearest.GetParentPath())
    children = [child.GetName() for child in parent.GetFilteredChildren(Usd.TraverseInstanceProxies())]
    raise InputError(
        f"The stage has no active prim {path}. Below {parent.GetPath()}: {suggestion(nearest.name, children)}"
    )


def articulation_links(prim: Usd.Prim, include_root: bool = True) -> list[str]:
    """Breadth first, the rigid bodies at and below a prim, or without any, all that has a transform.

    Isaac's assets often mark a joint as the articulation's root, so from a joint the search starts at the prim above.
    """
    while (prim.IsA(UsdPhysics.Joint) or not prim.IsA(UsdGeom.Xformable)) and not prim.GetParent().IsPseudoRoot():
        prim = prim.GetParent()
    found, pending = [], deque([prim])
    while pending:
        children = pending.popleft().GetFilteredChildren(Usd.TraverseInstanceProxies())
        children = [child for child in children if not child.IsA(UsdPhysics.Joint)]
        found += [child for child in children if child.IsA(UsdGeom.Xformable)]
        pending += children
    links = [link for link in found if _is_body(link)] or ([] if _is_body(prim) else found)
    root = [prim] if prim.IsA(UsdGeom.Xformable) and (include_root or _is_body(prim)) else []
    return [str(link.GetPath()) for link in root + links]


def discover_articulations_under(
    root_path: str,
    *,
    stage: Usd.Stage | None = None,
    max_depth: int | None = None,
    name_predicate: NamePredicate = None,
) -> dict[str, str]:
    """The articulation roots below `root_path`, as `{name: prim path}`."""
    return _name_prims(filter(_is_articulation, _below(stage, root_path, max_depth)), name_predicate)


def discover_rigid_bodies_under(
    root_path: str,
    *,
    stage: Usd.Stage | None = None,
    max_depth: int | None = None,
    name_predicate: NamePredicate = None,
    exclude_articulation_descendants: bool = True,
) -> dict[str, str]:
    """The rigid bodies below `root_path`, as `{name: prim path}`; by default not those of articulations."""
    linked = _articulation_test(stage, root_path) if exclude_articulation_descendants else lambda prim: False
    return _name_prims(
        (each for each in _below(stage, root_path, max_depth) if _is_body(each) and not linked(each)), name_predicate
    )


def discover_xforms_under(
    root_path: str,
    *,
    stage: Usd.Stage | None = None,
    max_depth: int | None = None,
    name_predicate: NamePredicate = None,
    include_articulations: bool = False,
    include_rigid_bodies: bool = True,
    exclude_articulation_descendants: bool = False,
    excluded_types: Collection[str] = NOT_TARGETS,
) -> dict[str, str]:
    """The prims with a transform below `root_path`, as `{name: prim path}`."""
    linked = _articulation_test(stage, root_path) if exclude_articulation_descendants else lambda prim: False

    def wanted(prim: Usd.Prim) -> bool:
        if not prim.IsA(UsdGeom.Xformable) or prim.GetTypeName() in excluded_types:
            return False
        if _is_articulation(prim):
            return include_articulations
        return (include_rigid_bodies or not _is_body(prim)) and not linked(prim)

    return _name_prims(filter(wanted, _below(stage, root_path, max_depth)), name_predicate)


def discover_all_under(
    root_path: str, *, stage: Usd.Stage | None = None, max_depth: int | None = None, include_loose_xforms: bool = False
) -> tuple[dict[str, str], dict[str, str]]:
    """The articulations, and the rigid bodies (and other transforms) outside them. No name is in both."""
    articulations = discover_articulations_under(root_path, stage=stage, max_depth=max_depth)
    discover = discover_xforms_under if include_loose_xforms else discover_rigid_bodies_under
    others = discover(root_path, stage=stage, max_depth=max_depth, exclude_articulation_descendants=True)
    return articulations, _name_prims((prim_at(stage, path) for path in others.values()), None, taken=articulations)


def _is_body(prim: Usd.Prim) -> bool:
    return bool(prim.HasAPI(UsdPhysics.RigidBodyAPI))


def _is_articulation(prim: Usd.Prim) -> bool:
    return bool(prim.HasAPI(UsdPhysics.ArticulationRootAPI))


def _articulation_test(stage: Usd.Stage | None, root_path: str) -> Callable[[Usd.Prim], bool]:
    """Tells the prims that an articulation's track covers: its links, and whatever is below one."""
    roots = list(filter(_is_articulation, _below(stage, root_path, None)))
    covered = {Sdf.Path(path) for root in roots for path in articulation_links(root, include_root=False)}
    covered |= {root.GetPath() for root in roots}
    return lambda prim: not covered.isdisjoint(prim.GetPath().GetPrefixes())


def _below(stage: Usd.Stage | None, root_path: str, max_depth: int | None) -> Iterator[Usd.Prim]:
    """Depth first and last sibling first, as Isaac Sim walks: the order decides which of two names gets a suffix."""
    pending = [(child, 1) for child in prim_at(stage, root_path).GetChildren()]
    while pending:
        prim, depth = pending.pop()
        if max_depth is None or depth <= max_depth:
            yield prim
            pending += [(child, depth + 1) for child in prim.GetChildren()]


def _name_prims(prims: Iterable[Usd.Prim], predicate: NamePredicate, taken: Collection[str] = ()) -> dict[str, str]:
    found: dict[str, str] = {}
    clashes: dict[str, int] = {}
    for prim in prims:
        if predicate is None or predicate(prim.GetName()):
            stem = re.sub(r"[^A-Za-z0-9_]", "_", prim.GetName()).strip("_") or "prim"
            name = stem = f"_{stem}" if stem[0].isdigit() else stem
            while name in found or name in taken:
                clashes[stem] = clashes.get(stem, 0) + 1
                name = f"{stem}_{clashes[stem]}"
            found[name] = str(prim.GetPath())
    return found


__all__ = ["discover_all_under", "discover_articulations_under", "discover_rigid_bodies_under", "discover_xforms_under"]
