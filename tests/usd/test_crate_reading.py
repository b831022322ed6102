"""Samples taken straight from a crate, against OpenUSD's own reading of files that it wrote."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pxr import Gf, Sdf, Usd, UsdGeom

import simtake
from simtake.usd.crate import CrateSamples
from simtake.usd.crate.values import value_type
from simtake.usd.reader.take import read_take

from support import assert_poses, random_motion, usd_poses

FRAMES = 150
PRIMS = {"/d": 0, "/a": 200, "/a/b/é": 400, "/a/c": 600}
"""The first code of each. OpenUSD stores values in order of time, so those of one prim then lie near each other."""
MAKERS = {
    "double3": lambda row: Gf.Vec3d(*row[:3]),
    "float3": lambda row: Gf.Vec3f(*row[:3]),
    "half3": lambda row: Gf.Vec3h(*row[:3]),
    "quatd": lambda row: Gf.Quatd(*row[:4]),
    "quatf": lambda row: Gf.Quatf(*row[:4]),
    "matrix4d": lambda row: Gf.Matrix4d(*row),
}


def numbers(value):
    return [value.real, *value.imaginary] if isinstance(value, Gf.Quatd | Gf.Quatf) else np.array(value)


@pytest.fixture
def layer(tmp_path):
    layer, rng = Sdf.Layer.CreateNew(str(tmp_path / "layer.usdc")), np.random.default_rng(0)
    for prim, first in PRIMS.items():
        for name, make in MAKERS.items():
            spec = Sdf.AttributeSpec(Sdf.CreatePrimInLayer(layer, prim), f"x:{name}", Sdf.ValueTypeNames.Find(name))
            rows = rng.normal(size=(FRAMES, 16))
            rows[20:30], rows[90] = rows[20], rows[3]  # OpenUSD stores equal values once.
            for code, row in enumerate(rows.tolist(), first):
                layer.SetTimeSample(spec.path, code, make(row))
    layer.Save()
    return layer


@pytest.mark.parametrize("rows", [slice(0, FRAMES), slice(25, 140)])
def test_values_are_those_that_openusd_reads(layer, rows):
    samples = CrateSamples(layer.realPath)
    for path in (f"{prim}.x:{name}" for prim in PRIMS for name in MAKERS):
        found = samples.read(path, value_type(path.partition(":")[2]), rows, FRAMES)
        assert_array_equal(
            found, [numbers(layer.QueryTimeSample(path, code)) for code in layer.ListTimeSamplesForPath(path)[rows]]
        )


@pytest.mark.parametrize("value", [Sdf.ValueBlock(), Gf.Vec3d(1, 0, 0)], ids=["a block", "held in its rep"])
def test_what_is_not_plain_is_left_to_openusd(layer, value):
    layer.SetTimeSample("/d.x:double3", 70, value)
    layer.Save()
    assert CrateSamples(layer.realPath).read("/d.x:double3", value_type("double3"), slice(0, FRAMES), FRAMES) is None


def test_a_damaged_file_gives_values_or_none(layer, tmp_path):
    whole, rng, results = np.fromfile(layer.realPath, "u1"), np.random.default_rng(1), []
    for _ in range(200):
        damaged = whole.copy()
        damaged[rng.integers(-900, 24)] = rng.integers(256)
        damaged.tofile(file := tmp_path / "damaged.usdc")
        results.append(CrateSamples(str(file)).read("/d.x:quatd", value_type("quatd"), slice(0, FRAMES), FRAMES))
    assert {None if each is None else each.shape for each in results} == {None, (FRAMES, 4)}


def exported(file, change=0.0):
    positions, wxyzs = random_motion(np.random.default_rng(0), FRAMES, 1)
    positions[70] += change
    take = simtake.Take.from_arrays(["/World/a"], np.arange(FRAMES) / 60, positions, wxyzs)
    simtake.export(take, file, overwrite=True)
    return take


def test_an_open_take_keeps_its_poses_when_its_file_is_replaced(tmp_path):
    first = exported(tmp_path / "take.usdc")
    with simtake.open(tmp_path / "take.usdc") as (take,):
        exported(tmp_path / "take.usdc", change=1.0)
        assert_poses((take.positions, take.wxyzs), (first.positions, first.wxyzs), 1e-9)


def test_unsaved_edits_count(tmp_path):
    take = exported(tmp_path / "take.usdc")
    stage = Usd.Stage.Open(str(tmp_path / "take.usdc"))
    UsdGeom.Xformable.Get(stage, "/World/a").GetOrderedXformOps()[0].Set((5, 6, 7), 70)
    edited = read_take(stage)
    assert_poses((edited.positions, edited.wxyzs), usd_poses(stage, take.paths, take.times), 1e-9)
