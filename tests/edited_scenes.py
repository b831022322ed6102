"""A stage with a square metre for each kind of property, and the colour that each shows before and after its edit."""

from typing import Any, NamedTuple

import numpy as np

import simtake
from simtake.core.series import Series

from support import usda

RED, GREEN = (1, 0, 0), (0, 1, 0)
VIEW = np.array([[-2, 2], [6, -2]])
"""The top left and bottom right of what the camera `/World/Top` sees: two environments."""
_PROBE = 0.3
"""How far along X from the middle of its square an edit is looked for."""
_SMALL, _WIDE = "double size = 0.2", "double size = 0.9"
_PAINT = f"color3f[] primvars:displayColor = [{RED}]"


class Edit(NamedTuple):
    """A prim called `p`, an attribute at or below it, its new value, and the hue at the probe before and after."""

    prim: str
    attribute: str
    value: Any
    hues: tuple[str, str] = ("", "r")


def _shape(kind, *lines):
    return f'def {kind} "p" {{' + "\n".join([_PAINT, *lines]) + "}"


def _ops(**ops):
    types = {"translate": "double3", "orient": "quatd", "scale": "float3"}
    order = ", ".join(f'"xformOp:{name}"' for name in ops)
    lines = [f"{types[name]} xformOp:{name} = {value}" for name, value in ops.items()]
    return "\n".join([*lines, f"uniform token[] xformOpOrder = [{order}]"])


def _shaded(colour):
    return f"""def Cube "p" (prepend apiSchemas = ["MaterialBindingAPI"]) {{{_WIDE}
        rel material:binding = <Material>
        def Material "Material" {{token outputs:surface.connect = <Surface.outputs:surface>
            def Shader "Surface" {{uniform token info:id = "UsdPreviewSurface"
                color3f inputs:diffuseColor = {colour}
                color3f inputs:emissiveColor = (0, 0, 0)
                float inputs:opacity = 1
                float inputs:roughness = 1
                token outputs:surface}}}}}}"""


def _square(half):
    return [(-half, -half, 0), (half, -half, 0), (half, half, 0), (-half, half, 0)]


_QUAD = f"point3f[] points = {_square(0.1)}\nint[] faceVertexCounts = [4]\nint[] faceVertexIndices = [0, 1, 2, 3]"
_ROPE = """uniform token type = "linear"
    int[] curveVertexCounts = [2]
    point3f[] points = [(0, -0.4, 0), (0, 0.4, 0)]
    float[] widths = [0.25] (interpolation = "constant")"""
_BAR = _ops(orient=(1, 0, 0, 0), scale=(1, 4.5, 1))

