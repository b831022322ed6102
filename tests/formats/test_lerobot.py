"""Datasets read back with PyArrow and PyAV. `checks/test_lerobot.py` does that with LeRobot itself."""

import json
import shutil
import subprocess
import sys
import tracemalloc
from dataclasses import replace

import av
import mujoco
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake.core.errors import InputError, OutputExistsError, SimtakeError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.formats.lerobot import Limits, write_lerobot
from simtake.formats.lerobot.statistics import ColumnStore
from simtake.parallel import Workers

from support import contents

ARM = """<mujoco><worldbody><light pos="0 -2 2"/><camera name="side" pos="0 -1.5 0" xyaxes="1 0 0 0 0 1"/>
<body name="arm"><joint name="arm_lift" axis="0 1 0" damping="1"/><geom size=".1" pos=".3 0 0" rgba="1 0 0 1"/>
<body name="hand" pos=".3 0 0"><joint name="arm_twist" damping="1"/><geom size=".02"/></body></body></worldbody>
<actuator><motor name="lift" joint="arm_lift"/><motor name="twist" joint="arm_twist"/></actuator></mujoco>"""
FRONT = "observation.images.front"
QUANTILES = {"q01": 0.01, "q10": 0.1, "q50": 0.5, "q90": 0.9, "q99": 0.99}


def recorded(folder, episodes=1, captures=20, steps=10, **options):
    """Record an arm. Returns what the loop saw before each action, and the action."""
    model, seen = mujoco.MjModel.from_xml_string(ARM), {"qpos": [], "qvel": [], "hand": [], "ctrl": []}
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    with simtake.record(model, data, folder, usd=False, **options) as recorder:
        for episode in range(episodes):
            if episode:
                mujoco.mj_resetData(model, data)
                recorder.capture()
            for _ in range(captures):
                data.ctrl = rng.normal(size=2)
                mujoco.mj_kinematics(model, data)
                for name, value in zip(seen, (data.qpos, data.qvel, data.body("hand").xpos, data.ctrl), strict=True):
                    seen[name].append(value.copy())
                mujoco.mj_step(model, data, steps)
                recorder.capture()
            recorder.end_episode(success=episode % 2 == 0)
    return {name: np.array(values) for name, values in seen.items()}


def episode(number=0, steps=6, rate=10.0, times=None, **channels):
    """As Gymnasium's are: N actions and N + 1 observations. A channel of N values comes after each step."""
    times = np.arange(steps + 1) / rate if times is None else np.array(times)
    count = np.arange(len(times), dtype=float) + 100 * number
    series = {"actions": Series(times[:-1], np.c_[count, -count][:-1]), "observation": Series(times, count)}
    series |= {name: Series(times[-len(values) :], values) for name, values in channels.items()}
    poses = np.zeros((len(times), 1, 3)), np.tile([1.0, 0, 0, 0], (len(times), 1, 1))
    return Take.from_arrays(["a"], times, *poses, channels=series, number=number, metadata={"task": "Push"})


def greys(number, frames=7, shape=(32, 48, 3)):
    return np.array([np.full(shape, 10 * frame + 3 * number, np.uint8) for frame in range(frames)])


def rows(folder, part="data"):
    return pa.concat_tables(map(pq.read_table, sorted((folder / part).glob("*/*.parquet")))).to_pydict()


def meta(folder, name="info"):
    return json.loads((folder / f"meta/{name}.json").read_text())


def pictures(folder, key, number):
    """An episode's frames, found as LeRobot finds them."""
    info, row = meta(folder), {name: values[number] for name, values in rows(folder, "meta/episodes").items()}
    place = {name: row[f"videos/{key}/{name}"] for name in ("chunk_index", "file_index")}
    with av.open(str(folder / info["video_path"].format(video_key=key, **place))) as file:
        frames = {round(frame.time, 4): frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)}
    times = row[f"videos/{key}/from_timestamp"] + np.arange(row["length"]) / info["fps"]
    return np.array([frames[round(time, 4)] for time in times])


