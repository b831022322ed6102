"""The parts of a scene's description that list its shapes, and the copies of it that stand side by side."""

import json
from typing import Any

import numpy as np
from pxr import Usd

from simtake.core.arranging import Arrangement
from simtake.usd.display.shapes import Shapes
from simtake.usd.display.tree import REST, Tree
from simtake.usd.writing.environments import Environments, fills_the_world, home_of
from simtake.usd.writing.markers import is_marker


def described_lanes(tree: Tree, arrangement: Arrangement, origins: np.ndarray) -> dict[str, Any]:
    """Where each lane stands, and what its prims are called: its `home`, then one of `paths`, as in an export."""
    paths, homes = list(map(str, tree.paths)), [""]
    if arrangement.side_by_side:
        layout = Environments(tree.stage, [paths[node] for node in tree.bodies], {})
        homes = [home_of(lane.take.env or 0) for lane in arrangement.lanes]
        placed = layout.placement(arrangement.lanes[0].take.env or 0)
        paths = [placed(path).removeprefix(homes[0]) for path in paths]
    return {"paths": paths, "homes": homes, "origins": origins[: len(homes)]}


def described_shapes(stage: Usd.Stage, shapes: Shapes) -> dict[str, Any]:
    """The shapes at rest, with each distinct geometry, look and image listed once."""
    geometries: dict[int, tuple[int, Any]] = {}
    looks: dict[str, int] = {}
    described = []
    for shape in shapes.all:
        prim, geometry = stage.GetPrimAtPath(shape.path), shapes.resting_geometry(shape)
        shadowless = prim.GetAttribute("primvars:doNotCastShadows")
        flags = {
            "shared": fills_the_world(prim),
            "endless": bool(prim.GetCustomDataByKey("simtake:shared")),
            "marker": is_marker(prim),
            "shadowless": bool(shadowless and shadowless.Get(REST)),
        }
        described.append(
            {
                "node": shape.node,
                "geometry": geometries.setdefault(id(geometry), (len(geometries), geometry))[0],
                "looks": [looks.setdefault(json.dumps(look), len(looks)) for look in shapes.looks(shape)],
                **({"copies": shapes.copies(shape, REST)} if shape.copiers else {}),
                **{name: True for name, flag in flags.items() if flag},
            }
        )
    shapes.textures.close()
    return {
        "shapes": described,
        "geometries": [geometry for _, geometry in geometries.values()],
        "looks": list(map(json.loads, looks)),
        "images": shapes.textures.images,
    }
