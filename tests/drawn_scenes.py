"""What MuJoCo draws and what OpenUSD finds in a stage, in one form, so that the two can be compared."""

from typing import NamedTuple

import mujoco
import numpy as np
from numpy.testing import assert_allclose
from PIL import Image
from pxr import Usd, UsdGeom, UsdShade

from support import as_stage, visible_shapes

Geom, Object = mujoco.mjtGeom, mujoco.mjtObj
_PRIMITIVES = {"Cube": "box", "Sphere": "ellipsoid", "Capsule": "capsule", "Cylinder": "cylinder"}


class Shape(NamedTuple):
    """`kind` is None for a mesh. `corners` are bounds in the shape's frame. `image` is a texture's mean colour."""

    kind: str | None
    position: np.ndarray
    axes: np.ndarray
    corners: np.ndarray
    rgba: np.ndarray
    image: np.ndarray | None


def mujoco_scene(model, data):
    """The scene that MuJoCo's viewer would draw now. `data` is not touched."""
    scratch, scene = mujoco.MjData(model), mujoco.MjvScene(model, 500)
    scratch.qpos, scratch.mocap_pos, scratch.mocap_quat = data.qpos, data.mocap_pos, data.mocap_quat
    for stage in (mujoco.mj_kinematics, mujoco.mj_comPos, mujoco.mj_camlight, mujoco.mj_flex, mujoco.mj_tendon):
        stage(model, scratch)
    mujoco.mjv_updateScene(
        model, scratch, mujoco.MjvOption(), None, mujoco.MjvCamera(), mujoco.mjtCatBit.mjCAT_ALL, scene
    )
    return scene


def mujoco_shapes(model, data):
    """By name, the geoms and sites in MuJoCo's scene."""
    scene, shapes = mujoco_scene(model, data), {}
    for geom in scene.geoms[: scene.ngeom]:
        if geom.objtype in (int(Object.mjOBJ_GEOM), int(Object.mjOBJ_SITE)) and geom.rgba[3] > 0:
            kind = Geom(geom.type).name.removeprefix("mjGEOM_").lower().replace("sphere", "ellipsoid")
            texture = model.mat_texid[geom.matid, mujoco.mjtTextureRole.mjTEXROLE_RGB] if geom.matid >= 0 else -1
            shapes[mujoco.mj_id2name(model, geom.objtype, geom.objid)] = Shape(
                kind if kind in _PRIMITIVES.values() and texture < 0 else None,
                geom.pos.copy(),
                geom.mat.reshape(3, 3).copy(),
                _mujoco_corners(model, geom, kind),
                geom.rgba.copy(),
                model.tex(texture).data.reshape(-1, 3).mean(axis=0) if texture >= 0 else None,
            )
    return shapes


def _mujoco_corners(model, geom, kind):
    if kind == "mesh":
        mesh = geom.dataid // 2
        points = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        return np.array([points.min(axis=0), points.max(axis=0)])
    if kind == "hfield":
        x, y, height, depth = (field := model.hfield(geom.dataid)).size
        return np.array([[-x, -y, -depth], [x, y, height * field.data.max()]])
    halves = np.add(geom.size, [0, 0, {"capsule": geom.size[0], "plane": -geom.size[2]}.get(kind, 0)])
    return np.array([-halves, halves])


def usd_shapes(stage, code, below="/"):
    """By name, the shapes other than curves that a viewer draws. An alternate has the name of its original."""
    stage, shapes = as_stage(stage), {}
    for prim in map(stage.GetPrimAtPath, visible_shapes(stage, code)):
        if prim.IsA(UsdGeom.BasisCurves) or not prim.GetPath().HasPrefix(below):
            continue
        name = (prim.GetCustomDataByKey("simtake:alternateOf") or prim.GetName()).rpartition("/")[2]
        assert name not in shapes
        matrix = np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(code))
        scale = np.linalg.norm(matrix[:3, :3], axis=1)
        corners = np.array(UsdGeom.Boundable.ComputeExtentFromPlugins(UsdGeom.Boundable(prim), Usd.TimeCode(code)))
        assert_allclose(prim.GetAttribute("extent").Get(code), corners, atol=1e-6)
        rgba, image = usd_look(prim, code)
        kind = _PRIMITIVES.get(prim.GetTypeName())
        shapes[name] = Shape(kind, matrix[3, :3], matrix[:3, :3].T / scale, corners * scale, rgba, image)
    return shapes


def usd_look(prim, code):
    """The colour that a prim's material gives it, which its display colour must agree with, and its texture's mean."""
    surface = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()[0].ComputeSurfaceSource()[0]
    diffuse, image = surface.GetInput("diffuseColor"), None
    linear = np.array(diffuse.Get(code))
    if diffuse.HasConnectedSource():
        texture = UsdShade.Shader(diffuse.GetConnectedSource()[0].GetPrim())
        linear = np.array(texture.GetInput("scale").Get(code))[:3]
        with Image.open(texture.GetInput("file").Get(code).resolvedPath) as file:
            image = np.array(file).reshape(-1, 3).mean(axis=0)
    rgb = np.where(linear <= 0.0031308, 12.92 * linear, 1.055 * linear ** (1 / 2.4) - 0.055)
    rgba, shape = np.append(rgb, surface.GetInput("opacity").Get(code)), UsdGeom.Gprim(prim)
    displayed = [*shape.GetDisplayColorAttr().Get(code)[0], *(shape.GetDisplayOpacityAttr().Get(code) or [1])]
    assert_allclose(displayed, rgba, atol=1e-4)
    return rgba, image


def assert_same_shapes(actual, expected, when=""):
    assert actual.keys() == expected.keys(), when
    for name, wanted in expected.items():
        found = actual[name]
        assert (found.kind, found.image is None) == (wanted.kind, wanted.image is None), f"{name} {when}"
        for field in ("position", "axes", "corners", "rgba", "image")[: 4 if wanted.image is None else 5]:
            ours, theirs = getattr(found, field), getattr(wanted, field)
            slack = 3e-3 if field == "corners" and not wanted.kind else 1e-4  # Triangles lie inside a round shape.
            assert_allclose(ours, theirs, atol=slack, err_msg=f"{field} of {name} {when}")
