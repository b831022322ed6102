"""A model's source as files that stand alone, whatever absolute paths or assets in memory the program gave it."""

from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from simtake.capture.program.sources import Source

_FOLDERS = {"mesh": "meshdir", "hfield": "meshdir", "skin": "meshdir", "flexcomp": "meshdir", "texture": "texturedir"}


def write_source(source: Source, folder: Path) -> Path:
    """Write MJCF as one file, with a copy of each file that it names. Returns its path; for URDF, the original's."""
    assets = {PurePosixPath(name).name: content for name, content in source.assets.items()}
    main = Path(source.folder, source.path or "model.xml")

    def read(file: Path) -> bytes:
        return assets[file.name] if file.name in assets else file.read_bytes()

    def include(parent: ElementTree.Element, home: Path) -> None:
        for child in list(parent):
            if child.tag == "include":
                name = child.get("file", "")
                file = main.parent / name if (main.parent / name).exists() else home / name
                include(included := ElementTree.fromstring(read(file)), file.parent)
                place = list(parent).index(child)
                parent[place : place + 1] = list(included)
            else:
                homes[child] = home
                include(child, home)

    root = ElementTree.fromstring(source.text or read(main))
    if root.find(".//model") is not None or root.tag != "mujoco":
        return main
    homes: dict[ElementTree.Element, Path] = {}
    include(root, main.parent)
    settings: dict[str, str] = {}
    for compiler in root.iter("compiler"):
        shared = compiler.attrib.pop("assetdir", None)
        for name in ("meshdir", "texturedir"):
            if (value := compiler.attrib.pop(name, shared)) is not None:
                settings[name] = value
        settings["strippath"] = compiler.attrib.pop("strippath", settings.get("strippath", "false"))
    copies: dict[Path, str] = {}
    for element in root.iter():
        for key, name in element.items() if element.tag in _FOLDERS else ():
            if key.startswith("file") and name:
                name = PurePosixPath(name).name if settings.get("strippath") == "true" else name
                file = main.parent / settings.get(_FOLDERS[element.tag], "") / name
                file = file if file.exists() else homes[element] / name
                if file not in copies:
                    is_taken = (folder / "files" / file.name).exists()
                    copies[file] = f"files/{len(copies)}/{file.name}" if is_taken else f"files/{file.name}"
                    (folder / copies[file]).parent.mkdir(parents=True, exist_ok=True)
                    (folder / copies[file]).write_bytes(read(file))
                element.set(key, copies[file])
    ElementTree.ElementTree(root).write(result := folder / f"{main.stem}.xml", "utf-8")
    return result
