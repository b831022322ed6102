"""The assets that need no file. Each stands on its origin, but for the cube and the ball, which are centred on it.

Each is MJCF text, put together from the pieces that come first here. Sizes are full extents, in metres.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from simtake.geometry.primitives import circle, revolve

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

LATHED = f'<geom type="mesh" mesh="turned" material="{MAIN}" {LOOK}/>'
"""Shows the mesh that `lathe` made."""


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
    return "".join(
        box(
            size, (radius * c, radius * s, height), use=SOLID, more=f'xyaxes="{text((up * c, up * s, -out, -s, c, 0))}"'
        )
        for c, s, _ in circle(count)
    )


def lathe(profile: Sequence[Vector], count: int = 48) -> str:
    """A mesh revolved about Z. Its profile of (radius, height) has the outside first, and both ends on the axis."""
    radii, heights = zip(*profile, strict=True)
    points = revolve(radii, heights, circle(count)).ravel()
    faces: list[int] = []
    for row in range(len(profile) - 1):
        for i in range(count):
            a, b = row * count + i, row * count + (i + 1) % count
            faces += (a, b, b + count) if profile[row][0] else ()
            faces += (a, b + count, a + count) if profile[row + 1][0] else ()
    return f'<mesh name="turned" vertex="{text(points)}" face="{text(faces)}" inertia="shell"/>'


def model(colour: Vector, *pieces: str, mesh: str = "") -> str:
    """A whole MJCF file of one body."""
    materials = {**_MATERIALS, MAIN: (text((*colour, 1)), 0.2)}
    assets = "".join(
        f'<material name="{n}" rgba="{rgba}" specular="{shine}"/>' for n, (rgba, shine) in materials.items()
    )
    body = f"<worldbody>{''.join(pieces)}</worldbody>"
    return f'<mujoco><compiler angle="radian"/><asset>{assets}{mesh}</asset>{body}</mujoco>'


@dataclass(frozen=True)
class Builtin:
    """A function that writes an asset's MJCF, or its file, and its mass in kilograms unless that says it."""

    source: Callable[[], str] | Path
    mass: float | None = None


def _table() -> str:
    """Its top is at z = 0, from x = -0.15 to 0.85, so that an arm at the origin stands at its edge."""
    legs = [box((0.05, 0.05, 0.71), (x, y, -0.395), "grey") for x in (-0.09, 0.79) for y in (-0.54, 0.54)]
    apron = box((0.9, 1.1, 0.06), (0.35, 0, -0.07), "grey", LOOK)
    return model((0.8, 0.66, 0.48), box((1, 1.2, 0.04), (0.35, 0, -0.02), more='name="top"'), apron, *legs)


def _bowl() -> str:
    inner = [(0.06, 0.01), (0.105, 0.04), (0.125, 0.095)]
    rings = [staves(low, high, 0.008, 12) for low, high in pairwise(inner)]
    outside = [(0, 0), (0.062, 0), (0.09, 0.016), (0.112, 0.036), (0.126, 0.064), (0.134, 0.093), (0.131, 0.096)]
    inside = [(0.127, 0.095), (0.12, 0.067), (0.107, 0.04), (0.086, 0.023), (0.06, 0.01), (0, 0.01)]
    floor = rod(0.064, (0, 0, 0), (0, 0, 0.01), use=SOLID + ' name="floor"')
    return model((0.2, 0.55, 0.58), floor, *rings, LATHED, mesh=lathe(outside + inside))


def _mug() -> str:
    profile = [(0, 0), (0.039, 0), (0.041, 0.003), (0.041, 0.09), (0.036, 0.09), (0.036, 0.008), (0, 0.008)]
    bends = [(0.041, 0, 0.072), (0.06, 0, 0.07), (0.066, 0, 0.048), (0.058, 0, 0.027), (0.041, 0, 0.022)]
    handle = [rod(0.005, start, end, use=BOTH, kind="capsule") for start, end in pairwise(bends)]
    floor = rod(0.04, (0, 0, 0), (0, 0, 0.008), use=SOLID)
    wall = staves((0.036, 0.008), (0.036, 0.09), 0.005, 8)
    return model((0.93, 0.75, 0.2), floor, wall, *handle, LATHED, mesh=lathe(profile))


def _can() -> str:
    return model(
        (0.8, 0.14, 0.14),
        rod(0.031, (0, 0, 0), (0, 0, 0.11), use=SOLID),
        rod(0.029, (0, 0, 0), (0, 0, 0.11), "steel"),
        rod(0.031, (0, 0, 0.005), (0, 0, 0.104)),
        rod(0.0313, (0, 0, 0.042), (0, 0, 0.066), "white"),
    )


