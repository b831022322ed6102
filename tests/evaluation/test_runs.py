"""Which episodes a run has, and where they start."""

import itertools
import json
import shutil
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pytest

from simtake import SimtakeWarning
from simtake.cli import run as command
from simtake.evaluation import evaluate
from simtake.layouts.building.from_spec import load_environment
from simtake.layouts.jsonl import format_row, load_layouts
from simtake.layouts.layout import Layout
from simtake.parallel import Workers

STAND_INS = Path(__file__).parents[1] / "layouts" / "stand_ins.yaml"


def cube_of(row):
    return row["placement"]["poses"]["cube"]["position_xyz"]


def lasting(rows, *labels):
    return [{key: value for key, value in row.items() if key not in ("timestamp", *labels)} for row in rows]


@pytest.mark.slow
@pytest.mark.parametrize("num_envs", [1, 4])
@pytest.mark.parametrize("policy", ["zero_action", "mine.py:slow"])
def test_case_27_episode_i_gets_layout_i(bench, num_envs, policy):
    task = {"success": "mine.py:in_even_episodes"}  # Episodes end out of step with each other.
    run = bench.run(policy, 12, {"num_envs": num_envs}, task=task)
    text = (bench.evaluate(a=run).path / "a/episode_results_rebuild0.jsonl").read_text()
    rows = [json.loads(line) for line in text.splitlines()]
    order = [*range(10), 0, 1]
    assert [row["layout_id"] for row in rows] == [f"layout_{number:06d}" for number in order]
    assert [row["replay_source_record_index"] for row in rows] == order
    np.testing.assert_allclose([cube_of(row) for row in rows], [bench.cubes[number] for number in order], atol=1e-12)
    assert [row["success"] for row in rows] == [True, False] * 6
    assert [row["episode_in_env"] * num_envs + row["env_id"] for row in rows] == list(range(12))


@pytest.mark.slow
@pytest.mark.parametrize("definition", ["", "placement_record_replay/"])
def test_the_documented_replay_experiment(shared, tmp_path, monkeypatch, capsys, definition):
    monkeypatch.chdir(tmp_path)
    recorded, arena = shared / "layouts/clamp_placement_replay.jsonl", Path("isaaclab_arena_environments")
    shutil.copytree(shared / "layouts", arena, copy_function=shutil.copyfile)
    (arena / "experiment_configs/placement_record_replay").chmod(0o755)
    shutil.copyfile(recorded, arena / "experiment_configs/placement_record_replay" / recorded.name)
    Path("outputs/placements").mkdir(parents=True)
    blocks = [json.loads(line)["placement"] for line in recorded.read_text().splitlines()]
    older = [json.dumps({"variations": {"scene.relation_placement": block}}) for block in blocks]
    Path("outputs/placements/clamp.jsonl").write_text("\n".join(older))
    config = f"{arena}/experiment_configs/{definition}settled_placement_replay_experiment.yaml"
    arguments = ["--experiment_config", config, "--output_base_dir", "outputs/evaluation", "--device", "cpu"]

    assert command(["evaluate", *arguments, "--viz", "none", "--assets", str(STAND_INS), "--keep", "none"]) == 0

    (folder,) = Path("outputs/evaluation").iterdir()
    run = json.loads((folder / "arena_experiment_result.json").read_text())["runs"]["clamp_replay"]
    rows = list(map(json.loads, (folder / "clamp_replay/episode_results_rebuild0.jsonl").read_text().splitlines()))
    assert (run["status"], run["rebuilds"]) == ("completed", [{"index": 0, "episodes": rows}])
    assert len(rows) == 3
    for row, block in zip(rows, blocks, strict=True):
        assert row["placement"]["poses"].keys() == block["poses"].keys()
        for key, pose in block["poses"].items():
            for part, numbers in pose.items():
                np.testing.assert_allclose(row["placement"]["poses"][key][part], numbers, atol=2e-5, rtol=0)
    assert (folder / "index.html").is_file()
    assert capsys.readouterr().err.count("presets") == 1


@pytest.mark.slow
def test_online_layouts_follow_the_seed_and_not_num_envs(bench):
    bench.write_spec(embodiment=None)

    def rows(**builder):
        return lasting(bench.rows("zero_action", 3, builder, replay=None), "env_id", "episode_in_env")

    first = rows()
    assert first == rows(num_envs=4)
    assert len({tuple(cube_of(row)) for row in first}) == 3
    assert cube_of(rows(seed=1)[0]) != cube_of(first[0])
    assert cube_of(rows(seed=1, placement_seed=42)[0]) == cube_of(first[0])
    assert [cube_of(row) for row in rows(resolve_on_reset=False)] == [cube_of(first[0])] * 3


def test_the_run_overrides_the_placer_params_of_its_spec(bench):
    bench.write_spec(embodiment=None, placer_params={"placement_seed": 5, "resolve_on_reset": False})
    kept, anew, seeded = (
        [cube_of(row) for row in bench.rows(builder=builder, replay=None)]
        for builder in ({}, {"resolve_on_reset": True}, {"placement_seed": 6})
    )
    assert kept[0] == kept[1] == anew[0] != anew[1]
    assert seeded[0] != kept[0]


def test_without_solving_objects_start_at_their_initial_poses(bench):
    placed = {"initial_pose": {"position_xyz": [0.3, 0.1, 0.02]}}
    objects = [{"id": key, "registry_name": key, "params": placed if key == "cube" else {}} for key in bench.OBJECTS]
    bench.write_spec(objects=objects)
    assert cube_of(bench.rows(builder={"solve_relations": False}, replay=None)[0]) == [0.3, 0.1, 0.02]


