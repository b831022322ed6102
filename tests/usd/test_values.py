import numpy as np
import pytest
from pxr import Gf, Sdf, Usd, Vt

from simtake.core.errors import InputError
from simtake.usd.values import layout_of, to_numpy, to_usd, usd_type_of

Types = Sdf.ValueTypeNames
ALL_TYPES = [each for name in dir(Types) if isinstance(each := getattr(Types, name), Sdf.ValueTypeName)]


@pytest.mark.parametrize("type_name", [each for each in ALL_TYPES if str(each) not in ("opaque", "group")], ids=str)
@pytest.mark.parametrize("length", [0, 3])
def test_every_type_survives_an_attribute(type_name, length):
    layout = layout_of(type_name)
    if layout:
        shape = (length,) * type_name.isArray + layout.shape
        value = np.random.default_rng(0).uniform(1, 100, shape).astype(layout.dtype)
    else:
        value = ["/a/b"] * length if type_name.isArray else "/a/b"
    stage = Usd.Stage.CreateInMemory()
    attribute = stage.DefinePrim("/a").CreateAttribute("x", type_name)
    assert attribute.Set(to_usd(value, type_name))
    back = to_numpy(attribute.Get(), type_name)
    if layout:
        np.testing.assert_array_equal(back, value, strict=True)
    else:
        assert back == value


def test_quaternions_are_wxyz_alone_and_in_arrays():
    turn = Gf.Quatf(1, Gf.Vec3f(2, 3, 4))
    assert to_numpy(turn).tolist() == [1, 2, 3, 4]
    assert to_numpy(Vt.QuatfArray([turn])).tolist() == [[1, 2, 3, 4]]
    assert to_usd([1, 2, 3, 4], Types.Quatf) == turn
    assert to_usd([[1, 2, 3, 4]], Types.QuatfArray)[0] == turn


def test_matrices_keep_their_translation_in_the_last_row():
    matrix = Gf.Matrix4d().SetTranslate((1, 2, 3))
    assert to_numpy(matrix)[3].tolist() == [1, 2, 3, 1]
    assert to_usd(to_numpy(matrix), Types.Matrix4d) == matrix


def test_a_block_is_none():
    assert to_numpy(Sdf.ValueBlock()) is None
    assert to_usd(None, Types.Float) == Sdf.ValueBlock()


@pytest.mark.parametrize(
    ("value", "type_name", "message"),
    [
        ([1, 2], Types.Float3, r"float3 takes numbers of shape \(3,\)"),
        (np.zeros((5, 2)), Types.Point3fArray, r"shape \(N, 3\), not an array of float64 with shape \(5, 2\)"),
        ([[1], [1, 2]], Types.FloatArray, "takes numbers"),
        ("red", Types.Float, "takes one number, not 'red'"),
        (1.0, Types.Token, "takes a text"),
        ("one", Types.TokenArray, "takes a list of texts"),
        (1.5, Types.Int, "cannot hold the number 1.5"),
        (-1, Types.UInt, "cannot hold the number -1"),
        (1e6, Types.Half, "cannot hold"),
        (1, Types.Opaque, "holds no value"),
    ],
)
def test_a_mismatch_is_explained(value, type_name, message):
    with pytest.raises(InputError, match=message):
        to_usd(value, type_name)


@pytest.mark.parametrize(
    ("value", "name"),
    [
        (True, "bool"),
        (1.5, "double"),
        (np.float32(1), "float"),
        (np.int16(1), "int"),
        ("a", "string"),
        (["a"], "string[]"),
        (np.zeros(3, "f4"), "float3"),
        ([1, 2], "int2"),
        (np.zeros(7), "double[]"),
        (np.zeros((9, 3), "f4"), "float3[]"),
        (np.eye(4), "matrix4d"),
        (np.zeros((2, 4, 4)), "matrix4d[]"),
    ],
)
def test_a_type_is_guessed_that_takes_the_value(value, name):
    assert str(usd_type_of(value)) == name
    np.testing.assert_array_equal(to_numpy(to_usd(value, usd_type_of(value))), value)


@pytest.mark.parametrize("value", [np.zeros((8, 8, 3)), {"a": 1}, None, [[1], [1, 2]]])
def test_a_value_without_a_type_is_refused(value):
    with pytest.raises(InputError, match="USD has no type"):
        usd_type_of(value)