EDITS = {
    "translate": Edit(_shape("Cube", _SMALL, _ops(translate=(0, 0, 0))), ".xformOp:translate", (_PROBE, 0, 0)),
    "orient": Edit(_shape("Cube", _SMALL, _BAR), ".xformOp:orient", (0.5**0.5, 0, 0, 0.5**0.5)),
    "new_scale": Edit(_shape("Cube", _SMALL), ".xformOp:scale", (4.5, 1, 1)),
    "radius": Edit(_shape("Sphere", "double radius = 0.1"), ".radius", 0.45),
    "height": Edit(
        _shape("Cylinder", "double radius = 0.15", "double height = 0.1", 'uniform token axis = "X"'), ".height", 0.9
    ),
    "hidden": Edit(_shape("Cube", _WIDE), ".visibility", "invisible", ("r", "")),
    "shown": Edit(_shape("Cube", _WIDE, 'token visibility = "invisible"'), ".visibility", "inherited"),
    "terrain": Edit(_shape("Mesh", _QUAD), ".points", _square(0.45)),
    "tendon": Edit(_shape("BasisCurves", _ROPE), ".points", [(_PROBE, -0.4, 0), (_PROBE, 0.4, 0)]),
    "widths": Edit(_shape("BasisCurves", _ROPE), ".widths", [0.9]),
    "colour": Edit(_shape("Cube", _WIDE), ".primvars:displayColor", [GREEN], ("r", "g")),
    "opacity": Edit(_shape("Cube", _WIDE), ".primvars:displayOpacity", [0.0], ("r", "")),
    "diffuse": Edit(_shaded(RED), "/Material/Surface.inputs:diffuseColor", GREEN, ("r", "g")),
    "clear": Edit(_shaded(RED), "/Material/Surface.inputs:opacity", 0.0, ("r", "")),
    "glow": Edit(_shaded((0, 0, 0)), "/Material/Surface.inputs:emissiveColor", GREEN, ("", "g")),
    "instance": Edit(
        'def "p" (instanceable = true\nreferences = </Part>) {}', "/p.primvars:displayColor", [GREEN], ("r", "g")
    ),
}
MIDDLES = {name: np.array([place % 4 - 1.5, place // 4 - 1.5, 0.5]) for place, name in enumerate(EDITS)}
_TOP = f"""def Camera "Top" {{token projection = "orthographic"
    float horizontalAperture = 80
    float verticalAperture = 40
    {_ops(translate=(2, 0, 10))}}}
    def DistantLight "Sun" {{float inputs:intensity = 3}}"""


def episode(stage, edited_at=None, more=None, **fields):
    """A second at 10 fps. Every other square is a body, which is recorded where it belongs but staged far away."""
    bodies = list(EDITS)[::2]
    values = {f"/World/{name}/p{edit.attribute}": edit.value for name, edit in EDITS.items()} if more is None else more
    properties = {
        path: Series([edited_at], [value if isinstance(value, str) else np.array(value, float)], "held")
        for path, value in (values.items() if edited_at is not None else ())
    }
    times = np.arange(11) / 10
    return simtake.Take.from_arrays(
        [f"/World/{name}" for name in bodies],
        times,
        np.tile([MIDDLES[name] for name in bodies], (11, 1, 1)),
        np.tile([1.0, 0, 0, 0], (11, len(bodies), 1)),
        stage,
        **{"fps": 10, "properties": properties, "channels": {"actions": Series(times, np.zeros((11, 1)))}} | fields,
    )


def write_stage(folder):
    places = {name: MIDDLES[name] + [0, 0, 0 if place % 2 else 50] for place, name in enumerate(EDITS)}
    squares = [
        f'def Xform "{name}" {{{_ops(translate=tuple(places[name].tolist()))}\n{edit.prim}}}'
        for name, edit in EDITS.items()
    ]
    body = f'class "Part" {{{_shape("Cube", _WIDE)}}}\ndef Xform "World" {{{_TOP}{"".join(squares)}}}'
    return usda(folder / "squares.usda", body)


def timelines(stage):
    """Takes by the name of their layout, with some times and whether each environment is edited then."""
    pair = [episode(stage, at, env=env, origin=np.array([4.0 * env, 0, 0])) for env, at in enumerate((None, 0.5))]
    return {
        "one": ([episode(stage, 0.5)], {0.4: [False], 0.5: [True], 1.0: [True]}),
        "episodes": (
            [episode(stage, at) for at in (0.5, None, 0.0)],
            {0.4: [False], 1.0: [True], 1.1: [False], 2.1: [False], 2.2: [True], 3.2: [True]},
        ),
        "environments": (pair, {0.4: [False, False], 0.5: [False, True]}),
    }


LAYOUTS = ("one", "episodes", "environments")


def hue(colour):
    """`r` or `g` if that channel stands out, and else nothing."""
    red, green, blue = np.asarray(colour, float)[:3]
    return "r" if red > 1.6 * max(green, blue) + 20 else "g" if green > 1.6 * max(red, blue) + 20 else ""


def hues_of(picture):
    """Gives the hue at a place in the top camera's picture."""

    def at(place):
        column, row = ((place - VIEW[0]) / (VIEW[1] - VIEW[0]) * picture.shape[1::-1]).astype(int)
        return hue(picture[row, column])

    return at


def hues_of_boxes(boxes):
    """Gives the hue at a place, from each shape's lowest corner, highest corner and colour from 0 to 255."""
    return lambda place: "".join(hue(rgb) for low, high, rgb in boxes if ((low[:2] < place) & (place < high[:2])).all())


def assert_edits(hue_at, edited):
    for env, is_edited in enumerate(edited):
        found = {name: hue_at(np.add(MIDDLES[name][:2], [4 * env + _PROBE, 0])) for name in EDITS}
        wrong = {name: hue for name, hue in found.items() if hue != EDITS[name].hues[is_edited]}
        assert not wrong, f"Environment {env}, {'after' if is_edited else 'without'} the edits, shows {wrong}."
