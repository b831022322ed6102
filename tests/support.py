"""Answers that simtake did not compute: OpenUSD's own evaluation and validators, and SciPy's rotations."""

import os
from pathlib import Path
from urllib.parse import urljoin
from urllib.request import Request, urlopen

import numpy as np
import pytest
from pxr import Gf, Usd, UsdGeom, UsdValidation
from scipy.spatial.transform import Rotation

SHARED_DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def need(available, reason):
    """Skip a test whose requirement is absent, except in CI, where that is a failure."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def served(studio, path):
    """The bytes that a running studio serves at a path."""
    with urlopen(Request(urljoin(studio.url, path), headers={"X-Simtake-Token": studio.token})) as answer:
        return answer.read()


def as_stage(stage):
    return stage if isinstance(stage, Usd.Stage) else Usd.Stage.Open(str(stage))


def usd_matrices(stage, paths, seconds):
    """OpenUSD's (T, B, 4, 4) world matrices, in metres with Z up."""
    stage = as_stage(stage)
    to_world = Gf.Matrix4d().SetScale(UsdGeom.GetStageMetersPerUnit(stage))
    if UsdGeom.GetStageUpAxis(stage) == "Y":
        to_world *= Gf.Matrix4d().SetRotate(Gf.Rotation((1, 0, 0), 90))
    prims = [stage.GetPrimAtPath(path) for path in paths]
    caches = (UsdGeom.XformCache(time * stage.GetTimeCodesPerSecond()) for time in seconds)
    return np.array([[cache.GetLocalToWorldTransform(prim) * to_world for prim in prims] for cache in caches])


def usd_poses(stage, paths, seconds):
    """OpenUSD's world positions (T, B, 3) and wxyz orientations (T, B, 4), in metres with Z up."""
    matrices = usd_matrices(stage, paths, seconds)
    turns = [Gf.Matrix4d(matrix).RemoveScaleShear().ExtractRotationQuat() for matrix in matrices.reshape(-1, 4, 4)]
    wxyzs = np.array([[turn.real, *turn.imaginary] for turn in turns])
    return matrices[..., 3, :3], wxyzs.reshape(*matrices.shape[:2], 4)


def angles(a, b):
    """Radians between wxyz quaternions."""
    a, b = np.broadcast_arrays(np.asarray(a, float), np.asarray(b, float))
    first, second = (Rotation.from_quat(each.reshape(-1, 4)[:, [1, 2, 3, 0]]) for each in (a, b))
    return (first.inv() * second).magnitude().reshape(a.shape[:-1])


def assert_poses(actual, expected, tolerance=1e-6):
    """Compare two (positions, wxyzs) pairs, in metres and radians."""
    np.testing.assert_allclose(np.asarray(actual[0]), np.asarray(expected[0]), atol=tolerance, rtol=0)
    assert angles(actual[1], expected[1]).max() <= tolerance


def random_wxyzs(rng, *shape):
    turns = rng.normal(size=(*shape, 4))
    return turns / np.linalg.norm(turns, axis=-1, keepdims=True)


def complaints(stage):
    """What all of OpenUSD's validators have to say about a stage."""
    if Usd.GetVersion() < (0, 26, 0):  # For `make check-oldest`: those wheels list validators that they cannot load.
        return []
    context = UsdValidation.ValidationContext(UsdValidation.ValidationRegistry().GetOrLoadAllValidators())
    return [error.GetErrorAsString() for error in context.Validate(as_stage(stage))]


def random_motion(rng, frames, bodies):
    """Positions and wxyz orientations that have nothing in common from one frame to the next."""
    return rng.uniform(-2, 2, (frames, bodies, 3)), random_wxyzs(rng, frames, bodies)


def usda(path, body, *, units="metersPerUnit = 1", up="Z", more=""):
    """Write a text stage whose default prim is /World. Braces need not have lines of their own."""
    body = body.replace("{", "{\n").replace("}", "\n}\n")
    path.write_text(f'#usda 1.0\n(\ndefaultPrim = "World"\n{units}\nupAxis = "{up}"\n{more}\n)\n{body}\n', "utf-8")
    return path


def visible_shapes(stage, code=0):
    """The paths of the shapes that a viewer draws."""
    stage = as_stage(stage)
    shapes = [UsdGeom.Gprim(prim) for prim in stage.Traverse(Usd.TraverseInstanceProxies()) if prim.IsA(UsdGeom.Gprim)]
    return [
        str(shape.GetPath())
        for shape in shapes
        if shape.ComputeVisibility(code) != "invisible" and shape.ComputePurpose() in ("default", "render")
    ]


def contents(folder):
    """Every file below a folder, to show that nothing changed."""
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
