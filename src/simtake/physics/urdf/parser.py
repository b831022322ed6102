"""Reading a URDF file into plain values: links, shapes, masses and joints, and what cannot be used."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from simtake.core import limits
from simtake.core.errors import InputError, listing, suggestion
from simtake.core.xml_files import XmlNode, read_bytes
from simtake.geometry.transforms import XYZW_TO_WXYZ, Poses
from simtake.physics.spec_builder import Inertial

_BOUNDED = ("xyz", "rpy", "size", "radius", "length", "scale", "multiplier")

_TYPES = ("revolute", "continuous", "prismatic", "fixed", "planar", "floating", "spherical")
_SCALAR_TYPES = _TYPES[:3]

_SMALLEST = 1e-12
_XACRO_VALUE = re.compile(r"\$[({]")
OPTENV = re.compile(r"\$\(\s*optenv\s+(\w+)\s*([^$()]*)\)")
"""ROS's `$(optenv NAME default)`, which old versions of xacro left in their output."""
_VECTORS = ("xyz", "rpy", "size", "scale")
_UNDERSTOOD = {
    "robot": {"link", "joint", "material", "mujoco"},
    "link": {"inertial", "visual", "collision"},
    "visual": {"origin", "geometry", "material"},
    "collision": {"origin", "geometry", "material"},
    "joint": {"origin", "parent", "child", "axis", "limit", "dynamics", "mimic"},
    "mujoco": {"option", "size", "compiler"},
}


@dataclass(frozen=True)
class UrdfMaterial:
    """A colour, an image, or both."""

    name: str
    rgba: np.ndarray | None
    texture: XmlNode | None


@dataclass(frozen=True)
class UrdfShape:
    """A visual or a collision shape. `size` is as MuJoCo has it, or the scale of a mesh."""

    name: str
    is_visual: bool
    origin: Poses
    geometry: XmlNode
    size: np.ndarray
    material: UrdfMaterial | None


@dataclass(frozen=True)
class UrdfLink:
    """A rigid part."""

    name: str
    inertial: Inertial | None
    shapes: list[UrdfShape]

    @property
    def has_visuals(self) -> bool:
        return any(shape.is_visual for shape in self.shapes)


@dataclass(frozen=True)
class UrdfJoint:
    """What ties a link to its parent. An `effort` of 0 is no limit."""

    name: str
    node: XmlNode
    type: str
    parent: str
    child: str
    origin: Poses
    axis: np.ndarray
    range: tuple[float, float] | None
    effort: float
    damping: float
    friction: float
    leader: str | None
    multiplier: float
    offset: float


@dataclass
class UrdfRobot:
    """A whole robot. `joints` lists every parent before its children; `unused` names what has no place in MuJoCo."""

    path: Path
    name: str
    links: dict[str, UrdfLink] = field(default_factory=dict)
    joints: list[UrdfJoint] = field(default_factory=list)
    roots: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    unknown_materials: list[str] = field(default_factory=list)

    @property
    def has_visuals(self) -> bool:
        return any(link.has_visuals for link in self.links.values())


def parse_robot(robot: XmlNode) -> UrdfRobot:
    """Read a parsed URDF file."""
    for node in robot.descendants():  # The environment is not read: the file may be a stranger's.
        node.attrib = {name: OPTENV.sub(r"\2", value) for name, value in node.attrib.items()}
    _refuse_xacro(robot)
    description = UrdfRobot(robot.file, robot.get("name") or robot.file.stem, unused=_unused(robot))
    # A material that is defined in one visual may be named in another; those at the top win.
    defined = [*reversed(robot.descendants("material")), *robot.children("material")]
    materials = {
        each.name: each for each in map(_material, defined) if each.rgba is not None or each.texture is not None
    }
    for name, node in _by_name(robot, "link").items():
        shapes = [
            _shape(each, materials, description) for each in node.children() if each.tag in ("visual", "collision")
        ]
        description.links[name] = UrdfLink(name, _inertial(node.child("inertial")), list(filter(None, shapes)))
    if not description.links:
        raise InputError(f"{robot.place}: the robot has no <link>. If this is an SRDF file, give the URDF instead.")
    joints = _by_name(robot, "joint").values()
    description.roots, description.joints = _read_joints(joints, list(description.links), description.unused)
    return description


