import json
import re
import shutil
import signal
import subprocess
import sys

import h5py
import mujoco
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pxr import Gf, Usd, UsdGeom

import simtake
from simtake import SimtakeError, SimtakeWarning, episodes
from simtake.episodes import ChannelDescriptor, EpisodeRecorder, SamplingConfig, SessionReader
from simtake.episodes import dispatch_episode_command as command

from episode_scenes import fresh_stage, full_recorder, record, scene_file
from support import assert_poses, contents, usd_poses


class Counter(episodes.Recordable):
    TYPE_ID = "counter"

    def __init__(self, *, group="count", fails=()):
        super().__init__(group=group)
        self.calls, self.samples, self.fails = [], 0, fails

    def describe_channels(self):
        return {"n": ChannelDescriptor((), "i4", units="ticks", attrs={"gain": 2})}

    def sample(self):
        self.samples += 1
        return {"n": [1, 2] if self.samples in self.fails else self.samples}

    def on_session_open(self, stage):
        self.calls.append("open")

    def on_episode_start(self):
        self.calls.append("start")

    def on_episode_end(self):
        self.calls.append("end")

    def on_session_close(self):
        self.calls.append("close")


@pytest.fixture
def stage(tmp_path):
    return fresh_stage(scene_file(tmp_path))


@pytest.fixture
def recorder(tmp_path, stage):
    with EpisodeRecorder(tmp_path / "out", stage=stage) as made:
        made.add(Counter())
        yield made


def stored(recorder, group="count", channel="n"):
    recorder.close_session()
    with SessionReader(recorder.hdf5_path) as reader:
        return [reader.read_channel(name, group, channel).tolist() for name in reader.list_episodes()]


def layout(file):
    """Everything about a session but its values and its times."""
    found = {}

    def note(name, node):
        if name.startswith("episodes/episode_00000"):
            values = {
                key: value if isinstance(node, h5py.Dataset) else type(value) for key, value in node.attrs.items()
            }
            found[name] = (values, (node.dtype, node.shape[1:]) if isinstance(node, h5py.Dataset) else None)

    with h5py.File(file) as opened:
        opened.visititems(note)
        return found, {
            name: json.loads(opened[f"manifest/{name}"][()]) for name in ("tracks", "sampling", "coord_conventions")
        }


@pytest.mark.parametrize("name", ["arm_and_box", "camera_and_attributes", "teleop"])
def test_the_same_tracks_give_the_same_datasets_as_isaac_sims(shared, tmp_path, name):
    theirs = shared / f"episodes/{name}.hdf5"
    datasets, manifest = layout(theirs)
    stage = fresh_stage(shared / f"episodes/{name}.usda")
    with EpisodeRecorder(tmp_path, stage=stage, sampling=SamplingConfig(**manifest["sampling"])) as recorder:
        for entry in manifest["tracks"][1:]:
            recorder.add(
                episodes.rehydrate(
                    {key: value for key, value in entry.items() if key not in ("link_paths", "shape", "dtype")}
                )
            )
        recorder.open_session()
        recorder.start_episode({"seed": 0} if "user_metadata" in datasets["episodes/episode_00000"][0] else None)
        recorder.step()
        recorder.end_episode(success=True)
    ours, our_manifest = layout(recorder.hdf5_path)
    for entry in our_manifest["tracks"]:
        entry.pop("usd_type", None)
    assert our_manifest == manifest
    assert ours == datasets