def assert_statistics(stats, values):
    """Against NumPy's, for (N, D) values."""
    for name in ("min", "max", "mean", "std"):
        assert_allclose(np.ravel(stats[name]), getattr(values, name)(axis=0), err_msg=name)
    for name, share in QUANTILES.items():
        assert_array_equal(np.ravel(stats[name]), np.quantile(values, share, 0, method="inverted_cdf"), err_msg=name)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "données 100% {x}"


def test_each_state_is_the_one_that_its_action_was_applied_to(tmp_path, out):
    seen = recorded(tmp_path / "in", episodes=3)
    with simtake.open(tmp_path / "in") as recording:
        assert simtake.export(recording, out, format="lerobot", task='Lift "it" ✓') == []
    data, info = rows(out), meta(out)
    assert_array_equal(data["observation.state"], seen["qpos"].astype(np.float32))
    assert_array_equal(data["action"], seen["ctrl"].astype(np.float32))
    assert_array_equal(data["timestamp"], np.tile(np.arange(20) / 50, 3).astype(np.float32))
    assert np.flatnonzero(data["next.success"]).tolist() == [19, 59]
    assert (info["fps"], info["total_frames"], info["total_episodes"], info["video_path"]) == (50, 60, 3, None)
    assert info["features"]["observation.state"]["names"] == ["arm_lift", "arm_twist"]
    assert info["features"]["action"] == {"dtype": "float32", "shape": [2], "names": ["lift", "twist"]}
    assert pq.read_table(out / "meta/tasks.parquet").to_pylist() == [{"task_index": 0, "task": 'Lift "it" ✓'}]


@pytest.mark.slow
def test_the_command_chooses_features_and_successes(tmp_path, out):
    seen = recorded(tmp_path / "in", episodes=3)
    options = ["--format", "lerobot", "--state", "hand,*.vel,arm_l*", "--action", "ctrl", "--task", "Lift, gently"]
    command = [sys.executable, "-m", "simtake", "export", tmp_path / "in", out, *options, "--success-only"]
    subprocess.run(command, check=True)
    state, kept = np.array(rows(out)["observation.state"]), np.r_[:20, 40:60]
    names = meta(out)["features"]["observation.state"]["names"]
    assert [*names[:4], *names[7:]] == "hand.x hand.y hand.z hand.qw arm_lift.vel arm_twist.vel arm_lift".split()  # noqa: SIM905
    assert_allclose(state[:, :3], seen["hand"][kept], atol=1e-6)
    assert_allclose(state[:, 7:], np.c_[seen["qvel"], seen["qpos"][:, 0]][kept], atol=1e-6)
    assert rows(out, "meta/episodes")["tasks"] == [["Lift, gently"]] * 2


def test_controls_of_every_physics_step_are_thinned_to_the_recorded_frames(tmp_path, out):
    seen = recorded(tmp_path / "in", captures=100, steps=1, fps=30)
    with simtake.open(tmp_path / "in") as recording:
        (warning,) = write_lerobot(recording, out, task="Lift")
        assert "interpolated" in write_lerobot(recording, tmp_path / "all", fps=500, task="Lift")[0]
    assert "500 actions a second, and only the first in each 1/30 s" in warning
    kept = [0, 17, 34, 50, 67, 84]
    assert_array_equal(rows(out)["observation.state"], seen["qpos"][kept].astype(np.float32))
    assert_array_equal(rows(out)["action"], seen["ctrl"][kept].astype(np.float32))
    assert meta(tmp_path / "all")["total_frames"] == 100