def _hammer() -> str:
    return model(
        (0.82, 0.18, 0.13),
        box((0.176, 0.022, 0.022), (-0.012, 0, 0.011), use=SOLID),
        box((0.024, 0.08, 0.022), (0.088, 0, 0.011), use=SOLID + ' density="2000"'),
        rod(0.0085, (-0.02, 0, 0.011), (0.08, 0, 0.011), "wood"),
        rod(0.011, (-0.089, 0, 0.011), (-0.015, 0, 0.011), kind="capsule"),
        box((0.024, 0.036, 0.022), (0.088, 0, 0.011), "steel", LOOK),
        rod(0.011, (0.088, 0.018, 0.011), (0.088, 0.04, 0.011), "steel"),
        box((0.012, 0.024, 0.02), (0.084, -0.028, 0.011), "steel", LOOK),
    )


def _screwdriver() -> str:
    return model(
        (0.97, 0.72, 0.1),
        box((0.09, 0.022, 0.022), (-0.04, 0, 0.011), use=SOLID),
        rod(0.003, (0.005, 0, 0.011), (0.082, 0, 0.011), "steel", BOTH, "capsule"),
        rod(0.011, (-0.074, 0, 0.011), (-0.006, 0, 0.011), kind="capsule"),
        rod(0.0113, (-0.06, 0, 0.011), (-0.025, 0, 0.011), "dark"),
        box((0.012, 0.007, 0.002), (0.079, 0, 0.011), "steel", LOOK),
    )


def _wrench() -> str:
    jaws = [box((0.02, 0.01, 0.012), (0.07, side * 0.014, 0.006), use=LOOK) for side in (-1, 1)]
    return model(
        (0.7, 0.73, 0.78),
        box((0.122, 0.018, 0.012), (-0.019, 0, 0.006)),
        box((0.038, 0.038, 0.012), (0.061, 0, 0.006), use=SOLID),
        box((0.018, 0.038, 0.012), (0.051, 0, 0.006), use=LOOK),
        box((0.07, 0.0186, 0.0122), (-0.035, 0, 0.0062), "screen", LOOK),
        *jaws,
    )


def _clamp() -> str:
    jaws = [box((0.016, 0.046, 0.018), (side * 0.037, 0.008, 0.009)) for side in (-1, 1)]
    return model(
        (0.16, 0.38, 0.75),
        box((0.09, 0.016, 0.018), (0, -0.023, 0.009)),
        *jaws,
        rod(0.004, (-0.005, 0.021, 0.009), (0.066, 0.021, 0.009), "steel", BOTH, "capsule"),
        rod(0.008, (-0.009, 0.021, 0.009), (-0.004, 0.021, 0.009), "steel"),
        rod(0.002, (0.064, 0.006, 0.009), (0.064, 0.031, 0.009), "steel"),
    )


def _drill() -> str:
    """It lies on its side."""
    return model(
        (0.1, 0.55, 0.45),
        box((0.11, 0.044, 0.044), (-0.02, 0.048, 0.022), use=SOLID),
        rod(0.022, (-0.053, 0.048, 0.022), (0.015, 0.048, 0.022), kind="capsule"),
        rod(0.014, (0.03, 0.048, 0.022), (0.06, 0.048, 0.022), "dark"),
        rod(0.003, (0.035, 0.048, 0.022), (0.082, 0.048, 0.022), "steel", BOTH, "capsule"),
        box((0.032, 0.072, 0.03), (-0.035, -0.006, 0.022)),
        box((0.01, 0.016, 0.012), (-0.015, 0.016, 0.022), "dark", LOOK),
        box((0.066, 0.028, 0.044), (-0.028, -0.056, 0.022), "dark"),
    )


def _book() -> str:
    covers = [box((0.18, 0.125, 0.002), (0, 0, z), use=LOOK) for z in (0.001, 0.025)]
    return model(
        (0.5, 0.16, 0.22),
        box((0.18, 0.125, 0.026), (0, 0, 0.013), use=SOLID),
        box((0.174, 0.12, 0.022), (0, 0, 0.013), "white", LOOK),
        box((0.18, 0.003, 0.022), (0, 0.061, 0.013), use=LOOK),
        box((0.025, 0.075, 0.001), (0.04, 0, 0.0258), "white", LOOK),
        *covers,
    )


def _keyboard() -> str:
    places = [(0.02 * row - 0.02, 0.02 * column - 0.12, 0.015) for row in range(4) for column in range(13)]
    return model(
        (0.2, 0.21, 0.24),
        box((0.11, 0.28, 0.018), (0, 0, 0.009), use=SOLID),
        box((0.11, 0.28, 0.012), (0, 0, 0.006), use=LOOK),
        box((0.016, 0.116, 0.006), (-0.04, 0, 0.015), "white", LOOK),
        *(box((0.016, 0.016, 0.006), place, "white", LOOK) for place in places),
    )


