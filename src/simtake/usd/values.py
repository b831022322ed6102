"""Attribute values between USD and NumPy. Quaternions are `wxyz` on the NumPy side."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from pxr import Gf, Sdf, Vt

from simtake.core.errors import InputError
from simtake.geometry.transforms import WXYZ_TO_XYZW, XYZW_TO_WXYZ
from simtake.usd import compat

_QUATERNIONS = {Gf.Quatd: np.float64, Gf.Quatf: np.float32, Gf.Quath: np.float16}
_QUATERNION_ARRAYS = (Vt.QuatdArray, Vt.QuatfArray, Vt.QuathArray)
_SCALARS = {
    "bool": "?",
    "uchar": "u1",
    "int": "i4",
    "uint": "u4",
    "int64": "i8",
    "uint64": "u8",
    "half": "f2",
    "float": "f4",
    "double": "f8",
}
_TEXTS = {"string": str, "token": str, "asset": Sdf.AssetPath, "pathExpression": Sdf.PathExpression}
_TIMES = ("timecode", "duration")
_GF_TYPE = re.compile(r"(Vec|Quat|Matrix)(\d?)([dfhi])")
_GF_DTYPES = {"d": "f8", "f": "f4", "h": "f2", "i": "i4"}


class ArrayLayout(NamedTuple):
    """The NumPy dtype and shape of one number, vector, quaternion or matrix of a USD type."""

    dtype: np.dtype
    shape: tuple[int, ...]


def layout_of(type_name: Sdf.ValueTypeName) -> ArrayLayout | None:
    """The layout of a type's value, or of each item if it is an array type. None for text and opaque types."""
    return _layout(str(type_name.scalarType))


def is_interpolated(type_name: Sdf.ValueTypeName) -> bool:
    """Whether USD blends between samples of a type."""
    layout = layout_of(type_name)
    return layout is not None and layout.dtype.kind == "f"


def to_numpy(value: Any, type_name: Sdf.ValueTypeName | None = None) -> Any:
    """A USD value as a NumPy scalar or array, a string or a list of strings. A value block gives None.

    Arrays and vectors keep their precision. A scalar's precision is known only from `type_name`.
    """
    kind = type(value)
    if value is None or kind in compat.BLOCK_TYPES or kind is Sdf.OpaqueValue:
        return None
    if kind is str:
        return value
    if kind is Sdf.AssetPath:
        return value.path
    if kind is Sdf.PathExpression:
        return value.GetText()
    if kind in _QUATERNIONS:
        return np.array([value.real, *value.imaginary], _QUATERNIONS[kind])
    if kind in _QUATERNION_ARRAYS:
        return np.asarray(value).reshape(-1, 4)[:, XYZW_TO_WXYZ]
    if kind in (Vt.StringArray, Vt.TokenArray, Sdf.AssetPathArray, Sdf.PathExpressionArray):
        return [to_numpy(item) for item in value]
    if kind.__name__.lower() in _TIMES:
        return np.float64(value.GetValue())
    if kind.__name__.lower().removesuffix("array") in _TIMES:
        return np.array([item.GetValue() for item in value], np.float64)
    layout = layout_of(type_name) if type_name else None
    return np.array(value, layout.dtype if layout else None)[()]


def matrices_to_numpy(matrices: Sequence[Gf.Matrix4d]) -> np.ndarray:
    """OpenUSD's matrices as one (N, 4, 4) array."""
    return np.array(Vt.Matrix4dArray(matrices)).reshape(-1, 4, 4)


def to_usd(value: Any, type_name: Sdf.ValueTypeName) -> Any:
    """The inverse of `to_numpy`: a value that an attribute of the given type takes."""
    if value is None:
        return Sdf.ValueBlock()
    name, layout = str(type_name.scalarType), layout_of(type_name)
    if layout is None:
        return _texts_to_usd(value, type_name)
    array = _checked_numbers(value, type_name, layout)
    item_class = type(type_name.scalarType.defaultValue)
    if not type_name.isArray:
        return item_class(*array.ravel().tolist())
    array_class = type(type_name.defaultValue)
    if name in _TIMES:
        return array_class([item_class(item) for item in array.tolist()])
    if not len(array):
        return array_class()
    return array_class.FromNumpy(np.ascontiguousarray(array[:, WXYZ_TO_XYZW] if item_class in _QUATERNIONS else array))


