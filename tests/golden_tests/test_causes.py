"""What a comparison says of changes that the tests put in."""

import re
import shlex
from functools import partial
from itertools import count

import mujoco
import numpy as np
import pytest
from mujoco import mj_step as unseen_step
from numpy.testing import assert_allclose

import simtake
from simtake import SimtakeError, Tolerance
from simtake.golden.check import GoldenCheck

from golden_scenes import compiled, drag, program, push

LOOSE = Tolerance(position=1e-3, angle=1e-2, velocity=0.03)


def watched(path, block, scene, tolerance=0):
    model, data = compiled(*scene)
    with (check := GoldenCheck(model, data, path, tolerance)).watching():
        block(model, data)
    return check


def no_folder():
    raise OSError("No folder is wanted.")


@pytest.fixture
def report(tmp_path, monkeypatch):
    """Compares `now` with `was`. The recordings for the studio are written only if asked for."""
    monkeypatch.chdir(tmp_path)
    numbers = count()

    def compare(now=program, was=program, *, scene=(), tolerance=0, saved=False):
        watched(path := tmp_path / "run.golden", was, ()).update()
        folder = (lambda: tmp_path / f"runs{next(numbers)}") if saved else no_folder
        text = watched(path, now, scene, tolerance).compare(folder)
        print(text)
        return text

    return compare


def at(step, do, **options):
    return partial(program, at=step, do=do, **options)


def setting(owner, field, index, value):
    def do(model, data):
        getattr({"model": model, "data": data}[owner], field)[index] = value

    return do


def with_callback(kind, callback, block=program):
    def run(model, data):
        getattr(mujoco, f"set_mjcb_{kind}")(callback)
        try:
            block(model, data)
        finally:
            getattr(mujoco, f"set_mjcb_{kind}")(None)

    return run


def noisy(size, block):
    """Another processor: each step's result is off by a little."""
    return with_callback("passive", lambda model, data: np.add(data.qfrc_passive, size, out=data.qfrc_passive), block)


@pytest.mark.parametrize("tolerance", [0, LOOSE])
@pytest.mark.parametrize(
    ("now", "headline", "detail"),
    [
        (at(43, push), "controls changed first, at step 43", "'lift' was 0.836899 and is 1.3369"),
        (
            at(17, setting("data", "xfrc_applied", (1, 2), 5)),
            "inputs beside the controls changed first, at step 17",
            "applied force of body 'cube' was [0 0 0 0 0 0] and is [0 0 5 0 0 0]",
        ),
        (
            at(9, setting("data", "mocap_pos", (0, 0), 2)),
            "inputs beside the controls changed first, at step 9",
            "target",
        ),
        (at(0, setting("data", "qpos", 7, 0.3)), "starting state changed first, at step 0", "'swing' was 0 and is 0.3"),
        (at(33, setting("data", "qvel", 0, 2)), "state that the program sets changed first, at step 33", "only this"),
        (
            at(25, setting("model", "dof_damping", 6, 0.5)),
            "model changed first, at step 25",
            "dof_damping of joint 'swing' was 0.1 and is 0.5",
        ),
        (partial(program, steps=195), "number of steps changed first, at step 195", "has 200 steps, and this one 195"),
        (partial(program, steps=201), "number of steps changed first, at step 200", "this one 201"),
        (with_callback("passive", drag), "engine changed first, at step 31", "a passive-force callback"),
    ],
)
def test_each_cause_is_named_with_its_step(report, now, headline, detail, tolerance):
    text = report(now, tolerance=tolerance)
    assert text.startswith(f"The {headline}, compared with run.golden:")
    assert detail in text


def test_a_model_that_matters_later_is_named_with_the_step_at_which_it_does(report):
    model, data = compiled()
    landing = next(step for step in range(200) if mujoco.mj_step(model, data) or data.ncon)
    text = report(scene=('mass="1"', 'mass="1" friction="2"'))
    assert "geom_friction of geom 'cube' was [1 0.005 0.0001] and is [2 0.005 0.0001]" in text
    assert text.startswith("The model changed first") and f"The motion first differs at step {landing}." in text


