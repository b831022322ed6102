"""A prim's transform ops: naming new ops, ordering them, and separating scale and shear."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from pxr import Sdf, Usd, UsdGeom

ORDER = "xformOpOrder"
_EPSILON = 1e-9


def op_name(prim: Usd.Prim, op: str, type_name: str | Sdf.ValueTypeName) -> str:
    """A name for a new op that no existing op of another value type has, since an op cannot change its type."""
    name = f"xformOp:{op}"
    while prim.HasAttribute(name) and prim.GetAttribute(name).GetTypeName() != type_name:
        name += ":simtake"
    return name


def set_order(prim: Sdf.PrimSpec, names: Sequence[str]) -> None:
    """Author a prim's `xformOpOrder`."""
    order = prim.attributes.get(ORDER)
    order = order or Sdf.AttributeSpec(prim, ORDER, Sdf.ValueTypeNames.TokenArray, Sdf.VariabilityUniform)
    order.default = names


def completed_orders(sampled: Collection[tuple[Usd.Prim, str]]) -> dict[Usd.Prim, list[str]]:
    """A new `xformOpOrder` for each prim whose order lacks a sampled op, which USD would otherwise ignore."""
    orders: dict[Usd.Prim, list[str]] = {}
    for prim, name in sampled:
        if name.startswith("xformOp:") and (prim, ORDER) not in sampled:
            order = orders.get(prim) or list(prim.GetAttribute(ORDER).Get() or [])
            if name not in order:
                later = (place for place, op in enumerate(order) if _rank(op) > _rank(name))
                order.insert(next(later, len(order)), name)
                orders[prim] = order
    return orders


def _rank(op: str) -> int:
    """Where an op usually stands: translation, then rotation, then scale."""
    return 0 if op.startswith(("!reset", "xformOp:translate")) else 2 if op.startswith("xformOp:scale") else 1


def shaping_ops(ops: Iterable[UsdGeom.XformOp]) -> list[UsdGeom.XformOp]:
    """The ops that may scale or shear."""
    return [op for op in ops if op.GetOpName().split(":")[1].startswith(("scale", "transform"))]


def scale_and_shear(stretches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split (..., 3, 3) stretches into scales (..., 3) and the shear matrices (..., 4, 4) that come before them."""
    scales = np.diagonal(stretches, axis1=-2, axis2=-1)
    shears = np.tile(np.eye(4), (*stretches.shape[:-2], 1, 1))
    np.divide(stretches, scales[..., None, :], out=shears[..., :3, :3], where=np.abs(scales[..., None, :]) > _EPSILON)
    shears[np.abs(shears) < _EPSILON] = 0
    return scales, shears
