"""Scenes for the Blender export, each built around one limit of its importer. The check with Blender shares them."""

import numpy as np
from PIL import Image

import simtake
from simtake.core.series import Series

from support import random_wxyzs, usda

UR10 = "robots/usd/universal_robots_ur10/usd/ur10_instanceable.usda"
ALLEGRO = "robots/usd/wonik_allegro/usd_structured/allegro_left.usda"
TIMED = "timeCodesPerSecond = 60\nstartTimeCode = 0\nendTimeCode = 60"
UPRIGHT = [1.0, 0.0, 0.0, 0.0]


def ops(*names):
    return f"uniform token[] xformOpOrder = {[name if name[0] == '!' else f'xformOp:{name}' for name in names]}\n"


def slide(to):
    return f"double3 xformOp:translate.timeSamples = {{0: (0, 0, 0), 60: {to}}}\n"


def exported(source, file, **options):
    """Export a take or a file for Blender. Returns the warnings."""
    if isinstance(source, simtake.Take | list):
        return simtake.export(source, file, target="blender", **options)
    with simtake.open(source) as recording:
        return simtake.export(recording, file, target="blender", **options)


def centimetres(folder):
    """A post 2 m tall and 1 m wide that rises 1 m in a second, and a root prim that moves, in centimetres with Y up."""
    post = f"double size = 100\n{slide((0, 100, 0))}double3 xformOp:scale = (1, 2, 1)\n{ops('translate', 'scale')}"
    body = f"""def Xform "World" {{def Cube "post" {{{post}}}}}
        def Sphere "loose" {{double radius = 25\n{slide((200, 0, 100))}{ops("translate")}}}"""
    return usda(folder / "centimetres.usda", body, units="metersPerUnit = 0.01", up="Y", more=TIMED)


def visitor(folder, late=0.0):
    """A crate of two parts that appears at frame 30 and goes at 50, sampled `late` seconds after each frame."""
    parts = 'def Cube "box" {double size = 0.5} def Sphere "knob" {double radius = 0.3}'
    stage = usda(folder / "visitor.usda", f'def Xform "World" {{def Xform "crate" {{{parts}}}}}')
    times = np.arange(61) / 60
    shown = Series([0, times[30] + late, times[50] + late], ["invisible", "inherited", "invisible"], "held")
    positions = times[:, None, None] * [1.0, 0, 0]
    return simtake.Take.from_arrays(
        ["/World/crate"],
        times,
        positions,
        np.tile(UPRIGHT, (61, 1, 1)),
        stage,
        properties={"/World/crate.visibility": shown},
    )


def nested(folder):
    """Tumbling bodies under scaled parents and inside an instance, with shear, a mirror, a reset and a spline."""
    turned = f"float xformOp:rotateZ = 30\ndouble3 xformOp:scale = (1, 2, 3)\n{ops('scale', 'rotateZ')}"
    shifted = "double3 xformOp:translate = (0, 3, 1)\n"
    body = f"""
        class Xform "Tool" {{def Cube "jaw" {{}} def Cube "grip" {{{shifted}{ops("translate")}}}}}
        class Xform "Unused" {{def Cube "ghost" {{}}}}
        def Xform "World" {{
            def Xform "cell" {{
                double3 xformOp:scale = (0.5, 0.25, 0.1)\n{ops("scale")}
                def Xform "arm" {{
                    def Cube "link" {{}}
                    def "visuals" {{def Cube "shell" {{}} def Cube "cover" {{}}}}
                    def Scope "cables" {{def Cube "plug" {{}} def Cube "socket" {{}}}}
                    def VendorGroup "extras" {{def Cube "badge" {{}} def Cube "label" {{}}}}
                    def Cube "sheared" {{{turned}}}
                    def Cube "mirrored" {{double3 xformOp:scale = (-1, 2, 1)\n{ops("scale")}}}
                    def Cube "pinned" {{{shifted}{ops("!resetXformStack!", "translate")}}}
                    def Cube "collider" {{uniform token purpose = "guide"}}
                    def Cube "hidden" {{token visibility.timeSamples = {{0: "invisible", 9: "invisible"}}}}
                    def Xform "tool" (instanceable = true\nreferences = </Tool>) {{}}
                }}
            }}
            def Xform "spare" (instanceable = true\nreferences = </Tool>) {{}}
            def Cube "dial" {{
                double xformOp:rotateZ.spline = {{0: 0; post linear, 60: 90; post linear,}}\n{ops("rotateZ")}
            }}
        }}"""
    stage = usda(folder / "nested.usda", body, more=TIMED)
    rng = np.random.default_rng(4)
    paths = ["/World/cell/arm", "/World/cell/arm/tool/jaw"]
    return simtake.Take.from_arrays(
        paths, np.arange(13) / 12, rng.uniform(-1, 1, (13, 2, 3)), random_wxyzs(rng, 13, 2), stage, fps=12
    )


def textured(folder):
    """A square whose only material is MDL, with a green texture."""
    Image.new("RGB", (2, 2), (0, 255, 0)).save(folder / "paint.png")
    body = """def Xform "World" {
        def Mesh "sign" {
            point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 0, 1), (0, 0, 1)]
            int[] faceVertexCounts = [4]
            int[] faceVertexIndices = [0, 1, 2, 3]
            texCoord2f[] primvars:st = [(0, 0), (1, 0), (1, 1), (0, 1)] (interpolation = "vertex")
            rel material:binding = </World/paint>
        }
        def Material "paint" {
            token outputs:mdl:surface.connect = </World/paint/shader.outputs:out>
            def Shader "shader" {
                uniform token info:implementationSource = "sourceAsset"
                uniform asset info:mdl:sourceAsset = @OmniPBR.mdl@
                asset inputs:diffuse_texture = @./paint.png@
                token outputs:out
            }
        }
    }"""
    return usda(folder / "textured.usda", body)


def lit(folder, light, unit=1.0):
    """A white floor a metre across, with a light 2 m above it."""
    kind, _, inputs = light.partition(" ")
    body = f"""def Xform "World" {{
        def Plane "floor" {{
            double width = {1 / unit}\ndouble length = {1 / unit}\ncolor3f[] primvars:displayColor = [(1, 1, 1)]
        }}
        def {kind} "lamp" {{{inputs}\ndouble3 xformOp:translate = (0, 0, {2 / unit})\n{ops("translate")}}}
    }}"""
    return usda(folder / "lit.usda", body, units=f"metersPerUnit = {unit}")
