"""Op stacks and hierarchies, against OpenUSD's own evaluation."""

import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pxr import Gf, Sdf, Usd, UsdGeom

from simtake.usd.reader.take import read_take

from support import assert_poses, random_wxyzs, usd_poses

Op = UsdGeom.XformOp
KINDS = [
    *(action + axis for action in ("Translate", "Scale") for axis in ("", "X", "Y", "Z")),
    *(f"Rotate{axes}" for axes in ("X", "Y", "Z", "XYZ", "XZY", "YXZ", "YZX", "ZXY", "ZYX")),
    *["Orient", "Transform"] * 2,
]
PRECISIONS = {"d": Op.PrecisionDouble, "f": Op.PrecisionFloat, "h": Op.PrecisionHalf}
CODES = [-1, 0, 0.5, 1, 2, 3.25, 6]

ops = st.tuples(
    st.sampled_from(KINDS),
    st.sampled_from("dfh"),
    st.lists(st.sampled_from(CODES), max_size=4, unique=True),
    st.sampled_from(["plain", "plain", "inverse", "pivot"]),
)
prims = st.tuples(st.integers(0, 5), st.sampled_from(["Xform"] * 4 + ["Scope", "Reset"]), st.lists(ops, max_size=4))


def random_value(rng, kind, precision, signs):
    """`signs` stays the same for all of an op's samples, so that no scale passes through zero."""
    if kind == "Transform":
        linear = np.diag(signs) + rng.uniform(-0.3, 0.3, (3, 3))
        return Gf.Matrix4d(np.block([[linear, np.zeros((3, 1))], [rng.normal(size=3), 1]]))
    if kind == "Orient":
        return getattr(Gf, f"Quat{precision}")(*random_wxyzs(rng).tolist())
    numbers = rng.uniform(-400, 400, 3) if kind.startswith("Rotate") else rng.normal(size=3)
    if kind.startswith("Scale"):
        numbers = signs * rng.uniform(0.5, 2, rng.choice([1, 3]))
    one_axis = len(kind) - len(kind.rstrip("XYZ")) == 1
    return float(numbers[0]) if one_axis else getattr(Gf, f"Vec3{precision}")(*numbers.tolist())


def add_ops(xformable, stack, rng):
    pivots = []
    for number, (kind, precision, codes, use) in enumerate(stack):
        precision = "d" if kind == "Transform" else precision
        arguments = getattr(Op, f"Type{kind}"), PRECISIONS[precision], f"op{number}" if number else ""
        op, signs = xformable.AddXformOp(*arguments, use == "inverse"), rng.choice([1, 1, 1, -1], 3)
        for code in codes or [Usd.TimeCode.Default()]:
            op.GetAttr().Set(random_value(rng, kind, precision, signs), code)
        if use == "pivot":
            pivots.append(arguments)
    for arguments in pivots:
        xformable.AddXformOp(*arguments, True)


def assert_matches(stage, tolerance=1e-6):
    take = read_take(stage)
    if take.paths:
        expected = usd_poses(stage, take.paths, take.start_time + take.times)
        assert_poses((take.positions, take.wxyzs), expected, tolerance)
        assert_poses((take.positions[-2:], take.wxyzs[-2:]), [each[-2:] for each in expected], tolerance)
    return take


@pytest.mark.slow
@settings(max_examples=150)
@given(st.lists(prims, min_size=1, max_size=6), st.sampled_from("YZ"), st.sampled_from([0.01, 1]), st.integers(0, 999))
def test_random_hierarchies_match_openusd(tree, up, unit, seed):
    stage, rng = Usd.Stage.CreateInMemory(), np.random.default_rng(seed)
    UsdGeom.SetStageUpAxis(stage, up)
    UsdGeom.SetStageMetersPerUnit(stage, unit)
    stage.SetTimeCodesPerSecond(32)  # A power of two, so that seconds give back the very same codes.
    paths, animated = [""], set()
    for number, (parent, role, stack) in enumerate(tree):
        paths.append(f"{paths[-1 - parent % len(paths)]}/p{number}")
        xformable = UsdGeom.Xformable(stage.DefinePrim(paths[-1], "Scope" if role == "Scope" else "Xform"))
        if role != "Scope":
            add_ops(xformable, stack, rng)
            xformable.SetResetXformStack(role == "Reset")
            animated.update([paths[-1]] * any(codes for _, _, codes, _ in stack))
    take = assert_matches(stage)
    assert list(take.paths) == [str(prim.GetPath()) for prim in stage.Traverse() if str(prim.GetPath()) in animated]


@pytest.mark.parametrize("kind", sorted(set(KINDS)))
@pytest.mark.parametrize("precision", "dfh")
@pytest.mark.parametrize("use", ["plain", "inverse"])
def test_each_op_matches_openusd(kind, precision, use):
    stage = Usd.Stage.CreateInMemory()
    stage.SetTimeCodesPerSecond(32)
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    stack = [(kind, precision, [0, 1, 4], use), ("Translate", "d", [], "plain")]
    add_ops(UsdGeom.Xform.Define(stage, "/a"), stack, np.random.default_rng(1))
    assert assert_matches(stage).paths == ("/a",)


def test_many_like_prims_under_different_parents_keep_their_own_poses():
    stage, rng = Usd.Stage.CreateInMemory(), np.random.default_rng(2)
    for env in range(140):
        add_ops(UsdGeom.Xform.Define(stage, f"/env{env}"), [("Translate", "d", [], "plain")], rng)
        for name in ("a", "a/b", "c"):
            stack = [("Translate", "d", [0, 1, 2], "plain"), ("Orient", "d", [0, 2], "plain")]
            add_ops(UsdGeom.Xform.Define(stage, f"/env{env}/{name}"), stack, rng)
    assert len(assert_matches(stage, 1e-7).paths) == 420


def test_odd_samples_count_as_they_do_in_openusd():
    layer = Sdf.Layer.CreateAnonymous(".usda")
    layer.ImportFromString("""#usda 1.0
        def Xform "a" {
            double3 xformOp:translate.timeSamples = {0: (1, 2, 3), 1: None, 2: (4, 5, 6)}
            quatd xformOp:orient.timeSamples = {0: (0.5, 1, 0, 0), 1: (0, 0, 0, 0), 2: None}
            float xformOp:rotateX
            uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:orient", "xformOp:rotateX", "xformOp:scale"]
        }""")
    assert_matches(Usd.Stage.Open(layer))


def test_a_block_of_frames_takes_memory_for_the_block_only():
    stage = Usd.Stage.CreateInMemory()
    op = UsdGeom.Xform.Define(stage, "/a").AddTranslateOp()
    with Sdf.ChangeBlock():
        for code in range(20_000):
            stage.GetRootLayer().SetTimeSample(op.GetAttr().GetPath(), code, Gf.Vec3d(code, 0, 0))
    take = read_take(stage)
    tracemalloc.start()
    block = take.positions[10_000:10_050]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(block[:, 0, 0], np.arange(10_000, 10_050) / 100)
    assert peak < 100_000
