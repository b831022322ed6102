"""xacro files: expanded when the user names them, and never otherwise."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake.cli import run
from simtake.core.errors import InputError, MissingFileError, SimtakeWarning
from simtake.layouts.building.from_spec import build
from simtake.layouts.specs import read_spec
from simtake.physics.loader import load_model, load_spec, source_files
from simtake.physics.skeleton import load_drawable
from simtake.physics.stored_model import model_checksum
from simtake.physics.stored_source import load_source

from physics.model_files import CORNERS, INERTIAL, assert_corners, binary_stl, joint, link, mesh, names, robot, write

HEAD = '<robot name="arm" xmlns:xacro="http://www.ros.org/wiki/xacro">'
SEGMENT = f"""{HEAD}<xacro:macro name="segment" params="name parent length">
  <link name="${{name}}">{INERTIAL}</link>
  <joint name="${{name}}_joint" type="revolute"><parent link="${{parent}}"/><child link="${{name}}"/>
    <origin xyz="0 0 ${{length * 2}}" rpy="${{pi / 2}} 0 0"/><limit lower="-1" upper="${{radians(90)}}" effort="9"/>
  </joint></xacro:macro></robot>"""


def arm(parts="$(find parts)", base="package://arm/meshes/base.stl"):
    return f"""{HEAD}<xacro:arg name="prefix" default=""/><xacro:arg name="hand" default="false"/>
      <xacro:include filename="{parts}/segment.xacro"/>
      <xacro:property name="sizes" value="${{xacro.load_yaml('sizes.yaml')}}"/>
      {link("base", mesh(base))}
      <xacro:segment name="$(arg prefix)upper" parent="base" length="${{sizes.upper}}"/>
      <xacro:if value="$(arg hand)"><xacro:segment name="hand" parent="$(arg prefix)upper" length="0.1"/></xacro:if>
    </robot>"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    """An arm in a workspace of two packages."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    write(tmp_path / "ws/parts/segment.xacro", SEGMENT)
    write(tmp_path / "ws/arm/meshes/base.stl", binary_stl())
    write(tmp_path / "ws/arm/urdf/sizes.yaml", "upper: !millimeters 250")
    return write(tmp_path / "ws/arm/urdf/arm.urdf.xacro", arm())


def test_the_model_is_that_of_the_xacro_commands_output(file):
    ours = load_model(file, xacro_args={"prefix": "left_", "hand": True})
    write(file, arm(parts="../../parts"))  # The command finds packages only in an installed ROS.
    command = [sys.executable, "-c", "import xacro; xacro.main()", file, "prefix:=left_", "hand:=true"]
    theirs = load_model(write(file.with_name("plain.urdf"), subprocess.check_output(command)))
    assert names(ours, "body") == names(theirs, "body") == ["world", "base", "left_upper", "hand"]
    assert ours.body_pos[:, 2].tolist() == [0, 0, 0.5, 0.2]
    for field in ("body_quat", "jnt_range", "mesh_vert", "actuator_gainprm"):
        assert_array_equal(getattr(ours, field), getattr(theirs, field))


@pytest.mark.parametrize("base", ["../meshes/base.stl", "file://$(find arm)/meshes/base.stl"])
def test_meshes_are_found_from_the_xacro_file_and_a_second_load_is_the_same(file, base):
    assert_corners(model := load_model(write(file, arm(base=base))), CORNERS)
    assert model_checksum(load_model(file)) == model_checksum(model)


def test_a_recording_needs_neither_the_files_nor_xacro_again(tmp_path, file, monkeypatch):
    assert run(["record", str(file), "prefix:=left_", "--seconds", "0.02", "--out", str(tmp_path / "take")]) == 0
    for folder in ("ws", "cache"):
        shutil.rmtree(tmp_path / folder)
    monkeypatch.setitem(sys.modules, "xacro", None)
    assert not list((tmp_path / "take").rglob("*.xacro"))
    assert simtake.verify(tmp_path / "take")
    with simtake.open(tmp_path / "take") as (take,):
        assert take.paths == ("/World/base", "/World/left_upper")
        assert_corners(load_source(take.provenance["source"]), CORNERS)  # As after an upgrade of MuJoCo.


