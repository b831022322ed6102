"""Masses and inertias that MuJoCo accepts, from URDFs in which they are absent or impossible."""

import math

import mujoco
import numpy as np
import trimesh

from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.geometry.convex import THINNEST
from simtake.geometry.transforms import rotate
from simtake.physics.spec_builder import DENSITY, set_inertial
from simtake.physics.urdf.geoms import Assets
from simtake.physics.urdf.parser import Description, Inertial, Link, Shape

_TOKEN_MASS = 1e-3
_TOKEN_RADIUS = 0.01
_SMALLEST_MOMENT = 1e-13


def set_masses(bodies: dict[str, mujoco.MjsBody], description: Description, assets: Assets) -> None:
    """Give each body its link's inertial, mended or estimated where the simulation needs one."""
    # Links tied by fixed joints move as one, so a mass on any of them is enough. None stands for the world.
    groups: dict[str, str | None] = dict.fromkeys(description.roots)
    for joint in description.joints:
        groups[joint.child] = groups[joint.parent] if joint.type == "fixed" else joint.child
    weighed = {groups[name] for name, link in description.links.items() if _stated(link)}
    estimated, mended = [], []
    for name, body in bodies.items():
        link, moves = description.links[name], groups[name] is not None
        inertial = _stated(link)
        if inertial and not _is_possible(inertial.tensor):
            inertial = _mended(inertial, link, assets)
            mended += [name] * moves
        elif not inertial and moves and groups[name] not in weighed and (link.shapes or groups[name] == name):
            inertial = _estimated(link, assets)
            estimated.append(name)
        if inertial:
            moments, axes = np.linalg.eigh(inertial.tensor)
            moments[2] = min(moments[2], (moments[0] + moments[1]) * (1 - 1e-12))
            set_inertial(body, inertial.mass, inertial.centre, moments, axes)
    if estimated:
        warn(
            f"{description.path}: these moving links have no mass, so it is estimated from their shapes at "
            f"{DENSITY:g} kg/m^3, or is {_TOKEN_MASS * 1000:g} g without any: {listing(estimated)}."
        )
    if mended:
        warn(
            f"{description.path}: these links have an inertia that no real body has, so it is estimated from their "
            f"mass and shapes: {listing(mended)}."
        )


def _stated(link: Link) -> Inertial | None:
    return link.inertial if link.inertial and 1e-12 < link.inertial.mass < math.inf else None


def _is_possible(tensor: np.ndarray) -> bool:
    least, middle, most = np.linalg.eigvalsh(tensor)
    return least > _SMALLEST_MOMENT and least + middle >= most * (1 - 1e-3)  # Rounding may tip a thin plate over.


def _mended(stated: Inertial, link: Link, assets: Assets) -> Inertial:
    solid = _estimated(link, assets)
    return Inertial(stated.mass, stated.centre, solid.tensor * stated.mass / solid.mass + np.eye(3) * _SMALLEST_MOMENT)


def _estimated(link: Link, assets: Assets) -> Inertial:
    """The link as the solid convex hulls of its collision shapes, or else of its visuals."""
    shapes = [shape for shape in link.shapes if not shape.is_visual] or link.shapes
    if shapes:
        solid = trimesh.util.concatenate([_hull(shape, assets) for shape in shapes])
        if solid.volume > THINNEST**3:
            return Inertial(solid.volume * DENSITY, solid.center_mass, solid.moment_inertia * DENSITY)
    return Inertial(_TOKEN_MASS, np.zeros(3), np.eye(3) * 0.4 * _TOKEN_MASS * _TOKEN_RADIUS**2)


def _hull(shape: Shape, assets: Assets) -> trimesh.Trimesh:
    match shape.geometry.tag:
        case "box":
            points = trimesh.creation.box(2 * shape.size).vertices
        case "sphere":
            points = trimesh.creation.icosphere(4, shape.size[0]).vertices
        case "cylinder":
            points = trimesh.creation.cylinder(shape.size[0], 2 * shape.size[1], sections=128).vertices
        case "capsule":
            points = trimesh.creation.capsule(2 * shape.size[1], shape.size[0]).vertices
        case _:
            parts = assets.meshes[shape.geometry.attrib["filename"]].parts
            points = np.concatenate([part.vertices for part in parts]) * shape.size
    points = rotate(shape.origin.wxyz, np.asarray(points)) + shape.origin.position
    vastness = max(1.0, np.abs(points).max() / 10)  # Rounding grows with it, and would leave a thin shape no hull.
    if np.linalg.matrix_rank(points - points[0], tol=1e-6 * vastness) < 3:
        padding = np.concatenate([np.eye(3), -np.eye(3)]) * THINNEST * vastness / 2
        points = (points[:, None] + padding).reshape(-1, 3)
    return trimesh.convex.convex_hull(points)
