"""LeRobot datasets against PyArrow's and PyAV's own reading. `checks/test_lerobot.py` compares with LeRobot itself."""

import io
import json
import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import av
import mujoco
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import simtake
from simtake.cli import run
from simtake.core.errors import InputError
from simtake.core.file_access import OutsideError
from simtake.core.series import Series
from simtake.formats.lerobot import Limits, write_lerobot
from simtake.formats.logs.lerobot_layout import names_of

from support import SHARED_DATA, assert_poses, need

FRONT, CAMERA = "observation.images.front", "observation/images/front"
ARM = """<mujoco><compiler angle="radian"/><worldbody>
<body name="arm"><joint name="shoulder_pan" range="-2 2" damping="1"/><geom size=".1" pos=".3 0 0"/>
<body name="hand" pos=".3 0 0"><joint name="gripper" range="0 1" axis="0 1 0" damping="1"/>
<geom size=".02"/></body></body>
<body name="cube" pos="1 0 0"><freejoint/><geom size=".02"/></body></worldbody>
<actuator><motor name="pan" joint="shoulder_pan"/><motor name="grip" joint="gripper"/></actuator></mujoco>"""


@pytest.fixture
def arm(tmp_path):
    (tmp_path / "arm.xml").write_text(ARM)
    return tmp_path / "arm.xml"


def real(name):
    need((folder := SHARED_DATA / "logs/lerobot" / name).is_dir(), f"{folder} is absent")
    return folder


def decoded(file):
    with av.open(str(file)) as video:
        return np.array([frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)])


def encode(file, frames, codec="libx264", **options):
    """Each frame has a grey of its own, and a bar that moves."""
    file.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(file), "w") as video:
        stream = video.add_stream(codec, 10, options)
        stream.width, stream.height, stream.pix_fmt = 64, 64, "yuv420p"
        for number in range(frames):
            pixels = np.full((64, 64, 3), 4 * number, np.uint8)
            pixels[:, number] = 255
            video.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        video.mux(stream.encode())


def synthetic(root, columns=None, features=None, rows=4, episodes=2, **info):
    """A v2.1 dataset at 10 fps, whose episodes have the same columns."""
    (root / "data/chunk-000").mkdir(parents=True)
    (root / "meta").mkdir()
    table = {"timestamp": np.arange(rows, dtype=np.float32) / 10, "task_index": [0] * rows, "action": np.arange(rows)}
    for number in range(episodes):
        pq.write_table(pa.table(table | (columns or {})), root / f"data/chunk-000/episode_{number:06}.parquet", 3)
    paths = {
        "data_path": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
        "video_path": "videos/{video_key}/{episode_index}.mp4",
    }
    info = {"codebase_version": "v2.1", "fps": 10, "features": features or {}, **paths, **info}
    (root / "meta/info.json").write_text(json.dumps(info))
    (root / "meta/tasks.jsonl").write_text('{"task_index": 0, "task": "Reach"}\n\n{"task_index": 1, "task": "Lift"}\n')
    (root / "meta/episodes.jsonl").write_text("".join(f'{{"episode_index": {n}}}\n' for n in range(episodes)))
    return root


def with_state(root, rows, names, **info):
    return synthetic(root, {"observation.state": rows}, {"observation.state": {"names": names}}, len(rows), **info)


def exported(root, episodes=3, steps=10, **options):
    """Our own export of what Gymnasium records, and its takes."""
    takes, times, rng = [], np.arange(steps + 1) / 10, np.random.default_rng(0)
    for number in range(episodes):
        channels = {
            "observation": Series(times, rng.normal(size=(steps + 1, 2)).astype(np.float32)),
            "actions": Series(times[:-1], rng.normal(size=(steps, 3)).astype(np.float32)),
            "reward": Series(times[1:], rng.normal(size=steps).astype(np.float32)),
            "done": Series(times[1:], np.arange(steps) == steps - 1),
            "front": Series(times, np.zeros((steps + 1, 32, 48, 3), np.uint8)),
        }
        poses = np.zeros((steps + 1, 1, 3)), np.tile([1.0, 0, 0, 0], (steps + 1, 1, 1))
        labels = {"metadata": {"task": f"Task {number}"}, "success": number == 1}
        takes.append(simtake.Take.from_arrays(["a"], times, *poses, channels=channels, **labels))
    write_lerobot(takes, root, **options)
    return takes


