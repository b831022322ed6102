"""The policies, seen in the recordings of their episodes."""

from pathlib import Path

import numpy as np
import pytest

import simtake
from simtake.evaluation import evaluate
from simtake.layouts.building.from_spec import load_environment


def states(result, name, episode=0, series="state"):
    with simtake.open(result.path / result.runs[name].episodes[episode]["recording"]) as recording:
        return np.array(recording[0].simulation[series].values)


@pytest.mark.slow
def test_zero_action_holds_the_arm_where_it_starts(bench):
    result = bench.evaluate("all", a=bench.run(episodes=1, task={"episode_length_s": 1}))
    with simtake.open(result.path / result.runs["a"].episodes[0]["recording"]) as recording:
        joints = np.array([np.asarray(values) for values in recording[0].joints.values()])
    assert np.abs(joints[:, 0]).max() > 0.5
    assert np.ptp(joints, axis=1).max() < 0.01


@pytest.mark.slow
def test_failures_are_recorded_and_verify_even_if_the_policy_edits_the_state_or_model(bench):
    policy = {"type": "mine.py:carry", "params": {"moves": [(1, "cube", [0.5, 0, 0.2])]}}
    task = {"success": "mine.py:in_even_episodes"}
    result = bench.evaluate("failures", a=bench.run(policy, 2, task=task), b=bench.run("mine.py:heavier", 1))
    assert [row["recording"] for row in result.runs["a"].episodes] == [None, "a/takes/rebuild0_episode000001"]
    for folder in ("a/takes/rebuild0_episode000001", "b/takes/rebuild0_episode000000"):
        assert simtake.verify(result.path / folder).ok
        with simtake.open(result.path / folder) as recording:
            assert [take.success for take in recording] == [False]


@pytest.mark.slow
def test_replaying_an_evaluation_repeats_it_bit_for_bit(bench):
    first = bench.evaluate("all", a=bench.run("mine.py:noisy"))
    replay = {"type": "replay", "path": str(first.path / "a/takes")}
    rows = (bench.folder / "layouts.jsonl").read_text().splitlines()
    (bench.folder / "swapped.jsonl").write_text(f"{rows[1]}\n{rows[0]}\n")
    again = bench.evaluate("all", a=bench.run(replay, replay="swapped.jsonl"))
    assert not np.array_equal(states(first, "a", 0, "ctrl"), states(first, "a", 1, "ctrl"))
    for episode in range(2):
        np.testing.assert_array_equal(states(again, "a", episode), states(first, "a", 1 - episode))
    with pytest.raises(simtake.SimtakeError, match="has no take on layout_000002"):
        bench.evaluate(a=bench.run(replay, 3))


@pytest.mark.slow
def test_an_array_gives_a_row_to_each_step_and_its_last_is_held(bench):
    actions = load_environment("scene.yaml").make_data().ctrl + np.array([[0.0], [0.001], [0.002]])
    np.save("actions.npy", actions)
    run = bench.run({"type": "replay", "path": "actions.npy"}, 1, task={"episode_length_s": 0.3})
    controls = states(bench.evaluate("all", a=run), "a", series="ctrl")
    np.testing.assert_array_equal(controls, actions[np.arange(len(controls)).clip(max=2)])


@pytest.mark.slow
def test_an_edit_of_the_model_stays_in_its_episode(bench):
    bench.write_layouts("layouts.jsonl", bench.cubes[:1])
    result = bench.evaluate("all", a=bench.run("mine.py:heavier"))
    np.testing.assert_array_equal(states(result, "a", 0), states(result, "a", 1))


def test_the_wrong_number_of_controls_fails_the_run(bench):
    assert "returned 1 controls" in bench.evaluate(a=bench.run("mine.py:too_few")).runs["a"].error


@pytest.mark.slow
def test_the_scripted_policy_succeeds_where_doing_nothing_fails(bench):
    result = bench.evaluate(
        script=bench.run("scripted_pick_and_place", task={"episode_length_s": 20}), idle=bench.run()
    )
    assert {name: run.success_rate for name, run in result.runs.items()} == {"script": 1, "idle": 0}


@pytest.mark.slow
def test_the_example_of_a_users_policy_runs(bench):
    examples = Path(__file__).parents[2] / "examples/layouts/experiments"
    with pytest.raises(simtake.SimtakeError, match="--allow-code"):
        evaluate(examples / "own_policy.yaml")
    policy = {"type": f"{examples}/miscalibrated.py:act", "params": {"error_rad": 0.001}}
    assert bench.rows(policy, 1, task={"episode_length_s": 20})[0]["success"]