@pytest.mark.usefixtures("opengl")
def test_a_rendered_camera_shows_the_state_of_its_frame(tmp_path, out):
    seen = recorded(tmp_path / "in", episodes=2, captures=4, steps=50)
    with simtake.open(tmp_path / "in") as recording:
        write_lerobot(recording, out, cameras=["side", "auto"], size=(160, 120))
    focal = 60 / np.tan(np.radians(45 / 2))
    for picture, (x, _, z) in zip(pictures(out, "observation.images.side", 1), seen["hand"][4:], strict=True):
        red = np.argwhere(picture[..., 0] > picture[..., 1].astype(int) + 40) + 0.5
        assert_allclose(red.mean(axis=0), [60 - focal * z / 1.5, 80 + focal * x / 1.5], atol=2)
    assert pictures(out, "observation.images.auto", 1).std() > 0


def test_episodes_are_found_across_files_and_chunks(out):
    takes = [episode(number, **{"observation/front": greys(number)}) for number in range(7)]
    write_lerobot(takes, out, limits=Limits(data_mb=0.001, files_per_chunk=2, video_seconds=1.3))
    table = rows(out, "meta/episodes")
    assert table[f"videos/{FRONT}/chunk_index"] == [0, 0, 0, 0, 1, 1, 1]
    assert table["data/chunk_index"][-1] > 0
    for number in range(7):
        place = {name: table[f"data/{name}"][number] for name in ("chunk_index", "file_index")}
        own = pq.read_table(out / meta(out)["data_path"].format(**place), filters=[("episode_index", "=", number)])
        assert own["observation.state"].to_pylist() == [100 * number + step for step in range(6)]
        assert own["index"].to_pylist() == [*range(*(table[f"dataset_{end}_index"][number] for end in ("from", "to")))]
        assert_allclose(pictures(out, FRONT, number).astype(int), greys(number)[:6], atol=3)


@pytest.mark.slow
def test_a_video_that_has_reached_its_size_is_followed_by_another(out):
    noise = np.random.default_rng(0).integers(0, 255, (81, 96, 96, 3), np.uint8)
    write_lerobot([episode(number, 80, front=noise) for number in range(4)], out, limits=Limits(video_mb=1))
    sizes = [file.stat().st_size for file in out.rglob("*.mp4")]
    assert len(sizes) > 1
    assert max(sizes) < 1 << 20


@pytest.mark.slow
def test_many_episodes_are_listed_in_order_across_files(out):
    write_lerobot([episode(number, 2) for number in range(230)], out, limits=Limits(data_mb=0.02))
    table = rows(out, "meta/episodes")
    assert table["episode_index"] == list(range(230))
    assert table["meta/episodes/file_index"][-1] == len(list((out / "meta/episodes").rglob("*.parquet"))) - 1 > 0


@pytest.mark.slow
def test_statistics_are_those_of_all_frames_and_all_pixels(out):
    rng, shapes = np.random.default_rng(1), [(10, 16, 300, 3), (131, 16, 300, 3)]
    images = [rng.integers(100 * n, 100 * n + 90, shapes[n], np.uint8) + np.uint8([0, 20, 50]) for n in range(2)]
    write_lerobot([episode(number, len(each) - 1, front=each) for number, each in enumerate(images)], out)
    frames = {key: np.array(values, float).reshape(139, 1, -1) for key, values in rows(out).items()}
    frames[FRONT] = np.concatenate([each[:-1] for each in images]).reshape(139, -1, 3) / 255
    stats, table = meta(out, "stats"), rows(out, "meta/episodes")
    assert stats.keys() == frames.keys()
    for key, values in frames.items():
        first = {name: table[f"stats/{key}/{name}"][0] for name in stats[key]}
        assert (stats[key]["count"], first["count"]) == ([139], [9])
        assert_statistics(stats[key], np.concatenate(values))
        assert_statistics(first, np.concatenate(values[:9]))
    assert np.shape(stats[FRONT]["q50"]) == (3, 1, 1)


