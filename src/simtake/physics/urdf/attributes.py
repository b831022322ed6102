"""The attributes of a URDF element as checked values."""

import numpy as np
from scipy.spatial.transform import Rotation

from simtake.core import limits
from simtake.core.errors import InputError
from simtake.core.poses import XYZW_TO_WXYZ
from simtake.physics.documents import Node
from simtake.physics.urdf.description import Origin

_BOUNDED = ("xyz", "rpy", "size", "radius", "length", "scale", "multiplier")


def required(node: Node, attribute: str) -> str:
    """An attribute that must be there."""
    if not (value := node.get(attribute, "").strip()):
        raise InputError(f"{node.place}: <{node.tag}> needs a {attribute!r} attribute.")
    return value


def numbers(node: Node | None, attribute: str, default: list[float], *, finite: bool = True) -> np.ndarray:
    """As many numbers as `default` has, which stands in if the element or the attribute is absent."""
    if node is None or not (text := node.get(attribute, "").strip()):
        return np.array(default, float)
    try:
        values = np.array(text.split(), float)
    except ValueError:
        values = np.empty(0)
    if attribute == "scale" and len(values) == 1:
        values = values.repeat(3)
    if len(values) != len(default) or (finite and not np.isfinite(values).all()):
        wanted = "a number" if len(default) == 1 else f"{len(default)} numbers with spaces between them"
        hint = " Use a point for decimals, and no commas." if "," in text else ""
        raise InputError(f'{node.place}: {attribute} of <{node.tag}> must be {wanted}, not "{text}".{hint}')
    if attribute in _BOUNDED and np.abs(values).max() > limits.URDF_NUMBER:
        raise InputError(f'{node.place}: {attribute} of <{node.tag}> is {limits.over("URDF_NUMBER")}: "{text}".')
    return values


def number(node: Node | None, attribute: str, default: float, *, finite: bool = True) -> float:
    return float(numbers(node, attribute, [default], finite=finite)[0])


def origin_of(parent: Node) -> Origin:
    """The pose in an element's `<origin>`."""
    node = parent.child("origin")
    turn = Rotation.from_euler("xyz", numbers(node, "rpy", [0, 0, 0]))
    return Origin(numbers(node, "xyz", [0, 0, 0]), turn.as_quat()[XYZW_TO_WXYZ])


def lengths(node: Node, attribute: str, count: int) -> np.ndarray:
    """Numbers that must be there, and cannot be negative."""
    text = required(node, attribute)
    if ((values := numbers(node, attribute, [0.0] * count)) < 0).any():
        raise InputError(f'{node.place}: {attribute} of <{node.tag}> cannot be negative: "{text}".')
    return values
