"""The meshes and images that a robot's shapes name, found and read."""

from dataclasses import dataclass, field
from pathlib import Path

from PIL import Image

from simtake.core.errors import InputError, MissingFileError
from simtake.physics.documents import Node
from simtake.physics.urdf.description import Description
from simtake.physics.urdf.locating import Locator
from simtake.physics.urdf.meshes import MeshFile, read_image, read_mesh


@dataclass
class Assets:
    """Meshes and images by the name that the URDF gives them, every file behind them, and absent looks."""

    meshes: dict[str, MeshFile] = field(default_factory=dict)
    images: dict[str, Image.Image] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def read_assets(description: Description, locator: Locator) -> Assets:
    """Read each file once. A missing mesh is an error; a missing image or material library is only noted."""
    shapes = [shape for link in description.links.values() for shape in link.shapes]
    meshes = _by_filename([shape.geometry for shape in shapes if shape.geometry.tag == "mesh"])
    images = _by_filename(
        [each.material.texture for each in shapes if each.material and each.material.texture is not None]
    )
    found = locator.find_all([*meshes, *images])
    if absent := [name for name in meshes if found[name] is None]:
        count = "a mesh that is" if len(absent) == 1 else f"{len(absent)} meshes that are"
        lines = [f"{name} (line {meshes[name].line}): {locator.searched(name)}" for name in absent]
        raise MissingFileError("\n  ".join([f"{description.path} needs {count} missing:", *lines]))

    assets = Assets()
    read: dict[Path, MeshFile] = {}
    for name, node in (meshes | images).items():
        if (file := found[name]) is None:
            assets.missing.append(name)
            continue
        assets.files += filter(None, [file.path, file.manifest])
        try:
            if name in images:
                assets.images[name] = read_image(file.path)
            else:
                assets.meshes[name] = read[file.path] = read.get(file.path) or read_mesh(file.path)
        except InputError as error:
            raise InputError(f"{node.place}: {error}") from None
    for mesh in read.values():
        assets.files += mesh.companions
        assets.missing += mesh.missing
    return assets


def _by_filename(nodes: list[Node]) -> dict[str, Node]:
    first: dict[str, Node] = {}
    for node in nodes:
        first.setdefault(node.attrib["filename"], node)
    return first
