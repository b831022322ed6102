"""Reading a URDF file: its links, with their shapes and masses, and what it has that cannot be used."""

import re

import numpy as np
from scipy.spatial.transform import Rotation

from simtake.core.errors import InputError
from simtake.core.spelling import as_utf8
from simtake.physics.documents import Node
from simtake.physics.urdf.attributes import lengths, number, numbers, origin_of, required
from simtake.physics.urdf.description import Description, Inertial, Link, Material, Shape
from simtake.physics.urdf.joints import read_joints

_SMALLEST = 1e-12
_XACRO_VALUE = re.compile(r"\$[({]")
_UNDERSTOOD = {
    "robot": {"link", "joint", "material", "mujoco"},
    "link": {"inertial", "visual", "collision"},
    "visual": {"origin", "geometry", "material"},
    "collision": {"origin", "geometry", "material"},
    "joint": {"origin", "parent", "child", "axis", "limit", "dynamics", "mimic"},
    "mujoco": {"option", "size", "compiler"},
}


def describe(robot: Node) -> Description:
    """Read a parsed URDF file."""
    _refuse_xacro(robot)
    description = Description(robot.file, robot.get("name") or as_utf8(robot.file.stem), unused=_unused(robot))
    # A material that is defined in one visual may be named in another; those at the top win.
    defined = [*reversed(robot.descendants("material")), *robot.children("material")]
    materials = {
        each.name: each for each in map(_material, defined) if each.rgba is not None or each.texture is not None
    }
    for name, node in _by_name(robot, "link").items():
        shapes = [
            _shape(each, materials, description) for each in node.children() if each.tag in ("visual", "collision")
        ]
        description.links[name] = Link(name, _inertial(node.child("inertial")), list(filter(None, shapes)))
    if not description.links:
        raise InputError(f"{robot.place}: the robot has no <link>. If this is an SRDF file, give the URDF instead.")
    description.roots, description.joints = read_joints(_by_name(robot, "joint").values(), list(description.links))
    return description


def _refuse_xacro(robot: Node) -> None:
    parts = [part for top in robot.children() if top.tag in ("link", "joint", "material") for part in top.descendants()]
    macros = [node for node in robot.descendants() if node.tag.startswith("xacro:")]
    values = [node for node in parts if any(map(_XACRO_VALUE.search, node.attrib.values()))]
    if found := macros or values:
        raise InputError(
            f"{found[0].place}: this is a xacro file whose macros are not expanded. "
            f'Run `xacro "{robot.file.name}" -o robot.urdf` and load the result.'
        )


def _unused(parent: Node) -> list[str]:
    found = []
    for node in parent.children():
        if node.tag not in _UNDERSTOOD[parent.tag]:
            found.append(f"<{node.tag}>")
        elif node.tag in _UNDERSTOOD:
            found += _unused(node)
        elif node.tag == "limit" and number(node, "velocity", 0.0, finite=False):
            found.append("joint velocity limits")
        elif node.tag == "compiler":
            found += [f"<compiler {name}>" for name in node.attrib if name not in ("meshdir", "strippath")]
    return list(dict.fromkeys(found))


def _by_name(robot: Node, tag: str) -> dict[str, Node]:
    nodes: dict[str, Node] = {}
    for node in robot.children(tag):
        name = required(node, "name")
        if nodes.setdefault(name, node) is not node:
            raise InputError(f"{node.place}: there is a {tag} named {name!r} already, on line {nodes[name].line}.")
    return nodes


def _material(node: Node) -> Material:
    colour, texture = node.child("color"), node.child("texture")
    rgba = None if colour is None else numbers(colour, "rgba", [1, 1, 1, 1]).clip(0, 1)
    return Material(node.get("name", ""), rgba, texture if texture is not None and texture.get("filename") else None)


def _shape(node: Node, materials: dict[str, Material], description: Description) -> Shape | None:
    holder = node.child("geometry")
    if holder is None or not len(holder):
        raise InputError(f"{node.place}: <{node.tag}> needs a <geometry> with a box, cylinder, sphere or mesh in it.")
    geometry = holder.children()[0]
    match geometry.tag:
        case "mesh":
            required(geometry, "filename")
            size = numbers(geometry, "scale", [1, 1, 1])
        case "box":
            size = lengths(geometry, "size", 3) / 2
        case "sphere":
            size = lengths(geometry, "radius", 1)
        case "cylinder" | "capsule":
            size = np.concatenate([lengths(geometry, "radius", 1), lengths(geometry, "length", 1) / 2])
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
    return Shape(node.get("name", ""), node.tag == "visual", origin_of(node), geometry, size, material)


def _inertial(node: Node | None) -> Inertial | None:
    if node is None:
        return None
    names = ("ixx", "ixy", "ixz", "ixy", "iyy", "iyz", "ixz", "iyz", "izz")
    tensor = np.array([number(node.child("inertia"), name, 0.0, finite=False) for name in names]).reshape(3, 3)
    origin = node.child("origin")
    axes = Rotation.from_euler("xyz", numbers(origin, "rpy", [0, 0, 0])).as_matrix()
    tensor = axes @ tensor @ axes.T if np.abs(tensor).max() < 1e300 else np.zeros((3, 3))
    return Inertial(number(node.child("mass"), "value", 0.0, finite=False), numbers(origin, "xyz", [0, 0, 0]), tensor)