def test_a_real_v3_dataset_without_names_or_its_video():
    table = pq.read_table((root := real("reachy2_v30")) / "data/chunk-000/file-000.parquet").to_pydict()
    with simtake.open(root) as recording:
        assert [len(take.times) for take in recording] == [299, 300, 300]
        for channel, key in (("observation/state", "observation.state"), ("actions", "action")):
            assert_array_equal(np.concatenate([take.channels[channel].values for take in recording]), table[key])
        assert_allclose(np.concatenate([take.times for take in recording]), table["timestamp"], atol=1e-6)
        assert (recording[2].metadata, recording[2].fps) == ({"task": "place the apple in the plate"}, 30)
        assert not recording[0].joints
        assert recording.warnings == ["The video of observation.image is absent for every episode."]


def test_a_real_v2_dataset_with_groot_groups_and_a_clock_that_starts_late():
    table = pq.read_table((root := real("gr1_v20")) / "data/chunk-000/episode_000000.parquet").to_pydict()
    with simtake.open(root) as recording:
        take, pictures = recording[0], decoded(next(root.glob("videos/*/*/episode_000000.mp4")))
        assert_allclose(take.start_time + take.times, table["timestamp"], atol=1e-4)
        assert_array_equal(np.transpose(list(take.joints.values())), table["observation.state"])
        assert_array_equal(take.joints["right_arm_1"], np.array(table["observation.state"])[:, 23])
        assert_array_equal(take.channels["reward"].values, table["next.reward"])
        for row in (415, 3, 2, 251, 252, 0):
            assert_array_equal(take.channels["observation/images/ego_view"].values[row], pictures[row])
        assert take.metadata["task"].startswith("pick the pear")
        assert "observation/images/ego_view" not in recording[4].channels
        assert "ego_view is absent for 3 episodes (2, 3, 4)" in recording.warnings[1]


def test_an_export_reads_back_as_the_same_steps_and_exports_to_the_same_tables(tmp_path):
    takes = exported(tmp_path / "a", episodes=5, limits=Limits(data_mb=0.004, files_per_chunk=2))
    ours = simtake.Dataset(takes, ["observation", "actions", "reward", "done"])
    theirs = simtake.Dataset(tmp_path / "a", ["observation/state", "actions", "reward", "done"])
    for expected, found in zip(ours, theirs, strict=True):
        assert_array_equal(found.pop("observation/state"), expected["observation"])
        assert all(np.array_equal(found[key], expected[key]) for key in found)
    with simtake.open(tmp_path / "a") as recording:
        assert [(t.success, t.metadata["task"], t.joints) for t in recording] == [
            (t.success, t.metadata["task"], {}) for t in takes
        ]
        assert simtake.export(recording, tmp_path / "b", format="lerobot", cameras="front") == []
        simtake.export(recording, tmp_path / "c.hdf5")
        with pytest.raises(InputError, match="is what is being exported"):
            simtake.export(recording, tmp_path / "a", format="lerobot", overwrite=True)
    assert_array_equal(
        *([each["reward"] for each in data] for data in (ours, simtake.Dataset(tmp_path / "c.hdf5", "reward")))
    )
    assert pq.read_table(tmp_path / "a/data").equals(pq.read_table(tmp_path / "b/data"))
    assert len({json.dumps(json.loads((tmp_path / n / "meta/info.json").read_text())["features"]) for n in "ab"}) == 1


@pytest.mark.parametrize("with_model", [False, True])
def test_the_joints_and_bodies_of_an_export_read_back_as_such(tmp_path, arm, with_model):
    model = simtake.load_model(arm)
    data = mujoco.MjData(model)
    with simtake.record(model, data, tmp_path / "run", fps=50, usd=False) as recorder:
        for step in range(10):
            data.ctrl = step
            mujoco.mj_step(model, data, 10)
            recorder.capture()
    with simtake.open(tmp_path / "run") as source:
        state = ["gripper", "shoulder_pan", "cube", "*.vel"]
        simtake.export(source, tmp_path / "set", format="lerobot", task="Swing", state=state)
        with simtake.open(tmp_path / "set", model=arm if with_model else None) as recording:
            take, run = recording[0], source[0]
            assert (take.joints.keys(), take.warnings) == (run.joints.keys(), [])
            for name, values in run.joints.items():
                assert_allclose(take.joints[name], values[:-1], atol=1e-6)
            assert take.paths == (run.paths if with_model else run.paths[-1:])
            shared = slice(-len(take.paths), None)
            assert_poses(take.sample(take.times), (run.positions[:-1, shared], run.wxyzs[:-1, shared]))


_INHERITED = {}


