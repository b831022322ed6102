"""Colliders with their materials as geoms, and enough of the look of a stage for MuJoCo's own viewer."""

import hashlib
from typing import Any

import mujoco
import numpy as np
from pxr import Gf, Usd, UsdGeom, UsdShade

from simtake.physics.from_usd.colliders import Collider
from simtake.physics.from_usd.mjc import copy_attributes
from simtake.physics.from_usd.shapes import TYPES, read_shape
from simtake.physics.from_usd.solids import Shape, coarsened
from simtake.physics.from_usd.source import Source, placed, schemas, short_names
from simtake.physics.from_usd.tree import FIRM, Tree
from simtake.physics.importing import COLLISION_GROUP, VISUAL_GROUP

FRICTION = 0.5
"""Of a collider without a material, as in PhysX."""

_CONTACT_TIME = 0.01
_COLOUR_INPUTS = ("diffuseColor", "diffuse_color_constant", "base_color")
_GREY = (0.6, 0.6, 0.6)


class GeomWriter:
    """Adds shapes to the bodies of one spec. Equal meshes are stored once."""

    def __init__(self, source: Source, spec: mujoco.MjSpec, tree: Tree) -> None:
        self._source, self._spec, self._tree = source, spec, tree
        self._meshes: dict[bytes, str] = {}

    def add(self, masks: dict[Collider, tuple[int, int]]) -> None:
        """Add the colliders, and what is drawn. A primitive that is both is one geom."""
        source = self._source
        drawn = dict.fromkeys(prim for prim in source.prims if prim.GetTypeName() in TYPES and self._is_drawn(prim))
        names = short_names([*(collider.prim for collider in masks), *drawn])
        seen = {source.owner(prim) for prim in drawn}
        for collider, (contype, conaffinity) in masks.items():
            prim, name = collider.prim, names[collider.prim]
            is_both = prim in drawn and not prim.IsA(UsdGeom.Mesh)
            if is_both:
                del drawn[prim]
            group = 0 if is_both or collider.body not in seen else COLLISION_GROUP
            settings = {"contype": contype, "conaffinity": conaffinity, "group": group, "rgba": self._colour(prim)}
            for index, shape in enumerate(collider.shapes):
                geom = self._add(collider.body, f"{name}:{index}" if index else name, shape, settings)
                self._set_surface(geom, collider)
            names[prim] = f"{name}:visual"
        for prim in drawn:
            look, body = read_shape(source, prim), source.owner(prim)
            if look and (look.kind != "mesh" or len(look.faces)) and (look.kind != "plane" or body is None):
                settings = {"contype": 0, "conaffinity": 0, "group": VISUAL_GROUP, "rgba": self._colour(prim)}
                self._add(body, names[prim], coarsened(look), settings)

    def _add(self, body: Usd.Prim | None, name: str, shape: Shape, settings: dict[str, Any]) -> mujoco.MjsGeom:
        kind = getattr(mujoco.mjtGeom, f"mjGEOM_{shape.kind.upper()}")
        geom = self._tree.bodies[body].add_geom(name=name, type=kind, **placed(shape.frame), **settings)
        if shape.kind == "mesh":
            geom.meshname = self._mesh(name, shape)
        elif shape.kind == "hfield":
            (rows, columns), heights = shape.points.shape, shape.points.ravel().tolist()
            self._spec.add_hfield(name=name, size=shape.size, nrow=rows, ncol=columns, userdata=heights)
            geom.hfieldname = name
        else:
            geom.size[: len(shape.size)] = shape.size
        return geom

    def _mesh(self, name: str, shape: Shape) -> str:
        key = hashlib.sha256(shape.points.astype(np.float32).tobytes() + shape.faces.tobytes()).digest()
        if key not in self._meshes:
            points = np.resize(shape.points, (max(4, len(shape.points)), 3))  # MuJoCo wants four, even of a triangle.
            mesh = self._spec.add_mesh(
                name=name, uservert=points.ravel().tolist(), userface=shape.faces.ravel().tolist()
            )
            mesh.inertia = mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL  # It is not used, and this kind never fails.
            self._meshes[key] = name
        return self._meshes[key]

    def _set_surface(self, geom: mujoco.MjsGeom, collider: Collider) -> None:
        source, material = self._source, collider.material
        time = max(_CONTACT_TIME, 2 * self._spec.option.timestep)
        geom.friction[0], geom.solref = FRICTION, [time, 1.0]
        is_native = "MjcCollisionAPI" in schemas(collider.prim)
        if is_native:
            geom.solref = [2 * _CONTACT_TIME, 1.0]
        else:
            geom.solimp = FIRM  # Or a gripper's light fingers would sink millimetres into what they hold.
        if material:
            geom.friction[0] = _sliding_friction(source, material)
            for index, kind in enumerate(("torsional", "rolling"), 1):
                newton = source.get(material, f"newton:{kind}Friction", geom.friction[index] / source.metres)
                geom.friction[index] = source.get(material, f"mjc:{kind}friction", newton * source.metres)
            geom.condim = 3 if geom.friction[0] else 1
            # A material that somebody chose outranks the default on the other side of a contact.
            geom.priority = int(not is_native)
            if (restitution := source.get(material, "physics:restitution")) > 0:
                geom.solref = [-1 / time**2, -2 * _damping_ratio(restitution) / time]
        copy_attributes(source, collider.prim, geom, skip=("shellinertia", "inertia", "maxhullvert"))

    def _is_drawn(self, prim: Usd.Prim) -> bool:
        imageable = UsdGeom.Imageable(prim)
        is_visible = imageable.ComputeVisibility(self._source.code) != "invisible"
        return is_visible and imageable.ComputePurpose() in ("default", "render")

    def _colour(self, prim: Usd.Prim) -> list[float]:
        """The plain colour of the bound material, else the display colour."""
        material, _ = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()
        shaders = Usd.PrimRange(material.GetPrim(), Usd.TraverseInstanceProxies()) if material else ()
        colours = [self._source.get(shader, f"inputs:{name}") for shader in shaders for name in _COLOUR_INPUTS]
        colours += list(self._source.get(prim, "primvars:displayColor", [])[:1])
        return [*next((colour for colour in colours if isinstance(colour, Gf.Vec3f)), _GREY), 1.0]


def _sliding_friction(source: Source, material: Usd.Prim) -> float:
    names = ("physics:staticFriction", "physics:dynamicFriction")
    static, dynamic = (source.get(material, name) for name in names)
    has_static, has_dynamic = (material.GetAttribute(name).HasAuthoredValue() for name in names)
    if has_static and has_dynamic and static != dynamic:
        source.lose("MuJoCo has one friction for rest and for sliding, so these have their dynamic one", material)
    return max(dynamic if has_dynamic else static, 0.0)


def _damping_ratio(restitution: float) -> float:
    """That of a spring from which a body leaves with this share of its speed. A contact cannot pull it back."""
    ratios = np.linspace(0.999, 0.001, 200)
    return float(np.interp(restitution, np.exp(-2 * ratios * np.arccos(ratios) / np.sqrt(1 - ratios**2)), ratios))
