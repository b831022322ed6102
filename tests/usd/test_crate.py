"""The crate writer, held to OpenUSD's reader."""

from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_array_equal
from pxr import Gf, Sdf

from simtake import SimtakeError
from simtake.usd.crate import CrateLayer, SampleStream
from simtake.usd.crate.values import BLOCKED, value_type

NUMERIC = [
    "bool",
    "uchar",
    "int",
    "uint",
    "int64",
    "uint64",
    "half",
    "float",
    "double",
    "int2",
    "int3",
    "int4",
    "half2",
    "half3",
    "half4",
    "float2",
    "float3",
    "float4",
    "double2",
    "double3",
    "double4",
    "quath",
    "quatf",
    "quatd",
    "matrix2d",
    "matrix3d",
    "matrix4d",
    "point3f",
    "color3f",
    "normal3d",
    "texCoord2f",
    "frame4d",
]
names = st.from_regex(r"[a-c_][a-c0-9]{0,2}", fullmatch=True)
texts = st.text(st.characters(min_codepoint=32, exclude_categories=["Cs", "Cc"]), max_size=8)


def written(folder, fill, metadata=None):
    path = folder / "layer.usdc"
    with path.open("wb") as file:
        crate = CrateLayer(file)
        fill(crate)
        crate.finish(metadata or {})
    return Sdf.Layer.OpenAsAnonymous(str(path))


def plain(value):
    """What OpenUSD read, as lists, with the real part of a quaternion first."""
    if isinstance(value, Gf.Quatd | Gf.Quatf | Gf.Quath):
        return [value.real, *value.imaginary]
    if isinstance(value, Sdf.AssetPath):
        return value.path
    return value if isinstance(value, str | int | float) else [plain(value[index]) for index in range(count(value))]


def count(value):
    return (
        value.dimension[0] if "Matrix" in type(value).__name__ and "Array" not in type(value).__name__ else len(value)
    )


def samples_of(layer, path):
    return {code: plain(layer.QueryTimeSample(path, code)) for code in layer.ListTimeSamplesForPath(path)}


@pytest.mark.slow
@pytest.mark.parametrize("name", NUMERIC)
@given(data=st.data(), is_array=st.booleans())
def test_numbers_of_every_type_read_back_exactly(tmp_path_factory, name, data, is_array):
    kind = value_type(name + "[]" * is_array)
    codes = np.sort(data.draw(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=4, unique=True)))
    shape = (len(codes), *[data.draw(st.sampled_from([0, 1, 3, 17]))] * is_array, *kind.shape)
    values = data.draw(arrays(kind.dtype, shape, elements={"allow_nan": False} if kind.interpolates else None))

    def fill(crate):
        reps = crate.values.many(kind, values)
        samples = crate.values.samples(crate.values.times(codes), reps)
        crate.add_attribute("/a", "x", kind.name, default=int(reps[0]), samples=samples)

    layer = written(tmp_path_factory.mktemp("crate"), fill)
    assert samples_of(layer, "/a.x") == dict(zip(codes, values.tolist(), strict=True))
    spec = layer.GetAttributeAtPath("/a.x")
    assert (str(spec.typeName), plain(spec.default)) == (kind.name, values[0].tolist())


@given(st.sampled_from(["token", "string", "asset"]), texts, st.lists(texts, max_size=3))
def test_texts_read_back(tmp_path_factory, name, one, several):
    def fill(crate):
        crate.add_attribute("/a", "one", name, default=crate.values.one(value_type(name), one))
        crate.add_attribute("/a", "several", f"{name}[]", default=crate.values.one(value_type(f"{name}[]"), several))

    layer = written(tmp_path_factory.mktemp("crate"), fill)
    assert [plain(layer.GetAttributeAtPath(f"/a.{each}").default) for each in ("one", "several")] == [one, several]