def test_the_lifecycle_its_events_and_its_hooks(recorder):
    heard = []
    for name in ("session_opened", "episode_started", "paused", "resumed", "episode_ended", "session_closed"):
        getattr(recorder.events, f"add_{name}")(lambda *arguments, name=name: heard.append((name, *arguments)))
    recorder.events.add_paused(lambda: 1 / 0)
    recorder.events.add_resumed(heard.clear)()
    counter = recorder.recordables()[0]
    with pytest.raises(RuntimeError, match="open_session first"):
        recorder.start_episode()
    assert re.fullmatch(r".*episode_\d{8}T\d{6}Z\.hdf5", recorder.open_session())
    with pytest.raises(RuntimeError, match="Add them first"):
        recorder.add(Counter(group="late"))
    assert (recorder.state, recorder.start_episode({"a": 1, "b": 1}), recorder.state) == (
        "session_open",
        0,
        "episode_active",
    )
    for action in (recorder.step, recorder.pause, recorder.step, recorder.resume, recorder.step):
        action()
    recorder.end_episode(success=True, metadata={"b": 2})
    assert recorder.start_episode() == 1

    assert stored(recorder) == [[1, 2], []]
    assert heard == [
        ("session_opened",),
        ("episode_started", 0),
        ("paused",),
        ("resumed",),
        ("episode_ended", 0, True, 2),
        ("episode_started", 1),
        ("episode_ended", 1, None, 0),
        ("session_closed",),
    ]
    assert (recorder.state, counter.calls) == ("closed", ["open", "start", "end", "start", "end", "close"])
    with SessionReader(recorder.hdf5_path) as reader:
        assert (reader.episode_attrs(0)["user_metadata"], "success" in reader.episode_attrs(1)) == (
            {"a": 1, "b": 2},
            False,
        )
        assert reader.read_channel(0, "meta/time", "sim_time").tolist() == [0, 0.2]
    with h5py.File(recorder.hdf5_path) as file:
        assert dict(file["episodes/episode_00000/count/n"].attrs) == {"units": "ticks", "gain": 2}
    with pytest.raises(RuntimeError, match="closed already"):
        recorder.open_session()


def test_decimation_counts_unpaused_ticks_in_each_episode(tmp_path):
    with EpisodeRecorder(tmp_path, sampling=SamplingConfig(decimation=3)) as recorder:
        recorder.open_session(tmp_path / "a/b/c.h5")
        for ticks in (range(5), range(5, 13)):
            recorder.start_episode()
            for tick in ticks:
                recorder.pause() if tick == 6 else recorder.resume()
                recorder.step(tick)
    assert stored(recorder, "meta/time", "sim_time") == [[0, 3], [5, 9, 12]]
    with pytest.raises(ValueError, match="decimation"):
        SamplingConfig(decimation=0)


@pytest.mark.parametrize(("mode", "times"), [("physics_post_step", [0, 0.2]), ("app_update", [0, 0.1, 0.2])])
def test_a_timeline_drives_episodes_and_time_samples_are_recorded(tmp_path, stage, mode, times):
    translate = stage.GetAttributeAtPath("/World/box.xformOp:translate")
    translate.Set((0, 0, 0), 0)
    translate.Set((10, 0, 0), 10)
    recorder = full_recorder(tmp_path, stage, sampling=SamplingConfig(mode))
    recorder.open_session()
    controller, timeline = episodes.TimelineDrivenEpisodeController(recorder), recorder.timeline
    controller.enable()
    for action in (
        timeline.play,
        timeline.step,
        timeline.pause,
        timeline.step,
        timeline.play,
        timeline.step,
        timeline.stop,
    ):
        action()
    controller.set_auto_start_on_play(False)
    timeline.play()
    assert recorder.state == "session_open"
    assert_allclose(stored(recorder, "state/box", "position"), [[[10 * time, 0, 0] for time in times]])


def test_the_bus_reaches_the_right_recorders(tmp_path, recorder):
    with EpisodeRecorder(tmp_path, session_id="other") as other:
        command("open_session", session_id=recorder.session_id, output_path=tmp_path / "named.hdf5")
        for name in ("start", "step", "discard", "toggle", "step", "pause", "step", "resume"):
            command(name)
        command("end", session_id="other", success=False)
        command("step", time=5)
        command("toggle", success=True)
        assert (other.state, recorder.state) == ("idle", "session_open")
    command("close_session")
    assert (recorder.hdf5_path, recorder.state, stored(recorder)) == (str(tmp_path / "named.hdf5"), "closed", [[2, 3]])
    with simtake.open(recorder.hdf5_path) as (take,):
        assert take.success is True
    with pytest.raises(SimtakeError, match="no command 'begin'"):
        command("begin")


