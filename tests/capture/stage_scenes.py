"""Live stages for the Stage Recorder's tests, and what OpenUSD itself sees in a stage."""

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom

SCENE = """#usda 1.0
(
    defaultPrim = "World"
    metersPerUnit = 1
    upAxis = "Z"
    timeCodesPerSecond = 30
)
def Xform "Library" {
    def Xform "Part" {
        def Sphere "Ball" {
            double radius = 0.5
        }
    }
}
def Xform "World" {
    def Cube "A" {
        double size = 1
        color3f[] primvars:displayColor = [(1, 0, 0)]
        double3 xformOp:translate = (0, 0, 1)
        uniform token[] xformOpOrder = ["xformOp:translate"]
        def Sphere "Child" {
        }
    }
    def Points "B" {
        point3f[] points = [(0, 0, 0)]
    }
    def SphereLight "Lamp" {
        float inputs:intensity.timeSamples = {0: 10, 20: 50}
    }
    def Camera "Eye" {
    }
    def Xform "First" (
        instanceable = true
        references = </Library/Part>
    ) {
    }
    def Xform "Second" (
        instanceable = true
        references = </Library/Part>
    ) {
    }
    def Xform "Tool" (
        variants = {
            string kind = "small"
        }
        variantSets = "kind"
    ) {
        variantSet "kind" = {
            "small" {
                custom float reach = 1
                def Cone "Tip" {
                    double height = 0.1
                }
            }
            "large" {
                def Cone "Tip" {
                }
                def Cube "Guard" {
                    double size = 3
                }
            }
        }
    }
}
"""


def scene():
    stage = Usd.Stage.CreateInMemory()
    stage.GetRootLayer().ImportFromString(SCENE)
    return stage


def move(stage, x, path="/World/A"):
    stage.GetAttributeAtPath(f"{path}.xformOp:translate").Set((x, 0, 1))


def x_at(stage, codes, path="/World/A"):
    stage = stage if isinstance(stage, Usd.Stage) else Usd.Stage.Open(str(stage))
    return [stage.GetAttributeAtPath(f"{path}.xformOp:translate").Get(code)[0] for code in codes]


def seen(stage, code, root="/World"):
    """Each visible prim's type, world transform and values. Transform ops count only through the transform."""
    cache, prims = UsdGeom.XformCache(code), {}
    for prim in Usd.PrimRange(stage.GetPrimAtPath(root), Usd.TraverseInstanceProxies()):
        if UsdGeom.Imageable(prim).ComputeVisibility(code) != "invisible":
            values = {each.GetName(): each.Get(code) for each in prim.GetAttributes()}
            # OpenUSD 25.11 gives the block itself, and not None, between the samples of a type that it cannot blend.
            values = {name: value for name, value in values.items() if not isinstance(value, Sdf.ValueBlock)}
            prims[str(prim.GetPath())] = (
                prim.GetTypeName(),
                np.array(cache.GetLocalToWorldTransform(prim)),
                {name: value for name, value in values.items() if value is not None and "xformOp" not in name},
            )
    return prims


def assert_same(played, live):
    assert played.keys() == live.keys()
    for path, (type_name, matrix, values) in live.items():
        assert (played[path][0], played[path][2].keys()) == (type_name, values.keys()), path
        for name, value in values.items():
            # OpenUSD's blend of two equal numbers may differ from them in the last place.
            assert played[path][2][name] == value or np.allclose(played[path][2][name], value, 1e-6, 0), (path, name)
        np.testing.assert_allclose(played[path][1], matrix, atol=1e-9, err_msg=path)


def edit(stage, kind, number):
    """One of the things that people do to a stage. `number` chooses where, and the value."""
    prim = stage.GetPrimAtPath(["/World/A", "/World/A/Child", "/World/B", "/World/New", "/World/Second"][number % 5])
    typed = prim and prim.GetTypeName() and (prim.IsActive() or kind == "activate")
    if typed or kind in ("define", "variant", "prototype"):
        with Usd.EditContext(stage, stage.GetSessionLayer() if number % 7 == 6 else stage.GetRootLayer()):
            EDITS[kind](stage, prim, number)


def _op(stage, prim, number):
    kind, value = [
        (UsdGeom.XformOp.TypeTranslate, Gf.Vec3d(number, 1, 2)),
        (UsdGeom.XformOp.TypeOrient, Gf.Quatd(Gf.Rotation((1, 2, 3), number * 17).GetQuat())),
        (UsdGeom.XformOp.TypeScale, Gf.Vec3d(1, 1 + number / 10, 2)),
        (UsdGeom.XformOp.TypeRotateZ, number * 3.0),
    ][number % 4]
    name, xformable = f"xformOp:{UsdGeom.XformOp.GetOpTypeToken(kind)}", UsdGeom.Xformable(prim)
    if name not in (xformable.GetXformOpOrderAttr().Get() or []):
        xformable.AddXformOp(kind, UsdGeom.XformOp.PrecisionDouble)
    prim.GetAttribute(name).Set(value)


def _reorder(stage, prim, number):
    order = UsdGeom.Xformable(prim).GetXformOpOrderAttr()
    order.Set(list(order.Get() or [])[::-1][number % 2 :])


def _custom(stage, prim, number):
    name, value = [
        ("float", number / 4),
        ("int[]", list(range(number % 3))),
        ("token", f"state{number}"),
        ("string[]", ["é"] * (number % 3)),
        ("point3f[]", [(number, 0, 1)] * (number % 4)),
        ("bool", number % 4 == 1),
    ][number % 6]
    prim.CreateAttribute(f"user:a{number % 6}", Sdf.ValueTypeNames.Find(name)).Set(value)


def _through_sdf(stage, prim, number):
    with Sdf.ChangeBlock():
        owner = Sdf.CreatePrimInLayer(stage.GetEditTarget().GetLayer(), prim.GetPath())
        spec = owner.attributes.get("level") or Sdf.AttributeSpec(owner, "level", Sdf.ValueTypeNames.Double)
        spec.default = -1.0
        if number % 2:
            owner.layer.SetTimeSample(spec.path, number % 9, float(number))
        spec.default = float(number)


def _with_property(action):
    def apply(stage, prim, number):
        if attributes := [each for each in prim.GetAuthoredAttributes() if each.GetName() != "xformOpOrder"]:
            action(attributes[number % len(attributes)])

    return apply


def _remove_property(attribute):
    if not attribute.GetName().startswith("xformOp"):
        attribute.GetPrim().RemoveProperty(attribute.GetName())


EDITS = {
    "op": _op,
    "reorder": _reorder,
    "custom": _custom,
    "sdf": _through_sdf,
    "block": _with_property(Usd.Attribute.Block),
    "clear": _with_property(Usd.Attribute.Clear),
    "remove_property": _with_property(_remove_property),
    "hide": lambda stage, prim, n: prim.GetAttribute("visibility").Set("invisible" if n % 2 else "inherited"),
    "activate": lambda stage, prim, n: prim.SetActive(not prim.IsActive()),
    "remove": lambda stage, prim, n: prim.GetName() in ("New", "A") and stage.RemovePrim(prim.GetPath()),
    "define": lambda stage, prim, n: UsdGeom.Sphere.Define(stage, "/World/New").CreateRadiusAttr(n),
    "prototype": lambda stage, prim, n: stage.GetAttributeAtPath("/Library/Part/Ball.radius").Set(n),
    "variant": lambda stage, prim, n: (
        stage.GetPrimAtPath("/World/Tool").GetVariantSet("kind").SetVariantSelection(["small", "large"][n % 2])
    ),
}