def _attribute(node: XmlNode, attribute: str) -> str:
    """An attribute that must be there."""
    if not (value := node.get(attribute, "").strip()):
        raise InputError(f"{node.place}: <{node.tag}> needs a {attribute!r} attribute.")
    return value


def _words(text: str, count: int) -> list[str]:
    """The numbers in an attribute that should have `count`. A comma parts them only where it is no decimal comma."""
    text = re.sub(r"(\.\d+)[.f](?=[\s,]|$)", r"\1", text)  # PyBullet stops where a number does: "-1.57." or "0.5f".
    words = re.sub(r",(?=\s|$)|(?<=\s),", " ", text).split()
    return words[0].split(",") if len(words) == 1 and count > 2 and words[0].count(",") == count - 1 else words


def _numbers(node: XmlNode | None, attribute: str, default: list[float], *, finite: bool = True) -> np.ndarray:
    """As many numbers as `default` has, which stands in if the element or the attribute is absent."""
    if node is None or not (text := node.get(attribute, "").strip()):
        return np.array(default, float)
    try:
        values = np.array(_words(text, len(default)), float)
    except ValueError:
        values = np.empty(0)
    if attribute == "scale" and len(values) == 1:
        values = values.repeat(3)
    if attribute in _VECTORS:
        values = values[:3]  # As PyBullet reads them.
    if len(values) != len(default) or (finite and not np.isfinite(values).all()):
        wanted = "a number" if len(default) == 1 else f"{len(default)} numbers with spaces between them"
        hint = " Use a point for decimals." if "," in text else ""
        raise InputError(f'{node.place}: {attribute} of <{node.tag}> must be {wanted}, not "{text}".{hint}')
    if attribute in _BOUNDED and np.abs(values).max() > limits.URDF_NUMBER:
        raise InputError(f'{node.place}: {attribute} of <{node.tag}> is {limits.over("URDF_NUMBER")}: "{text}".')
    return values


def _number(node: XmlNode | None, attribute: str, default: float, *, finite: bool = True) -> float:
    return float(_numbers(node, attribute, [default], finite=finite)[0])


def _origin_of(parent: XmlNode) -> Poses:
    """The pose in an element's `<origin>`."""
    node = parent.child("origin")
    rotation = Rotation.from_euler("xyz", _numbers(node, "rpy", [0, 0, 0]))
    return _numbers(node, "xyz", [0, 0, 0]), rotation.as_quat()[XYZW_TO_WXYZ]


def _lengths(node: XmlNode, attribute: str, count: int) -> np.ndarray:
    """Numbers that must be there, and cannot be negative."""
    text = _attribute(node, attribute)
    if ((values := _numbers(node, attribute, [0.0] * count)) < 0).any():
        raise InputError(f'{node.place}: {attribute} of <{node.tag}> cannot be negative: "{text}".')
    return values


def _read_joints(nodes: Iterable[XmlNode], links: list[str], unused: list[str]) -> tuple[list[str], list[UrdfJoint]]:
    """The links that hang from no joint, and the joints with every parent before its children."""
    joints = [_joint(node, links, unused) for node in nodes]
    movable = {joint.name for joint in joints if joint.type in _SCALAR_TYPES}
    for place, joint in enumerate(joints):
        if joint.leader and joint.leader not in movable:  # ROS loads such a file, and the joint then follows nothing.
            unused.append(f"the <mimic> of {joint.name} (no joint that moves is named {joint.leader})")
            joints[place] = replace(joint, leader=None)
    _check_leaders(joints)
    return _as_tree(joints, links)


