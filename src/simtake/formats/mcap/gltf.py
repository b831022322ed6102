"""Shapes as a binary glTF file, which is how a scene entity carries meshes with materials and textures."""

import json
import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from simtake.display.format import Geometry, ImageMap, Look
from simtake.geometry import transforms
from simtake.geometry.mesh import shading_normals

_Z_UP_TO_Y_UP = [-(0.5**0.5), 0.0, 0.0, 0.5**0.5]
_COMPONENTS = {"<f4": 5126, "<u2": 5123, "<u4": 5125}
_WRAPS = {"clamp": 33071, "black": 33071, "mirror": 33648}
_REPEAT, _VERTICES, _INDICES, _POINTS = 10497, 34962, 34963, 0


class GltfModel:
    """Collects shapes that are given with Z up. The file has Y up, as glTF requires; Foxglove rotates it back."""

    def __init__(self, images: Sequence[np.ndarray]) -> None:
        self._images = images
        self._lists: dict[str, list[Any]] = defaultdict(list)
        self._numbers: dict[object, int] = {}
        self._buffer = bytearray()

    def add(self, name: str, geometry: Geometry, looks: Sequence[Look], matrices: np.ndarray) -> None:
        """Add a copy of a shape for each of (M, 4, 4) matrices. A node cannot shear, so that goes into the mesh."""
        for position, wxyz, stretch in zip(*transforms.decompose(matrices), strict=True):
            scale = np.diag(stretch)
            sheared = np.abs(stretch - np.diag(scale)).max() > 1e-6 * np.abs(scale).max()
            key = (id(geometry), repr(looks), stretch.tobytes() if sheared else None)
            if key not in self._numbers:
                self._numbers[key] = self._mesh(_apply_stretch(geometry, stretch) if sheared else geometry, looks)
            node = {"name": name, "mesh": self._numbers[key], "translation": position.tolist()}
            node |= {"rotation": np.roll(wxyz, -1).tolist(), "scale": [1.0] * 3 if sheared else scale.tolist()}
            self._append("nodes", node)

    def glb(self) -> bytes:
        """The model as the bytes of a `.glb` file."""
        nodes = self._lists["nodes"]
        document = {
            **self._lists,
            "asset": {"version": "2.0", "generator": "simtake"},
            "nodes": [*nodes, {"rotation": _Z_UP_TO_Y_UP, "children": list(range(len(nodes)))}],
            "scene": 0,
            "scenes": [{"nodes": [len(nodes)]}],
            "buffers": [{"byteLength": len(self._buffer)}],
        }
        text = json.dumps(document, separators=(",", ":")).encode()
        chunks = ((text + b" " * (-len(text) % 4), b"JSON"), (bytes(self._buffer), b"BIN\0"))
        body = b"".join(struct.pack("<I4s", len(data), kind) + data for data, kind in chunks)
        return struct.pack("<4sII", b"glTF", 2, 12 + len(body)) + body

    def _mesh(self, geometry: Geometry, looks: Sequence[Look]) -> int:
        shared = {"POSITION": self._accessor(geometry["positions"])}
        if "normals" in geometry:
            shared["NORMAL"] = self._accessor(geometry["normals"])
        colours = {"COLOR_0": self._accessor(geometry["colors"].clip(0, 1))} if "colors" in geometry else {}
        if "indices" not in geometry:
            points = {"attributes": shared | colours, "mode": _POINTS, "material": self._material(looks[-1], None)}
            return self._append("meshes", {"primitives": [points]})
        primitives = []
        groups = np.split(geometry["indices"].ravel(), np.cumsum(geometry["groups"])[:-1])
        for indices, look in zip(groups, looks, strict=False):
            if len(indices):
                own = shared | (colours if look.get("painted") or look.get("faded") else {})
                if texture := look.get("maps", {}).get("color") if "uvs" in geometry else None:
                    own["TEXCOORD_0"] = self._accessor(_coordinates(geometry["uvs"], texture.transform))
                material = self._material(look, texture)
                primitives.append({"attributes": own, "indices": self._accessor(indices), "material": material})
        return self._append("meshes", {"primitives": primitives})

    def _material(self, look: Look, texture: ImageMap | None) -> int:
        maps = look.get("maps", {})  # Other maps are not carried, and their factors mean nothing without them.
        plain: dict[str, Any] = {name: value for name, value in look.items() if name == "color" or name not in maps}
        opacity = plain.get("opacity", 1.0)
        surface = {
            "baseColorFactor": np.clip([*plain["color"], opacity], 0, 1).tolist(),
            "metallicFactor": float(np.clip(plain.get("metalness", 0.0), 0, 1)),
            "roughnessFactor": float(np.clip(plain.get("roughness", 0.5), 0, 1)),
        }
        material = {
            "pbrMetallicRoughness": surface | ({"baseColorTexture": self._texture(texture)} if texture else {}),
            "emissiveFactor": np.clip(plain.get("emissive", [0.0] * 3), 0, 1).tolist(),
            "alphaMode": "BLEND" if opacity < 1 or look.get("faded") else "OPAQUE",
            "doubleSided": True,
        }
        return self._append("materials", material)

    def _texture(self, texture: ImageMap) -> dict[str, int]:
        if (key := texture.image) not in self._numbers:
            data = self._images[key].tobytes()
            kind = "image/png" if data.startswith(b"\x89PNG") else "image/jpeg"
            self._numbers[key] = self._append("images", {"bufferView": self._view(data), "mimeType": kind})
        across, down = (_WRAPS.get(wrap, _REPEAT) for wrap in texture.wraps)
        sampler = self._append("samplers", {"wrapS": across, "wrapT": down})
        return {"index": self._append("textures", {"source": self._numbers[key], "sampler": sampler})}

    def _accessor(self, array: np.ndarray) -> int:
        """Rows of floats for vertices, or a flat array of indices."""
        flat = array.ndim == 1
        array = array if flat else array.astype("<f4")
        accessor = {
            "bufferView": self._view(array.tobytes(), target=_INDICES if flat else _VERTICES),
            "componentType": _COMPONENTS[array.dtype.str],
            "count": len(array),
            "type": "SCALAR" if flat else f"VEC{array.shape[1]}",
        }
        bounds = {} if flat else {"min": array.min(axis=0).tolist(), "max": array.max(axis=0).tolist()}
        return self._append("accessors", accessor | bounds)

    def _view(self, data: bytes, **more: int) -> int:
        view = {"buffer": 0, "byteOffset": len(self._buffer), "byteLength": len(data), **more}
        self._buffer += data + bytes(-len(data) % 4)
        return self._append("bufferViews", view)

    def _append(self, kind: str, item: Any) -> int:
        self._lists[kind].append(item)
        return len(self._lists[kind]) - 1


def _apply_stretch(geometry: Geometry, stretch: np.ndarray) -> Geometry:
    changed = geometry.copy()
    changed["positions"] = geometry["positions"] @ stretch
    if "normals" in geometry:
        changed["normals"] = shading_normals(geometry["normals"] @ np.linalg.pinv(stretch).T)
    if "indices" in geometry and np.linalg.det(stretch) < 0:
        changed["indices"] = geometry["indices"][:, ::-1]
    return changed


def _coordinates(uvs: np.ndarray, transform: Sequence[float]) -> np.ndarray:
    """USD counts rows from the bottom of an image, and glTF from the top."""
    matrix = np.reshape(transform, (3, 2))
    return (uvs @ matrix[:2] + matrix[2]) * [1, -1] + [0, 1]
