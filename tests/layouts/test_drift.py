import json
from dataclasses import replace

import mujoco
import pytest

from simtake.cli import run
from simtake.core.errors import InputError, SimtakeWarning
from simtake.geometry.pose import Pose
from simtake.layouts.building.from_spec import load_environment
from simtake.layouts.drift import check_layouts
from simtake.layouts.jsonl import load_layouts, write_layouts
from simtake.layouts.layout import Layout
from simtake.layouts.matching import check_against

SPEC = {
    "env_name": "slab",
    "background": {"id": "slab", "asset": {"box": [1, 1, 0.1]}},
    "objects": [{"id": name, "asset": {"box": [0.1, 0.1, 0.1]}} for name in ("cube", "block")],
    "relations": [
        {"kind": "is_anchor", "subject": "slab"},
        *({"kind": "on", "subject": name, "reference": "slab"} for name in ("cube", "block")),
    ],
}


def lifted(height, name="a", **more):
    poses = {"cube": Pose((0, 0, 0.1 + height)), "block": Pose((0.3, 0, 0.1))}
    return Layout(name, poses | more, provenance={"env_spec": "slab.yaml"})


@pytest.fixture
def spec(tmp_path):
    (tmp_path / "slab.yaml").write_text(json.dumps(SPEC))
    return tmp_path / "slab.yaml"


@pytest.fixture
def saved(spec):
    return lambda *layouts: write_layouts(spec.with_name("a.jsonl"), layouts, overwrite=True)


def test_case_26_an_object_saved_above_its_support_is_reported(saved, spec):
    environment = load_environment(spec)
    file = saved(lifted(0, "resting"), lifted(0.01, "floating"))
    report = check_layouts(file, environment, seconds=250 * environment.model.opt.timestep)
    assert [(each.layout_id, list(each.drifted)) for each in report.drifted] == [("floating", ["cube"])]
    model, data, heights = environment.model, environment.make_data(), []
    load_layouts(file)[1].apply(model, data)
    for _ in range(250):
        mujoco.mj_step(model, data)
        heights.append(data.qpos[model.jnt_qposadr[model.body("cube").jntadr[0]] + 2])
    assert report.largest.metres == pytest.approx(0.11 - min(heights), abs=1e-7)
    assert report.largest.metres == pytest.approx(0.01, abs=0.003)


def test_each_of_many_layouts_is_measured_in_its_own_scene(saved):
    slabs = [Pose((0, 0, -1 if index % 9 == 0 else 0)) for index in range(70)]
    report = check_layouts(saved(*(lifted(0, slab=slab) for slab in slabs)), seconds=0.1)
    assert [each.index for each in report.drifted] == list(range(0, 70, 9))
    assert report.largest.metres == pytest.approx(9.81 * 0.1**2 / 2, rel=0.05)


def test_a_divergence_is_not_taken_for_rest(saved, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)  # MuJoCo may log it to a file.
    report = check_layouts(saved(lifted(1e12), lifted(0)), seconds=0.5)
    assert list(map(str, report.drifted)) == ["a: the simulation diverged"]


def test_the_command_exits_with_1_on_drift(saved, capsys):
    file = str(saved(lifted(0, "resting"), lifted(0.01, "floating")))
    assert run(["layouts", "check", file]) == 1
    first, summary = capsys.readouterr().out.splitlines()
    assert first.startswith("floating: cube moved 1")
    assert summary.startswith("1 of 2 layouts drifted more than 1 mm or 2 deg in 2 s.")
    assert run(["layouts", "check", file, "max_drift_m=0.02", "restore_joints=false"]) == 0
    assert run(["layouts", "check", file, "second=1"]) == run(["layouts", "check", file, "seconds=0"]) == 2
    assert "Did you mean 'seconds'" in capsys.readouterr().err


def test_a_missing_spec_is_asked_for(saved, spec):
    with pytest.raises(InputError, match="does not record its environment"):
        check_layouts(saved(replace(lifted(0), provenance={})))
    moved = spec.rename(spec.with_name("moved.yaml"))
    with pytest.raises(InputError, match=r"slab\.yaml, which is not there.*env_spec="):
        check_layouts(saved(lifted(0)))
    assert check_layouts(saved(lifted(0)), moved).ok


def test_layouts_of_another_scene_are_refused(spec):
    environment = load_environment(spec)
    with pytest.raises(InputError, match=r"a\.jsonl .* no 'cub'\. Did you mean 'cube'.* no pose for 'block', 'cube'"):
        check_against([Layout("a", {"cub": Pose()})], environment, "a.jsonl")
    with pytest.raises(InputError, match="It has an object set"):
        check_against([lifted(0)], replace(environment, unrecordable=("It has an object set.",)), "a.jsonl")


def test_changed_assets_and_versions_are_warned_of_once(spec):
    environment = load_environment(spec)
    made = {"assets": {"cube": "old", "block": environment.assets["block"].digest}, "versions": {"mujoco": "3.3.0"}}
    with pytest.warns(SimtakeWarning, match=r"recorded: cube\. .*MuJoCo 3\.3\.0") as heard:
        check_against([replace(lifted(0), provenance=made)] * 3, environment, "a.jsonl")
    assert len(heard) == 1
