"""Returns and flags, against sums made here and glitches put into real simulations at known moments."""

import json
import shutil
from dataclasses import replace

import gymnasium
import h5py
import mujoco
import numpy as np
import pytest

import simtake
from simtake.cli import run
from simtake.core import lazy
from simtake.core.review import reviewed
from simtake.gym import RecordEpisodes
from simtake.store import to_takes
from simtake.store.curation import list_episodes

SCENE = """<mujoco><worldbody><geom type="plane" size="9 9 .1"/>
  <body name="goal" mocap="true" pos="0 3 1"><geom size=".05" contype="0" conaffinity="0"/>
    <body name="tip" pos=".3 0 0"><geom size=".01" contype="0" conaffinity="0"/></body></body>
  <body name="ball" pos="1 0 2"><freejoint/><geom size=".1" solref="-20000 -10" priority="1"/></body>
  <body name="wheel" pos="-2 0 1"><joint name="axle" axis="0 1 0"/><geom size=".2"/></body>
  <body name="door" pos="-4 0 1"><joint name="hinge"/><geom size=".2"/></body>
</worldbody></mujoco>"""
TIMES = np.arange(200) / 50


def simulate(folder, meddle):
    """The ball bounces and the wheel spins for 1.6 s. `meddle` is called at 0.4 s, as the ball falls."""
    model = mujoco.MjModel.from_xml_string(SCENE)
    data = mujoco.MjData(model)
    data.joint("axle").qvel = 370
    with simtake.record(model, data, folder, usd=False) as recorder:
        for step in range(800):
            if step == 200:
                meddle(model, data, recorder)
            mujoco.mj_step(model, data)
            recorder.capture()
    return list_episodes(folder)


def pause(model, data, recorder):
    recorder.pause()
    mujoco.mj_step(model, data, 60)
    recorder.resume()


def move_goal(model, data, recorder):
    data.mocap_pos[0], data.mocap_quat[0] = [2, 3, 1], [0, 0, 0, 1]


def move_goal_and_nudge(model, data, recorder):
    data.mocap_pos[0, 0], data.qpos[0] = 2, 1.001


def kick(model, data, recorder):
    data.qvel[0] = 20


@pytest.mark.parametrize("meddle", [lambda *_: None, pause, move_goal, move_goal_and_nudge, kick])
def test_ordinary_motion_has_no_flag(tmp_path, meddle):
    assert [row["flags"] for row in simulate(tmp_path, meddle)] == [[]]


@pytest.mark.parametrize(
    ("array", "index", "value", "name", "size"),
    [("qpos", 0, 1.6, "/World/ball", 0.6), ("qpos", 8, 1.0, "hinge", 1), ("qvel", 0, 300, "/World/ball", None)],
)
def test_a_glitch_is_found_with_its_time_and_name(tmp_path, array, index, value, name, size):
    [row] = simulate(tmp_path, lambda model, data, _: getattr(data, array).put(index, value))
    assert (row["flags"], row["jump"]["name"]) == (["jump"], name) and 0.399 < row["jump"]["time"] < 0.42
    assert size is None or row["jump"]["size"] == pytest.approx(size, abs=0.01)
    simtake.edit_episodes(tmp_path, 0, start=0.1)
    assert list_episodes(tmp_path)[0]["jump"]["time"] == pytest.approx(row["jump"]["time"] - 0.1, abs=0.02)
    simtake.edit_episodes(tmp_path, 0, end=0.39)
    assert list_episodes(tmp_path)[0]["flags"] == []


def test_a_servo_that_arrives_between_two_frames_is_no_jump(tmp_path):
    body = '<body><joint name="s" type="slide" damping="60"/><geom size=".05" mass="1"/></body>'
    servo = '<actuator><position joint="s" kp="1500"/></actuator>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{body}</worldbody>{servo}</mujoco>")
    with simtake.record(model, data := mujoco.MjData(model), tmp_path, usd=False, fps=10) as recorder:
        for step in range(400):
            data.ctrl = 0.5 * (step >= 200)
            mujoco.mj_step(model, data)
            recorder.capture()
    assert list_episodes(tmp_path)[0]["flags"] == []