@pytest.mark.slow
@given(st.lists(st.tuples(st.lists(names, min_size=1, max_size=4), names), max_size=25))
def test_any_hierarchy_equals_the_one_that_openusd_builds(tmp_path_factory, attributes):
    expected = Sdf.Layer.CreateAnonymous()
    numbered = {("/" + "/".join(parts), name): number for number, (parts, name) in enumerate(attributes)}
    for (path, name), number in numbered.items():
        Sdf.AttributeSpec(Sdf.CreatePrimInLayer(expected, path), name, Sdf.ValueTypeNames.Int).default = number

    def fill(crate):
        for (path, name), number in numbered.items():
            crate.add_attribute(path, name, "int", default=crate.values.one(value_type("int"), number))

    expected.endTimeCode = 1.5
    layer = written(tmp_path_factory.mktemp("crate"), fill, {"endTimeCode": 1.5})
    assert layer.ExportToString() == expected.ExportToString()


@given(st.integers(0, 2**32), st.lists(st.integers(1, 5), min_size=1, max_size=6))
def test_a_stream_gives_every_frame_of_what_changes_and_nothing_else(tmp_path_factory, seed, lengths):
    rng, frames = np.random.default_rng(seed), sum(lengths)
    values = rng.normal(size=(frames, 6, 3))
    for column, wakes in enumerate(rng.integers(1, frames + 2, 6)):
        values[:wakes, column] = values[0, column]

    def fill(crate):
        stream = SampleStream(crate.values, "double3")
        for block in np.split(values, np.cumsum(lengths)[:-1]):
            stream.append(block)
        times = crate.values.times(np.arange(frames))
        with mock.patch("simtake.core.lazy.BLOCK_BYTES", 2 ** (3 + seed % 8)):  # One column at a time, or several.
            for column, samples in enumerate(stream.samples(times)):
                crate.add_attribute(f"/b{column}", "x", "double3", default=stream.default(column), samples=samples)

    layer = written(tmp_path_factory.mktemp("crate"), fill)
    for column in range(6):
        moves = (values[:, column] != values[0, column]).any()
        assert list(samples_of(layer, f"/b{column}.x").values()) == (values[:, column].tolist() if moves else [])
        assert_array_equal(layer.GetAttributeAtPath(f"/b{column}.x").default, values[0, column])


def test_metadata_lists_and_blocks_are_read_and_openusd_can_add_to_the_file(tmp_path):
    def fill(crate):
        values = crate.values
        crate.set_prim_field("/a", "instanceable", values.flag(False))
        crate.set_prim_field("/a", "apiSchemas", values.prepended_tokens(["One", "Two:x"]))
        crate.add_attribute("/a", "order", "token[]", default=values.token_array(["p", "q"]), uniform=True)
        crate.add_attribute("/a", "gone", "float", default=BLOCKED)

    written(tmp_path, fill, {"upAxis": "Z", "timeCodesPerSecond": 59.94})
    editable = Sdf.Layer.FindOrOpen(str(tmp_path / "layer.usdc"))
    Sdf.CreatePrimInLayer(editable, "/b")
    assert editable.Save()
    layer = Sdf.Layer.OpenAsAnonymous(str(tmp_path / "layer.usdc"))
    prim = layer.GetPrimAtPath("/a")
    assert (layer.timeCodesPerSecond, layer.pseudoRoot.GetInfo("upAxis"), len(layer.rootPrims)) == (59.94, "Z", 2)
    assert prim.HasInstanceable() and not prim.instanceable
    assert list(prim.GetInfo("apiSchemas").prependedItems) == ["One", "Two:x"]
    assert (prim.attributes["order"].variability, prim.attributes["order"].default) == (
        Sdf.VariabilityUniform,
        ["p", "q"],
    )
    assert prim.attributes["gone"].default == Sdf.ValueBlock()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("float3", [1, 2]),
        ("float[]", 1.0),
        ("int", 1.5),
        ("uchar", 300),
        ("token", 3),
        ("float", "a"),
        ("token", "a\0"),
    ],
)
def test_a_value_of_another_type_is_refused(tmp_path, name, value):
    with pytest.raises(SimtakeError):
        written(tmp_path, lambda crate: crate.values.one(value_type(name), value))
