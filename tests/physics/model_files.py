"""Small model and mesh files for the tests of loading, and what a compiled model made of them."""

import os
import struct

import mujoco
import numpy as np

# A tetrahedron with three different edges, so that any turn, mirror or scale of it shows. Its faces point outwards.
CORNERS = np.array([[0, 0, 0], [0.1, 0, 0], [0, 0.2, 0], [0, 0, 0.3]])
FACES = np.array([[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]])

INERTIAL = '<inertial><mass value="1"/><inertia ixx="0.01" iyy="0.01" izz="0.01" ixy="0" ixz="0" iyz="0"/></inertial>'


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def moved_copy(files, folder):
    """Copy files as they lie below their common ancestor, and return the first."""
    top = os.path.commonpath([file.parent for file in files])
    for file in files:
        write(folder / file.relative_to(top), file.read_bytes())
    return folder / files[0].relative_to(top)


def robot(path, *elements):
    """A URDF file with the <robot> on line 1 and each element on a line of its own."""
    return write(path, "\n".join(['<robot name="test">', *elements, "</robot>"]))


def link(name, *contents):
    return f'<link name="{name}">{"".join(contents)}</link>'


def joint(name, kind, parent, child, *contents):
    ends = f'<parent link="{parent}"/><child link="{child}"/>'
    return f'<joint name="{name}" type="{kind}">{ends}{"".join(contents)}</joint>'


def shape(role, geometry, *contents):
    return f"<{role}><geometry>{geometry}</geometry>{''.join(contents)}</{role}>"


def mesh(filename, role="visual", scale="1 1 1", material=""):
    return shape(role, f'<mesh filename="{filename}" scale="{scale}"/>', material)


def binary_stl(corners=CORNERS, faces=FACES, header=b""):
    triangles = [struct.pack("<12fH", 0, 0, 0, *corners[face].ravel(), 0) for face in faces]
    return header.ljust(80) + struct.pack("<I", len(faces)) + b"".join(triangles)


def ascii_stl():
    loops = ["".join(f"vertex {x} {y} {z}\n" for x, y, z in CORNERS[face]) for face in FACES]
    facets = "".join(f"facet normal 0 0 0\nouter loop\n{loop}endloop\nendfacet\n" for loop in loops)
    return f"solid part\n{facets}endsolid part\n"


def obj():
    return "".join(f"v {x} {y} {z}\n" for x, y, z in CORNERS) + "".join(f"f {a} {b} {c}\n" for a, b, c in FACES + 1)


def posed(model, **positions):
    """The model's data with the named joints at these positions."""
    data = mujoco.MjData(model)
    for name, position in positions.items():
        data.joint(name).qpos = position
    mujoco.mj_forward(model, data)
    return data


def triangles(model, geom=0):
    """The (F, 3, 3) world corners of a mesh geom."""
    data, index = posed(model), model.geom_dataid[geom]
    vertices = model.mesh_vert[model.mesh_vertadr[index] :][: model.mesh_vertnum[index]]
    faces = model.mesh_face[model.mesh_faceadr[index] :][: model.mesh_facenum[index]]
    return (vertices @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom])[faces]


def assert_corners(model, expected, geoms=(0,)):
    """Together the geoms have these corners, and enclose a positive volume."""
    found = np.concatenate([triangles(model, geom) for geom in geoms])
    distances = np.linalg.norm(found.reshape(-1, 1, 3) - np.asarray(expected), axis=-1)
    assert max(distances.min(axis=0).max(), distances.min(axis=1).max()) < 1e-6
    assert np.linalg.det(found).sum() > 0


def colour(model, geom=0):
    return model.mat_rgba[model.geom_matid[geom]]


def names(model, kind):
    count = {"joint": model.njnt, "actuator": len(model.actuator_trnid), "camera": model.ncam, "equality": model.neq}
    return [getattr(model, kind)(index).name for index in range(count.get(kind, getattr(model, f"n{kind}", 0)))]
