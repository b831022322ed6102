"""The differences between the supported versions of OpenUSD."""

from pxr import Sdf, Usd

FLATTENS_SPLINES = Usd.GetVersion() >= (0, 25, 11)
"""Whether `Usd.Stage.Flatten` keeps splines."""

BLOCK_TYPES = (Sdf.ValueBlock, getattr(Sdf, "AnimationBlock", Sdf.ValueBlock))
"""The values that block weaker opinions. Older versions have no animation block."""


def knot_codes(attribute: Usd.Attribute) -> list[float]:
    """The time codes of an attribute's spline knots. Older versions cannot unroll inner loops."""
    spline = attribute.GetSpline()
    return sorted(getattr(spline, "GetKnotsWithInnerLoopsBaked", spline.GetKnots)().keys())


def display_name(prim: Usd.Prim) -> str:
    """A prim's display name, or else its name. Newer versions keep the display name among the `uiHints`."""
    metadata = prim.GetAllAuthoredMetadata()
    return metadata.get("uiHints", {}).get("displayName") or metadata.get("displayName") or prim.GetName()