def test_a_log_and_a_cell_take_a_xacro_robot(tmp_path, file):
    log = write(tmp_path / "log.csv", "time,upper_joint\n0,0\n0.1,0.5\n")
    with simtake.open(log, model=file) as (take,):
        assert_allclose(take.positions[0, -1], [0, 0, 0.5])
    assert_allclose(simtake.from_qpos(file, [0, 1], np.zeros((2, 1))).positions[0, -1], [0, 0, 0.5])
    assert simtake.Robot.from_urdf(file, xacro_args={"prefix": "left_"}).joint_names == ["left_upper_joint"]


@pytest.mark.parametrize("read", [load_spec, source_files, load_source, load_drawable])
def test_what_reads_a_strangers_model_never_expands_it(file, read):
    with pytest.raises(InputError, match="macros are not expanded"):
        read(file)


def test_a_spec_cannot_have_a_xacro_file_expanded(file):
    spec = write(file.with_name("spec.yaml"), f"background: {{id: arm, asset: {file.name}}}\n")
    with pytest.raises(InputError, match="macros are not expanded"):
        build(read_spec(spec))


def test_a_file_with_another_extension_is_expanded_only_on_request(file):
    renamed = file.rename(file.with_name("arm.urdf"))
    with pytest.raises(InputError, match=r"only for a file that ends in \.xacro.* add \.xacro to its name"):
        load_model(renamed)
    assert load_model(renamed, xacro_args={}).njnt == 1


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (arm(), {"prefx": "a"}, r"arm\.urdf\.xacro has no argument prefx\. Did you mean 'prefix'"),
        (
            arm().replace('<xacro:arg name="prefix" default=""/>', ""),
            {},
            r"Cannot expand .*arm\.urdf\.xacro: its argument 'prefix' has no default. Add prefix:=VALUE",
        ),
        (arm("$(find gone)"), {}, r"found no package 'gone'.*ROS_PACKAGE_PATH"),
        (arm().replace("sizes.upper", "1 / 0"), {}, "division by zero"),
        (SEGMENT, {}, "only defines macros"),
        (arm()[:-3], {}, r"arm\.urdf\.xacro, line 7: this is not well-formed"),
    ],
    ids=range(6),
)
def test_a_fault_is_told_with_its_cause(file, content, arguments, message):
    with pytest.raises(InputError, match=message):
        load_model(write(file, content), xacro_args=arguments)


def test_a_missing_mesh_is_named_where_it_should_be(tmp_path, file):
    with pytest.raises(MissingFileError, match=f"looked for {tmp_path}/ws/arm/meshes/gone.stl"):
        load_model(write(file, arm(base="package://arm/meshes/gone.stl")))


def test_a_package_that_only_a_plug_in_needs_may_be_absent(file):
    plug_in = "<gazebo><parameters>$(find controllers)/arm.yaml</parameters></gazebo></robot>"
    with pytest.warns(SimtakeWarning, match="not simulated: <gazebo>"):
        assert load_model(write(file, arm().replace("</robot>", plug_in))).njnt == 1


def test_a_plain_urdf_takes_only_numbers_from_the_environment_and_only_when_it_is_named(tmp_path, file, monkeypatch):
    monkeypatch.setenv("MAST_XYZ", "1 2 3")
    monkeypatch.setenv("MAST_JOINT", "a secret")
    origin = '<origin xyz="$(optenv MAST_XYZ 0 0 1)"/>'
    mast = joint("$(optenv MAST_JOINT lift)", "prismatic", "a", "b", origin)
    path = robot(tmp_path / "r.urdf", link("a"), link("b", INERTIAL), mast)
    assert (model := load_model(path)).body("b").pos.tolist() == [1, 2, 3]
    assert names(model, "joint") == ["lift"]

    assert load_source(path).body("b").pos.tolist() == [0, 0, 1]


def test_names_with_accents_are_the_same_in_any_locale(file):
    write(file, arm().replace('default=""', 'default="épaule_"').encode())
    write(file.with_name("sizes.yaml"), "upper: 0.25  # ±1 mm".encode())
    program = "import simtake, sys; print(ascii(simtake.load_model(sys.argv[1]).body(2).name))"
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    name = subprocess.check_output([sys.executable, "-c", program, file], env=os.environ | locale, text=True)
    assert name.strip() == ascii("épaule_upper")