def usd_type_of(value: Any) -> Sdf.ValueTypeName:
    """The likeliest type for a value, with its precision.

    Two to four numbers are a vector, and rows of two to four an array of vectors, except that 4 x 4 is a matrix.
    """
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"USD has no type for {_describe(value)}, whose rows differ in length.") from None
    name = None
    if array.dtype.kind == "U" and array.ndim <= 1:
        name = "string[]" if array.ndim else "string"
    elif array.dtype.kind in "biuf":
        fitting = (each for each, code in _SCALARS.items() if np.dtype(code) == array.dtype)
        scalar = next(fitting, "double" if array.dtype.kind == "f" else "int")
        item = "int" if array.dtype.kind in "iu" else scalar
        match array.shape:
            case ():
                name = scalar
            case (2 | 3 | 4 as size,) if item != "bool":
                name = f"{item}{size}"
            case (_,):
                name = f"{scalar}[]"
            case (4, 4) if array.dtype.kind == "f":
                name = "matrix4d"
            case (_, 2 | 3 | 4 as size) if item != "bool":
                name = f"{item}{size}[]"
            case (_, 2 | 3 | 4 as size, columns) if columns == size:
                name = f"matrix{size}d[]"
    if name is None:
        raise InputError(f"USD has no type for {_describe(value)}. It takes texts, numbers, vectors and matrices.")
    return Sdf.ValueTypeNames.Find(name)


@cache
def _layout(name: str) -> ArrayLayout | None:
    if name in _SCALARS or name in _TIMES:
        return ArrayLayout(np.dtype(_SCALARS.get(name, "f8")), ())
    found = _GF_TYPE.fullmatch(type(Sdf.ValueTypeNames.Find(name).defaultValue).__name__)
    if not found:
        return None
    size = int(found[2] or 4)
    return ArrayLayout(np.dtype(_GF_DTYPES[found[3]]), (size, size) if found[1] == "Matrix" else (size,))


def _texts_to_usd(value: Any, type_name: Sdf.ValueTypeName) -> Any:
    make = _TEXTS.get(str(type_name.scalarType))
    if make is None:
        raise InputError(f"An attribute of type {type_name} holds no value, so it cannot take {_describe(value)}.")
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not type_name.isArray and isinstance(value, str):
        return make(str(value))
    listed = isinstance(value, Sequence) and not isinstance(value, str)
    if type_name.isArray and listed and all(isinstance(item, str) for item in value):
        return type(type_name.defaultValue)([make(str(item)) for item in value])
    raise _mismatch(value, type_name, "a list of texts" if type_name.isArray else "a text")


def _checked_numbers(value: Any, type_name: Sdf.ValueTypeName, layout: ArrayLayout) -> np.ndarray:
    """The value in the type's dtype. Refuses a wrong shape, and a cast that loses more than rounding."""
    sizes = ("N", *layout.shape) if type_name.isArray else layout.shape
    wanted = f"numbers of shape {sizes}".replace("'", "") if sizes else "one number"
    try:
        array = np.asarray(value)
    except ValueError:
        raise _mismatch(value, type_name, wanted) from None
    if type_name.isArray and array.shape == (0,):
        return np.empty((0, *layout.shape), layout.dtype)
    item_shape = array.shape[1:] if type_name.isArray else array.shape
    if array.dtype.kind not in "biuf" or array.ndim != len(sizes) or item_shape != layout.shape:
        raise _mismatch(value, type_name, wanted)
    if array.dtype == layout.dtype:
        return array
    with np.errstate(all="ignore"):
        cast = array.astype(layout.dtype)
    kept = np.isfinite(cast) == np.isfinite(array) if layout.dtype.kind == "f" else cast == array
    if not kept.all():
        raise InputError(f"An attribute of type {type_name} cannot hold the number {array[~kept].flat[0]}.")
    return cast


def _mismatch(value: Any, type_name: Sdf.ValueTypeName, wanted: str) -> InputError:
    return InputError(f"An attribute of type {type_name} takes {wanted}, not {_describe(value)}.")


def _describe(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of {value.dtype} with shape {value.shape}"
    text = repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