def _picture_in_child(place):
    return _INHERITED["recording"][place // 20].channels[CAMERA].values[place % 20]


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize(
    ("codec", "options"),
    [("libx264", {"x264-params": "keyint=13:bframes=3:b-adapt=0:open-gop=1"}), ("libsvtav1", {"g": "16"})],
)
def test_any_picture_of_a_shared_video_is_exact_in_threads_and_after_a_fork(tmp_path, monkeypatch, codec, options):
    exported(tmp_path, steps=20)
    encode(file := tmp_path / f"videos/{FRONT}/chunk-000/file-000.mp4", 60, codec, **options)
    expected, order = decoded(file), np.random.default_rng(0).permutation(60).tolist()
    with simtake.open(tmp_path) as recording:
        monkeypatch.setitem(_INHERITED, "recording", recording)
        assert_array_equal(np.concatenate([take.channels[CAMERA].values for take in recording]), expected)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert_array_equal(pool.map_async(_picture_in_child, order, 1).get(60), expected[order])
        with ThreadPoolExecutor(3) as threads:
            assert_array_equal(list(threads.map(_picture_in_child, order)), expected[order])
        assert_array_equal(pickle.loads(pickle.dumps(recording[2])).channels[CAMERA].values[1], expected[41])


def test_rows_that_were_dropped_find_their_pictures_by_time_and_a_short_or_foreign_video_is_reported(tmp_path):
    synthetic(tmp_path, {"timestamp": [0, 0.1, 0.5, 0.8]}, {FRONT: {"dtype": "video"}}, episodes=3)
    for number, frames in enumerate((9, 6)):
        encode(tmp_path / f"videos/{FRONT}/{number}.mp4", frames)
    (tmp_path / f"videos/{FRONT}/2.mp4").write_text("ffconcat version 1.0\nfile 0.mp4\n")
    with simtake.open(tmp_path) as (whole, short, foreign):
        expected = decoded(tmp_path / f"videos/{FRONT}/0.mp4")[[0, 1, 5, 8]]
        assert_array_equal(whole.channels[CAMERA].values, expected)
        assert short.channels[CAMERA].times.tolist() == [0, 0.1, 0.5]
        assert "1.mp4 has no picture for 1 frame" in short.warnings[0]
        assert CAMERA not in foreign.channels
        assert "2.mp4: it is damaged, or is no video" in foreign.warnings[0]


def test_features_of_every_kind_become_channels(tmp_path):
    pixels, files = np.random.default_rng(0).integers(0, 255, (4, 8, 6, 3), np.uint8), [io.BytesIO() for _ in range(4)]
    for each, file in zip(pixels, files, strict=True):
        Image.fromarray(each).save(file, "PNG")
    (tmp_path / "last.png").write_bytes(files.pop().getvalue())
    columns = {
        "image": [*({"bytes": each.getvalue(), "path": None} for each in files), {"bytes": None, "path": "last.png"}],
        "state": [[n, -n] for n in range(4)],
        "action.gripper": [1.0, None, 3.0, 4.0],
        "observation.grid": np.arange(24).reshape(4, 2, 3).tolist(),
        "next.state": [1, 2, 3, 4],
        "contacts": [[1.0], [1.0, 2.0], [3.0], [4.0]],
        "language": [[{"say": "é"}], [], None, []],
        "task_index": [0, 0, 1, 1],
    }
    with simtake.open(synthetic(tmp_path, columns, {"image": {"dtype": "image"}}), control_rate=2) as recording:
        channels = recording[1].channels
        assert_array_equal(channels["observation/image"].values, pixels)
        assert_array_equal(channels["observation/state"].values, columns["state"])
        assert_array_equal(channels["observation/grid"].values[1:], columns["observation.grid"][1:])
        assert_array_equal(channels["action.gripper"].values, [1, np.nan, 3, 4])
        assert channels["next_obs/state"].times.tolist() == [0.5, 1, 1.5, 2]
        steps = simtake.Dataset(recording[1], ["actions", "next_obs"], 4)[0]
        assert (steps["actions"].tolist(), steps["next_obs/state"].tolist()) == ([0, 1, 2, 3], [1, 2, 3, 4])
        assert [each.tolist() for each in channels["contacts"].values] == columns["contacts"]
        assert channels["language"].values[0] == '[{"say": "é"}]'
        assert list(channels["task"].values) == ["Reach", "Reach", "Lift", "Lift"]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (None, ()),
        (["state"], ()),
        (["a", "a"], ()),
        ({"motors": ["a", "b"]}, ("a", "b")),
        ([["a", "b"]], ("a", "b")),
        ({"b": 1, "a": 0}, ("a", "b")),
        ({"left": ["x"], "right": ["x"]}, ("left.x", "right.x")),
    ],
)
def test_names_are_found_however_they_are_nested(names, expected):
    assert names_of({"names": names}, 2) == expected


