"""The recordings of an evaluation store their assets once, and still stand alone."""

import base64
import errno
import json
import re
import shutil
import zlib
from pathlib import Path

import mujoco
import numpy as np
import pytest
from pxr import Tf, Usd, UsdGeom

import simtake
from simtake.store import folders

ROBOTS = [0.0, -0.05]
"""Where each layout has the robot along X. It is fixed, so that is an edit of the model."""


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def points(folder):
    stage = Usd.Stage.Open(str(folder / "Stage.usd"))
    meshes = [prim for prim in stage.Traverse(Usd.TraverseInstanceProxies()) if prim.IsA(UsdGeom.Mesh)]
    meshes = [prim for prim in meshes if prim.GetName() != "simtake_floor"]  # Its size depends on the poses.
    return {prim.GetPath(): np.array(prim.GetAttribute("points").Get()).tolist() for prim in meshes}


@pytest.fixture
def takes(bench):
    rows = [json.loads(line) for line in Path("layouts.jsonl").read_text().splitlines()]
    for row, x in zip(rows, ROBOTS, strict=False):
        row["placement"]["poses"]["robot"]["position_xyz"][0] = x
    Path("layouts.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    result = bench.evaluate("all", a=bench.run(), b=bench.run(episodes=1))
    return [result.path / row["recording"] for run in result.runs.values() for row in run.episodes]


@pytest.mark.slow
def test_layouts_and_runs_share_every_asset_and_each_folder_stands_alone(bench, takes):
    assets = [file for file in (takes[1] / "assets").rglob("*") if file.is_file()]
    assert {"model.mjb", "meshes.usdz"} <= {file.name for file in assets}
    assert {file.stat().st_nlink for file in assets} == {3}
    assert not any(file.stat().st_mode & 0o222 for file in assets)
    assert (takes[1] / "Stage.usd").stat().st_size < 50_000
    moved = takes[1].rename("moved").absolute()
    shutil.rmtree("out")
    assert simtake.verify(moved).ok
    stage = Usd.Stage.Open(str(moved / "Stage.usd"))
    with simtake.open(moved) as recording:
        take = recording[0]
        placed = [UsdGeom.XformCache().GetLocalToWorldTransform(stage.GetPrimAtPath(path))[3] for path in take.paths]
        np.testing.assert_allclose(np.array(placed)[:, :3], take.positions[0], atol=1e-6)
        assert np.isclose(take.positions[0], [ROBOTS[1], 0, 0]).all(axis=1).any()
        assert not recording.warnings
    model = mujoco.MjModel.from_binary_path(str(moved / "assets/model.mjb"))
    simtake.record(model, mujoco.MjData(model), "whole", usd=False).close()
    assert points(moved) == points(Path("whole")) != {}


@pytest.mark.slow
def test_changing_one_recording_changes_no_other(takes):
    first, other = takes[:2]
    before, shapes = contents(other), points(first)
    stage = Usd.Stage.Open(str(first / "Stage.usd"))
    stage.DefinePrim("/World/mine")
    stage.Save()
    package = Usd.Stage.Open(str(first / "assets/meshes.usdz"))
    package.DefinePrim("/World/mine")
    with pytest.raises(Tf.ErrorException):
        package.Save()
    del stage, package
    model = mujoco.MjModel.from_binary_path(str(first / "assets/model.mjb"))
    for how in ("append", "overwrite"):
        data = mujoco.MjData(model)
        with simtake.record(model, data, first, **{how: True}) as recorder:
            model.geom_rgba[:, 0] *= 0.5  # The stage needs further materials for that.
            data.qvel[:] = 0.1
            mujoco.mj_step(model, data, 20)
            recorder.capture()
        assert shapes.items() <= points(first).items()
        assert contents(other) == before


@pytest.mark.slow
def test_a_page_and_its_player_hold_the_scene_of_an_exported_page(takes):
    def unpacked(pattern, file):
        found = re.search(pattern + r'\\?">([^<]*)', file.read_text("utf-8"))
        return found, zlib.decompress(base64.b64decode(found.groups()[-1]))

    with simtake.open(takes[1]) as recording:
        simtake.export(recording, "alone.html")
    found, own = unpacked(r'data-tail="(\d+)" id="scene\?\w+', page := takes[1].with_suffix(".html"))
    shared = unpacked(r'id=\\"scene', page.with_name("player.js"))[1]
    assert own + shared[-int(found[1]) :] == unpacked(r'id="scene\?\w+', Path("alone.html"))[1]
    assert page.stat().st_size < Path("alone.html").stat().st_size / 20


@pytest.mark.parametrize("can_link", [True, False])
def test_only_equal_assets_are_linked_and_the_rest_stay_copies(tmp_path, monkeypatch, can_link):
    def refuse(*paths):
        raise OSError(errno.EPERM, "This file system has no links")

    for name in "ab":
        (tmp_path / name / "assets").mkdir(parents=True)
        (tmp_path / name / "assets/same").write_text("x")
        (tmp_path / name / "assets/own").write_text(name)
    if not can_link:
        monkeypatch.setattr(Path, "hardlink_to", refuse)
    folders.share_assets(tmp_path / "b", [tmp_path / "gone", tmp_path / "a"])
    assert contents(tmp_path / "b") == {Path("assets/same"): b"x", Path("assets/own"): b"b"}
    assert (tmp_path / "b/assets/same").samefile(tmp_path / "a/assets/same") == can_link
