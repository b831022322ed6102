"""A live stage with a robot, a box, a camera and a lamp, and a script that moves it."""

import numpy as np
from pxr import Gf, Usd, UsdGeom

from simtake import episodes

from support import usda

ARM = ["/World/rig/arm", "/World/rig/arm/base", "/World/rig/arm/base/hand"]
MOVING = [*ARM, "/World/box", "/World/box/camera"]
_OPS = """double3 xformOp:translate = (0, 0, 1)
    quatd xformOp:orient = (1, 0, 0, 0)
    double3 xformOp:scale = (SCALE, SCALE, SCALE)
    uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:orient", "xformOp:scale"]
"""
_BODY = '(prepend apiSchemas = ["PhysicsRigidBodyAPI"])'
_SCENE = """def Xform "World" {
    def Xform "rig" { OPS3
        def Xform "arm" (prepend apiSchemas = ["PhysicsArticulationRootAPI"]) { OPS1
            def Xform "base" BODY { OPS2
                def Cube "hand" BODY { OPS1
}
    } } }
    def Cube "box" BODY { OPS2
        def Camera "camera" { OPS1
}
    }
    def SphereLight "lamp" {
        custom double exact = 0
        custom token mode = "off"
        custom quatf turn = (1, 0, 0, 0)
        custom matrix4d frame = ((1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1))
        custom int count = 0
        custom bool on = false
        custom string[] words = ["", ""]
        custom point3f[] spots = [(0, 0, 0), (0, 0, 0)]
    }
}"""


def lamp_values(frame):
    return {
        "exact": 0.1 + frame / 3,
        "mode": f"größe {frame}",
        "turn": Gf.Quatf(0.5, 0.5, -0.5, 0.5) if frame % 2 else Gf.Quatf(0, 0, 1, 0),
        "frame": Gf.Matrix4d().SetTranslate((frame / 7, 2, 3)),
        "count": frame,
        "on": frame % 2 == 1,
        "words": ["a", str(frame)],
        "spots": [Gf.Vec3f(frame, 0, 0), Gf.Vec3f(1, 2, 3)],
        "inputs:color": Gf.Vec3f(frame / 8, 0.5, 1),
    }


def scene_file(folder, units="metersPerUnit = 1", up="Z"):
    body = _SCENE.replace("BODY", _BODY)
    for scale in "123":
        body = body.replace(f"OPS{scale}", _OPS.replace("SCALE", scale))
    return usda(folder / "scene.usda", body, units=units, up=up, more="timeCodesPerSecond = 10")


def fresh_stage(file):
    """The file's content in memory, so that edits reach no other stage."""
    stage = Usd.Stage.CreateInMemory()
    stage.GetRootLayer().ImportFromString(file.read_text())
    return stage


def move(stage, frame):
    rng = np.random.default_rng(frame)
    for path in MOVING:
        prim = stage.GetPrimAtPath(path)
        prim.GetAttribute("xformOp:translate").Set(Gf.Vec3d(*rng.uniform(-1, 1, 3)))
        prim.GetAttribute("xformOp:orient").Set(Gf.Quatd(*rng.normal(size=4)).GetNormalized())
    UsdGeom.Camera.Get(stage, "/World/box/camera").GetFocalLengthAttr().Set(20.0 + frame)
    for name, value in lamp_values(frame).items():
        stage.GetAttributeAtPath(f"/World/lamp.{name}").Set(value)


def full_recorder(folder, stage, **options):
    recorder = episodes.EpisodeRecorder(folder, stage=stage, **options)
    recorder.add(episodes.ArticulationRecordable(group="state/arm", prim_path=ARM[0]))
    recorder.add(episodes.RigidBodyRecordable(group="state/box", prim_path="/World/box"))
    recorder.add(episodes.CameraRecordable(group="camera", prim_path="/World/box/camera", resolution=(64, 48)))
    for name in lamp_values(0):
        recorder.add(episodes.AttributeRecordable(group=f"lamp/{name}", prim_path="/World/lamp", attribute_name=name))
    return recorder


def record(recorder, frames, **ending):
    recorder.start_episode()
    for frame in frames:
        move(recorder.stage, frame)
        recorder.step(frame / 10)
    recorder.end_episode(**ending)