def test_bindings_are_listed_until_they_are_detached():
    episodes.dispatch_episode_binding("attach", binding_id="y", source="pad", command="toggle")
    assert episodes.episode_bindings()["y"]["command"] == "toggle"
    episodes.dispatch_episode_binding("detach", binding_id="y", source="pad")
    assert episodes.episode_bindings() == {}


def test_injectors_add_teleoperation_tracks_and_a_faulty_one_is_passed_over(recorder):
    devices = episodes.TeleopManager()
    episodes.register_session_injector(lambda recorder: 1 / 0)
    remove = episodes.install_teleop_session_injector(devices)
    episodes.apply_session_injectors(recorder)
    remove()
    assert len(episodes.registered_session_injectors()) == 1
    episodes.clear_session_injectors()
    recorder.open_session()
    recorder.start_episode()
    recorder.step()
    devices.set_controller("right", trigger=0.5, primary_click=True)
    devices.set_aim("left", [4, 5, 6], wxyz=[0, 1, 0, 0])
    devices.set_head([1, 2, 3], xyzw=[0.6, 0, 0, 0.8])
    recorder.step()
    assert stored(recorder, "teleop/right", "trigger") == [[0, 0.5]]
    assert stored(recorder, "teleop/left", "aim_position") == [[[0, 0, 0], [4, 5, 6]]]
    assert_allclose(stored(recorder, "teleop/head", "orientation"), [[[0, 0, 0, 0], [0.8, 0.6, 0, 0]]])


def test_a_failed_sample_leaves_no_track_out_of_step(recorder):
    recorder.add(Counter(group="shaky", fails=(2, 3)))
    recorder.open_session()
    recorder.start_episode()
    with pytest.warns(SimtakeWarning, match=r"shaky/n must have shape \(\)") as caught:
        for time in range(5):
            recorder.step(time)
    assert len(caught) == 1
    assert stored(recorder) == stored(recorder, "shaky") == [[1, 4, 5]]


def test_sessions_started_in_one_second_never_collide_and_one_file_has_one_writer(tmp_path):
    recorders = [EpisodeRecorder(tmp_path) for _ in range(4)]
    paths = [recorder.open_session() for recorder in recorders[:3]]
    assert len(set(paths)) == 3
    with pytest.raises(SimtakeError, match="Another recorder is writing it"):
        recorders[3].open_session(paths[0])
    for recorder in recorders[:3]:
        recorder.start_episode()
        recorder.destroy()
    with pytest.raises(FileExistsError):
        recorders[3].open_session(paths[0])
    assert sorted(str(each) for each in tmp_path.iterdir()) == sorted(paths)


@pytest.mark.parametrize(
    ("track", "message"),
    [
        (lambda: episodes.RigidBodyRecordable(group="a", prim_path="/World/bax"), "Did you mean 'box'"),
        (lambda: episodes.CameraRecordable(group="a", prim_path="/World/box"), "not a Camera"),
        (lambda: episodes.AttributeRecordable(group="a", prim_path="/World/lamp", attribute_name="mod"), "mean 'mode'"),
        (lambda: Counter(group="count"), "Two tracks have the group"),
        (lambda: Counter(group="count/inner"), "lies inside"),
        (lambda: Counter(group="a//b"), "single slashes"),
    ],
)
def test_a_bad_track_is_refused_before_anything_is_written(tmp_path, recorder, track, message):
    with pytest.raises(ValueError, match=message):
        recorder.add(track())
        recorder.open_session()
    assert not (tmp_path / "out").exists()


