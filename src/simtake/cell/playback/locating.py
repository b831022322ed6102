"""Finding a scene's robots and obstacles among the prims of a recording."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from pxr import UsdGeom

from simtake.cell.baking import paths
from simtake.cell.errors import NotInCellError
from simtake.cell.playback.recorded import Recorded
from simtake.cell.robot import Robot
from simtake.cell.state import State
from simtake.core.errors import InputError, listing, suggestion
from simtake.physics.to_usd.specs import Place
from simtake.usd.edits.scope import parent_of

_NOT_ROBOTS = (paths.ENV, paths.TOOLPATHS, paths.CAMERAS)


@dataclass(frozen=True)
class Located:
    """A robot's prims.

    Attributes:
        links: In the order of `link_names`.
        joints: By name, those that have a position in the recording.
    """

    root: str
    links: list[str]
    joints: dict[str, str]


def locate_robots(scene: State, recorded: Recorded, roots: Mapping[str, str]) -> dict[str, Located]:
    """Each robot: where `roots` says, else at `/World/<name>`, else by its links if it is the scene's only one."""
    if unknown := [name for name in roots if name not in scene.robots]:
        raise NotInCellError(
            f"robot_roots names {unknown[0]!r}, and the scene has no such robot. "
            + suggestion(str(unknown[0]), scene.robots)
        )
    located = {}
    for name, place in paths.robot_places(scene.robots).items():
        robot = scene.instance(name).robot
        root = str(roots[name]) if name in roots else _labelled(recorded, place)
        if name in roots and not recorded.has(root):
            raise InputError(f"robot_roots puts {name!r} at {root}, and there is no such prim. {_has(recorded, robot)}")
        links = _links(recorded, robot, root) if recorded.has(root) else {}
        if len(links) < len(robot.link_names) and name not in roots and len(scene.robots) == 1:
            matches = _matches(recorded, robot)
            if len(matches) > 1:
                raise InputError(
                    f"several robots in the recording fit `{name}`: {listing(matches)}. "
                    f"Choose one, as in robot_roots={{{name!r}: {next(iter(matches))!r}}}."
                )
            root, links = next(iter(matches.items()), (root, links))
        if missing := [link for link in robot.link_names if link not in links]:
            lacks = f"`{root}` lacks the links {listing(missing)}" if recorded.has(root) else f"no `{root}`"
            raise InputError(
                f"cannot locate robot `{name}` in the recording ({lacks}); pass robot_roots with its prim path. "
                + _has(recorded, robot)
            )
        located[name] = Located(root, list(links.values()), _joints(recorded, robot, root))
    return located


def locate_obstacles(scene: State, recorded: Recorded, robots: Iterable[Located]) -> dict[str, str]:
    """The prim of each obstacle that has one: at its own name, below `Env`, where it was read from, or in `/World`."""
    places = paths.obstacle_places(scene.obstacles)[0]
    taken = {paths.WORLD, *_NOT_ROBOTS, *(path for each in robots for path in (each.root, *each.links))}
    found = {}
    for name, obstacle in scene.obstacles.items():
        recorded_by_name = _labelled(recorded, Place(f"{paths.WORLD}/{paths.sanitised(name)}", name))
        for path in (name, _labelled(recorded, places[name]), obstacle.source_prim or "", recorded_by_name):
            if recorded.has(path) and recorded.can_move(path) and path not in taken and not _is_group(recorded, path):
                found[name] = path
                break
    return found


def shape_of(recorded: Recorded, path: str) -> str:
    """The prim whose visibility is an obstacle's."""
    child = f"{path}/{paths.SHAPE}"
    return child if recorded.has(child) and not recorded.stage.GetPrimAtPath(path).IsA(UsdGeom.Gprim) else path


def _is_group(recorded: Recorded, path: str) -> bool:
    """Whether a prim is only there because of a slash in the name of another obstacle."""
    prim = recorded.stage.GetPrimAtPath(path)
    is_posed = path in recorded.moving or prim.GetAttribute("xformOpOrder").HasAuthoredValue()
    return _is_below(path, paths.ENV) and not (is_posed or prim.IsA(UsdGeom.Gprim))


def _labelled(recorded: Recorded, place: Place) -> str:
    """Two names may give one identifier, so the sibling that has the name as its display name comes first."""
    siblings = [path for path in recorded.named(place.label) if parent_of(path) == parent_of(place.path)]
    labelled = (
        path for path in siblings if recorded.stage.GetPrimAtPath(path).GetMetadata("displayName") == place.label
    )
    return next(labelled, place.path)


def _matches(recorded: Recorded, robot: Robot) -> dict[str, dict[str, str]]:
    """The robot's own root if it has all the links; else every prim that has, and has none below it that has."""
    count, usd = len(robot.link_names), robot.usd_source
    if usd and all(map(recorded.has, usd.links.values())):
        return {usd.root: _links(recorded, robot, usd.root)}
    found: dict[str, dict[str, str]] = {}
    for first in (path for name in _spellings(robot.link_names[0]) for path in recorded.named(name)):
        for root in [*paths.lineage(first), "/"]:
            if len(links := _links(recorded, robot, root)) == count:
                if not any(links == other for other in found.values()):
                    found[root] = links
                break
    return {
        root: links for root, links in found.items() if not any(_is_below(each, root) for each in found if each != root)
    }


def _links(recorded: Recorded, robot: Robot, root: str) -> dict[str, str]:
    own = robot.usd_source.links if robot.usd_source else {}
    return _parts(recorded, robot, root, {name: own.get(name) for name in robot.link_names}, recorded.can_move)


def _joints(recorded: Recorded, robot: Robot, root: str) -> dict[str, str]:
    own = robot.usd_source.joints if robot.usd_source else {}
    return _parts(recorded, robot, root, {name: own.get(name) for name in robot.joint_names}, recorded.is_joint)


def _parts(
    recorded: Recorded, robot: Robot, root: str, sources: Mapping[str, str | None], fits: Callable[[str], bool]
) -> dict[str, str]:
    """Each link or joint that a root has: at the path that it has in its own stage, else the nearest of its name."""
    found = {}
    for name, source in sources.items():
        if source and robot.usd_source:
            path = root.rstrip("/") + source.removeprefix(robot.usd_source.root.rstrip("/"))
            if recorded.has(path) and fits(path):
                found[name] = path
                continue
        for spelling in _spellings(name):
            below = [path for path in recorded.named(spelling) if _is_below(path, root) and fits(path)]
            depth = min((path.count("/") for path in below), default=0)
            nearest = [path for path in below if path.count("/") == depth]
            if len(nearest) == 1 and nearest[0] not in found.values():
                found[name] = nearest[0]
                break
    return found


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([name, paths.sanitised(name), name.rpartition("/")[2]]))


def _has(recorded: Recorded, robot: Robot) -> str:
    """A sentence on what in the recording might be a robot."""
    if matches := _matches(recorded, robot):
        return f"The recording has such a robot at: {listing(matches)}."
    tops = recorded.children(paths.WORLD) + [path for path in recorded.children("/") if path != paths.WORLD]
    groups = [path for path in tops if recorded.stage.GetPrimAtPath(path).GetTypeName() in ("Xform", "")]
    return f"The recording has: {listing([path for path in groups if path not in _NOT_ROBOTS] or tops, 12)}."


def _is_below(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")
