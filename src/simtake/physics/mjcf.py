"""MJCF files: which other files they need, how large a model they stand for, and handing them to MuJoCo.

MuJoCo reads only UTF-8, finds an asset only by its exact path, and forgets the lines of included files. So it is given
each model from memory, with the includes written out and an element on each line, and its line numbers are mapped back.
"""

import itertools
import math
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple
from xml.etree.ElementTree import Element
from xml.sax.saxutils import quoteattr

import mujoco

from simtake.core import limits
from simtake.core.errors import InputError, MissingFileError
from simtake.core.limits import check_picture
from simtake.core.path_case import as_on_disk
from simtake.core.xml_files import XmlNode, read_xml
from simtake.physics.compat import delete
from simtake.physics.compiler import reporting
from simtake.physics.spec_builder import DrawableSpec

_SIDES = {"texture": ("width", "height"), "hfield": ("nrow", "ncol")}
_FOLDER_OPTIONS = {
    "mesh": "meshdir",
    "hfield": "meshdir",
    "skin": "meshdir",
    "flexcomp": "meshdir",
    "texture": "texturedir",
}
_FILE_ATTRIBUTES = ("file", "fileright", "fileleft", "fileup", "filedown", "filefront", "fileback")
_LOST_MESH = "simtake-missing.stl"
_LINE = re.compile(r"\b[Ll]ine (\d+)")


def read_spec(root: XmlNode) -> mujoco.MjSpec:
    """The spec of an MJCF file."""
    return _parsed(root, _Sources.of(root))


def drawable_spec(root: XmlNode, permits: Callable[[Path], bool]) -> DrawableSpec:
    """A spec for posing, without the geoms whose meshes are missing. A missing texture is plain white."""
    sources = _Sources.of(root, permits=permits, spared=("mesh", "texture"))
    spec = _parsed(root, sources)
    meshes = {mesh.name: mesh for mesh in spec.meshes if mesh.file.endswith(_LOST_MESH)}
    geoms = [(body, geom) for body in spec.bodies for geom in body.geoms if geom.meshname in meshes]
    if meshes:  # Pairs and sensors may name the geoms, and a body may have had its mass from them.
        for element in (*spec.pairs, *spec.sensors, *(geom for _, geom in geoms), *meshes.values()):
            delete(spec, element)
        spec.compiler.boundmass = max(spec.compiler.boundmass, 1e-6)
        spec.compiler.boundinertia = max(spec.compiler.boundinertia, 1e-12)
    return DrawableSpec(spec, [body for body, _ in geoms], sources.lost)


def _parsed(root: XmlNode, sources: "_Sources") -> mujoco.MjSpec:
    try:
        with reporting(root.file):
            spec = mujoco.MjSpec.from_file(sources.main, include=sources.texts)
    except InputError as error:
        raise InputError(sources.with_true_lines(str(error))) from None
    for name, member in vars(mujoco.MjSpec).items():
        if isinstance(member, property) and not member.fset and isinstance(elements := getattr(spec, name), list):
            for element in elements:
                element.info = sources.with_true_lines(element.info)  # The compiler quotes it in its errors.
    return spec


def needed_files(root: XmlNode) -> list[Path]:
    """The file, and every file that it needs."""
    return list(dict.fromkeys(_Sources.of(root).files))


class _ModelSize(NamedTuple):
    bodies: int
    elements: int


def checked_size(root: Element, place: object, models: Mapping[str, _ModelSize] | None = None) -> _ModelSize:
    """Refuse a model that is too large. `place` names it, and `models` are those that it may attach, by file."""
    attachable = [(models or {}).get(each.get("file", ""), _ModelSize(0, 0)) for each in root.iter("model")]
    attached = (
        _ModelSize(*map(max, zip(_ModelSize(0, 0), *attachable, strict=True))) if attachable else _ModelSize(0, 0)
    )
    bodies, elements, pending = 0, 0, [(root, 1, 1)]
    while pending:
        node, copies, depth = pending.pop()
        own = attached if node.tag == "attach" else _own_size(node)
        bodies, elements = bodies + copies * own.bodies, elements + copies * own.elements
        pixels = _product(" ".join(node.get(side, "") for side in _SIDES.get(node.tag, ())))
        for what, count, limit in (
            ("number of bodies", bodies, "BODIES"),
            ("number of elements", elements, "XML_ELEMENTS"),
            ("depth of nesting", depth, "XML_NESTING"),
            (f"size of the {node.tag}", pixels, "PICTURE_PIXELS"),
            *(_reserved(node) if node.tag == "size" else ()),
        ):
            if count > getattr(limits, limit):
                raise InputError(f"{getattr(node, 'place', place)}: the {what} is {limits.over(limit)}.")
        copies *= _product(node.get("count", "")) if node.tag == "replicate" else 1
        pending += ((child, copies, depth + 1) for child in node)
    return _ModelSize(bodies, elements)