def test_an_so101s_units_are_asked_for_and_its_gripper_is_a_percentage(tmp_path, arm):
    rows = [[-90.0, 0.0], [45.0, 50.0]]
    root = with_state(tmp_path / "set", rows, ["shoulder_pan.pos", "gripper.pos"], robot_type="so101_follower")
    with pytest.raises(InputError, match=r"--degrees.*--normalized 100"):
        simtake.open(root, model=arm)
    for options, pan in (({"degrees": True}, [-np.pi / 2, np.pi / 4]), ({"normalized": 100}, [-1.8, 0.9])):
        take = simtake.open(root, model=arm, **options)[0]
        assert_allclose(list(take.joints.values()), [pan, [0, 0.5]])
        assert_array_equal(take.channels["observation/state"].values, rows)
    assert list(simtake.open(root, degrees=True)[0].joints) == ["shoulder_pan"]
    assert "unit is not known" in simtake.open(root)[0].warnings[0]


@pytest.mark.parametrize(
    ("names", "joints", "warning"),
    [
        (["observation.0", "observation.1"], 0, "does not move"),
        (["obs/cube_pos.0", "obs/cube_pos.1"], 0, "does not move"),
        ({"motors": ["x", "y"]}, 0, "does not move"),
        ({"motors": ["motor_0", "motor_1"]}, 2, "only because they are as many"),
        (None, 2, "only because they are as many"),
    ],
)
def test_a_state_that_may_not_be_joints_opens_and_is_never_bound_in_silence(tmp_path, arm, names, joints, warning):
    root = with_state(tmp_path / "set", [[0.1, 0.2], [0.3, 0.4]], names)
    assert simtake.open(root)[0].joints == {}
    take = simtake.open(root, model=arm)[0]
    assert (len(take.joints), list(take.channels)) == (joints, ["actions", "observation/state"])
    assert warning in take.warnings[0]
    take = simtake.open(root, model=arm, joints="gripper,-")[0]
    assert (take.joints["gripper"][:].tolist(), take.warnings) == ([0.1, 0.3], [])


def test_the_files_decide_which_episodes_there_are(tmp_path, capsys):
    data = synthetic(tmp_path, episodes=3, total_episodes=50) / "data/chunk-000"
    (data / "episode_000001.parquet").rename(data / "episode_000010.parquet")
    with simtake.open(tmp_path) as recording:
        assert [take.number for take in recording] == [0, 2, 10]
        assert "lists episode 1, whose data is absent" in recording.warnings[0]
        assert "has data of episode 10" in recording.warnings[1]
    assert run(["episodes", str(tmp_path), "--episode", "10", "--control-rate", "1", "--json"]) == 0
    assert [(row["episode"], row["duration"]) for row in json.loads(capsys.readouterr().out)] == [(10, 3)]


def test_templates_and_links_stay_in_the_folder(tmp_path):
    other = synthetic(tmp_path / "other")
    root = synthetic(tmp_path / "set", data_path="../other/data/chunk-000/episode_{episode_index:06d}.parquet")
    with pytest.raises(OutsideError, match="allow_outside"):
        simtake.open(root)
    assert len(simtake.open(root, allow_outside=other)) == 2
    with pytest.raises(OutsideError):
        simtake.open(synthetic(tmp_path / "key", features={"../../other": {"dtype": "video"}}))
    shutil.rmtree(synthetic(tmp_path / "linked") / "data")
    (tmp_path / "linked/data").symlink_to(other / "data")
    with pytest.raises(OutsideError):
        simtake.export(simtake.open(tmp_path / "linked"), tmp_path / "out.csv")


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("meta/info.json", "{", "info.json: it is damaged"),
        ("meta/info.json", '{"codebase_version": "v1.6"}', "v1.6 dataset. v2.0, v2.1, v3.0 are read"),
        ("meta/info.json", '{"codebase_version": "v2.0"}', "info.json: it lacks 'features'"),
        ("meta/tasks.jsonl", '{"task_index": 0}\n[', "tasks.jsonl, line 2"),
        ("data/chunk-000/episode_000000.parquet", "PAR1 and no more", "episode_000000.parquet: it is damaged"),
        ("data/chunk-000/episode_000000.parquet", "version https://git-lfs", "git lfs pull"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, file, content, message):
    (synthetic(tmp_path) / file).write_text(content)
    with pytest.raises(InputError, match=message):
        simtake.open(tmp_path)


def test_diff_compares_an_exports_state_with_the_channels_that_made_it(tmp_path):
    takes = exported(tmp_path / "a", episodes=1)
    assert simtake.diff(takes, tmp_path / "a")
    seen = takes[0].channels["observation"]
    values = np.array(seen.values)
    values[2, 1] += 0.5
    other = replace(takes[0], channels={**takes[0].channels, "observation": replace(seen, values=values)})
    assert "'observation' is off by 0.5" in str(simtake.diff(other, tmp_path / "a"))