def _joint(node: XmlNode, links: list[str], unused: list[str]) -> UrdfJoint:
    name, kind = _attribute(node, "name"), _attribute(node, "type")
    if kind not in _TYPES:
        raise InputError(f"{node.place}: joint {name!r} has type {kind!r}, which is none of {listing(_TYPES)}.")
    ends = []
    for role in ("parent", "child"):
        if (end := node.child(role)) is None:
            raise InputError(f'{node.place}: joint {name!r} needs a <{role} link="..."/>.')
        if (link := _attribute(end, "link")) not in links:
            raise InputError(
                f"{end.place}: the {role} of joint {name!r} is {link!r}, but the robot has no such link. "
                + suggestion(link, links)
            )
        ends.append(link)
    axis = _numbers(node.child("axis"), "xyz", [1, 0, 0])
    if not axis.any() and kind not in ("fixed", "floating", "spherical"):
        raise InputError(f"{node.place}: the axis of joint {name!r} is 0 0 0, which has no direction.")
    limit, dynamics = node.child("limit"), node.child("dynamics")
    mimic = node.child("mimic") if kind in _SCALAR_TYPES else None
    lower, upper, effort = (_number(limit, each, 0.0, finite=False) for each in ("lower", "upper", "effort"))
    is_limited = (
        kind in ("revolute", "prismatic") and limit is not None and bool({"lower", "upper"} & set(limit.keys()))
    )
    if is_limited and (math.isnan(lower) or math.isnan(upper)):
        raise InputError(f"{node.place}: a limit of joint {name!r} is not a number.")
    if is_limited and lower > upper:  # That is how a file for PyBullet says that there is no limit.
        unused.append(f"the limits of {name} (the lower is above the upper)")
        is_limited = False
    if kind == "spherical" and (lower or upper):
        unused.append("the limits of spherical joints")
    return UrdfJoint(
        name=name,
        node=node,
        type=kind,
        parent=ends[0],
        child=ends[1],
        origin=_origin_of(node),
        axis=axis / (np.linalg.norm(axis) or 1),
        range=(lower, upper) if is_limited and (lower, upper) != (-math.inf, math.inf) else None,
        effort=effort if 0 < effort < math.inf else 0.0,
        damping=max(0.0, _number(dynamics, "damping", 0.0)),
        friction=max(0.0, _number(dynamics, "friction", 0.0)),
        leader=None if mimic is None else _attribute(mimic, "joint"),
        multiplier=_number(mimic, "multiplier", 1.0),
        offset=_number(mimic, "offset", 0.0),
    )


def _as_tree(joints: list[UrdfJoint], links: list[str]) -> tuple[list[str], list[UrdfJoint]]:
    above: dict[str, UrdfJoint] = {}
    below: dict[str, list[UrdfJoint]] = {link: [] for link in links}
    for joint in joints:
        if (first := above.setdefault(joint.child, joint)) is not joint:
            raise InputError(
                f"{joint.node.place}: link {joint.child!r} is the child of both {first.name!r} and {joint.name!r}, "
                "which closes a loop. A URDF must be a tree: remove one of the joints."
            )
        below[joint.parent].append(joint)
    roots = [link for link in links if link not in above]
    ordered, waiting = [], [joint for root in roots for joint in below[root]][::-1]
    while waiting:
        ordered.append(waiting.pop())
        waiting += reversed(below[ordered[-1].child])
    if len(ordered) < len(joints):
        reached = {joint.name for joint in ordered}
        start = next(joint.child for joint in joints if joint.name not in reached)
        loop = _loop_from(start, {child: joint.parent for child, joint in above.items()})[::-1]
        raise InputError(
            f"{above[loop[0]].node.place}: these links form a loop: {' -> '.join(loop)}. "
            "A URDF must be a tree: remove one of the joints."
        )
    return roots, ordered


def _loop_from(name: str, following: dict[str, str]) -> list[str]:
    """The loop that a chain runs into, with its first name repeated at the end; empty if the chain ends."""
    chain: list[str] = []
    while name in following and name not in chain:
        chain.append(name)
        name = following[name]
    return [*chain[chain.index(name) :], name] if name in chain else []


def _check_leaders(joints: list[UrdfJoint]) -> None:
    leaders = {joint.name: joint.leader for joint in joints if joint.leader}
    for joint in joints:
        if loop := _loop_from(joint.name, leaders):
            raise InputError(f"{joint.node.place}: these joints mimic each other in a loop: {' -> '.join(loop)}.")


