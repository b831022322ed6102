"""URDF files as people have them. MuJoCo's own reader finds no packages, drops visuals and makes no drives."""

from pathlib import Path
from xml.etree.ElementTree import Element, tostring

import mujoco

from simtake.core.errors import listing, warn
from simtake.physics.compiling import compile_spec, reporting
from simtake.physics.documents import Node
from simtake.physics.sizes import checked_size
from simtake.physics.start import initial_data
from simtake.physics.urdf.assets import Assets, read_assets
from simtake.physics.urdf.contacts import exclude_overlaps
from simtake.physics.urdf.description import Description
from simtake.physics.urdf.drives import add_drives
from simtake.physics.urdf.geoms import GeomWriter
from simtake.physics.urdf.locating import Locator
from simtake.physics.urdf.masses import set_masses
from simtake.physics.urdf.reading import describe
from simtake.physics.urdf.tree import add_tree


def read_spec(robot: Node) -> mujoco.MjSpec:
    """The spec of a URDF file. It holds its meshes and textures itself."""
    description, assets = _read(robot)
    spec = _empty_spec(robot)
    spec.modelname = description.name
    tree = add_tree(spec, description)
    geoms = GeomWriter(spec, assets)
    for name, body in tree.bodies.items():
        geoms.add_shapes(body, description.links[name])
    set_masses({name: body for name, body in tree.bodies.items() if body.name != "world"}, description, assets)

    model = compile_spec(spec.copy(), robot.file, quiet=True)
    data = initial_data(model)
    add_drives(spec, tree, model, data)
    exclude_overlaps(spec, tree, description, model, data)
    _warn_of_losses(description, assets)
    return spec


def needed_files(robot: Node) -> list[Path]:
    """The file, and every file that it needs."""
    return list(dict.fromkeys([robot.file, *_read(robot)[1].files]))


def _read(robot: Node) -> tuple[Description, Assets]:
    description = describe(robot)
    compiler = robot.find("mujoco/compiler")
    locator = Locator(robot.file, None if compiler is None else compiler.get("meshdir"))
    return description, read_assets(description, locator)


def _empty_spec(robot: Node) -> mujoco.MjSpec:
    """A spec with the `<option>` and `<size>` of the file's `<mujoco>` element, if it has one."""
    root = Element("mujoco")
    root.append(Element("compiler", angle="radian", inertiafromgeom="false"))
    root.append(Element("option", integrator="implicitfast"))
    root.extend([*robot.findall("mujoco/option"), *robot.findall("mujoco/size")])
    checked_size(root, robot.file)
    with reporting(f"the <mujoco> element of {robot.file}"):
        return mujoco.MjSpec.from_string(tostring(root, encoding="unicode"))


def _warn_of_losses(description: Description, assets: Assets) -> None:
    painted = [mesh.path.name for mesh in assets.meshes.values() if mesh.has_vertex_colours]
    losses = {
        "these are not simulated": description.unused,
        "these materials are not defined, so their shapes are grey": description.unknown_materials,
        "these textures or material files are missing, so their shapes are plain": assets.missing,
        "these meshes have a colour for each vertex, and are drawn in the mean of them": painted,
    }
    for what, names in losses.items():
        if names:
            warn(f"{description.path}: {what}: {listing(dict.fromkeys(names))}.")