@pytest.mark.parametrize("tolerance", [0, LOOSE])
def test_a_change_of_the_model_without_effect_is_not_blamed(report, tolerance):
    text = report(at(43, push), scene=('mass="1"', 'mass="1" friction="2"'), tolerance=tolerance)
    assert text.startswith("The controls changed first, at step 43")
    assert "The model changed too, at step 0, with no effect until then" in text


def test_a_body_that_is_placed_elsewhere_fails_although_its_joint_moves_alike(report):
    scene = '<body name="arm" pos="1 0 0.5"', '<body name="arm" pos="1 0.01 0.5"'
    text = report(scene=scene, tolerance=LOOSE)
    assert "body_pos of body 'arm' was [1 0 0.5] and is [1 0.01 0.5]" in text
    assert "position of body 'arm' is off by 0.01 m" in text
    assert report(scene=scene, tolerance=Tolerance(1e-9, position=0.011)) is None


def test_other_joints_fail_at_any_tolerance(report):
    text = report(scene=('name="swing" axis', 'name="turn"/><joint name="swing" axis'), tolerance=100, saved=True)
    assert text.startswith("The model changed first, at step 0") and "joint 'turn' was added" in text
    assert "simtake studio" in text


def test_what_leaves_the_run_as_it_was_passes(report):
    def steps_by(each):
        return lambda model, data: [mujoco.mj_step(model, data, each) for _ in range(24 // each)]

    assert report(scene=('mass="1"', 'mass="1" rgba="1 0 0 1"')) is None
    assert report(steps_by(8), steps_by(1)) is None
    assert report(scene=("</worldbody>", '<body name="far" pos="9 9 9"><geom size="1"/></body></worldbody>')) is None


def test_split_steps_and_control_callbacks_are_seen(report):
    def split(model, data, late=0):
        for step in range(30):
            mujoco.mj_step1(model, data)
            data.ctrl = late * (step >= 12)
            mujoco.mj_step2(model, data)

    def controlled(level):
        def control(model, data):
            data.ctrl = level * (data.time > 0.021)

        return with_callback("control", control, lambda model, data: mujoco.mj_step(model, data, 30))

    assert report(split, split) is None
    assert report(partial(split, late=1), split).startswith("The controls changed first, at step 12")
    assert report(controlled(1), controlled(2)).startswith("The controls changed first, at step 11")


@pytest.mark.parametrize("later", [0, 5])
def test_steps_that_are_not_seen_are_checked_by_their_result(report, later):
    def block(model, data, control=0):
        program(model, data, 5)
        data.ctrl = control
        unseen_step(model, data, 3)
        program(model, data, later)

    assert report(block, block) is None
    assert "Some steps were not seen" in report(partial(block, control=1), block)


def test_a_large_terrain_that_changes_at_a_reset_is_named(tmp_path):
    terrain = '<asset><hfield name="hills" nrow="300" ncol="300" size="1 1 1 1"/></asset><worldbody>'
    scene = "<worldbody>", terrain + '<geom type="hfield" hfield="hills"/>'

    def block(height, model, data):
        program(model, data, 5)
        mujoco.mj_resetData(model, data)
        model.hfield_data[42_000:44_500] = height
        program(model, data, 5)

    watched(path := tmp_path / "run.golden", partial(block, 0.1), scene).update()
    text = watched(path, partial(block, 0.2), scene).compare(no_folder)
    assert text.startswith("The model changed first, at step 5") and "hfield_data of height field 'hills'" in text


def test_another_warm_start_is_not_blamed_on_the_engine(report):
    text = report(at(95, lambda model, data: np.multiply(data.qacc_warmstart, 1.001, out=data.qacc_warmstart)))
    assert text.startswith("The preparation of a step changed first, at step 95")


def test_a_tolerance_passes_rounding_through_a_controller_and_still_finds_the_cause(report):
    closed = partial(program, gain=20)
    assert report(noisy(1e-9, closed), closed).startswith("The engine changed first, at step 0")
    assert report(noisy(1e-9, closed), closed, tolerance=LOOSE) is None
    assert report(noisy(1e-9, closed), closed, tolerance=1e-6) is None
    pushed = noisy(1e-9, at(143, lambda model, data: data.ctrl.fill(9), gain=20))
    assert report(pushed, closed, tolerance=LOOSE).startswith("The controls changed first, at step 143")
    assert report(noisy(0.1, closed), closed, tolerance=LOOSE).startswith("The engine changed first, at step 0")


def test_open_loop_controls_are_blamed_in_spite_of_a_large_drift(report):
    text = report(noisy(1e-4, at(60, push, steps=80)), partial(program, steps=80), tolerance=LOOSE)
    assert text.startswith("The controls changed first, at step 60")


@pytest.mark.parametrize(("kind", "unit"), [("position", "m"), ("angle", "rad"), ("velocity", "m/s")])
def test_each_kind_has_its_own_limit(report, kind, unit):
    def pushed(model, data):
        data.xfrc_applied[1] = 0.1, 0, 0, 0, 0, 1e-4  # For 0.1 s: 0.51 mm, 0.31 mrad and 0.01 m/s.
        program(model, data, 50)

    limits, was = {"position": 5.2e-4, "angle": 3.2e-4, "velocity": 0.0102}, partial(program, steps=50)
    assert report(pushed, was, tolerance=Tolerance(**limits)) is None
    text = report(pushed, was, tolerance=Tolerance(**limits | {kind: 0.9 * limits[kind]}))
    assert re.findall(r"is off by \S+ (.*)", text) == [unit]
    assert "at one of the steps 40 to 49" in text


def test_a_jolt_between_two_kept_states_is_seen(report):
    def jolted(model, data):
        for step in range(20):
            data.qfrc_applied[0] = {12: 1000, 13: -1000}.get(step, 0)
            program(model, data, 1)

    def calm(model, data):
        for _ in range(20):
            program(model, data, 1)

    assert "leaves the tolerance" in report(jolted, calm, tolerance=Tolerance(position=1, angle=1, velocity=0.01))


def test_a_run_that_diverges_fails_and_is_never_written(report, tmp_path):
    exploding = at(43, lambda model, data: data.ctrl.fill(9e9))
    text = report(exploding, saved=True)
    assert text.startswith("The controls changed first, at step 43") and "diverged at step 43" in text
    assert "simtake studio" in text and report(exploding, tolerance=1e99)
    before = (tmp_path / "run.golden").read_bytes()
    with pytest.raises(SimtakeError, match="diverged at step 43"):
        watched(tmp_path / "run.golden", exploding, ()).update()
    assert (tmp_path / "run.golden").read_bytes() == before


def test_the_recordings_show_each_run_as_it_was(report):
    places = {}

    def noting(side, model, data):
        program(model, data, 35)
        mujoco.mj_resetData(model, data)
        model.dof_damping[6] = 0.2
        program(model, data, 42)
        mujoco.mj_kinematics(model, data)
        places[side] = data.xpos[1:].copy(), data.xquat[1:].copy()

    scene = (
        '<body name="arm" pos="1 0 0.5"><joint name="swing"',
        '<body name="arm" pos="1 1 1"><joint name="swing" armature="1"',
    )
    text = report(partial(noting, "current"), partial(noting, "golden"), scene=scene, saved=True)
    words = shlex.split(next(line for line in text.splitlines() if "simtake studio" in line))
    folders = {"current": words[words.index("studio") + 1], "golden": words[words.index("--compare") + 1]}
    for side, folder in folders.items():
        with simtake.open(folder) as (take,):
            assert_allclose(take.times, 0.002 * np.array([0, 10, 20, 30, 35, 35, 40, 50, 60, 70, 77]), atol=1e-12)
            assert_allclose(take.positions[-1], places[side][0], atol=1e-6)
            assert_allclose(take.wxyzs[-1], places[side][1], atol=1e-6)
    assert simtake.verify(folders["current"]).bit_identical


def test_watching_does_not_change_the_run_nor_a_recording_of_it(tmp_path):
    model, data = compiled()
    with simtake.record(model, data, tmp_path / "out", usd=False) as recorder:
        with (check := GoldenCheck(model, data, tmp_path / "run.golden", 0)).watching():
            program(model, data)
        recorder.capture()
    program(*(plain := compiled()))
    assert plain[1].qpos.tobytes() == data.qpos.tobytes()
    assert check.update() and simtake.verify(tmp_path / "out").bit_identical
