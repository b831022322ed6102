"""Finding articulations, rigid bodies and transforms to record below a prim."""

from simtake.usd.discovery import (
    discover_all_under,
    discover_articulations_under,
    discover_rigid_bodies_under,
    discover_xforms_under,
)

__all__ = ["discover_all_under", "discover_articulations_under", "discover_rigid_bodies_under", "discover_xforms_under"]