def _reserved(size: Element) -> Iterator[tuple[str, int, str]]:
    """The attributes that make MuJoCo fill memory, each with its limit."""
    for name, value in size.items():
        if name == "nkey" or name.startswith("nuser"):
            yield f"{name} of <size>", _product(value), "KEYFRAMES" if name == "nkey" else "USER_NUMBERS"


def _own_size(node: Element) -> _ModelSize:
    if node.tag in ("composite", "flexcomp"):
        return _ModelSize(points := _product(node.get("count", "")), points)
    return _ModelSize(int(node.tag == "body"), 1)


def _product(numbers: str) -> int:
    """Of positive whole numbers. Any other is MuJoCo's to refuse."""
    words = (word.lstrip("+").lstrip("0") for word in numbers.split()[:3])
    return math.prod(int(word[:18]) for word in words if word.isdecimal())


def moved_places(parts: Sequence[str], home: Path) -> Iterator[Path]:
    """Ever shorter ends of a path, in `home` and each folder above it. A bare file name is tried in `home` alone."""
    parts = [part for part in parts if part != ".." and not Path(part).anchor]
    for start in range(len(parts)):
        for folder in (home, *home.parents) if start < len(parts) - 1 else [home]:
            yield folder.joinpath(*parts[start:])


def _stand_in(node: XmlNode, file: str) -> None:
    """Mark a mesh whose file is missing, or make such a texture white."""
    kept = {"name": node.get("name", PureWindowsPath(file).stem)}
    if node.tag == "mesh":
        node.attrib = kept | {"file": _LOST_MESH}
    else:
        node.attrib = kept | {"type": node.get("type", "cube"), "builtin": "flat", "width": "1", "height": "1"}
        node.attrib |= {"rgb1": "1 1 1", "rgb2": "1 1 1"}