def test_actions_towards_twenty_goals_are_normalised_to_about_one(out):
    rng, takes = np.random.default_rng(2), [episode(number, 30) for number in range(20)]
    goals = [rng.uniform(-1, 1, 2) + rng.normal(0, 0.01, (30, 2)) for _ in takes]
    times = takes[0].channels["actions"].times
    takes = [replace(take, channels={"actions": Series(times, goal)}) for take, goal in zip(takes, goals, strict=True)]
    write_lerobot(takes, out)
    low, high = (np.array(meta(out, "stats")["action"][name]) for name in ("q01", "q99"))
    normalised = 2 * (np.concatenate(goals) - low) / (high - low) - 1
    assert_allclose([normalised.min(axis=0), normalised.max(axis=0)], [[-1, -1], [1, 1]], atol=0.05)


def test_overall_statistics_need_less_memory_than_the_frames(tmp_path):
    values = np.random.default_rng(3).random((100_000, 100), np.float32)
    with (tmp_path / "scratch").open("w+b") as scratch:
        tracemalloc.start()
        store = ColumnStore(scratch)
        for each in np.array_split(values, 77):
            store.add(each.copy())
        stats, peak = store.statistics(), tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < values.nbytes / 2
    assert stats.pop("count") == [100_000]
    assert_statistics({name: each[::33] for name, each in stats.items()}, values[:, ::33].astype(float))


def test_statistics_of_flags_and_indices_are_floats_as_lerobots_are(out):
    write_lerobot([episode(done=[False] * 5 + [True])], out)
    (file,) = (out / "meta/episodes").rglob("*.parquet")
    types = {field.name: field.type.value_type for field in pq.read_schema(file) if field.name.startswith("stats/")}
    assert {"stats/next.done/max", "stats/index/min"} < types.keys()
    assert types == {name: pa.int64() if name.endswith("/count") else pa.float64() for name in types}
    assert repr(meta(out, "stats")["next.done"]["max"]) == "[1.0]"


def test_a_video_can_be_joined_to_one_encoded_as_lerobot_does(tmp_path, out):
    write_lerobot([episode(front=greys(0))], out)
    with av.open(str(tmp_path / "theirs.mp4"), "w") as file:
        stream = file.add_stream("h264", 10, options={"g": "2", "crf": "30"}, width=48, height=32)
        for picture in [*greys(0, 6), None]:
            file.mux(stream.encode(None if picture is None else av.VideoFrame.from_ndarray(picture, "rgb24")))
    shutil.copy(*out.rglob("*.mp4"), tmp_path / "ours.mp4")
    (tmp_path / "list").write_text("file ours.mp4\nfile theirs.mp4\nfile ours.mp4\n")
    with av.open(str(tmp_path / "list"), format="concat") as file:
        times = [float(packet.dts * packet.time_base) for packet in file.demux() if packet.size]
    assert_allclose(np.diff(times), [0.1] * 17)


def test_outcomes_belong_to_the_action_that_led_to_them(out):
    flags = {"terminated": np.zeros(6, bool), "truncated": np.arange(6) == 5, "is_success": np.arange(6) > 3}
    take = episode(reward=np.arange(6.0), extra=np.zeros(6), **flags)
    assert write_lerobot([take], out) == ["The dataset does not hold the channel 'extra'; the source keeps them."]
    assert rows(out)["next.reward"] == [0, 1, 2, 3, 4, 5]
    assert rows(out)["next.done"] == rows(out)["next.truncated"] == [False] * 5 + [True]
    assert rows(out)["next.success"] == [False] * 4 + [True] * 2
    write_lerobot([take], out, fps=5)
    assert (rows(out)["observation.state"], rows(out)["next.reward"]) == ([0, 2, 4], [1, 5, 9])


def test_a_trimmed_episode_keeps_each_reward_with_its_action(out):
    simtake.export(episode(reward=np.arange(6.0)), out, format="lerobot", start=0.2, end=0.5)
    assert rows(out)["observation.state"] == rows(out)["next.reward"] == [2, 3, 4]