@pytest.mark.slow
def test_results_are_a_replay_input(bench):
    first = bench.evaluate(a=bench.run(episodes=3, replay=None))
    again = bench.rows(replay=str(first.path / "a/episode_results_rebuild0.jsonl"), rollout_limit={})
    assert [cube_of(row) for row in again] == [cube_of(row) for row in first.runs["a"].episodes]


@pytest.mark.slow
def test_rebuilds_share_the_episodes_and_restart_at_row_0(bench):
    bench.write_layouts("other.jsonl", bench.cubes[:3], "other")
    files = {"recorded_variation_samples_paths": ["layouts.jsonl", "other.jsonl"], "num_rebuilds": 2, "replay": None}
    result = bench.evaluate(
        split=bench.run(episodes=5, num_rebuilds=3),
        each=bench.run(rollout_limit={"num_episodes_per_rebuild": 2}, num_rebuilds=2),
        whole=bench.run(rollout_limit={}, **files),
    )
    found = {
        name: [[row["replay_source_record_index"] for row in rows] for rows in run.rebuilds]
        for name, run in result.runs.items()
    }
    assert found == {"split": [[0, 1], [0, 1], [0]], "each": [[0, 1]] * 2, "whole": [list(range(10)), [0, 1, 2]]}
    assert "other_000002" in (result.path / "whole/episode_results_rebuild1.jsonl").read_text()


@pytest.mark.slow
def test_num_steps_counts_the_episodes_that_end_within_it(bench):
    length, task = bench.rows(episodes=1)[0]["episode_length"], {"success": "mine.py:in_even_episodes"}
    rows = bench.rows(rollout_limit={"num_steps": 2 * length + 6}, task=task)
    assert [row["episode_length"] for row in rows] == [2, length, 2, length, 2]
    with pytest.warns(SimtakeWarning, match="num_steps ends 1 steps into an episode"):
        assert len(bench.rows(rollout_limit={"num_steps": length + 1})) == 1


@pytest.mark.slow
def test_shared_values_are_defaults_and_paths_may_start_at_the_definition(bench, monkeypatch):
    shared = bench.run(episodes=3, builder={"seed": 7})
    own = {"environment_builder": {"num_envs": 2}, "rollout_limit": {"num_episodes_per_rebuild": 2}}
    bench.write_experiment(name="exp.yaml", shared=shared, runs={"plain": None, "own": own})
    monkeypatch.chdir(bench.folder.parent)
    runs = evaluate(bench.folder / "exp.yaml", "out", keep="none").runs
    assert [(row["seed"], row["env_id"]) for row in runs["plain"].episodes] == [(7, 0)] * 3
    assert [(row["seed"], row["env_id"]) for row in runs["own"].episodes] == [(7, 0), (7, 1)]


def test_a_failed_run_keeps_its_rows_and_the_others_go_on(bench, capsys):
    bench.write_experiment(runs={"bad": bench.run("mine.py:breaks", 3), "good": bench.run()})
    assert command(["evaluate", "--experiment-config", "experiment.yaml", "--allow-code", "--keep", "none"]) == 1
    (folder,) = Path("outputs").iterdir()
    runs = json.loads((folder / "arena_experiment_result.json").read_text())["runs"]
    found = [(run["status"], len(run["rebuilds"][0]["episodes"])) for run in runs.values()]
    assert found == [("failed", 1), ("completed", 2)]
    for text in (capsys.readouterr().err, runs["bad"]["error"], (folder / "index.html").read_text()):
        assert all(part in text for part in ("layout_000001", "mine.py, line", "ZeroDivisionError"))


def test_rows_are_on_disk_as_episodes_finish_and_an_interrupt_reports_them(bench):
    class Interrupted(Workers):
        def map(self, function, items):
            yield from map(function, itertools.islice(items, 2))
            (rows,) = Path("out").glob("*/a/*.jsonl")
            assert len(rows.read_text().splitlines()) == 2
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        bench.evaluate(options={"workers": Interrupted()}, a=bench.run(episodes=5))
    (result,) = Path("out").glob("*/*.json")
    run = json.loads(result.read_text())["runs"]["a"]
    assert (run["status"], run["error"], len(run["rebuilds"][0]["episodes"])) == ("failed", "Interrupted.", 2)
    assert result.with_name("index.html").is_file()


@pytest.mark.slow
def test_another_process_gives_the_same_rows(bench):
    run = bench.run("mine.py:noisy", 3, replay=None)

    class Elsewhere(Workers):
        is_remote = True

        def map(self, function, items):
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                yield from pool.map(function, items)

    remote = bench.evaluate(options={"workers": Elsewhere()}, a=run).runs["a"]
    assert remote.status == "completed"
    assert lasting(remote.episodes) == lasting(bench.evaluate(a=run).runs["a"].episodes)


@pytest.mark.slow
@pytest.mark.parametrize("restore", [True, False])
def test_restore_joints(bench, restore):
    model, layout = load_environment("scene.yaml").model, load_layouts("layouts.jsonl")[0]
    joint, drive = model.joint(model.actuator_trnid[0, 0]).name, model.actuator(0).name
    Path("bent.jsonl").write_text(format_row(Layout("bent", layout.poses, {joint: (1.0,)}, {drive: (1.0,)})))
    Path("bent.py").write_text(f"def is_bent(model, data):\n    return abs(data.joint({joint!r}).qpos[0] - 1) < 1e-3")
    rows = bench.rows("zero_action", 1, {"restore_joints": restore}, "bent.jsonl", task={"success": "bent.py:is_bent"})
    assert rows[0]["success"] is restore