@dataclass
class _Sources:
    """A model and those that it attaches as texts, whose lines are numbered in one run, and the files behind them.

    Attributes:
        permits: Whether a file may be read. Any other counts as missing.
        spared: The tags whose files may be missing. Those are `lost`.
    """

    files: list[Path]
    permits: Callable[[Path], bool] = bool
    spared: tuple[str, ...] = ()
    lost: list[str] = field(default_factory=list)
    main: str = ""
    texts: dict[str, bytes] = field(default_factory=dict)
    lines: list[XmlNode] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    sizes: dict[str, _ModelSize] = field(default_factory=dict)
    spent: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, root: XmlNode, **settings: Any) -> "_Sources":
        sources = cls([root.file], **settings)
        sources.main = sources._add_model(root, ())
        if missing := list(dict.fromkeys(sources.missing)):
            count = "a file that is" if len(missing) == 1 else f"{len(missing)} files that are"
            raise MissingFileError("\n  ".join([f"{root.file} needs {count} missing:", *missing]))
        return sources

    def with_true_lines(self, message: str) -> str:
        def true_line(found: re.Match[str]) -> str:
            if not 1 <= int(found[1]) <= len(self.lines):
                return found[0]
            node = self.lines[int(found[1]) - 1]
            return f"line {node.line}" + ("" if node.file == self.files[0] else f" of {node.file}")

        return _LINE.sub(true_line, message)

    def _add_model(self, root: XmlNode, users: tuple[Path, ...]) -> str:
        """Add a model's text, and return the name by which MuJoCo finds it."""
        home, chain = root.file.parent, (*users, root.file)
        self._expand_includes(root, home, chain)
        options: dict[str, str] = {}
        for compiler in root.children("compiler"):
            if "assetdir" in compiler.attrib:
                options["meshdir"] = options["texturedir"] = compiler.attrib["assetdir"]
            options |= compiler.attrib
        for node in root.descendants():
            if node.tag == "model" and (path := self._find(node, node.get("file", ""), home)):
                is_xml = path.suffix.lower() in (".xml", ".mjcf")
                node.set("file", self._add_model(self._read(path, chain, node), chain) if is_xml else str(path))
            elif node.tag in _FOLDER_OPTIONS:
                folder = options.get(_FOLDER_OPTIONS[node.tag], "")
                for attribute in filter(node.get, _FILE_ATTRIBUTES):
                    name = node.attrib[attribute]
                    name = PureWindowsPath(name).name if options.get("strippath") == "true" else name
                    if not (path := self._find(node, name, home, folder)) and node.tag in self.spared:
                        _stand_in(node, name)
                        break
                    if path and path != home / folder / name:
                        node.set(attribute, str(path))
                        if attribute == "file":  # MuJoCo would call it as the file is spelled on this disk.
                            node.attrib.setdefault("name", PureWindowsPath(name).stem)
        name = f"{root.file}.{len(self.texts)}.xml"
        self.sizes[name] = checked_size(root, root.file, self.sizes)
        self.texts[name] = ("\n" * len(self.lines) + self._written(root, "mujoco")).encode()
        return name

    def _expand_includes(self, parent: XmlNode, home: Path, chain: tuple[Path, ...], depth: int = 1) -> None:
        if depth > limits.XML_NESTING:
            raise InputError(f"{parent.place}: the depth of nesting is {limits.over('XML_NESTING')}.")
        children = []
        for node in parent.children():
            if node.tag != "include" or not node.get("file"):
                self._expand_includes(node, home, chain, depth + 1)
                children.append(node)
            elif path := self._find(node, node.attrib["file"], home):
                included = self._read(path, chain, node)
                self._expand_includes(included, home, (*chain, path), depth)
                children += included.children()
        parent[:] = children

    def _written(self, node: XmlNode, tag: str) -> str:
        attributes = "".join(f" {name}={quoteattr(value)}" for name, value in node.attrib.items())
        text = f"<![CDATA[{node.text}]]>" if node.text and node.text.strip() else ""
        self.lines += [node] * (1 + text.count("\n"))
        lines = [f"<{tag}{attributes}>{text}"]
        for child in node.children():  # A comprehension would halve the depth that Python can recurse to.
            lines.append(self._written(child, child.tag))
        return "\n".join(lines) + f"</{tag}>"

    def _read(self, path: Path, chain: tuple[Path, ...], node: XmlNode) -> XmlNode:
        """A file that `node` names, which `chain` has led to."""
        if any(map(path.samefile, chain)):
            loop = " -> ".join(each.name for each in (*chain, path))
            raise InputError(f"{node.place}: these files name each other in a loop: {loop}.")
        if len(chain) > limits.NESTING:
            raise InputError(f"{node.place}: the depth of includes is {limits.over('NESTING')}.")
        root = read_xml(path)
        self.spent.update(INCLUDES=1, XML_BYTES=path.stat().st_size, XML_ELEMENTS=len(root.descendants()))
        if passed := [limit for limit, count in self.spent.items() if count > getattr(limits, limit)]:
            raise InputError(f"{node.place}: with its includes written out, the model is {limits.over(passed[0])}.")
        return root

    def _find(self, node: XmlNode, name: str, home: Path, folder: str = "") -> Path | None:
        """By MuJoCo's rule: from the main file, or else from the included file that names it."""
        if not name:
            return None
        name = name.replace("\\", "/")
        written = Path(folder.replace("\\", "/"), name)
        places = [Path(os.path.normpath(each)) for each in (home / written, node.file.parent / name)]
        is_absolute = written.is_absolute() or PureWindowsPath(written).is_absolute()
        moved = moved_places(written.parts, home) if is_absolute else []
        there = filter(os.path.isfile, itertools.chain(places, map(as_on_disk, places), moved))
        found = next(filter(self.permits, there), None)
        if found:
            self.files.append(found)
            check_picture(found)
        elif node.tag in self.spared:
            self.lost.append(name)
        else:
            looked = " and ".join(map(str, dict.fromkeys(places)))
            self.missing.append(f"{name} (<{node.tag}> in {node.file.name}, line {node.line}): looked for {looked}")
        return found
