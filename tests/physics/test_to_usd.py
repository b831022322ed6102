"""The stage's layout and motion, against MuJoCo's own state and OpenUSD's evaluation."""

import copy

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pxr import Gf, Sdf, Usd, UsdGeom
from scipy.spatial.transform import Rotation

from simtake.core.diagnostics import collecting
from simtake.core.errors import WriteError
from simtake.physics.to_usd import write_model_stage

from support import angles, assert_poses, complaints, usd_matrices, usd_poses

ARM = """
<mujoco><worldbody>
  <geom type="plane" size="0 0 1"/>
  <camera name="watch" pos="2 1 1" mode="targetbody" target="tip"/>
  <light name="beam" pos="0 1 2" mode="targetbody" target="tip"/>
  <body name="base" pos=".1 .2 .5" euler="10 20 30">
    <joint name="arm/swing" axis="1 2 3" pos=".1 0 .05" range="-30 60" ref="20"/><geom size=".1"/>
    <camera name="fixed" pos=".1 0 .2" euler="30 0 70"/><camera name="chase" pos="0 -1 0" mode="trackcom"/>
    <body name="tip" pos=".3 0 0" euler="0 40 0">
      <joint type="slide" axis="-1 0 0" range="-.2 .4" ref=".1"/><geom size=".05"/>
    </body>
  </body>
  <body name="ball" pos="1 0 1"><freejoint/><geom size=".1"/></body>
  <body name="hand" mocap="true"><body name="finger" pos="0 0 .1"/></body>
</worldbody></mujoco>"""

SOFT = """
<mujoco><worldbody>
  <body name="a" pos="0 0 1"><freejoint/><geom size=".05"/></body>
  <body name="b" pos=".3 0 1"><freejoint/><geom size=".05"/></body>
  <flexcomp name="rope" type="grid" count="4 1 1" spacing=".1 .1 .1" dim="1"><edge equality="true"/></flexcomp>
  <flexcomp name="cloth" type="grid" count="3 3 1" spacing=".1 .1 .1" dim="2"><edge equality="true"/></flexcomp>
  <flexcomp name="jelly" type="grid" count="3 3 3" spacing=".1 .1 .1" dim="3"><edge equality="true"/></flexcomp>
</worldbody><deformable>
  <skin name="hide" inflate=".02" vertex="0 0 1  .3 0 1  .3 .2 1.1  0 .2 1" face="0 1 2  0 2 3">
    <bone body="a" bindpos="0 0 1" bindquat=".8 .6 0 0" vertid="0 1 3" vertweight="1 .3 1"/>
    <bone body="b" bindpos=".3 0 1" bindquat="1 0 0 0" vertid="1 2" vertweight=".9 1"/>
  </skin>
</deformable></mujoco>"""


@pytest.fixture
def convert(tmp_path):
    def convert(xml, scrambled=False):
        model = mujoco.MjModel.from_xml_string(xml) if isinstance(xml, str) else xml
        data = mujoco.MjData(model)
        if scrambled:
            scramble(data, 0)
        written = write_model_stage(model, data, tmp_path / "Stage.usd", tmp_path / "assets")
        return model, data, written, Usd.Stage.Open(str(tmp_path / "Stage.usd"))

    return convert


def scramble(data, seed):
    rng = np.random.default_rng(seed)
    data.qpos += rng.uniform(-0.3, 0.3, data.qpos.shape)
    data.mocap_pos += rng.uniform(-1, 1, data.mocap_pos.shape)


def forwarded(model, data):
    fresh = mujoco.MjData(model)
    fresh.qpos, fresh.mocap_pos = data.qpos, data.mocap_pos
    mujoco.mj_forward(model, fresh)
    return fresh


def bodies(*names):
    return "<mujoco><worldbody>" + "".join(f'<body name="{name}"/>' for name in names) + "</worldbody></mujoco>"


@pytest.mark.parametrize("xml", [ARM, SOFT, "<mujoco/>"], ids=["arm", "soft", "empty"])
def test_stage_is_valid_and_states_its_conventions(convert, xml):
    with collecting() as warnings:
        stage = convert(xml)[3]
    assert complaints(stage) == warnings == []
    assert stage.GetDefaultPrim().GetPath() == "/World"
    assert (UsdGeom.GetStageMetersPerUnit(stage), UsdGeom.GetStageUpAxis(stage)) == (1, "Z")
    assert stage.GetTimeCodesPerSecond() == stage.GetFramesPerSecond() == 60
    assert not [name for prim in stage.Traverse() for name in prim.GetAppliedSchemas() if "Physics" in name]


