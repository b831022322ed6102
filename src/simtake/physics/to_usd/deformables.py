"""Flexes, skins and tendons: shapes whose points move, kept in the world's frame."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

import mujoco
import numpy as np
from pxr import Sdf, Vt

from simtake.geometry import transforms
from simtake.geometry.mesh import point_normals
from simtake.physics.compat import FLEX_ELEMENTS_HAVE_UVS
from simtake.physics.to_usd import meshes, model_arrays
from simtake.physics.to_usd.materials import BINDING, Materials, repeat_uvs
from simtake.physics.to_usd.meshes import Corners, IndexedMesh
from simtake.physics.to_usd.prim_paths import PrimPaths
from simtake.physics.to_usd.tendons import TendonLines, is_spatial
from simtake.usd import specs
from simtake.usd.specs import Types


class Deformable(ABC):
    """One flex, skin or tendon."""

    type_name = "Mesh"
    uvs: Corners | None = None

    @abstractmethod
    def points(self, data: mujoco.MjData) -> np.ndarray:
        """(N, 3) world positions."""

    @abstractmethod
    def values(self, data: mujoco.MjData) -> dict[str, np.ndarray]:
        """The attributes that move, by name."""

    @abstractmethod
    def write(self, prim: Sdf.PrimSpec, data: mujoco.MjData) -> None:
        """Author the geometry as it is in `data`."""


class _Membrane(Deformable):
    """Triangles over moving points. Without normals, a viewer shades each of them flat."""

    faces: np.ndarray
    smooth = True

    def values(self, data: mujoco.MjData) -> dict[str, np.ndarray]:
        points = self.points(data)
        values = {"points": points, "extent": meshes.extent(points)}
        return {**values, "normals": point_normals(points, self.faces)} if self.smooth else values

    def write(self, prim: Sdf.PrimSpec, data: mujoco.MjData) -> None:
        values = self.values(data)
        normals = Corners(values["normals"], self.faces) if self.smooth else None
        meshes.write_surface(prim, IndexedMesh(Corners(values["points"], self.faces), normals, self.uvs))
        specs.uniform(prim, "doubleSided", Types.Bool, True)


class _Flex(_Membrane):
    """A sheet, or the outside of a solid."""

    def __init__(self, model: mujoco.MjModel, flex: int) -> None:
        self._vertices = slice(model.flex_vertadr[flex], model.flex_vertadr[flex] + model.flex_vertnum[flex])
        self.smooth = not model.flex_flatskin[flex]
        sheet = model.flex_dim[flex] == 2
        elements = _elements(model, flex, model.flex_elem)
        shell = model.flex_shell[model.flex_shelldataadr[flex] :][: 3 * model.flex_shellnum[flex]]
        self.faces = elements if sheet else shell.reshape(-1, 3).copy()
        if model.flex_texcoordadr[flex] >= 0:
            by_element = sheet and FLEX_ELEMENTS_HAVE_UVS
            indices = _elements(model, flex, model.flex_elemtexcoord) if by_element else self.faces
            count = max(0 if by_element else model.flex_vertnum[flex], indices.max() + 1)
            self.uvs = Corners(model_arrays.rows(model.flex_texcoord, model.flex_texcoordadr[flex], count, 2), indices)

    def points(self, data: mujoco.MjData) -> np.ndarray:
        return data.flexvert_xpos[self._vertices]


class _Skin(_Membrane):
    """A mesh whose points are a weighted mean of where several bodies would carry them."""

    def __init__(self, model: mujoco.MjModel, skin: int) -> None:
        rest = model_arrays.rows(model.skin_vert, model.skin_vertadr[skin], model.skin_vertnum[skin], 3)
        bones = model.skin_boneadr[skin] + np.arange(model.skin_bonenum[skin])
        counts = model.skin_bonevertnum[bones]
        ties = slice(model.skin_bonevertadr[bones[0]], model.skin_bonevertadr[bones[0]] + counts.sum())
        bones = np.repeat(bones, counts)
        self._rest, self._inflation = rest, model.skin_inflate[skin : skin + 1]  # Views, which follow edits.
        self._bodies, self._tied = model.skin_bonebodyid[bones], model.skin_bonevertid[ties].copy()
        self._weights = model.skin_bonevertweight[ties].astype(np.float64)
        self._binding = model.skin_bonebindpos[bones], transforms.conjugate(model.skin_bonebindquat[bones])
        self._bound, self._offsets = b"", np.empty((0, 3))
        self.faces = model_arrays.rows(model.skin_face, model.skin_faceadr[skin], model.skin_facenum[skin], 3).copy()
        if model.skin_texcoordadr[skin] >= 0:
            uvs = model_arrays.rows(model.skin_texcoord, model.skin_texcoordadr[skin], len(rest), 2)
            self.uvs = Corners(uvs, self.faces)

    def points(self, data: mujoco.MjData) -> np.ndarray:
        if (rest := self._rest.tobytes()) != self._bound:
            positions, wxyzs = self._binding
            self._bound, self._offsets = rest, transforms.rotate(wxyzs, self._rest[self._tied] - positions)
        rotations = data.xmat[self._bodies].reshape(-1, 3, 3)
        carried = np.einsum("nij,nj->ni", rotations, self._offsets) + data.xpos[self._bodies]
        points = np.column_stack([np.bincount(self._tied, axis * self._weights, len(self._rest)) for axis in carried.T])
        return points + self._inflation * point_normals(points, self.faces) if self._inflation[0] else points


class _Curves(Deformable):
    """Round lines over moving points."""

    type_name = "BasisCurves"

    def __init__(self, counts: list[int], radius: np.ndarray) -> None:
        """`radius` is a view of one number of the model, and so follows its edits."""
        self._counts, self._radius = np.array(counts), radius

    def values(self, data: mujoco.MjData) -> dict[str, np.ndarray]:
        points = self.points(data)
        return {"points": points, "extent": meshes.extent(points) + np.array([-self._radius, self._radius])}

    def write(self, prim: Sdf.PrimSpec, data: mujoco.MjData) -> None:
        values = self.values(data)
        specs.uniform(prim, "type", Types.Token, "linear")
        specs.attribute(prim, "curveVertexCounts", Types.IntArray, specs.integers(self._counts))
        specs.attribute(prim, "points", Types.Point3fArray, specs.vectors(values["points"]))
        specs.attribute(prim, "extent", Types.Float3Array, specs.vectors(values["extent"]))
        widths = specs.attribute(prim, "widths", Types.FloatArray, Vt.FloatArray([2 * float(self._radius[0])]))
        widths.SetInfo("interpolation", "constant")


class _Rope(_Curves):
    """A one-dimensional flex: a curve for each run of edges that follow on from one another."""

    def __init__(self, model: mujoco.MjModel, flex: int) -> None:
        edges = _elements(model, flex, model.flex_elem) + model.flex_vertadr[flex]
        runs = np.split(edges, 1 + np.flatnonzero(edges[1:, 0] != edges[:-1, 1]))
        self._vertices = np.concatenate([[run[0, 0], *run[:, 1]] for run in runs])
        super().__init__([len(run) + 1 for run in runs], model.flex_radius[flex : flex + 1])

    def points(self, data: mujoco.MjData) -> np.ndarray:
        return data.flexvert_xpos[self._vertices]


class _Tendon(_Curves):
    """A spatial tendon: a curve for each branch. The points of all tendons are found together, and set in `line`."""

    line: np.ndarray

    def points(self, data: mujoco.MjData) -> np.ndarray:
        return self.line


def _elements(model: mujoco.MjModel, flex: int, array: np.ndarray) -> np.ndarray:
    width = model.flex_dim[flex] + 1
    return array.ravel()[model.flex_elemdataadr[flex] :][: width * model.flex_elemnum[flex]].reshape(-1, width).copy()


def has_deformables(model: mujoco.MjModel) -> bool:
    """Whether a model has a flex, a skin or a spatial tendon."""
    return bool(model.nflex or model.nskin or is_spatial(model).any())


class Deformables:
    """All the flexes, skins and spatial tendons of a model.

    Attributes:
        paths: Their prims.
    """

    def __init__(self, model: mujoco.MjModel, paths: PrimPaths) -> None:
        self._model, self._places, self._lines = model, paths.places, TendonLines(model)
        counts = self._lines.counts
        self._tendons = {tendon: _Tendon(counts[tendon], model.tendon_width[tendon : tendon + 1]) for tendon in counts}
        self._shapes: dict[str, Mapping[int, Deformable]] = {
            "flex": {flex: (_Rope if dim == 1 else _Flex)(model, flex) for flex, dim in enumerate(model.flex_dim)},
            "skin": {skin: _Skin(model, skin) for skin in range(model.nskin)},
            "tendon": self._tendons,
        }
        self.paths = [paths.places[kind][index].path for kind, shapes in self._shapes.items() for index in shapes]

    def __bool__(self) -> bool:
        return bool(self.paths)

    def values(self, data: mujoco.MjData) -> dict[str, dict[str, np.ndarray]]:
        """By prim and name, the attributes that move. Kinematics must be up to date."""
        self._trace(data)
        found = [shape.values(data) for shapes in self._shapes.values() for shape in shapes.values()]
        return dict(zip(self.paths, found, strict=True))

    def write(self, layer: Sdf.Layer, data: mujoco.MjData, materials: Materials) -> list[str]:
        """Write them all. Returns the names of those that lost their texture."""
        self._trace(data)
        model, bare = self._model, []
        for kind, shapes in self._shapes.items():
            colours, visible = model_arrays.colours(model, kind).tolist(), model_arrays.is_shown(model, kind)
            for index, shape in shapes.items():
                place, material = self._places[kind][index], int(model_arrays.material_ids(model, kind)[index])
                wrap = materials.mapping(material)
                textured = bool(wrap and not wrap.sides and shape.uvs)
                if wrap and shape.uvs:
                    shape.uvs = repeat_uvs(shape.uvs, np.array(wrap.repeat))
                prim = specs.define(layer, place, shape.type_name, BINDING)
                shape.write(prim, data)
                materials.paint(prim, material, tuple(colours[index]), textured=textured)
                if not visible[index]:
                    specs.hide(prim)
                elif wrap and not textured:
                    bare.append(place.label or place.path)
        return bare

    def _trace(self, data: mujoco.MjData) -> None:
        if self._tendons:
            for tendon, line in self._lines.points(data).items():
                self._tendons[tendon].line = line
