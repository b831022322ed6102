"""The types of a display scene and its frames, and their binary form. `studio/src/viewport/format.ts` mirrors both.

Matrices are for row vectors, as in OpenUSD. In the binary form, a little-endian uint32 gives the length of a JSON text
that follows it, and the arrays follow that. In the JSON, names are in camel case, a field that has its default is left
out, and an array is `{"$": [type, offset, count]}`, at that many bytes past the text. Equal arrays are stored once.
"""

import hashlib
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass
from typing import Any, Literal, Required, TypedDict

import numpy as np

_ALIGNMENT = 8
_ROUNDING = 4e-6
"""The most metres by which float32 may round a position. Positions beyond 128 m exceed this."""

MapName = Literal["color", "emissive", "roughness", "metalness", "opacity", "occlusion", "normal"]


class Geometry(TypedDict, total=False):
    """Vertex arrays, for triangles (`indices`) or for points (`sizes`). `colors` are RGBA.

    `groups` gives the number of indices for each look of the shape.
    """

    positions: Required[np.ndarray]
    normals: np.ndarray
    uvs: np.ndarray
    colors: np.ndarray
    sizes: np.ndarray
    indices: np.ndarray
    groups: list[int]


@dataclass(frozen=True)
class ImageMap:
    """A texture: the number of one of the scene's images, and where its u axis, v axis and origin go."""

    image: int
    transform: list[float]
    wraps: list[str]
    srgb: bool


class Look(TypedDict, total=False):
    """A material. Colours are linear, and each number multiplies its map.

    A `painted` or `faded` look takes its colour or its opacity from the vertices.
    """

    color: Required[list[float]]
    emissive: list[float]
    roughness: float
    metalness: float
    opacity: float
    cutoff: float
    painted: bool
    faded: bool
    maps: dict[MapName, ImageMap]


@dataclass(frozen=True)
class SceneShape:
    """One prim to draw. `node`, `geometry` and `looks` index the scene's lists."""

    node: int
    geometry: int
    looks: list[int]
    copies: np.ndarray | None = None  # (M, 4, 4) instances of a point instancer, in the node's frame.
    shared: bool = False  # One copy serves all lanes, as for a floor.
    endless: bool = False  # The mesh stands for an infinite plane.
    marker: bool = False  # Axes on a body without geometry, in a scene that has other shapes. Drawn only on request.
    shadowless: bool = False


@dataclass(frozen=True)
class SceneCamera:
    """A camera's node, and its `NodeTree.lens`."""

    node: int
    lens: np.ndarray


@dataclass(frozen=True)
class SceneData:
    """One stage at rest, as N nodes with parents first, and the L lanes that each show a copy of the stage."""

    names: list[str]
    types: list[str]
    parents: np.ndarray  # (N,), with -1 for a root.
    locals: np.ndarray  # (N, 4, 4) relative to the parent, or to the stage's world for a node that `resets`.
    resets: np.ndarray
    visible: np.ndarray
    to_world: np.ndarray  # (4, 4) from the stage's world to metres with Z up.
    bodies: np.ndarray  # (B,) the nodes whose poses are recorded.
    stretches: np.ndarray  # (B, 3, 3) scale and shear, applied before each body's pose.
    cameras: list[SceneCamera]
    paths: list[str]  # A prim's path in an export is its lane's home, and then this path.
    homes: list[str]
    origins: np.ndarray  # (L, 3)
    shapes: list[SceneShape]
    geometries: list[Geometry]
    looks: list[Look]
    images: list[np.ndarray]  # The bytes of PNG or JPEG files.
    body_paths: Sequence[str]  # The take's own path for each body.
    moved: np.ndarray  # The other nodes whose transforms the stage animates.

    def form(self, change: "ShapeTrack") -> tuple[Geometry, list[Look], np.ndarray | None]:
        """A shape's geometry, looks and copies, with those of a track of one frame in place of the resting ones."""
        shape = self.shapes[change.shape]
        (geometry,) = change.geometries or [self.geometries[shape.geometry]]
        (looks,) = change.looks or [[self.looks[look] for look in shape.looks]]
        return geometry, looks, change.copies[0] if change.copies else shape.copies


@dataclass(frozen=True)
class NodeTrack:
    """(frames, nodes, ...) values for some nodes."""

    nodes: np.ndarray
    values: np.ndarray