@pytest.mark.slow
def test_panda_is_valid_and_posed_as_in_mujoco(convert, panda):
    with collecting() as warnings:
        model, data, written, stage = convert(mujoco.MjModel.from_xml_path(str(panda)), scrambled=True)
    positions, wxyzs = usd_poses(stage, written.paths[: model.nbody - 1], [0])
    truth = forwarded(model, data)
    assert_poses((positions[0], wxyzs[0]), (truth.xpos[1:], truth.xquat[1:]))
    assert complaints(stage) == warnings == []


def test_bodies_then_aiming_cameras_and_lights_are_recorded(convert):
    _, _, written, stage = convert(ARM, scrambled=True)
    names = ["base", "tip", "ball", "hand", "finger", "watch", "chase", "beam"]
    assert written.paths == tuple(f"/World/{name}" for name in names)
    assert written.body_ids.tolist() == [1, 2, 3, 4, 5]
    assert stage.GetPrimAtPath("/World/base/fixed").IsA(UsdGeom.Camera)


def test_stage_holds_the_poses_of_the_first_frame(convert):
    _, data, written, stage = convert(ARM, scrambled=True)
    positions, wxyzs = usd_poses(stage, written.paths, [0])
    assert_poses((positions[0], wxyzs[0]), written.poses(data))


def assert_follows(model, data, written):
    truth = forwarded(model, data)
    written.update(data)
    positions, wxyzs = written.poses(data)
    turns = Rotation.from_quat(wxyzs[:, [1, 2, 3, 0]]).as_matrix()
    cameras = [model.camera(name).id for name in ("watch", "chase")]
    assert_allclose(positions, np.vstack([truth.xpos[1:], truth.cam_xpos[cameras], truth.light_xpos]), atol=1e-12)
    assert angles(wxyzs[:5], truth.xquat[1:]).max() < 1e-9
    assert_allclose(turns[5:7].reshape(2, 9), truth.cam_xmat[cameras], atol=1e-9)
    assert_allclose(-turns[7, :, 2], truth.light_xdir[0], atol=1e-9)


def test_update_gives_the_poses_of_a_full_forward_pass(convert):
    model, data, written, _ = convert(ARM)
    before = written.poses(data)[0]
    scramble(data, 1)
    assert_follows(model, data, written)
    assert_array_equal(before[2], [1, 0, 1])