def _phone() -> str:
    screen = box((0.132, 0.062, 0.001), (0, 0, 0.0098), "screen", LOOK)
    return model((0.1, 0.1, 0.12), box((0.14, 0.068, 0.01), (0, 0, 0.005)), screen)


def _mouse() -> str:
    return model(
        (0.88, 0.89, 0.91),
        box((0.09, 0.052, 0.03), (0, 0, 0.015), use=SOLID),
        blob((0.094, 0.056, 0.03), (0, 0, 0.015)),
        blob((0.084, 0.05, 0.014), (0, 0, 0.007), "grey"),
        rod(0.006, (0.024, -0.002, 0.024), (0.024, 0.002, 0.024), "dark"),
    )


def _marker() -> str:
    return model(
        (0.12, 0.35, 0.8),
        box((0.12, 0.016, 0.016), (0, 0, 0.008), use=SOLID),
        rod(0.0075, (-0.06, 0, 0.008), (0.02, 0, 0.008), "white"),
        rod(0.008, (0.02, 0, 0.008), (0.06, 0, 0.008)),
    )


def _cabinet() -> str:
    """It faces -X, with the joints `drawer`, above, and `door`."""
    sides = [box((0.26, 0.012, 0.276), (0, side * 0.144, 0.15)) for side in (-1, 1)]
    boards = [box((0.26, 0.3, 0.012), (0, 0, 0.006)), box((0.248, 0.276, 0.012), (-0.006, 0, 0.18))]
    drawer = (
        '<body name="drawer" pos="-0.01 0 0.19">'
        '<joint name="drawer" type="slide" axis="-1 0 0" range="0 0.18" damping="5" frictionloss="1"/>'
        f"{walls(0.24, 0.268, 0.08, 0.008)}{box((0.012, 0.296, 0.112), (-0.127, 0, 0.049), 'wood')}"
        f"{_handle((-0.133, -0.04, 0.05), (-0.133, 0.04, 0.05))}</body>"
    )
    door = (
        '<body name="door" pos="-0.137 0.148 0.092">'
        '<joint name="door" axis="0 0 -1" range="0 1.9" damping="0.05" frictionloss="0.02"/>'
        f"{box((0.012, 0.296, 0.174), (0, -0.148, 0), 'wood')}"
        f"{_handle((-0.006, -0.26, -0.04), (-0.006, -0.26, 0.04))}</body>"
    )
    top, back = box((0.26, 0.3, 0.012), (0, 0, 0.294), more='name="top"'), box((0.012, 0.276, 0.276), (0.124, 0, 0.15))
    return model((0.92, 0.92, 0.9), top, back, *sides, *boards, drawer, door)


def _handle(*feet: tuple[float, float, float]) -> str:
    ends = [(x - 0.025, y, z) for x, y, z in feet]
    posts = [rod(0.003, foot, end, "steel") for foot, end in zip(feet, ends, strict=True)]
    return "".join([rod(0.005, ends[0], ends[1], "steel", BOTH, "capsule"), *posts])


BUILTINS = {
    "table": Builtin(_table, 30),
    "bin": Builtin(lambda: model((0.2, 0.42, 0.72), walls(0.28, 0.24, 0.08, 0.008)), 0.6),
    "small_bin": Builtin(lambda: model((0.9, 0.5, 0.15), walls(0.18, 0.14, 0.06, 0.008)), 0.3),
    "bowl": Builtin(_bowl, 0.5),
    "tray": Builtin(lambda: model((0.36, 0.4, 0.44), walls(0.3, 0.22, 0.025, 0.008)), 0.4),
    "cube": Builtin(lambda: model((0.85, 0.25, 0.2), box((0.04, 0.04, 0.04), (0, 0, 0))), 0.06),
    "ball": Builtin(lambda: model((0.55, 0.75, 0.2), f'<geom size="0.025" material="{MAIN}"/>'), 0.05),
    "hammer": Builtin(_hammer, 0.25),
    "screwdriver": Builtin(_screwdriver, 0.07),
    "wrench": Builtin(_wrench, 0.14),
    "clamp": Builtin(_clamp, 0.16),
    "drill": Builtin(_drill, 0.5),
    "mug": Builtin(_mug, 0.25),
    "can": Builtin(_can, 0.3),
    "book": Builtin(_book, 0.35),
    "keyboard": Builtin(_keyboard, 0.45),
    "phone": Builtin(_phone, 0.17),
    "mouse": Builtin(_mouse, 0.09),
    "marker": Builtin(_marker, 0.02),
    "cabinet": Builtin(_cabinet, 5),
    "arm": Builtin(Path(__file__).parents[2] / "demo" / "arm.xml"),
}
