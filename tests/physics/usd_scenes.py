"""Small stages with physics, written as text, and running the models that are made from them."""

import mujoco
import numpy as np

from simtake.physics.loader import load_model
from simtake.physics.state import initial_data

from support import usda

RIGID, COLLIDES, MASS = "PhysicsRigidBodyAPI", "PhysicsCollisionAPI", "PhysicsMassAPI"
WEIGHTLESS = 'def PhysicsScene "scene" { float physics:gravityMagnitude = 0 }'


def prim(kind, name, *lines, apis=(), at=None, turn=None, scale=None, meta=""):
    """`lines` are attributes and children. `turn` is XYZ degrees."""
    ops = {name: value for name, value in (("translate", at), ("rotateXYZ", turn), ("scale", scale)) if value}
    lines = [*lines, *(f"double3 xformOp:{op} = {tuple(map(float, value))}" for op, value in ops.items())]
    if ops:
        lines.append(f"uniform token[] xformOpOrder = {[f'xformOp:{op}' for op in ops]}")
    applied = f"prepend apiSchemas = {list(apis)}" if apis else ""
    return f'def {kind} "{name}" (\n{applied}\n{meta}\n) {{' + "\n".join(lines) + "}"


def ball(name, *lines, radius=0.05, apis=(), **place):
    return prim("Sphere", name, f"double radius = {radius}", *lines, apis=(RIGID, COLLIDES, MASS, *apis), **place)


def box(name, *lines, size=0.2, apis=(), **place):
    return prim("Cube", name, f"double size = {size}", *lines, apis=(RIGID, COLLIDES, MASS, *apis), **place)


def ground(*lines, apis=(), **place):
    return prim("Plane", "ground", *lines, apis=(COLLIDES, *apis), **place)


def mesh(name, points, faces, *lines, apis=(COLLIDES,), **place):
    return prim(
        "Mesh",
        name,
        f"point3f[] points = {[tuple(point) for point in np.asarray(points, float).tolist()]}",
        f"int[] faceVertexCounts = {[len(face) for face in faces]}",
        f"int[] faceVertexIndices = {[int(index) for face in faces for index in face]}",
        *lines,
        apis=apis,
        **place,
    )


def joint(kind, name, first, second, *lines, pos0=(0, 0, 0), pos1=(0, 0, 0), axis=None, apis=()):
    bodies = [f"rel physics:body{side} = </World/{body}>" for side, body in enumerate((first, second)) if body]
    places = [f"point3f physics:localPos{side} = {tuple(map(float, pos))}" for side, pos in enumerate((pos0, pos1))]
    along = [f'uniform token physics:axis = "{axis}"'] if axis else []
    return prim(f"Physics{kind}Joint", name, *bodies, *places, *along, *lines, apis=apis)


def floats(namespace, **values):
    return "\n".join(f"float {namespace}:{name} = {value}" for name, value in values.items())


def write(folder, *prims, name="scene.usda", apis=(), **metadata):
    return usda(folder / name, prim("Xform", "World", *prims, apis=apis), **metadata)


def load(folder, *prims, **settings):
    model = load_model(write(folder, *prims, **settings))
    return model, initial_data(model)


def run(model, data, seconds, watch=lambda: 0):
    """What `watch` returns after each step."""
    seen = []
    for _ in range(round(seconds / model.opt.timestep)):
        mujoco.mj_step(model, data)
        mujoco.mj_kinematics(model, data)
        seen.append(np.array(watch()))
    assert not any(warning.number for warning in data.warning)
    return np.array(seen)


def touching(model, data):
    """The names of each two geoms that are in contact."""
    return {" ".join(sorted(model.geom(geom).name for geom in contact.geom)) for contact in data.contact}
