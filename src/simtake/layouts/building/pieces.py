"""MJCF text for the pieces that built-in assets are made of. Sizes are full extents, in metres."""

import math
from collections.abc import Iterable, Sequence

Vector = Sequence[float]

MAIN = "main"
"""The material that an asset's `colour` replaces."""

SOLID = 'group="3"'
LOOK = 'group="2" contype="0" conaffinity="0" density="0"'
BOTH = 'group="0"'

_MATERIALS = {
    "steel": ("0.72 0.74 0.78 1", 0.7),
    "dark": ("0.13 0.14 0.16 1", 0.2),
    "grey": ("0.33 0.35 0.39 1", 0.2),
    "white": ("0.95 0.94 0.91 1", 0.1),
    "wood": ("0.76 0.56 0.33 1", 0.1),
    "screen": ("0.12 0.3 0.52 1", 0.8),
}


def text(values: Iterable[float]) -> str:
    """Numbers as an attribute holds them."""
    return " ".join(f"{value:.9g}" for value in values)


def box(size: Vector, at: Vector, material: str = MAIN, use: str = BOTH, more: str = "") -> str:
    """A box about `at`."""
    return f'<geom type="box" size="{text(s / 2 for s in size)}" pos="{text(at)}" material="{material}" {use} {more}/>'


def rod(
    radius: float, start: Vector, end: Vector, material: str = MAIN, use: str = LOOK, kind: str = "cylinder"
) -> str:
    """A cylinder or a capsule between two points."""
    return f'<geom type="{kind}" size="{radius}" fromto="{text((*start, *end))}" material="{material}" {use}/>'


def blob(size: Vector, at: Vector, material: str = MAIN, use: str = LOOK) -> str:
    """An ellipsoid about `at`."""
    return box(size, at, material, use).replace('"box"', '"ellipsoid"')


def walls(x: float, y: float, z: float, wall: float) -> str:
    """An open box that stands on the origin. Its floor is named `floor`."""
    sides = [box((wall, y, z - wall), (side * (x - wall) / 2, 0, (z + wall) / 2)) for side in (-1, 1)]
    ends = [box((x - 2 * wall, wall, z - wall), (0, side * (y - wall) / 2, (z + wall) / 2)) for side in (-1, 1)]
    return "".join([box((x, y, wall), (0, 0, wall / 2), more='name="floor"'), *sides, *ends])


def staves(low: Vector, high: Vector, wall: float, count: int) -> str:
    """A ring of unseen boxes whose inner faces run from `low` to `high`, each a (radius, height)."""
    length = math.dist(low, high)
    out, up = (high[0] - low[0]) / length, (high[1] - low[1]) / length
    radius, height = (low[0] + high[0] + wall * up) / 2, (low[1] + high[1] - wall * out) / 2
    size = (wall, 2 * high[0] * math.tan(math.pi / count), length)
    turns = [(math.cos(2 * math.pi * i / count), math.sin(2 * math.pi * i / count)) for i in range(count)]
    return "".join(
        box(
            size, (radius * c, radius * s, height), use=SOLID, more=f'xyaxes="{text((up * c, up * s, -out, -s, c, 0))}"'
        )
        for c, s in turns
    )


def lathe(profile: Sequence[Vector], count: int = 48) -> str:
    """The mesh `turned`: a profile of (radius, height) about Z, outer side first, that starts and ends on the axis."""
    turns = [2 * math.pi * i / count for i in range(count)]
    points = [value for r, z in profile for turn in turns for value in (r * math.cos(turn), r * math.sin(turn), z)]
    faces: list[int] = []
    for row in range(len(profile) - 1):
        for i in range(count):
            a, b = row * count + i, row * count + (i + 1) % count
            faces += (a, b, b + count) if profile[row][0] else ()
            faces += (a, b + count, a + count) if profile[row + 1][0] else ()
    return f'<mesh name="turned" vertex="{text(points)}" face="{text(faces)}" inertia="shell"/>'


TURNED = f'<geom type="mesh" mesh="turned" material="{MAIN}" {LOOK}/>'
"""Shows the mesh that `lathe` made."""


def model(colour: Vector, *pieces: str, mesh: str = "") -> str:
    """A whole MJCF file of one body."""
    materials = {**_MATERIALS, MAIN: (text((*colour, 1)), 0.2)}
    assets = "".join(
        f'<material name="{n}" rgba="{rgba}" specular="{shine}"/>' for n, (rgba, shine) in materials.items()
    )
    body = f"<worldbody>{''.join(pieces)}</worldbody>"
    return f'<mujoco><compiler angle="radian"/><asset>{assets}{mesh}</asset>{body}</mujoco>'
