"""The old output stays until the new one is whole: each command that can replace one is refused, starved and killed."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

import simtake
from simtake import SimtakeError
from simtake.core.files import replacing, settle
from simtake.episodes import ChannelDescriptor, SessionStorage

from support import contents

MODEL = """<mujoco><worldbody><geom type="plane" size="2 2 .1"/>
<body name="arm" pos="0 0 1"><joint name="j" axis="0 1 0"/>
<geom type="capsule" fromto="0 0 0 .3 0 0" size=".03"/></body>
</worldbody><actuator><motor name="m" joint="j"/></actuator></mujoco>"""
SPEC = Path(__file__).parents[1] / "examples/layouts/tools_beside_bins.yaml"
ARRAYS = """
with simtake.record_arrays(["a"], "out", overwrite=True, {}) as recorder:
    for frame in range({}):
        recorder.capture(frame, [[frame, 0, 0]], [[1, 0, 0, 0]])
"""
GYM = """
import gymnasium, simtake.gym
with simtake.gym.RecordEpisodes(gymnasium.make("Reacher-v5"), "out", overwrite=True, {}) as env:
    env.reset(seed=0)
    for _ in range({}):
        env.step(env.action_space.low)
"""
ON_A_STAGE = """
from pxr import Usd, UsdGeom
stage = Usd.Stage.CreateInMemory()
translate = UsdGeom.Cube.Define(stage, "/World/Cube").AddTranslateOp()
"""
SESSION = f"""{ON_A_STAGE}
with simtake.episodes.EpisodeRecorder(".", stage=stage, {{}}) as recorder:
    recorder.add(simtake.episodes.XformRecordable(group="state/cube", prim_path="/World/Cube"))
    recorder.open_session("out.hdf5", overwrite=True)
    recorder.start_episode()
    for frame in range({{}}):
        translate.Set((frame, 0, 0))
        recorder.step()
"""
TAKE = f"""{ON_A_STAGE}
with simtake.StageRecorder(stage).start(record_folder="out", increment_name=False, {{}}) as recorder:
    for frame in range({{}}):
        translate.Set((frame, 0, 0))
        recorder.step()