def test_tasks_come_from_the_episode_its_instructions_or_the_recording(out):
    told = replace(episode(1, 2, instruction=["Reach", "Lift", "Lift"]), metadata={})
    takes = [episode(0, 2), told, replace(episode(2, 2), metadata={})]
    assert write_lerobot(takes, out, metadata={"task": "Lift", "action_names": ["x", "y"], "robot_type": "arm"}) == []
    assert rows(out)["task_index"] == [0, 0, 1, 2, 2, 2]
    assert rows(out, "meta/episodes")["tasks"] == [["Push"], ["Reach", "Lift"], ["Lift"]]
    assert (meta(out)["features"]["action"]["names"], meta(out)["robot_type"]) == (["x", "y"], "arm")
    assert "no task" in write_lerobot(takes, out)[0]


@pytest.mark.parametrize(
    ("take", "fps", "frames", "warning"),
    [
        (episode(rate=100 / 3), 33, 6, "33.3 actions a second. Each is a frame"),
        (episode(times=[0, 0.1, 0.2, 5, 5.1, 5.2]), 10, 5, "unevenly spaced"),
        (episode(**{"observation/late": np.zeros(6)}), 10, 5, "before the first observation"),
    ],
)
def test_an_awkward_clock_is_reported(out, take, fps, frames, warning):
    (said,) = write_lerobot([take], out)
    assert warning in said
    assert_array_equal(rows(out)["timestamp"], (np.arange(frames) / fps).astype(np.float32))
    assert rows(out)["observation.state"][0] in (0, [1, 0])


def test_an_episode_without_a_step_is_left_out(out):
    assert write_lerobot([episode(0, 0), episode(1, 1)], out) == ["Episodes without a step are left out (episode 0)."]
    assert rows(out)["action"] == [[100, -100]]


@pytest.mark.parametrize(
    ("shape", "size", "stored"),
    [((3, 32, 48), None, (32, 48)), ((31, 47, 4), None, (32, 48)), ((32, 48), (24, 16), (16, 24))],
)
def test_pictures_of_other_shapes_become_rgb(out, shape, size, stored):
    write_lerobot([episode(**{"obs/front": greys(0, shape=shape)})], out, cameras=["front"], size=size)
    assert meta(out)["features"][FRONT]["shape"] == [*stored, 3]
    assert_allclose(pictures(out, FRONT, 0).astype(int), greys(0, 6, (*stored, 3)), atol=3)


def test_a_small_grid_of_bytes_is_state_and_stays_exact(out):
    grids = np.random.default_rng(0).integers(0, 256, (7, 8, 8), np.uint8)
    simtake.export(episode(**{"obs/grid": grids}), out, format="lerobot", task="Look")
    assert_array_equal(np.array(rows(out)["observation.state"])[:, :64], grids[:6].reshape(6, 64))
    assert not (out / "videos").exists()


def test_a_channels_name_cannot_lead_out_of_the_folder(out):
    write_lerobot([episode(**{"../../a b": greys(0)})], out)
    assert [each.name for each in (out / "videos").iterdir()] == ["observation.images.a_b"]
    write_lerobot([episode(front=greys(0))], out, cameras=["None"])
    assert not (out / "videos").exists()


@pytest.mark.parametrize(
    ("second", "options", "message"),
    [
        (episode(1, **{"obs/x": np.zeros(7)}), {}, "same state. Episode 1 has obs/x, unlike episode 0.*--state"),
        (episode(1, observation=np.zeros((7, 2))), {}, "has observation.0, observation.1 and lacks observation"),
        (episode(1, front=greys(1)), {}, "same cameras. Episode 1 has front at 48x32"),
        (episode(1, reward=np.zeros(6)), {}, "Episode 1 has next.reward"),
        (episode(1, observation=np.r_[0, 1, np.nan, 3:7]), {}, "Episode 1: at 0.2 s, observation is not finite"),
        (episode(1, observation=[0, 1, [2, 2], 3, 4, 5, 6]), {}, "Episode 1.*'observation' changes its shape"),
        (episode(1, rate=30), {}, "Episode 1 has 30 actions a second.*10 or less"),
        (episode(1), {"fps": 30}, "none may be repeated"),
        (episode(1), {"fps": 7.5}, "whole number"),
        (episode(1), {"state": ["obsevation"]}, "Did you mean 'observation'"),
        (episode(1), {"cameras": ["actions"]}, "a picture is uint8"),
        (episode(1), {"cameras": ["wrist"]}, "no image channel or camera 'wrist'"),
        (episode(1), {"size": (64, 64)}, "there is none"),
        (episode(1), {"size": (0, 64)}, "a width and a height"),
    ],
)
def test_bad_input_is_named_and_leaves_the_old_dataset(out, second, options, message):
    write_lerobot([episode(5)], out)
    before = contents(out.parent)
    with pytest.raises(InputError, match=message):
        write_lerobot([episode(0), second], out, **options)
    assert contents(out.parent) == before
    assert list(out.parent.iterdir()) == [out]