@dataclass(frozen=True)
class ShapeTrack:
    """What replaces parts of a shape, for each frame."""

    shape: int
    geometries: Sequence[Geometry] | None = None
    looks: Sequence[list[Look]] | None = None
    copies: Sequence[np.ndarray] | None = None


@dataclass(frozen=True)
class LaneTracks:
    """Some of what changes in some lanes besides the poses of bodies. A lane may have several, for different parts."""

    lanes: list[int]
    locals: NodeTrack  # A row is a position, a `wxyz` rotation and a 3 x 3 stretch.
    stretches: NodeTrack
    visible: NodeTrack
    lenses: NodeTrack
    shapes: list[ShapeTrack]
    lighting: np.ndarray | None = None  # (frames, 6) readings of a `LightMeter`.
    rows: np.ndarray | None = None  # For values that change in steps: which row of the tracks each frame shows.


def pack_scene(scene: SceneData) -> bytes:
    """A scene in binary form."""
    precise = {"locals": _Precise(scene.locals), "origins": _Precise(scene.origins)}
    # As text, which is exact: a unit that is rounded to float32 moves what is 4,000 km away by 9 cm.
    return _pack(_as_json(scene) | precise | {"toWorld": scene.to_world.ravel().tolist()})


def pack_chunk(poses: np.ndarray, jumps: np.ndarray, tracks: Sequence[LaneTracks]) -> bytes:
    """Frames in binary form: (frames, lanes, bodies, 7) world poses, whether a jump follows each frame, and tracks."""
    sent = [
        _as_json(each) | {"locals": {"nodes": each.locals.nodes, "values": _Precise(each.locals.values)}}
        for each in tracks
    ]
    return _pack({"frames": len(poses), "jumps": jumps, "poses": _Precise(poses), "tracks": sent})


def narrowed(values: np.ndarray) -> np.ndarray:
    """The values as little-endian float32 if that is precise enough for a position, else as float64."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype("<f4")
        return values.astype("<f8") if (np.abs(narrow - values) > _ROUNDING).any() else narrow


def digest(*arrays: np.ndarray) -> bytes:
    """A hash of the types, shapes and contents of some arrays."""
    state = hashlib.sha1(usedforsecurity=False)
    for array in arrays:
        state.update(f"{array.dtype}{array.shape}".encode())
        state.update(np.ascontiguousarray(array).reshape(-1).data)
    return state.digest()


@dataclass(frozen=True)
class _Precise:
    """Marks an array of positions, which stays float64 if they are far from the origin."""

    values: np.ndarray


def _as_json(record: Any) -> dict[str, Any]:
    """A dataclass's fields by their names in camel case, except those that have their default."""
    return {
        re.sub("_(.)", lambda found: found[1].upper(), field.name): value
        for field in fields(record)
        if (value := getattr(record, field.name)) is not field.default
    }


def _pack(content: dict[str, Any]) -> bytes:
    """JSON data with arrays anywhere in it. Plain floats become float32, booleans bytes, and signed integers int32."""
    parts: list[bytes] = []
    places: dict[bytes, int] = {}
    encoded: dict[int, tuple[Any, dict[str, Any]]] = {}
    size = 0

    def encode_once(value: Any) -> dict[str, Any]:
        if id(value) not in encoded:
            encoded[id(value)] = value, encode(value)
        return encoded[id(value)][1]

    def encode(array: Any) -> dict[str, Any]:
        nonlocal size
        if isinstance(array, _Precise):
            array = narrowed(array.values)
            kind = f"f{array.itemsize}"
        elif is_dataclass(array):
            return _as_json(array)
        else:
            kind = {"f": "f4", "b": "u1", "i": "i4"}.get(array.dtype.kind, f"u{array.itemsize}")
            array = np.asarray(array, f"<{kind}")
        if (key := digest(array)) not in places:
            places[key] = size
            parts.append(array.tobytes() + bytes(-array.nbytes % _ALIGNMENT))
            size += len(parts[-1])
        return {"$": [kind, places[key], array.size]}

    text = json.dumps(content, default=encode_once, separators=(",", ":"), allow_nan=False).encode()
    text += b" " * (-(4 + len(text)) % _ALIGNMENT)
    return b"".join([len(text).to_bytes(4, "little"), text, *parts])
