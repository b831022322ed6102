import shutil
from pathlib import Path

import mujoco
import numpy as np
import pytest
from PIL import Image

from simtake.core.errors import InputError, MissingFileError, SimtakeWarning
from simtake.physics.loader import load_model, load_spec, source_files, source_of
from simtake.physics.state import initial_data

from physics.model_files import (
    CORNERS,
    INERTIAL,
    assert_corners,
    binary_stl,
    joint,
    link,
    mesh,
    moved_copy,
    names,
    obj,
    write,
)

MJCF = """<mujoco>
  <asset><mesh name="part" file="pièce 1.stl"/></asset>
  <worldbody><body name="épaule" pos="0 0 1"><joint/><geom type="mesh" mesh="part"/></body></worldbody>
</mujoco>
"""
URDF = f"""<robot name="r">
  {link("world")}
  {link("épaule", INERTIAL, mesh("pièce 1.stl"))}
  {joint("j", "continuous", "world", "épaule", '<origin xyz="0 0 1"/>')}
</robot>
"""
SPELLINGS = {
    "clean": str.encode,
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: ('<?xml version="1.0" encoding="UTF-16"?>' + text).encode("utf-16"),
    "utf-16 that says utf-8": lambda text: ('<?xml version="1.0" encoding="UTF-8"?>' + text).encode("utf-16"),
    "utf-8 that says utf-16": lambda text: ('<?xml version="1.0" encoding="UTF-16"?>' + text).encode(),
    "big-endian utf-16": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "blank lines": lambda text: ('\n\n  <?xml version="1.0"?>\n' + text).encode(),
    "odd comment": lambda text: b"<!-- ---- caf\xe9 & co ---- -->" + text.encode(),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("text", [MJCF, URDF], ids=["mjcf", "urdf"])
def test_files_as_editors_save_them_give_the_same_model(tmp_path, text, spelling):
    write(tmp_path / "mon modèle/pièce 1.stl", binary_stl())
    model = load_model(write(tmp_path / "mon modèle/bras é.xml", SPELLINGS[spelling](text)))
    assert names(model, "body") == ["world", "épaule"]
    assert_corners(model, CORNERS + np.array([0, 0, 1]))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_included_and_attached_files_may_be_saved_any_way_too(tmp_path, spelling):
    write(tmp_path / "pièce 1.stl", binary_stl())
    write(tmp_path / "part.xml", SPELLINGS[spelling](MJCF))
    including = write(tmp_path / "a.xml", '<mujoco><include file="part.xml"/></mujoco>')
    attaching = write(
        tmp_path / "b.xml",
        '<mujoco><asset><model name="m" file="part.xml"/></asset>'
        '<worldbody><frame><attach model="m" body="épaule" prefix="m/"/></frame></worldbody></mujoco>',
    )
    assert names(load_model(including), "body") == ["world", "épaule"]
    assert names(load_model(attaching), "body") == ["world", "m/épaule"]


@pytest.mark.parametrize(("name", "text", "drives"), [("a.urdf", MJCF, 0), ("a.MJCF", MJCF, 0), ("a", URDF, 1)])
def test_the_root_element_tells_the_format(tmp_path, name, text, drives):
    write(tmp_path / "pièce 1.stl", binary_stl())
    assert load_spec(write(tmp_path / name, text)).compile().nu == drives


def test_an_mjcf_model_is_the_one_that_mujoco_makes(panda):
    ours, theirs = load_model(panda), mujoco.MjModel.from_xml_path(str(panda))
    for field in ("body_pos", "body_mass", "mesh_vert", "geom_size", "actuator_gainprm", "key_qpos"):
        np.testing.assert_array_equal(getattr(ours, field), getattr(theirs, field))


def test_a_model_remembers_its_absolute_source(tmp_path, monkeypatch):
    write(tmp_path / "é.xml", '<mujoco><custom><text name="simtake/source" data="/stale.xml"/></custom></mujoco>')
    monkeypatch.chdir(tmp_path)
    assert source_of(load_model("é.xml")) == source_of(load_model("é.xml", num_envs=2)) == tmp_path / "é.xml"
    assert source_of(mujoco.MjModel.from_xml_string("<mujoco/>")) is None


def test_source_files_are_all_that_an_mjcf_model_needs(tmp_path):
    home = tmp_path / "home"
    write(home / "meshes/a.stl", binary_stl())
    write(home / "meshes/unused.stl", binary_stl())
    write(home / "hand/assets/b.obj", obj())
    write(home / "scene/parts/c.obj", obj())
    Image.new("L", (4, 4), 9).save(home / "meshes/hills.png")
    (home / "scene/images").mkdir()
    Image.new("RGB", (4, 4), "red").save(home / "scene/images/red.png")
    write(
        home / "hand/hand.xml",
        '<mujoco><compiler assetdir="assets"/><asset><mesh file="b.obj"/></asset>'
        '<worldbody><body name="hand"><geom type="mesh" mesh="b"/></body></worldbody></mujoco>',
    )
    write(home / "scene/parts/outer.xml", '<mujoco><include file="inner.xml"/></mujoco>')
    write(home / "scene/parts/inner.xml", '<mujoco><asset><mesh file="a.stl"/><mesh file="c.obj"/></asset></mujoco>')
    main = write(
        home / "scene/main.xml",
        """<mujoco><compiler meshdir="../meshes" texturedir="images"/><include file="parts/outer.xml"/>
        <asset><model name="h" file="../hand/hand.xml"/><texture name="red" type="2d" file="red.png"/>
          <hfield name="hills" file="hills.png" size="1 1 1 1"/></asset>
        <worldbody><frame><attach model="h" body="hand" prefix="h/"/></frame></worldbody></mujoco>""",
    )
    files = source_files(main)
    assert files[0] == main
    assert set(files) == {path for path in home.rglob("*.*") if path.stem != "unused"}
    copy = moved_copy(files, tmp_path / "copy")
    shutil.rmtree(home)
    model = load_model(copy)
    assert (model.nmesh, model.ntex, model.nhfield) == (3, 1, 1)


@pytest.mark.parametrize(
    "template",
    ['<compiler meshdir="{0}"/><asset><mesh file="a.stl"/></asset>', '<asset><mesh file="{0}/a.stl"/></asset>'],
)
def test_a_copy_of_an_mjcf_model_with_absolute_paths_loads(tmp_path, template):
    meshes = write(tmp_path / "home/meshes/a.stl", binary_stl()).parent
    body = '<worldbody><geom type="mesh" mesh="a"/></worldbody>'
    main = write(tmp_path / "home/scenes/main.xml", f"<mujoco>{template.format(meshes)}{body}</mujoco>")
    copy = moved_copy(source_files(main), tmp_path / "copy")
    shutil.rmtree(tmp_path / "home")
    assert_corners(load_model(copy), CORNERS)
    assert source_files(copy) == [copy, tmp_path / "copy/meshes/a.stl"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::simtake.core.errors.SimtakeWarning")
@pytest.mark.parametrize(("name", "bodies"), [("panda", 12), ("xarm", 10)])
def test_real_robots_load_from_a_copy_of_their_source_files(request, tmp_path, name, bodies):
    assert load_model(moved_copy(source_files(request.getfixturevalue(name)), tmp_path)).nbody == bodies


def test_the_start_is_the_first_keyframe_with_its_controls(panda):
    data = initial_data(load_model(panda))
    np.testing.assert_allclose(data.ctrl, [0, 0, 0, -1.57079, 0, 1.57079, -0.7853, 255])
    np.testing.assert_allclose(data.body("hand").xpos, [0.5545, 0, 0.6245], atol=1e-4)


def test_without_a_keyframe_drives_hold_a_pose_within_the_limits(tmp_path):
    bodies = "".join(
        f'<body><joint name="{name}" range="1 2" damping="1"/><geom size="0.1" contype="0"/></body>' for name in "abcde"
    )
    model = load_model(
        write(
            tmp_path / "a.xml",
            f"""<mujoco><compiler angle="radian"/><worldbody>{bodies}</worldbody><actuator>
              <position joint="a" gear="3"/><general joint="b" gainprm="2" biastype="affine" biasprm="4 -10"/>
              <position joint="c" timeconst="0.1"/><intvelocity joint="d" actrange="0 3"/><motor joint="e"/>
            </actuator></mujoco>""",
        )
    )
    data = initial_data(model)
    np.testing.assert_allclose(data.ctrl, [3, 3, 1, 0, 0])
    mujoco.mj_step(model, data, 100)
    np.testing.assert_allclose(data.qpos, 1, atol=1e-9)


def test_every_missing_file_is_listed_with_where_it_was_looked_for(tmp_path):
    path = write(
        tmp_path / "a.xml",
        '<mujoco><compiler meshdir="m"/>\n<asset><mesh file="a.stl"/>\n<texture file="b.png"/></asset>\n'
        '<include file="c.xml"/></mujoco>',
    )
    with pytest.raises(MissingFileError, match="3 files") as caught:
        load_model(path)
    for expected in (str(tmp_path / "m/a.stl"), str(tmp_path / "b.png"), str(tmp_path / "c.xml"), "line 3"):
        assert expected in str(caught.value)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n<mujoco>\n<worldbody>\n</mujoco>", "line 4: this is not well-formed XML: mismatched tag"),
        ("<mujoco>\n<worldbody>", "ends before all its elements are closed"),
        ("<mujoco>\n<!--\n-->\n<worldbody><geom sise='1'/></worldbody></mujoco>", "sise.*line 4"),
        ("<mujoco>\n<worldbody><geom type='mesh' mesh='gone'/></worldbody></mujoco>", "gone.*line 2"),
        ("<mujoco><include file='bad.xml'/></mujoco>", "loop: bad.xml -> bad.xml"),
        ("<sdf/>", "root element is <sdf>"),
        (" \n", "is empty"),
        (b"\x89PNG\r\n\x1a\n\x01\x02", "not XML text"),
        ("<mujoco model='café'/>".encode("cp1252"), "line 1.*Save the file as UTF-8"),
        ("<?xml version='1.0' encoding='ISO-8859-1'?>\n<mujoco model='é'/>".encode("latin-1"), "line 2.*as UTF-8"),
        ('<!DOCTYPE robot [<!ENTITY a "b">]><robot name="&a;"/>'.encode("utf-16"), "entities are not expanded"),
        ("#usda 1.0\n", "is a USD file"),
        ('<!DOCTYPE robot [<!ENTITY a "b">]><robot name="&a;"/>', "entities are not expanded"),
    ],
)
@pytest.mark.parametrize("num_envs", [None, 2])
def test_a_broken_file_gets_one_message_that_names_it(tmp_path, monkeypatch, content, message, num_envs):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message) as caught:
        load_model(write(tmp_path / "bad.xml", content), num_envs=num_envs)
    assert "bad.xml" in str(caught.value)
    assert list(tmp_path.iterdir()) == [tmp_path / "bad.xml"]