def test_only_a_dataset_is_replaced_and_its_card_stays(out):
    out.mkdir()
    (out / "README.md").write_text("Mine")
    with pytest.raises(OutputExistsError, match="not a LeRobot dataset"):
        write_lerobot([episode()], out)
    (out / "README.md").unlink()
    write_lerobot([episode(0), episode(1)], out)
    (out / "README.md").write_text("Mine")
    write_lerobot([episode()], out)
    assert (meta(out)["total_episodes"], (out / "README.md").read_text()) == (1, "Mine")
    assert list(out.parent.iterdir()) == [out]


def test_a_missing_library_is_named_with_its_extra(out, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(SimtakeError, match=r"needs av.*\[lerobot\]"):
        write_lerobot([episode(front=greys(0))], out)
    assert not list(out.parent.iterdir())


STALLING = """
import contextlib, sys, simtake
from simtake.core.progress import watched_by
def stall(amount):
    print("One episode is written", flush=True)
    sys.stdin.read()
with watched_by(lambda *task: contextlib.nullcontext(stall)):
    simtake.export(simtake.open(sys.argv[1]), sys.argv[2], format="lerobot", overwrite=True)
"""


@pytest.mark.slow
@pytest.mark.parametrize("replacing", [False, True])
def test_a_killed_export_cannot_pass_for_complete(tmp_path, out, replacing):
    recorded(tmp_path / "in", episodes=2, captures=3)
    if replacing:
        write_lerobot([episode()], out)
    before = contents(out)
    command = [sys.executable, "-c", STALLING, tmp_path / "in", out]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline()
        process.kill()
    (partial,) = tmp_path.glob(".partial-*/")
    assert list(partial.glob("data/*/*.parquet"))
    assert not (partial / "meta/info.json").exists()
    assert (out.exists(), contents(out)) == (replacing, before)


def test_nan_is_refused_before_any_video_is_encoded(out, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    spoilt = episode(1, front=greys(1), observation=np.r_[0, 1, np.nan, 3:7])
    with pytest.raises(InputError, match=r"Episode 1: at 0\.2 s, observation is not finite.*Drop or trim"):
        write_lerobot([episode(0, front=greys(0)), spoilt], out)
    assert not list(out.parent.iterdir())


class Elsewhere(Workers):
    shares_disk = False


def test_a_worker_with_its_own_disk_replaces_a_dataset_and_nothing_else(tmp_path):
    recorded(tmp_path / "arm", episodes=2, captures=3)
    dataset = tmp_path / "sets/arm"
    write_lerobot([episode()], dataset)
    (dataset / "README.md").write_text("Mine")
    (done,) = simtake.export_many([tmp_path / "arm"], dataset.parent, "lerobot", workers=Elsewhere(), overwrite=True)
    assert (done.error, meta(dataset)["total_episodes"], (dataset / "README.md").read_text()) == (None, 2, "Mine")
    (dataset / "meta/info.json").unlink()
    before = contents(dataset.parent)
    with pytest.raises(OutputExistsError, match="not a LeRobot dataset"):
        simtake.export_many([tmp_path / "arm"], dataset.parent, "lerobot", workers=Elsewhere(), overwrite=True)
    assert contents(dataset.parent) == before