def test_the_registry_has_one_class_for_each_type():
    episodes.register_recordable(Counter)
    try:
        assert isinstance(episodes.rehydrate({"type": "counter", "group": "/a/b/", "other": 1}), Counter)
        with pytest.raises(RuntimeError, match="belongs to Counter"):
            episodes.register_recordable(type("Twin", (Counter,), {}))
    finally:
        episodes.unregister_recordable("counter")
    assert "counter" not in episodes.registered_types()
    with pytest.raises(KeyError, match="counter"):
        episodes.rehydrate({"type": "counter", "group": "a"})


def test_a_snapshot_is_linked_and_lets_the_session_play_after_a_move(tmp_path, stage):
    recorder = full_recorder(tmp_path / "out", stage)
    recorder.export_stage_snapshot()
    with recorder:
        recorder.open_session()
        record(recorder, [1, 2])
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    sidecar = json.loads((moved / "stage_snapshot.sidecar.json").read_text())
    assert sidecar | {"created_at": ""} == {
        "format_version": 1,
        "stage_snapshot": "stage_snapshot.usd",
        "stage_snapshot_flattened": True,
        "created_at": "",
    }
    with simtake.open(moved) as recording:
        assert simtake.export(recording, tmp_path / "clip.usdc") == []
    assert_poses(
        usd_poses(tmp_path / "clip.usdc", ["/World/box/camera"], [0.1]), usd_poses(stage, ["/World/box/camera"], [0])
    )


def test_an_unflattened_snapshot_still_finds_its_layers(tmp_path):
    scene_file(tmp_path)
    root = Usd.Stage.CreateNew(str(tmp_path / "root.usda"))
    root.GetRootLayer().subLayerPaths = ["./scene.usda"]
    path = episodes.export_stage_snapshot(tmp_path / "out", stage=root, flatten=False, include_sidecar=False)
    assert list(contents(tmp_path / "out")) == ["stage_snapshot.usd"]
    snapshot = Usd.Stage.Open(path)
    assert snapshot.GetPrimAtPath("/World/box") and not snapshot.GetRootLayer().rootPrims


def test_the_mujoco_backend_needs_no_updates_to_the_stage_and_many_tracks_read_as_plain_datasets(tmp_path):
    names = [f"ball{number}" for number in range(12)]
    balls = "".join(
        f'<body name="{name}" pos="{x} 0 1"><freejoint/><geom size=".1"/></body>' for x, name in enumerate(names)
    )
    model = mujoco.MjModel.from_xml_string(f'<mujoco><option gravity="0 0 0"/><worldbody>{balls}</worldbody></mujoco>')
    data, stage = mujoco.MjData(model), Usd.Stage.CreateInMemory()  # Centimetres, Y up.
    data.qvel[2::6] = 1
    for name in names:
        UsdGeom.Sphere.Define(stage, f"/World/{name}")
    UsdGeom.Camera.Define(stage, "/World/ball3/eye").AddTranslateOp().Set(Gf.Vec3d(50, 0, 0))
    with EpisodeRecorder(tmp_path, stage=stage, pose_backend="mujoco", model=model, data=data) as recorder:
        for name in names[2:]:
            recorder.add(episodes.RigidBodyRecordable(group=name, prim_path=f"/World/{name}"))
        recorder.add(
            episodes.ArticulationRecordable(
                group="pair", prim_path="/World", link_paths=["/World/ball1", "/World/ball0"]
            )
        )
        recorder.add(episodes.CameraRecordable(group="eye", prim_path="/World/ball3/eye"))
        recorder.open_session()
        recorder.start_episode()
        for _ in range(2):
            mujoco.mj_step(model, data)
            recorder.step()
        with SessionReader(recorder.hdf5_path) as unfinished:
            assert_allclose(unfinished.read_frame(0, "ball5", 1)["position"], [500, 100.4, 0])
        recorder.start_episode()
    moved = shutil.move(recorder.hdf5_path, tmp_path / "renamed.hdf5")
    with h5py.File(moved) as file:
        episode = file["episodes/episode_00000"]
        assert_allclose(episode["ball5/position"], [[500, 100.2, 0], [500, 100.4, 0]])
        assert_allclose(episode["pair/positions"][1], [[100, 100.4, 0], [0, 100.4, 0]])
        assert_allclose(episode["eye/position"][0], [350, 100.2, 0])
        assert (episode["eye/focal_length"][1], episode["ball5/orientation"].attrs["quaternion_order"]) == (50, "wxyz")
        assert file["episodes/episode_00001/ball5/position"].shape == (0, 3)
    with simtake.open(moved) as (take, _):
        assert_allclose(take.positions[1, take.paths.index("/World/ball0")], [0, 0, 1.004], atol=1e-6)


