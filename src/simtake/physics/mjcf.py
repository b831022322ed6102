"""MJCF files: which other files they need, and handing them to MuJoCo."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import mujoco

from simtake.core.errors import InputError, MissingFileError
from simtake.physics.compiling import reporting
from simtake.physics.documents import Document, Node, read_bytes, read_document

_FOLDER_OPTIONS = {
    "mesh": "meshdir",
    "hfield": "meshdir",
    "skin": "meshdir",
    "flexcomp": "meshdir",
    "texture": "texturedir",
}
_FILE_ATTRIBUTES = ("file", "fileright", "fileleft", "fileup", "filedown", "filefront", "fileback")


def read_spec(document: Document) -> mujoco.MjSpec:
    """The spec of an MJCF file."""
    needs = _Needs.of(document)
    # MuJoCo picks a parser by extension and reads only UTF-8, so it gets other files from memory.
    name = str(document.path) + ("" if document.path.suffix == ".xml" else ".xml")
    texts = {str(each.path): each.text.encode() for each in needs.documents[1:] if not _is_plain(each)}
    texts[name] = document.text.encode()
    with reporting(document.path):
        return mujoco.MjSpec.from_file(name, include=texts)


def needed_files(document: Document) -> list[Path]:
    """The file, and every file that it needs."""
    needs = _Needs.of(document)
    return list(dict.fromkeys([*(each.path for each in needs.documents), *needs.assets]))


def _is_plain(document: Document) -> bool:
    content = read_bytes(document.path)
    return content.isascii() and content.startswith(b"<") and b"\0" not in content


@dataclass
class _Needs:
    """What a model names, found by MuJoCo's rules."""

    documents: list[Document] = field(default_factory=list)
    assets: list[Path] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, document: Document) -> "_Needs":
        needs = cls()
        needs._add_model(document, ())
        if missing := list(dict.fromkeys(needs.missing)):
            count = "a file that is" if len(missing) == 1 else f"{len(missing)} files that are"
            raise MissingFileError("\n  ".join([f"{document.path} needs {count} missing:", *missing]))
        return needs

    def _add_model(self, document: Document, users: tuple[Path, ...]) -> None:
        home = document.path.parent
        nodes = self._with_includes(document, home, users)
        options: dict[str, str] = {}
        for compiler in (node for node in nodes if node.tag == "compiler"):
            if "assetdir" in compiler.attrib:
                options["meshdir"] = options["texturedir"] = compiler.attrib["assetdir"]
            options |= compiler.attrib
        for node in nodes:
            if node.tag == "model" and (path := self._find(node, node.get("file"), [home, node.file.parent])):
                if path.suffix.lower() in (".xml", ".mjcf"):
                    chain = (*users, document.path)
                    self._add_model(_read_unless_among(path, chain, node), chain)
                else:
                    self.assets.append(path)
            elif node.tag in _FOLDER_OPTIONS:
                folder = options.get(_FOLDER_OPTIONS[node.tag], "").replace("\\", "/")
                for name in filter(None, map(node.get, _FILE_ATTRIBUTES)):
                    if options.get("strippath") == "true":
                        name = name.replace("\\", "/").rpartition("/")[2]
                    if path := self._find(node, name, [home / folder, node.file.parent]):
                        self.assets.append(path)

    def _with_includes(self, document: Document, home: Path, users: tuple[Path, ...]) -> list[Node]:
        self.documents.append(document)
        chain = (*users, document.path)
        nodes = []
        for node in document.root.descendants():
            if node.tag != "include":
                nodes.append(node)
            elif path := self._find(node, node.get("file"), [home, document.path.parent]):
                nodes += self._with_includes(_read_unless_among(path, chain, node), home, chain)
        return nodes

    def _find(self, node: Node, name: str | None, folders: list[Path]) -> Path | None:
        if not name:
            return None
        places = dict.fromkeys(Path(os.path.normpath(folder / name.replace("\\", "/"))) for folder in folders)
        found = next(filter(os.path.isfile, places), None)
        if found is None:
            looked = " and ".join(map(str, places))
            self.missing.append(f"{name} (<{node.tag}> in {node.file.name}, line {node.line}): looked for {looked}")
        return found


def _read_unless_among(path: Path, chain: tuple[Path, ...], node: Node) -> Document:
    if any(map(path.samefile, chain)):
        loop = " -> ".join(each.name for each in (*chain, path))
        raise InputError(f"{node.place}: these files name each other in a loop: {loop}.")
    return read_document(path)