@pytest.mark.filterwarnings("ignore::simtake.SimtakeWarning")
def test_a_simulation_that_diverges_is_flagged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes a log.
    rows = simulate(tmp_path / "out", lambda model, data, _: data.qvel.put(0, 1e12))
    assert "diverged" in rows[0]["flags"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Ant-v5", "Humanoid-v5"])
def test_random_actions_have_their_return_and_no_jump_but_a_hidden_reset(tmp_path, name):
    env, returns = RecordEpisodes(gymnasium.make(name, max_episode_steps=60), tmp_path, usd=False), []
    env.action_space.seed(0)
    for seed in range(3):
        env.reset(seed=seed), returns.append(0)
        has_ended = False
        while not has_ended:
            _, reward, terminated, truncated, _ = env.step(env.action_space.sample())
            returns[-1], has_ended = returns[-1] + reward, terminated or truncated
    env.close()
    rows = list_episodes(tmp_path)
    assert [row["return"] for row in rows] == pytest.approx(returns) and not any(row["flags"] for row in rows)
    with simtake.open(tmp_path) as recording:
        first = max(recording, key=lambda take: take.duration)
        poses = [np.concatenate([each, each]) for each in (first.positions, first.wxyzs)]
    times = np.arange(len(poses[0])) * first.times[1]
    jump = reviewed(simtake.Take.from_arrays(first.paths, times, *poses)).review.jump
    assert jump.time == times[len(first.times)]


def sliding(x, times=TIMES, **fields):
    positions = np.zeros((len(times), 2, 3))
    positions[:, 1, 0] = x
    return simtake.Take.from_arrays(["/a", "/b"], times, positions, np.tile([1, 0, 0, 0], (len(times), 2, 1)), **fields)


def test_wrapped_angles_stairs_and_gaps_are_no_jumps():
    wrapped = {"wheel": (9 * TIMES + np.pi) % (2 * np.pi) - np.pi, "other": -9 * TIMES % (2 * np.pi)}
    gap = TIMES + 3 * (TIMES > 2)
    takes = sliding(0, joints=wrapped), sliding(np.arange(200) // 4 * 0.2), sliding(gap, gap), sliding(250 * TIMES)
    assert [reviewed(take).review.jump for take in takes] == [None] * 4


@pytest.mark.parametrize("frame", [1, 2, 63, 64, 65, 66, 128, 198, 199])
@pytest.mark.parametrize("frames", [1, 3, 200])
def test_a_jump_is_found_at_any_frame_of_any_block(monkeypatch, frame, frames):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 1)
    x = TIMES.copy()
    x[frame : frame + frames] += 0.5
    assert reviewed(sliding(x)).review.jump == (TIMES[frame], "body", "/b", pytest.approx(0.52), "m")


def test_settling_is_no_motion_and_invalid_numbers_are_divergence():
    creeping, crawling = reviewed(sliding(TIMES * 1e-4)), reviewed(sliding(TIMES * 1e-3))
    assert creeping.moves and creeping.review.still and not crawling.review.still
    take = sliding(TIMES)
    broken = np.where(TIMES[:, None, None] > 1, np.nan, take.positions)
    assert reviewed(replace(take, positions=broken)).review.diverged and not reviewed(take).review.diverged


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        ({"reward": 3, "reward/reach": 1, "reward/lift": 2}, 600),
        ({"reward/reach": 1, "reward/lift": 2}, 600),
        ({"rewards": -1, "reward_scale": 5}, -200),
        ({"reward": np.nan}, None),
        ({"actions": 1}, None),
    ],
)
def test_the_return_counts_each_reward_once(channels, expected):
    channels = {name: simtake.Series(TIMES, np.full(200, value)) for name, value in channels.items()}
    assert reviewed(sliding(TIMES, channels=channels)).review.total_reward == expected


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Episode `e` has 6 frames and a return of 6e. The body stands in episode 1, and is teleported in every 50th."""
    folder, envs = tmp_path_factory.mktemp("recorded"), np.arange(110)
    with (
        pytest.warns(simtake.SimtakeWarning, match="Nothing moves"),
        simtake.record_arrays(["/cube"], folder, origins=envs[:, None] * [2, 0, 0], usd=False) as recorder,
    ):
        for frame in range(6):
            x = frame / 100 * (envs != 1) + (frame > 2) * (envs % 50 == 0)
            poses = x[:, None, None] * [1, 0, 0], np.tile([1, 0, 0, 0], (110, 1, 1))
            recorder.capture(frame / 50, *poses, channels={"reward": envs})
        recorder.end_episode(success=envs > 2, metadata={"task": "lift [it]"})
    return folder


@pytest.fixture
def folder(recorded, tmp_path):
    return shutil.copytree(recorded, tmp_path / "copy")


def test_the_table_spares_reading_and_an_older_one_gives_the_same(folder, monkeypatch):
    simtake.edit_episodes(folder, range(60), dropped=True, outcome="failure")
    with monkeypatch.context() as patch:
        patch.delattr(to_takes.SessionRecording, "take_of")
        rows = list_episodes(folder)
    assert [row["return"] for row in rows] == list(range(0, 660, 6))
    flagged = {row["episode"]: row["flags"] for row in rows if row["flags"]}
    assert flagged == {0: ["jump"], 1: ["never-moved"], 50: ["jump"], 100: ["jump"]}
    with h5py.File(folder / "episodes.hdf5", "r+") as file:
        table = json.loads(file["manifest/simtake_episodes"][()])
        del table["columns"]["review"], file["manifest/simtake_episodes"]
        file["manifest/simtake_episodes"] = json.dumps(table)
    assert list_episodes(folder) == rows
    simtake.edit_episodes(folder, 100, end=0.04)
    assert [list_episodes(folder)[100][key] for key in ("return", "flags")] == [300, []]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ("--flag jump --sort return --reverse", [100, 50, 0]),
        ("--flag jump --flag never-moved --outcome failure", [0, 1]),
        ("--flag none --max-return 18 --min-return=-5", [2, 3]),
        ("--envs 0-3 --sort flag --reverse", [1, 0, 2, 3]),
        ("--episode 7,2,9 --sort outcome --with-task lift*[it] --min-duration 0.1", [2, 7, 9]),
        ("--with-task lift", []),
        ("--max-duration 0.09", []),
    ],
)
def test_the_command_sorts_and_filters(recorded, capsys, flags, expected):
    assert run(["episodes", str(recorded), "--json", *flags.split()]) == 0
    assert [row["episode"] for row in json.loads(capsys.readouterr().out)] == expected


def test_a_filter_chooses_what_is_changed_and_never_means_all(folder, capsys):
    def said(*flags):
        assert run(["episodes", str(folder), *flags]) == 0
        return capsys.readouterr().out

    for nothing in (["--flag", "diverged"], ["--with-task", ""], ["--episode", "all", "--max-return", "-1"]):
        assert "nothing was changed" in said("--drop", *nothing)
    assert run(["episodes", str(folder), "--drop", "--sort", "return"]) != 0
    assert not (folder / "episodes.edits.json").exists()
    text = said("--drop", "--flag", "jump")
    assert "Changed 3 episodes." in text and "jump at 0.060 s (cube, 1.01 m)" in text
    assert "Changed 1 episode. 3 needed no change." in said("--drop", "--flag", "any")
    with simtake.open(folder) as recording:
        assert {take.number for take in recording} == set(range(110)) - {0, 1, 50, 100}


def test_the_command_lists_demonstrations(tmp_path, capsys):
    with h5py.File(file := tmp_path / "demos.hdf5", "w") as demos:
        for number, reward in enumerate([2.0, 0.5]):
            demo = demos.create_group(f"data/demo_{number}")
            demo["actions"], demo["rewards"], demo["obs/x"] = np.ones((4, 2)), [reward] * 4, np.eye(4)
    assert run(["episodes", str(file), "--json", "--sort", "return"]) == 0
    assert [(row["episode"], row["return"]) for row in json.loads(capsys.readouterr().out)] == [(1, 2), (0, 8)]
    assert run(["episodes", str(file), "--flag", "none", "--drop"]) != 0