def test_the_mujoco_backend_does_not_take_a_joint_for_the_link_of_its_name(shared, tmp_path):
    file = shared / "robots/usd/newton_examples/ant.usda"
    model, stage = simtake.load_model(file), Usd.Stage.Open(str(file))
    links = list(
        episodes.discover_rigid_bodies_under("/", stage=stage, exclude_articulation_descendants=False).values()
    )
    with EpisodeRecorder(
        tmp_path, stage=stage, pose_backend="mujoco", model=model, data=mujoco.MjData(model)
    ) as recorder:
        recorder.add(episodes.ArticulationRecordable(group="ant", prim_path=links[0], link_paths=links))
        recorder.open_session()
        recorder.start_episode()
        recorder.step()
    assert_allclose(stored(recorder, "ant", "positions")[0], usd_poses(stage, links, [0])[0], atol=1e-5)


def test_kits_backends_warn_and_use_usd(tmp_path):
    with pytest.warns(SimtakeWarning, match="'fabric' is not available"):
        assert EpisodeRecorder(tmp_path, pose_backend="fabric").pose_backend == "usd"


def test_a_session_is_continued(tmp_path, stage):
    for frames in ([0, 1], [2, 3, 4]):
        with full_recorder(tmp_path / "out", stage, append=True) as recorder:
            recorder.open_session()
            assert recorder.start_episode() == frames[0]
            record(recorder, frames)
    assert stored(recorder, "lamp/count", "value") == [[], [0, 1], [], [2, 3, 4]]
    before = contents(tmp_path / "out")
    with pytest.raises(SimtakeError, match="different tracks"):
        EpisodeRecorder(tmp_path / "out", append=True).open_session()
    assert contents(tmp_path / "out") == before and len(before) == 1


IMAGES = """
import os, signal, sys, numpy as np
from simtake import episodes

class Eye(episodes.Recordable):
    TYPE_ID = "eye"
    def describe_channels(self): return {"rgb": episodes.ChannelDescriptor((480, 640, 3), "u1")}
    def sample(self): return {"rgb": np.full((480, 640, 3), frame, np.uint8)}

recorder = episodes.EpisodeRecorder(sys.argv[1])
recorder.add(Eye(group="eye"))
recorder.open_session()
recorder.start_episode()
for frame in range(int(sys.argv[2])):
    recorder.step()
if sys.argv[3] == "kill":
    os.kill(os.getpid(), signal.SIGKILL)
recorder.close_session()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_images_stream_without_growing_memory(tmp_path):
    peaks = [
        int(subprocess.check_output([sys.executable, "-c", IMAGES, tmp_path, frames, "close"]))
        for frames in ("15", "150")
    ]
    assert peaks[1] < 1.15 * peaks[0]


@pytest.mark.slow
def test_a_killed_session_is_recovered(tmp_path):
    assert subprocess.run([sys.executable, "-c", IMAGES, tmp_path, "3", "kill"]).returncode == -signal.SIGKILL
    assert (simtake.recover(tmp_path).frames, simtake.recover(tmp_path).recovered) == ([3], False)
    (session,) = tmp_path.iterdir()
    with h5py.File(session) as file:
        assert_array_equal(file["episodes/episode_00000/eye/rgb"][:, 0, 0, 0], [0, 1, 2])
