"""Which of a log's frames are bodies of the take, and which of those place the model."""

from collections import defaultdict
from collections.abc import Container, Iterable

from simtake.core.errors import listing
from simtake.formats.logs.frame_tree import FrameTree
from simtake.formats.logs.source import LogSource


def body_frames(
    tree: FrameTree, source: LogSource, joints: Container[str], namespaces: Iterable[str], warnings: list[str]
) -> dict[str, str]:
    """By the name of a logged body, its frame.

    Without a model that is every frame. With one, tf places the robot and moves what no logged joint does, since joint
    states are more frequent and more exact. Frames that the model lacks are further bodies, such as objects.

    Args:
        joints: The names of the logged joints.
        namespaces: Those of their topics, which frames often have as a prefix.
    """
    if not (figure := source.figure):
        return {frame: frame for frame in tree.frames}
    from simtake.formats.logs.posing import mimics

    model, bodies = figure.model, _model_bodies(tree, source, list(namespaces), warnings)
    logged = {joint for name, joint in source.model_joints.items() if name in joints}
    logged |= {joint for joint, equality in mimics(model).items() if model.eq_obj2id[equality] in logged}
    undriven = {int(model.jnt_bodyid[joint]) for joint in range(model.njnt) if joint not in logged}
    placed, on_robot, chosen = set[str](), set[str](), []
    for frame in tree.frames:
        parents, body = [link.parent for link in tree.links.get(frame, ())], bodies.get(frame)
        # A frame without a parent is the world, unless it is a link whose own transform was not recorded.
        if placed.issuperset(parents) and (parents or body is None or not model.body_parentid[body]):
            placed.add(frame)
        is_top = on_robot.isdisjoint(parents)
        if body is not None or not is_top:
            on_robot.add(frame)
        if parents and frame in placed and (body is None or is_top or body in undriven):
            chosen.append(frame)
    # Where tf starts from the robot's base, that is the origin for the others, wherever the model mounts it.
    chosen = [frame for frame in tree.above(chosen) if frame in bodies and frame not in tree.links] + chosen
    ground = set(tree.above(bodies)) - on_robot
    names = {frame: model.body(body).name or figure.paths[body] for frame, body in bodies.items()}
    # A slash would let the frame of another robot pass for the model's link of the same name.
    return {names.get(frame) or frame.replace("/", "_"): frame for frame in chosen if frame not in ground}


def _model_bodies(tree: FrameTree, source: LogSource, namespaces: list[str], warnings: list[str]) -> dict[str, int]:
    """By frame, the id of the model's body that it is: by its name, apart from a prefix on either side."""
    assert source.figure
    by_end = defaultdict(list)
    for frame in tree.frames:
        by_end[frame.rpartition("/")[2]].append(frame)
    names = {
        body: source.figure.model.body(body).name.lstrip("/") or path for body, path in source.figure.paths.items()
    }
    found: dict[str, int] = {}
    unsettled, exact = list[str](), set(names.values())
    for body, name in names.items():
        end = name.rpartition("/")[2]
        fitting = [frame for frame in by_end[end] if frame == name or frame not in exact]
        own = [frame for frame in fitting if frame.rpartition("/")[0] in namespaces]
        if len(best := [name] if name in fitting else own or fitting) == 1:
            found.setdefault(best[0], body)
        else:
            unsettled += best
    if unsettled:
        warnings.append(f"These frames do not move the model, since several fit one link: {listing(unsettled)}.")
    return found
