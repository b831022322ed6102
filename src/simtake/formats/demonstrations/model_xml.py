"""The MJCF text that a robosuite demo carries, whose meshes and textures are named by another machine's paths."""

import copy
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import mujoco

from simtake.core.errors import InputError
from simtake.core.file_access import Confinement
from simtake.core.limits import check_picture
from simtake.physics.compiler import reporting
from simtake.physics.mjcf import checked_size

_JOINTS = ("joint", "freejoint")
_SKELETON = ("mujoco", "compiler", "default", "worldbody", "frame", "body", *_JOINTS)
_KINEMATIC = ("name", "class", "childclass", "type", "pos", "quat", "axis", "ref", "mocap", "angle", "eulerseq")
_ROTATIONS = ("euler", "axisangle", "xyaxes", "zaxis")
_IDENTITY = ("name", "class", "type", "mesh", "material", "texture", "file")


def parse(text: object, place: str) -> Element:
    """The root of a model that is whole in itself. `place` names it in messages."""
    if not isinstance(text, str) or "<!ENTITY" in text:
        raise InputError(f"{place} is not plain MJCF text.")
    try:
        root = ElementTree.fromstring(text.lstrip("\ufeff \t\r\n"))
    except ElementTree.ParseError as error:
        raise InputError(f"{place} is not well-formed XML: {error}.") from None
    if root.tag != "mujoco":
        raise InputError(f"{place} is not MJCF: its root element is <{root.tag}>.")
    if not is_whole(root):
        raise InputError(f"{place} includes other model files, which are not read. Give model= (--model).")
    checked_size(root, place)
    return root


def is_whole(root: Element) -> bool:
    return not any(node.tag in ("include", "model") for node in root.iter())


def compile_xml(root: Element, place: str, *, quiet: bool = False) -> mujoco.MjModel:
    with reporting(place, quiet=quiet):
        return mujoco.MjModel.from_xml_string(ElementTree.tostring(root, encoding="unicode"))


def skeleton(node: Element) -> Element:
    """Only the bodies and joints. It needs no file, and compiles in a millisecond."""
    bare = Element(node.tag, {key: value for key, value in node.items() if key in _KINEMATIC + _ROTATIONS})
    if node.tag == "body":
        bare.append(Element("inertial", pos="0 0 0", mass="1", diaginertia="1 1 1"))
    bare.extend(list(map(skeleton, [child for child in node if child.tag in _SKELETON])))
    return bare


def with_masses(root: Element) -> Element:
    """A skeleton in which the trees whose roots can move keep their masses. It needs only those trees' meshes."""

    def part(node: Element) -> Element:
        if node.tag == "body" and node.get("mocap") != "true" and all(child.tag not in _JOINTS for child in node):
            return skeleton(node)
        if node.tag in ("body", "default", "compiler"):
            return _without_looks(node)
        bare = Element(node.tag, node.attrib)
        bare.extend([part(child) for child in node if child.tag in _SKELETON])
        return bare

    kept = part(root)
    used = {geom.get("mesh") for geom in kept.iter("geom")}
    meshes = root.iterfind("asset/mesh")
    named = [(mesh.get("name") or PureWindowsPath(mesh.get("file", "")).stem, mesh) for mesh in meshes]
    ElementTree.SubElement(kept, "asset").extend([_without_looks(mesh) for name, mesh in named if name in used])
    return kept


def _without_looks(node: Element) -> Element:
    bare = Element(node.tag, {key: value for key, value in node.items() if key != "material"})
    bare.extend([_without_looks(child) for child in node if child.tag in (*_SKELETON, "inertial", "geom", "mesh")])
    return bare


def structure(root: Element) -> tuple[object, ...]:
    """What two models have in common if they are one scene, whatever was randomised in it."""
    return tuple((node.tag, *map(node.get, _IDENTITY)) for node in root.iter())


def appearance(root: Element) -> list[dict[str, str]]:
    return [node.attrib for node in root.iter() if node.tag in ("geom", "mesh", "material", "texture", "camera")]


def named_files(root: Element) -> Iterator[tuple[Element, str, str]]:
    """Each element and attribute that names a file, and its path with the compiler's folder in front."""
    options = {key: value for compiler in root.iter("compiler") for key, value in compiler.items()}
    for node in root.iter():
        folder = options.get("texturedir" if node.tag == "texture" else "meshdir", options.get("assetdir", ""))
        for attribute, name in node.items():
            if attribute.startswith("file") and name:
                path = PureWindowsPath(name).name if options.get("strippath") == "true" else name
                yield node, attribute, PureWindowsPath(folder, path).as_posix()


def with_paths(root: Element, places: dict[str, Path]) -> Element:
    """A copy that names its files by these absolute paths."""
    root = copy.deepcopy(root)
    for node, attribute, written in list(named_files(root)):
        node.set(attribute, places[written].as_posix())
    for compiler in root.iter("compiler"):
        for key in ("meshdir", "texturedir", "assetdir", "strippath"):
            compiler.attrib.pop(key, None)
    return root


def common_folder(files: Iterable[Path]) -> Path:
    """Of those on the first one's drive, since two drives have no folder in common."""
    folders = [file.parent for file in files]
    return Path(os.path.commonpath([folder for folder in folders if folder.drive == folders[0].drive]))


@dataclass
class AssetFiles:
    """Where a model's files are, by the paths that it gives.

    Attributes:
        outside: Those that are read as written, from a folder that the user did not name.
        refused: Those that are there as written, but are not permitted.
    """

    places: dict[str, Path] = field(default_factory=dict)
    outside: list[Path] = field(default_factory=list)
    refused: list[Path] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


def find_files(root: Element, assets: Path | None, confinement: Confinement) -> AssetFiles:
    """In `assets`, by the longest end of each path that is there; else as written, from the demos' folder."""
    found, home = AssetFiles(), confinement.source.parent
    for written in dict.fromkeys(written for _, _, written in named_files(root)):
        path = PureWindowsPath(os.path.normpath(written))
        parts = [part for part in path.parts[bool(path.anchor) :] if part != ".."]
        ends = [assets.joinpath(*parts[start:]) for start in range(len(parts))] if assets else []
        as_written = Path(os.path.normpath(home / written))
        if place := next(filter(os.path.isfile, ends), None):
            found.places[written] = place
        elif not written.startswith("//") and os.path.isfile(as_written):  # noqa: PTH113 - it never raises.
            found.places[written] = as_written
            found.outside.append(as_written)
        else:
            found.missing.append(written)
    found.refused = confinement.outside(found.outside)
    for place in found.places.values():
        check_picture(place)
    return found
