"""What a URDF file says, as plain values."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from simtake.physics.documents import Node


@dataclass(frozen=True)
class Origin:
    """A pose in the parent's frame."""

    position: np.ndarray
    wxyz: np.ndarray


@dataclass(frozen=True)
class Material:
    """A colour, an image, or both."""

    name: str
    rgba: np.ndarray | None
    texture: Node | None


@dataclass(frozen=True)
class Shape:
    """A visual or a collision shape. `size` is as MuJoCo has it, or the scale of a mesh."""

    name: str
    is_visual: bool
    origin: Origin
    geometry: Node
    size: np.ndarray
    material: Material | None


@dataclass(frozen=True)
class Inertial:
    """A mass and its (3, 3) inertia about `centre`, in the link's axes. Neither need be valid."""

    mass: float
    centre: np.ndarray
    tensor: np.ndarray


@dataclass(frozen=True)
class Link:
    """A rigid part."""

    name: str
    inertial: Inertial | None
    shapes: list[Shape]


@dataclass(frozen=True)
class Joint:
    """What ties a link to its parent. An `effort` of 0 is no limit."""

    name: str
    node: Node
    type: str
    parent: str
    child: str
    origin: Origin
    axis: np.ndarray
    range: tuple[float, float] | None
    effort: float
    damping: float
    friction: float
    leader: str | None
    multiplier: float
    offset: float


@dataclass
class Description:
    """A whole robot. `joints` lists every parent before its children; `unused` names what has no place in MuJoCo."""

    path: Path
    name: str
    links: dict[str, Link] = field(default_factory=dict)
    joints: list[Joint] = field(default_factory=list)
    roots: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)
    unknown_materials: list[str] = field(default_factory=list)
