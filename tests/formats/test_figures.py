"""A log's model whose files are missing, or are not its to read."""

import gc
from dataclasses import replace

import mujoco
import numpy as np
import pytest
import trimesh
from pxr import Usd, UsdGeom

import simtake
from simtake.core.errors import InputError, MissingFileError
from simtake.core.file_access import Confinement
from simtake.formats.logs.joint_log import JointLog
from simtake.formats.logs.source import LogSource
from simtake.formats.registry import PinnedSessions, ReadRequest

from support import assert_poses

URDF = """<robot name="arm">
<link name="base"><visual><geometry><mesh filename="{base}"/></geometry></visual></link>
<link name="upper"><visual><geometry><mesh filename="{upper}"/></geometry></visual></link>
<link name="hand"><visual><geometry><mesh filename="{upper}"/></geometry></visual></link>
<joint name="a" type="continuous"><parent link="base"/><child link="upper"/><origin xyz="0 0 .2"/></joint>
<joint name="b" type="continuous"><parent link="upper"/><child link="hand"/><origin xyz="0 0 .5"/></joint></robot>"""
MJCF = """<mujoco><compiler discardvisual="true"/><default><geom type="mesh" material="skin" euler="0 90 0"/></default>
<asset><mesh name="base" file="{base}"/><mesh name="upper" file="{upper}"/>
<texture name="skin" type="2d" file="gone.png"/><material name="skin" texture="skin"/></asset>
<worldbody><body name="base"><geom mesh="base"/>
<body name="upper" pos="0 0 .2"><joint name="a" axis="1 0 0"/><geom name="one" mesh="upper"/>
<body name="hand" pos="0 0 .5"><joint name="b" axis="1 0 0"/><geom name="two" mesh="upper"/></body></body></body>
</worldbody><contact><pair geom1="one" geom2="two"/></contact></mujoco>"""
LOG = JointLog(times=np.arange(3.0), columns=["a", "b"], values=np.array([[0, 0], [0.5, 1], [1, -1.0]]))


def source_of(folder, *, allowed=False, is_shown=True, **options):
    confinement = Confinement.of(folder, allowed)
    return LogSource(ReadRequest("log", folder, None, True, PinnedSessions(), confinement, is_shown), **options)


def drawn(take, body):
    stage = Usd.Stage.Open(str(take.stage))
    shapes = (each for each in stage.GetPrimAtPath(f"/World/{body}").GetChildren() if each.IsA(UsdGeom.Gprim))
    return {each.GetTypeName() for each in shapes if UsdGeom.Gprim(each).ComputeVisibility() != "invisible"}


@pytest.fixture
def mesh(tmp_path):
    trimesh.creation.box([0.1, 0.1, 0.1]).export(path := tmp_path / "box.stl")
    return path


@pytest.mark.parametrize("text", [URDF, MJCF], ids=["urdf", "mjcf"])
def test_a_missing_mesh_becomes_a_bone_and_the_poses_are_the_whole_models(tmp_path, mesh, text):
    (file := tmp_path / "arm.xml").write_text(text.format(base=mesh.name, upper="gone.stl"))
    take = source_of(tmp_path, model=file).take(LOG)
    (warning,) = take.warnings
    assert "skeleton" in warning
    assert "gone.stl" in warning
    assert (drawn(take, "base"), drawn(take, "upper")) == ({"Mesh"}, {"Capsule", "Cylinder"})
    assert drawn(take, "hand")
    with pytest.raises(MissingFileError, match=r"gone\.stl"):
        simtake.load_model(file)

    whole = MJCF.format(base=mesh, upper=mesh).replace('file="gone.png"', 'builtin="flat" width="1" height="1"')
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(whole))
    data.qpos = LOG.values[2]
    mujoco.mj_kinematics(model, data)
    assert_poses((take.positions[2], take.wxyzs[2]), (data.xpos[1:], data.xquat[1:]), 1e-12)


@pytest.mark.parametrize("text", [URDF, MJCF], ids=["urdf", "mjcf"])
@pytest.mark.parametrize("allowed", [False, True])
def test_a_model_that_a_log_carries_reads_no_file_outside_its_folder(tmp_path, mesh, text, allowed):
    (folder := tmp_path / "log").mkdir()
    source = source_of(folder, allowed=allowed)
    source.model = source.scratch / "robot.xml"
    source.model.write_text(text.format(base=mesh, upper=mesh))
    assert ("Mesh" in drawn(source.take(LOG), "base")) == allowed


def test_the_stage_outlives_its_log_and_is_not_written_unless_it_is_shown(tmp_path):
    (file := tmp_path / "arm.urdf").write_text(URDF.format(base="gone.stl", upper="gone.stl"))
    take = source_of(tmp_path, model=file).take(LOG)
    take = replace(take, positions=np.asarray(take.positions), wxyzs=np.asarray(take.wxyzs), joints={})
    gc.collect()
    assert take.stage.exists()
    assert source_of(tmp_path, model=file).take(LOG).stage == take.stage
    unshown = source_of(tmp_path, model=file, is_shown=False).take(LOG)
    assert (unshown.stage, unshown.paths) == (None, take.paths)


def test_a_log_with_nothing_to_draw_is_not_exported_as_a_scene(tmp_path):
    with pytest.raises(InputError, match=r"nothing to show.*--model"):
        simtake.export(source_of(tmp_path).take(LOG), tmp_path / "log.usdc")


def test_a_macro_that_xacro_itself_left_in_its_output_is_passed_over(tmp_path):
    text = URDF.format(base="gone.stl", upper="gone.stl").replace("</robot>", "<xacro:sensor/></robot>")
    (file := tmp_path / "arm.urdf").write_text(text)
    with pytest.raises(InputError, match="not expanded"):
        source_of(tmp_path, model=file).take(LOG)
    file.write_text(f"<!-- This document was autogenerated by xacro -->{text}")
    assert len(source_of(tmp_path, model=file).take(LOG).paths) == 3