@pytest.mark.skipif(not hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP"), reason="this MuJoCo has no sleeping")
def test_update_moves_bodies_that_were_asleep(tmp_path):

    options = '<option gravity="0 0 0"><flag sleep="enable"/></option><worldbody>'
    model = mujoco.MjModel.from_xml_string(ARM.replace("<worldbody>", options))
    data = mujoco.MjData(model)
    mujoco.mj_step(model, data, 50)
    assert data.ntree_awake == 0
    written = write_model_stage(model, data, tmp_path / "Stage.usd", tmp_path)
    data.mocap_pos += 1
    assert_follows(model, data, written)
    for index in (2, 1, 0):
        data.qpos[index] += 0.1
        assert_follows(model, data, written)


def test_joint_frames_differ_by_the_joint_value(convert):
    _, data, written, stage = convert(ARM, scrambled=True)
    assert written.joint_ids.tolist() == [0, 1]
    assert written.joints == {
        "arm/swing": ("/World/base/arm_swing", "angular"),
        "joint_1": ("/World/tip/joint_0", "linear"),
    }
    expected = [
        Gf.Matrix4d().SetRotate(Gf.Rotation((1, 0, 0), np.degrees(data.qpos[0]))),
        Gf.Matrix4d().SetTranslate((data.qpos[1], 0, 0)),
    ]
    for (name, joint), motion, limits in zip(written.joints.items(), expected, [(-30, 60), (-0.2, 0.4)], strict=True):
        prim, frames = stage.GetPrimAtPath(joint.path), []
        for side in "01":
            body = prim.GetRelationship(f"physics:body{side}")
            local = Gf.Matrix4d().SetRotate(prim.GetAttribute(f"physics:localRot{side}").Get())
            local.SetTranslateOnly(Gf.Vec3d(prim.GetAttribute(f"physics:localPos{side}").Get()))
            frames.append(local @ usd_matrices(stage, body.GetTargets() if body else ["/World"], [0])[0, 0])
        assert_allclose(frames[1] @ np.linalg.inv(frames[0]), motion, atol=1e-6)
        assert_allclose([prim.GetAttribute(f"physics:{end}Limit").Get() for end in ("lower", "upper")], limits, 1e-6)
        assert prim.GetAttribute("physics:jointEnabled").Get() is False
        assert prim.GetMetadata("displayName") == name


def test_made_up_joint_name_avoids_a_real_one(convert):
    body = '<body><joint/><joint name="joint_0" type="slide"/><geom size="1"/></body>'
    joints = convert(f"<mujoco><worldbody>{body}</worldbody></mujoco>")[2].joints
    assert list(joints) == ["joint_0_", "joint_0"]
    assert joints["joint_0"].path == "/World/body_0/joint_0"


def test_valid_body_names_are_kept_and_others_are_displayed(convert):
    names = ["a b", "a_b", "1st", "Looks", "envs", "main_cam", "env_0/x", "手"]
    xml = bodies(*names).replace("<worldbody>", '<worldbody><geom name="Looks" size="1"/>')
    _, _, written, stage = convert(xml)
    kept = [name for name, path in zip(names, written.paths, strict=True) if path == f"/World/{name}"]
    assert kept == ["a_b", "Looks", "envs", "main_cam"]
    prims = [stage.GetPrimAtPath(path) for path in written.paths]
    assert [prim.GetMetadata("displayName") or prim.GetName() for prim in prims] == names
    assert {prim.GetTypeName() for prim in prims} == {"Xform"}
    assert complaints(stage) == []


def test_copies_of_a_scene_get_the_same_prims_under_their_environments(convert):
    one = """<geom name="env_{0}/table" size="1"/><light name="env_{0}/sun" directional="true"/>
        <body><body name="env_{0}/arm"><joint name="env_{0}/j"/><geom size="1"/><body/></body><body/></body>"""
    _, _, written, stage = convert(f"<mujoco><worldbody>{one.format(0)}{one.format(1)}</worldbody></mujoco>")
    names = ["body_0", "arm", "body_1", "body_2"]
    assert written.paths == tuple(f"/World/envs/env_{env}/{name}" for env in (0, 1) for name in names)
    assert written.joints["env_1/j"].path == "/World/envs/env_1/arm/j"
    assert stage.GetPrimAtPath("/World/envs/env_1/table").IsA(UsdGeom.Sphere)
    assert not UsdGeom.Xform(stage.GetPrimAtPath("/World/envs/env_1")).GetOrderedXformOps()
    suns = [UsdGeom.Imageable(stage.GetPrimAtPath(f"/World/envs/env_{env}/sun")) for env in (0, 1)]
    assert [sun.ComputeVisibility() for sun in suns] == ["inherited", "invisible"]


def test_flex_and_skin_points_are_mujocos(convert):
    model, data, written, stage = convert(SOFT, scrambled=True)
    for path, values in written.deformed(data).items():
        assert_array_equal(stage.GetAttributeAtPath(path).Get(), values)
    scramble(data, 1)
    written.update(data)
    values, truth, scene = written.deformed(data), forwarded(model, data), mujoco.MjvScene(model, 1000)
    mujoco.mjv_updateScene(model, truth, mujoco.MjvOption(), None, mujoco.MjvCamera(), 7, scene)
    flexes = np.vstack([values[f"/World/{name}.points"] for name in ("rope", "cloth", "jelly")])
    assert_allclose(flexes, truth.flexvert_xpos, atol=1e-6)
    assert_allclose(values["/World/hide.points"].ravel(), scene.skinvert.ravel(), atol=1e-6)
    assert_allclose(values["/World/hide.extent"], UsdGeom.PointBased.ComputeExtent(values["/World/hide.points"]))
    assert {(each.dtype, each.shape[1]) for each in values.values()} == {(np.dtype(np.float32), 3)}


def test_solid_flex_faces_outwards(convert):
    stage = convert(SOFT)[3]
    jelly = UsdGeom.Mesh(stage.GetPrimAtPath("/World/jelly"))
    triangles = np.array(jelly.GetPointsAttr().Get())[np.reshape(jelly.GetFaceVertexIndicesAttr().Get(), (-1, 3))]
    assert np.linalg.det(triangles).sum() / 6 == pytest.approx(0.2**3, rel=1e-4)


def test_model_is_untouched_and_no_layer_lingers(tmp_path):
    model = mujoco.MjModel.from_xml_string(SOFT)
    before, path = copy.copy(model), tmp_path / "Stage.usd"
    write_model_stage(model, mujoco.MjData(model), path, tmp_path / "assets")
    assert model.__getstate__() == before.__getstate__()
    assert not Sdf.Layer.Find(str(path))
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes().startswith(b"PXR-USDC")


def test_unwritable_stage_is_one_clear_error(tmp_path):
    model = mujoco.MjModel.from_xml_string(ARM)
    (tmp_path / "file").touch()
    with pytest.raises(WriteError, match="is a file, not a folder"):
        write_model_stage(model, mujoco.MjData(model), tmp_path / "file/Stage.usd", tmp_path)
