"""What counts as success. The policy carries objects by writing their positions."""

import pytest

IN_BIN, ON_BOOK, BESIDE, OFF = [0.45, 0.25, 0.03], [0.68, -0.3, 0.047], [0.45, 0.0, 0.021], [1.5, 0.0, 0.02]


def outcome(bench, *moves, seconds=0.8):
    policy = {"type": "mine.py:carry", "params": {"moves": moves}}
    return bench.rows(policy, 1, task={"episode_length_s": seconds})[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("destination", "position", "termination", "failure"),
    [
        ("bin", IN_BIN, "success", None),
        ("book", ON_BOOK, "success", None),
        ("bin", BESIDE, "timeout", "out of time: cube is not in bin"),
        ("bin", [0.45, 0.25 - 0.12 - 0.02, 0.02], "timeout", "out of time: cube is not in bin"),
        ("book", [0.68, -0.3 + 0.0625 + 0.0199, 0.02], "timeout", "out of time: cube is not on book"),
        ("bin", OFF, "dropped", "cube fell off the table"),
    ],
)
def test_pick_and_place(bench, destination, position, termination, failure):
    bench.write_spec(bench.move("cube", destination))
    row = outcome(bench, (1, "cube", position))
    assert (row["success"], row["termination"], row["failure"]) == (failure is None, termination, failure)
    assert (row["duration_s"] >= 0.8) == (termination == "timeout")


@pytest.mark.slow
@pytest.mark.parametrize(("offset", "success"), [([0, 0, 0.032], True), ([0.115, 0.115, 0.02], False)])
def test_beside_a_round_bowl_is_not_in_it(bench, offset, success):
    kinds = bench.OBJECTS | {"bin": "bowl"}
    bench.write_spec(objects=[{"id": key, "registry_name": kind} for key, kind in kinds.items()])
    assert outcome(bench, (0, "cube", [0.45 + offset[0], 0.25 + offset[1], offset[2]]))["success"] is success


@pytest.mark.parametrize(("x", "failure"), [(0.05, "out of time: the robot still touches cube"), (0.2, None)])
def test_the_object_must_be_released(bench, x, failure):
    flush_with_the_table = {"id": "robot", "asset": {"box": [0.1, 0.1, 0.02]}, "offset": [0, 0, -0.01]}
    checks = {"enabled_checks": ["on_relation"]}
    bench.write_spec(bench.move("cube", "table"), embodiment=flush_with_the_table, placer_params=checks)
    assert outcome(bench, (0, "cube", [x, 0, 0.02]))["failure"] == failure


@pytest.mark.slow
def test_the_destination_may_be_a_part_of_an_asset(bench):
    bench.write_spec(
        bench.move("cube", "top"), object_references=[{"id": "top", "parent_id": "table", "prim_path": "top"}]
    )
    assert [outcome(bench, (0, "cube", place))["success"] for place in (BESIDE, ON_BOOK)] == [True, False]


def test_passing_through_the_destination_is_not_success(bench):
    row = outcome(bench, *[(step, "cube", [0.45, 0.25, 0.07]) for step in range(100)], seconds=0.3)
    assert row["success"] is False


@pytest.mark.slow
@pytest.mark.parametrize(("composition", "success"), [("sequential", True), ("parallel", False)])
def test_only_a_sequence_remembers_what_was_done(bench, composition, success):
    bench.write_spec(bench.move("cube", "bin"), bench.move("cube", "book"), composition=composition)
    row = outcome(bench, (0, "cube", IN_BIN), (12, "cube", ON_BOOK), seconds=2)
    assert (row["success"], row["subtasks"]) == (success, [success, True])


def test_a_sequence_must_be_done_in_order(bench):
    bench.write_spec(bench.move("cube", "bin"), bench.move("cube", "book"), composition="sequential")
    assert outcome(bench, (0, "cube", ON_BOOK), (12, "cube", IN_BIN), seconds=2)["subtasks"] == [True, False]


def test_without_a_task_success_is_null_and_nothing_is_recorded(bench):
    bench.write_spec({"kind": "NoTask", "params": {"episode_length_s": 0.2}})
    run = bench.evaluate("failures", a=bench.run()).runs["a"]
    assert [(row["success"], row["recording"]) for row in run.episodes] == [(None, None)] * 2
    assert run.episodes[0]["duration_s"] == pytest.approx(0.2, abs=0.07)
    assert run.success_rate is run.interval is None


def test_a_spec_may_name_a_success_function(bench):
    bench.write_spec({"kind": "mine.py:in_even_episodes", "params": {"episode_length_s": 0.3}})
    assert [row["success"] for row in bench.rows()] == [True, False]


def test_a_success_function_must_answer_yes_or_no(bench):
    run = bench.evaluate(a=bench.run(task={"success": "mine.py:vague"})).runs["a"]
    assert run.status == "failed"
    assert "must return True or False, not 0.5" in run.error
