import json

import pytest

import simtake
from simtake.cli import run
from simtake.geometry.pose import Pose
from simtake.layouts.building.from_spec import load_environment
from simtake.layouts.jsonl import load_layouts, write_layouts
from simtake.layouts.layout import Layout
from simtake.layouts.takes import layouts_recording

from support import assert_poses, served, usd_poses, usda


@pytest.mark.slow
def test_a_layout_of_arenas_exports_with_its_objects_where_the_file_says(shared, tmp_path, request):
    file = shared / "layouts/placement_replay.jsonl"
    environment = load_environment(file.with_suffix(".yaml"), assets=request.path.with_name("stand_ins.yaml"))
    takes = layouts_recording(load_layouts(file), environment, tmp_path)
    simtake.export(takes[7], tmp_path / "out/seven.usda")
    poses = json.loads(file.read_text().splitlines()[7])["variations"]["scene.relation_placement"]["poses"]
    expected = [[pose["position_xyz"] for pose in poses.values()]], [[[1, 0, 0, 0]] * len(poses)]
    assert len(takes) == 10
    assert_poses(usd_poses(tmp_path / "out/seven.usda", [f"/World/{key}" for key in poses], [0]), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "is_shown"),
    [("", False), ("--allow-folder out", False), ("--allow-folder specs", True), ("--allow-outside", True)],
)
def test_view_shows_a_spec_in_another_folder_once_it_is_allowed(tmp_path, monkeypatch, flags, is_shown):
    def look(studio):
        with studio:
            seen.append(json.loads(served(studio, "api/take?take=0"))["stage"])

    seen, slab, jar = [], {"id": "slab", "asset": {"box": 1}}, {"id": "jar", "asset": {"box": 0.1}}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("simtake.cli.layouts.announce", look)
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/a.yaml").write_text(json.dumps({"background": slab, "objects": [jar]}))
    write_layouts("out/a.jsonl", [Layout("a", {"jar": Pose((0, 0, 1))}, provenance={"env_spec": "../specs/a.yaml"})])
    assert run(["layouts", "view", "out/a.jsonl", "--no-open", "--port", "0", *flags.split()]) == 0
    assert seen == ["scene.usdc" if is_shown else None]


@pytest.mark.filterwarnings("ignore:No environment is recorded")
def test_two_files_are_compared_on_a_users_stage(tmp_path):
    stage = usda(tmp_path / "scene.usda", 'def Xform "World" { def Xform "shelf" { def Cube "jar" {} } }')
    first, second = (write_layouts(tmp_path / f"{x}.jsonl", [Layout("a", {"jar": Pose((x, 0, 0))})]) for x in (1, 2))
    with simtake.studio(first, open_browser=False, port=0, compare=second, stage=stage) as studio:
        take, found = (json.loads(served(studio, f"api/{name}?take=0")) for name in ("take", "comparison"))
    assert (take["stage"], take["ghost"]["stage"], take["warnings"]) == ("scene.usda", "scene.usda", [])
    assert any("jar" in difference["text"] for difference in found["differences"])
