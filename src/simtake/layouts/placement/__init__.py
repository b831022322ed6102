"""Solving relations for poses, and checking them."""

from simtake.layouts.placement.boxes import box_corners
from simtake.layouts.placement.placer import Placements, Placer, check_placeable
from simtake.layouts.placement.pools import Pools

__all__ = ["Placements", "Placer", "Pools", "box_corners", "check_placeable"]