"""
CELL = "simtake.Scene(simtake.Robot.from_mjcf('robot.xml')).export_usd('out.usda', overwrite=True, {})"
LAYOUTS = f"simtake layouts record env_spec={SPEC} output=out.jsonl threads=1 --force"


class Command(NamedTuple):
    first: str
    second: str
    refused: str
    refused_status: int = 2
    starved_status: int = 2


def program(code, refusal):
    return Command(code.format("", 5), code.format("", 200), code.format(refusal, 5))


def export(output, options=""):
    command = f"simtake export {{}} {output} --force {options}"
    return Command(command.format("short"), command.format("long"), command.format("long") + " --start 99")


def merge(output):
    command = f"simtake merge {output} {{}} --force"
    return Command(*map(command.format, ("short short short", "long long", "long envs")))


RECORD = "simtake record robot.xml --out out --force --seconds"
RUN = f"simtake run --out out --force -- {sys.executable} program.py"
PROGRAM = """
import sys, mujoco
model = mujoco.MjModel.from_xml_path("robot.xml")
mujoco.mj_step(model, mujoco.MjData(model), int(sys.argv[1]))
sys.exit(len(sys.argv) - 2)
"""
COMMANDS = {
    "run": Command(f"{RUN} 50", f"{RUN} 250", f"{RUN} 250 fail", refused_status=1, starved_status=0),
    "record": Command(f"{RECORD} .1 --episodes 2", f"{RECORD} .5", f"{RECORD} .5 --policy policy.py:too_many"),
    "record_arrays": program(ARRAYS, "metadata={'a': object()}"),
    "RecordEpisodes": program(GYM, "metadata={'a': object()}"),
    "EpisodeRecorder": program(SESSION, "session_metadata={'a': object()}"),
    "StageRecorder": program(TAKE, "target_paths=[('/Nothing', True)]"),
    "merge": merge("out"),
    "merge to a file": merge("out.hdf5"),
    "trim": Command(
        "simtake merge out long short",
        "simtake episodes out --episode 0 --end .3",
        "simtake episodes out --episode all --start .3",
    ),
    **{f"export {name}": export(f"out.{name}") for name in ("usda", "usdc", "usdz", "hdf5", "html", "mcap", "csv")},
    **{f"export {name}": export(f"out.{name}", "--size 64x48") for name in ("mp4", "gif", "png")},
    **{f"export {name}": export("out.hdf5", f"--format {name}") for name in ("isaaclab", "robomimic")},
    "export lerobot": export("out", "--format lerobot"),
    "export_usd": Command(CELL.format("fps=30"), CELL.format("fps=60"), CELL.format("fps=-1")),
    "layouts record": Command(
        f"{LAYOUTS} min_layouts=1",
        f"{LAYOUTS} min_layouts=2 seed=5",
        f"{LAYOUTS} min_layouts=1 max_batches=1 settle.validators.pose_shift.max_translation_m=0",
        refused_status=0,
    ),
    "layouts convert": Command(
        "simtake layouts convert layouts.jsonl out.jsonl --force",
        "simtake layouts convert layouts.jsonl out.jsonl --force --format arena-0.4",
        "simtake layouts convert robot.xml out.jsonl --force",
    ),
}
RENDERED = ("export mp4", "export gif", "export png")


@pytest.fixture(scope="module")
def perform():
    """Runs a command or a program in a process of its own, and gives its exit status."""
    helper = [sys.executable, Path(__file__).with_name("mishaps.py")]
    with subprocess.Popen(helper, stdin=-1, stdout=-1, text=True) as server:

        def run(folder, code, **mishap):
            print(json.dumps({"folder": str(folder), "code": code, **mishap}), file=server.stdin, flush=True)
            return int(server.stdout.readline())

        yield run


@pytest.fixture(scope="module")
def inputs(tmp_path_factory, perform):
    folder = tmp_path_factory.mktemp("inputs")
    (folder / "robot.xml").write_text(MODEL)
    (folder / "program.py").write_text(PROGRAM)
    (folder / "policy.py").write_text("push = lambda model, data: [1]\ntoo_many = lambda model, data: [1, 2]\n")
    shutil.copy(Path(__file__).with_name("formats") / "golden/layouts-v1.jsonl", folder / "layouts.jsonl")
    for name, seconds in (("short", 0.1), ("long", 0.5)):
        assert not perform(folder, f"simtake record robot.xml --out {name} --seconds {seconds} --policy policy.py:push")
    with simtake.open(folder / "short") as (take,):
        paths = take.paths
    with simtake.record_arrays(paths, folder / "envs", origins=np.eye(3)) as recorder:
        recorder.capture(0, np.zeros((3, 1, 3)), np.tile([1, 0, 0, 0], (3, 1, 1)))
    return folder


@pytest.mark.slow
@pytest.mark.xdist_group("replacing")
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.gl] if name in RENDERED else []) for name in COMMANDS]
)
def test_the_old_output_stays_until_the_new_one_is_whole(tmp_path, inputs, perform, name):
    command, start = COMMANDS[name], shutil.copytree(inputs, tmp_path / "start")
    assert perform(start, command.first) == 0
    if (start / "out/assets").is_dir():
        (start / "out/assets/calibration.json").write_text("mine")
    old = contents(start)

    def attempt(label, code, **mishap):
        folder = shutil.copytree(start, tmp_path / label)
        return folder, perform(folder, code, **mishap)

    def is_unchanged(folder):
        return old.items() <= contents(folder).items()

    done, status = attempt("done", command.second)
    new = contents(done)
    assert status == 0 and not is_unchanged(done)
    assert not [file for file in new if ".partial" in file or ".unfinished" in file]
    assert new.get("out/assets/calibration.json") == old.get("out/assets/calibration.json")

    folder, status = attempt("refused", command.refused)
    assert status == command.refused_status and is_unchanged(folder)

    largest = max(len(content) for file, content in new.items() if old.get(file) != content)
    folder, status = attempt("starved", command.second, room=largest // 2)
    assert status == command.starved_status and is_unchanged(folder)

    changes = [json.loads(line) for line in Path(f"{done}.changes").read_text().splitlines()]
    names = {*old, *(os.path.dirname(file) for file in old)}  # noqa: PTH120
    touching = next(n for n, paths in enumerate(changes) if any(os.path.relpath(p, done) in names for p in paths))
    for moment in (touching, touching // 2):
        folder, status = attempt(f"killed_{moment}", command.second, kill_at=moment)
        assert status == -signal.SIGKILL and is_unchanged(folder)

    assert perform(folder, command.second) == 0
    assert contents(folder).keys() == new.keys()


@pytest.mark.slow
@pytest.mark.xdist_group("replacing")
@pytest.mark.parametrize(("name", "output"), [("merge", "out"), ("merge to a file", "out.hdf5")])
def test_a_kill_between_the_renames_is_completed_by_whoever_comes_next(tmp_path, inputs, perform, name, output):
    command, start = COMMANDS[name], shutil.copytree(inputs, tmp_path / "start")
    assert perform(start, command.first) == 0
    simtake.edit_episodes(start / output, 0, outcome="failure")
    done = shutil.copytree(start, tmp_path / "done")
    assert perform(done, command.second) == 0
    changes = [json.loads(line) for line in Path(f"{done}.changes").read_text().splitlines()]
    named = [n for n, paths in enumerate(changes) if any(os.path.relpath(p, done) in contents(done) for p in paths)]
    for moment in range(named[0] + 1, named[-1] + 1, 2):
        folder = shutil.copytree(start, tmp_path / str(moment))
        assert perform(folder, command.second, kill_at=moment) == -signal.SIGKILL
        with simtake.open(folder / output) as recording:
            assert [(round(take.duration, 1), take.success) for take in recording] == [(0.5, None)] * 2
            assert not recording.warnings
        assert contents(folder).keys() == contents(done).keys()


def test_an_error_between_the_renames_undoes_them(tmp_path):
    (tmp_path / "first").write_text("old")
    (tmp_path / "file").write_text("in the way")
    before = contents(tmp_path)
    with pytest.raises(SimtakeError, match="Cannot write"), replacing(tmp_path / "first") as change:
        change.draft(tmp_path / "first").write_text("new")
        change.draft(tmp_path / "file/second").write_text("new")
    assert contents(tmp_path) == before


def test_a_list_of_renames_that_came_with_a_folder_is_not_obeyed(tmp_path):
    with replacing(tmp_path / "output"):
        (plan,) = tmp_path.iterdir()
    (tmp_path / "mine").write_text("mine")
    plan.write_text(json.dumps({"inode": 1, "renames": [["mine", f"{plan.stem}-gone"]]}))
    assert not settle(tmp_path / "output") and (tmp_path / "mine").exists()


def record(out, frames, **options):
    with simtake.record_arrays(["a"], out, **options) as recorder:
        for frame in range(frames):
            recorder.capture(frame, [[frame, 0, 0]], [[1, 0, 0, 0]])
    return recorder


def frames_in(path):
    with simtake.open(path) as recording:
        return [len(take.times) for take in recording]


def test_a_recording_that_replaces_another_is_read_and_marked_as_it_is_made(tmp_path):
    record(out := tmp_path / "out", 2)
    simtake.edit_episodes(out, 0, task="old")
    with simtake.record_arrays(["a"], out, overwrite=True) as recorder:
        for frame in range(3):
            recorder.capture(frame, [[frame, 0, 0]], [[1, 0, 0, 0]])
        assert recorder.path == out and frames_in(out) == [3]
        simtake.edit_episodes(out, 0, outcome="success")
        with pytest.raises(SimtakeError, match="being recorded right now"):
            record(out, 1, overwrite=True)
    with simtake.open(out) as (take,):
        assert (len(take.times), take.success, take.metadata) == (3, True, {})


def test_a_broken_off_recording_waits_and_recover_keeps_both(tmp_path):
    record(out := tmp_path / "out", 2)
    with (
        pytest.warns(UserWarning, match="is as it was"),
        pytest.raises(KeyboardInterrupt),
        simtake.record_arrays(["a"], out, overwrite=True) as recorder,
    ):
        for frame in range(3):
            recorder.capture(frame, [[frame, 0, 0]], [[1, 0, 0, 0]])
        raise KeyboardInterrupt
    with simtake.open(out) as old:
        assert len(old[0].times) == 2 and "simtake recover" in old.warnings[0]
    assert frames_in(recorder.path) == [3]

    assert simtake.recover(out).frames == [3]

    assert (frames_in(out), frames_in(out / "replaced")) == ([3], [2])
    assert not list(out.glob("*.unfinished"))


def test_an_empty_recording_replaces_nothing(tmp_path):
    record(out := tmp_path / "out", 2)
    before = contents(out)
    with pytest.warns(UserWarning, match="empty|nothing to replace it with"):
        record(out, 0, overwrite=True)
    assert contents(out) == before


def test_a_killed_session_that_was_to_replace_another_is_recovered_beside_it(tmp_path):
    def storage(file, frames):
        session = SessionStorage(file, overwrite=True)
        session.open()
        session.begin_episode({"track": {"value": ChannelDescriptor((), "f8")}})
        for frame in range(frames):
            session.append_frame("track", {"value": frame})
        session.advance_episode_frame()
        return session

    storage(tmp_path / "live/out.hdf5", 2).close()
    running = storage(tmp_path / "live/out.hdf5", 3)
    folder = shutil.copytree(tmp_path / "live", tmp_path / "killed")
    running.close()
    assert frames_in(folder / "out.hdf5") == [2]
    simtake.recover(folder)
    assert (frames_in(folder / "out.hdf5"), frames_in(folder / "out.replaced.hdf5")) == ([3], [2])


@pytest.mark.xdist_group("replacing")
def test_a_model_in_the_folder_can_be_recorded_over_it_and_changed_assets_are_kept(tmp_path, inputs, perform):
    folder = shutil.copytree(inputs, tmp_path / "work")
    assert perform(folder, "simtake record short/assets/source/robot.xml --out short --seconds .2 --force") == 0
    assert simtake.verify(folder / "short")
    (folder / "short/assets/source/robot.xml").write_text("tuned by hand")
    assert perform(folder, "simtake record robot.xml --out short --seconds .2 --force") == 0
    assert contents(folder / "short/assets/source") == {"robot.xml": MODEL.encode(), "robot_kept.xml": b"tuned by hand"}


@pytest.mark.slow
@pytest.mark.xdist_group("replacing")
def test_a_kill_while_appending_starts_leaves_the_recording_as_it_was(tmp_path, perform):
    record(tmp_path / "start/out", 2)
    for moment in range(1, 7):
        out = shutil.copytree(tmp_path / "start", tmp_path / str(moment)) / "out"
        code = "simtake.record_arrays(['a'], 'out', append=True).close()"
        assert perform(out.parent, code, kill_at=moment) == -signal.SIGKILL
        assert frames_in(out) == [2]
        record(out, 3, append=True)
        assert frames_in(out) == [2, 3] and not list(out.glob(".*"))


@pytest.mark.slow
def test_a_folder_whose_recorder_was_killed_while_it_set_up_can_be_used_again(tmp_path):
    (tmp_path / "episodes.journal").touch()
    (tmp_path / "Stage.usd").touch()
    record(tmp_path, 2)
    assert frames_in(tmp_path) == [2] and len(contents(tmp_path)) == 4