@pytest.mark.parametrize("fault", ["sise='1'", "type='mesh' mesh='gone'"])
def test_an_error_in_an_included_file_names_that_file(tmp_path, fault):
    write(tmp_path / "part.xml", f"<mujoco>\n\n<worldbody><geom {fault}/></worldbody></mujoco>")
    with pytest.raises(InputError, match=r"line 3 of .*part\.xml"):
        load_model(write(tmp_path / "main.xml", "<mujoco><include file='part.xml'/></mujoco>"))


def test_a_folder_or_an_absent_file_is_refused(tmp_path):
    write(tmp_path / "scene.xml", "<mujoco/>")
    with pytest.raises(InputError, match=r"is a folder.*scene\.xml"):
        load_model(tmp_path)
    with pytest.raises(MissingFileError, match=r"Did you mean 'scene\.xml'"):
        load_model(tmp_path / "scen.xml")


def test_mujocos_warnings_become_ours_and_leave_no_log(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = write(tmp_path / "a.xml", '<mujoco><worldbody><geom size="1" user="nan"/></worldbody></mujoco>')
    handler = mujoco.get_mju_user_warning()  # dm_control sets one, if another test has imported it.
    with pytest.warns(SimtakeWarning, match="NaN"):
        load_model(path)
    assert not Path("MUJOCO_LOG.TXT").exists()
    assert mujoco.get_mju_user_warning() is handler