def _refuse_xacro(robot: XmlNode) -> None:
    parts = [part for top in robot.children() if top.tag in ("link", "joint", "material") for part in top.descendants()]
    macros = [node for node in robot.descendants() if node.tag.startswith("xacro:")]
    values = [node for node in parts if any(map(_XACRO_VALUE.search, node.attrib.values()))]
    is_expanded = macros and b"autogenerated by xacro" in read_bytes(
        robot.file, 512
    )  # Old ones left unknown macros in.
    if found := values if is_expanded else macros or values:
        renaming = "" if robot.file.suffix.lower() == ".xacro" else "add .xacro to its name, or "
        raise InputError(
            f"{found[0].place}: this is a xacro file whose macros are not expanded. They can run code, so that is done "
            "only for a file that ends in .xacro, and that you name yourself in a command or a call. "
            f'If you trust it, {renaming}run `xacro "{robot.file.name}" -o robot.urdf` and use the result.'
        )


def _unused(parent: XmlNode) -> list[str]:
    found = []
    for node in parent.children():
        if node.tag in ("origin", "axis", "geometry"):
            vectors = ((key, each.get(key, "")) for each in node.descendants() for key in _VECTORS)
            found += [
                f'what follows the third number of {key}="{text}"' for key, text in vectors if _words(text, 3)[3:]
            ]
        if node.tag not in _UNDERSTOOD[parent.tag]:
            found.append(f"<{node.tag}>")
        elif node.tag in _UNDERSTOOD:
            found += _unused(node)
        elif node.tag == "limit" and _number(node, "velocity", 0.0, finite=False):
            found.append("joint velocity limits")
        elif node.tag == "compiler":
            found += [f"<compiler {name}>" for name in node.attrib if name not in ("meshdir", "strippath")]
    return list(dict.fromkeys(found))


def _by_name(robot: XmlNode, tag: str) -> dict[str, XmlNode]:
    nodes: dict[str, XmlNode] = {}
    for node in robot.children(tag):
        name = _attribute(node, "name")
        if nodes.setdefault(name, node) is not node:
            raise InputError(f"{node.place}: there is a {tag} named {name!r} already, on line {nodes[name].line}.")
    return nodes


def _material(node: XmlNode) -> UrdfMaterial:
    colour, texture = node.child("color"), node.child("texture")
    rgba = None if colour is None else _numbers(colour, "rgba", [1, 1, 1, 1]).clip(0, 1)
    return UrdfMaterial(
        node.get("name", ""), rgba, texture if texture is not None and texture.get("filename") else None
    )


def _shape(node: XmlNode, materials: dict[str, UrdfMaterial], description: UrdfRobot) -> UrdfShape | None:
    holder = node.child("geometry")
    if holder is None or not len(holder):
        raise InputError(f"{node.place}: <{node.tag}> needs a <geometry> with a box, cylinder, sphere or mesh in it.")
    geometry = holder.children()[0]
    match geometry.tag:
        case "mesh":
            _attribute(geometry, "filename")
            size = _numbers(geometry, "scale", [1, 1, 1])
        case "box":
            size = _lengths(geometry, "size", 3) / 2
        case "sphere":
            size = _lengths(geometry, "radius", 1)
        case "cylinder" | "capsule":
            size = np.concatenate([_lengths(geometry, "radius", 1), _lengths(geometry, "length", 1) / 2])
        case _:
            description.unused.append(f"<{geometry.tag}> shapes")
            return None
    if np.abs(size).min() < _SMALLEST:
        description.unused.append("shapes of size zero")
        return None
    material = None
    if node.tag == "visual" and (reference := node.child("material")) is not None:
        material = _material(reference)
        if material.rgba is None and material.texture is None:
            if material.name and material.name not in materials:
                description.unknown_materials.append(material.name)
            material = materials.get(material.name) if material.name else None
    return UrdfShape(node.get("name", ""), node.tag == "visual", _origin_of(node), geometry, size, material)


def _inertial(node: XmlNode | None) -> Inertial | None:
    if node is None:
        return None
    names = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")
    tensor = np.array([_number(node.child("inertia"), name, 0.0, finite=False) for name in names]).reshape(3, 3)
    origin = node.child("origin")
    axes = Rotation.from_euler("xyz", _numbers(origin, "rpy", [0, 0, 0])).as_matrix()
    tensor = axes @ tensor @ axes.T if np.abs(tensor).max() < 1e300 else np.zeros((3, 3))
    return Inertial(_number(node.child("mass"), "value", 0.0, finite=False), _numbers(origin, "xyz", [0, 0, 0]), tensor)
