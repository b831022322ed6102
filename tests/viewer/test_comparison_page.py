"""`--compare` shows the result of `diff`, and no other."""

import io
import json
import re
import threading
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import simtake
from simtake.core.lazy import LazyArray

from logged_arm import MJCF, URDF, record_arm, write_log
from pages import assert_cube, episode_rows, press, settle, state, visit
from support import served, usda

UPRIGHT = [1.0, 0, 0, 0]


@pytest.fixture
def record_envs(tmp_path):
    """Records two rounds of 1 s in three environments: episodes 0 to 2, then 3 to 5.

    The cube of episode `e` is at (t, e, 0). In episode `swerving` it is 0.25 m higher from 0.5 s on.
    """
    stage = usda(tmp_path / "cube.usda", 'def Xform "World" { def Cube "cube" { double size = 0.6 } }')

    def record(name, swerving=None):
        origins = [(3.0 * env, 0, 0) for env in range(3)]
        with simtake.record_arrays(["/World/cube"], tmp_path / name, stage=stage, origins=origins, fps=10) as recorder:
            for first in (0, 3):
                for t in np.arange(11) / 10:
                    positions = [
                        [[t, each, 0.25 * (each == swerving and t >= 0.5)]] for each in range(first, first + 3)
                    ]
                    recorder.capture(t + first * 2 / 3, positions, [[UPRIGHT]] * 3)
                recorder.end_episode()
        return tmp_path / name

    return record


def export(folder, file):
    with simtake.open(folder) as recording:
        simtake.export(recording, file)


def asked(studio, path):
    return json.loads(served(studio, f"api/{path}"))


def verdict_of(studio):
    asked(studio, "comparison?take=0")  # This waits for it.
    return asked(studio, "recording")["verdict"]


def badges(page, text):
    return episode_rows(page).filter(has_text=text).locator(".name")


def test_a_comparison_opens_at_the_first_divergence(page, serve, record_slides):
    visit(page, serve(record_slides(), compare=record_slides("other", swerve=1.3)).url)
    verdict = page.get_by_role("button", name="Diverges at 1.300 s")
    expect(verdict).to_be_visible()
    assert_cube(page, 1.3)
    assert state(page, "selection") == "/World/cube"
    error = page.get_by_role("figure", name="Position error").locator(".legend .mono")
    expect(error).to_have_text("0.250")
    press(page, "ArrowLeft")
    expect(error).to_have_text("0")
    verdict.click()

    def picture():
        return np.asarray(Image.open(io.BytesIO(page.locator(".host").screenshot())).convert("L"), int)[60:]

    with_ghost = picture()
    press(page, "h")
    assert any((np.abs(picture() - with_ghost) > 10).sum() > 100 for _ in range(5))
    press(page, "ArrowDown")
    expect(page.get_by_role("button", name="Equal here, but 1 other differs")).to_have_class(re.compile("bad"))
    press(page, "j")
    expect(verdict).to_be_visible()
    assert_cube(page, 1.3)


def test_it_opens_at_a_later_environment_that_differs_and_follows_drops(page, serve, record_envs):
    ours, theirs = record_envs("a"), record_envs("b", swerving=4)
    visit(page, serve(ours, compare=theirs).url)
    expect(page.get_by_role("button", name="Diverges at 0.500 s")).to_be_visible()
    assert state(page, "episode") == "4"
    expect(badges(page, "differs")).to_have_text(["Episode 4"])

    simtake.edit_episodes(theirs, 4, dropped=True)
    expect(badges(page, "only in A")).to_have_text(["Episode 4"])
    expect(badges(page, "differs")).to_have_count(0)
    expect(page.get_by_role("button", name="Different")).to_be_visible()
    press(page, "d")
    expect(page.get_by_role("button", name="Equal", exact=True)).to_have_class(re.compile("good"))
    assert simtake.diff(ours, theirs).ok


@pytest.mark.slow
def test_after_a_drop_each_ghost_is_the_episode_that_diff_paired(serve, record_slides, tmp_path):
    folder = record_slides()
    simtake.edit_episodes(folder, 0, dropped=True)
    export(folder, kept := tmp_path / "kept/session.hdf5")
    for ours, theirs, partners in [
        (folder, kept, [None, "episode 0", "episode 1"]),
        (kept, folder, ["episode 1", "episode 2"]),
        (record_slides("whole"), folder, [None, "episode 1", "episode 2"]),
    ]:
        studio, result = serve(ours, compare=theirs), simtake.diff(ours, theirs)
        verdict = verdict_of(studio)
        assert (verdict["ok"], verdict["report"], verdict["differing"]) == (result.ok, str(result), [])
        assert result.ok == (kept in (ours, theirs))
        for place, partner in enumerate(partners):
            assert asked(studio, f"comparison?take={place}")["partner"] == partner
            if partner:
                chunks = [served(studio, f"api/chunk?take={place}&index=0{side}") for side in ("", "&ghost=1")]
                assert chunks[0] == chunks[1]
            else:
                assert asked(studio, f"take?take={place}")["ghost"] is None


def test_an_episode_that_only_the_other_has_is_a_difference(page, serve, record_slides):
    simtake.edit_episodes(folder := record_slides(), 2, dropped=True)
    page.set_viewport_size({"width": 1200, "height": 640})
    visit(page, serve(folder, compare=record_slides("whole")).url)
    expect(page.get_by_role("button", name="Different")).to_have_class(re.compile("bad"))
    expect(page.get_by_text("Only in B: episode 2.", exact=True)).to_be_visible()


def test_a_recording_is_compared_with_the_one_animation_that_plays_all_of_it(page, serve, record_envs, tmp_path):
    folder, films = record_envs("a"), [tmp_path / "same.usdc", tmp_path / "other.usdc"]
    export(folder, films[0])
    export(record_envs("b", swerving=4), films[1])
    for film, differing in zip(films, ([], [4]), strict=True):
        for ours, theirs, places in [(folder, film, differing), (film, folder, [0] * len(differing))]:
            studio = serve(ours, compare=theirs)
            verdict = verdict_of(studio)
            assert (verdict["ok"], verdict["differing"]) == (not differing, places)
            assert verdict["report"] == str(simtake.diff(ours, theirs))
            assert asked(studio, f"take?take={asked(studio, 'recording')['first']}")["ghost"]["bodies"] == 3
    visit(page, serve(folder, compare=films[1]).url)
    expect(page.get_by_role("button", name="Diverges at 2.500 s")).to_be_visible()
    expect(badges(page, "differs")).to_have_text(["Episode 4"])


def test_a_branch_is_the_ghost_of_its_parent_from_where_it_begins(page, serve, tmp_path):
    def record(model, data, name, steps):
        with simtake.record(model, data, tmp_path / name, fps=50, usd=False) as recorder:
            for _ in range(steps):
                mujoco.mj_step(model, data)
                recorder.capture()
        return tmp_path / name

    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body name="ball"><freejoint/><geom size="0.1"/></body></worldbody></mujoco>'
    )
    with simtake.open(parent := record(model, mujoco.MjData(model), "parent", 200)) as (take,):
        start, branch = take.times[10], record(*simtake.restore(take, 10), "branch", 100)
    visit(page, serve(parent, compare=branch).url)
    expect(page.get_by_role("button", name="Equal where they overlap")).to_be_visible()
    page.evaluate("(time) => simtake.seek(time)", start + 0.1)
    settle(page)
    height = "({ nodes, scene }) => nodes.worlds[scene.bodies[0]].elements[14]"
    ours, ghost = page.evaluate(f"[simtake.viewport.model, simtake.viewport.ghost].map({height})")
    assert ours == pytest.approx(-9.81 * (start + 0.1) ** 2 / 2, abs=0.01) and ghost == pytest.approx(ours, abs=1e-5)


def test_empty_episodes_are_neither_equal_nor_different(serve):
    empty = simtake.Take.from_arrays(["/a"], [], np.empty((0, 1, 3)), np.empty((0, 1, 4)))
    filled = simtake.Take.from_arrays(["/a"], [0, 1], [[[0, 0, 0]], [[1, 0, 0]]], [[UPRIGHT]] * 2)
    for takes, is_compared in [([empty], False), ([empty, filled], True)]:
        verdict = verdict_of(studio := serve(takes, compare=takes))
        assert (verdict["ok"], verdict["compared"], verdict["differing"]) == (is_compared, is_compared, [])
        assert asked(studio, "comparison?take=0")["ok"] is None


def test_the_page_plays_while_a_long_comparison_runs(page, serve, monkeypatch):
    monkeypatch.setattr("simtake.viewer.answers._PATIENCE", 0)
    monkeypatch.setattr("simtake.viewer.comparison.diff", lambda *sides, **_: go.wait(60) and simtake.diff(*sides))
    go, times = threading.Event(), np.arange(3) / 10
    take = simtake.Take.from_arrays(["/a"], times, times[:, None, None] * [1, 0, 0], [[UPRIGHT]] * 3)
    visit(page, serve([take, take], compare=[take, replace(take, positions=2 * take.positions)]).url)
    expect(page.get_by_role("button", name="Comparing…")).to_be_visible()
    go.set()
    expect(page.get_by_role("button", name="Diverges at 0.100 s")).to_be_visible()
    settle(page)
    assert state(page, "episode") == "1"


def test_a_comparison_that_fails_is_not_a_pass(serve):
    def read(start, stop):
        raise simtake.SimtakeError("The disk has gone.")

    take = simtake.Take.from_arrays(["/a"], [0, 1], np.zeros((2, 1, 3)), [[UPRIGHT]] * 2)
    verdict = verdict_of(serve(take, compare=replace(take, positions=LazyArray((2, 1, 3), float, read))))
    assert (verdict["ok"], verdict["summary"]) == (False, ["The disk has gone."])


@pytest.mark.filterwarnings("ignore::simtake.SimtakeWarning")
@pytest.mark.parametrize("model", [None, "arm.urdf"])
def test_a_log_is_the_ghost_and_the_second_curve(page, serve, tmp_path, model):
    """The log is 0.3 s late, and its elbow is 0.4 rad off. Its own model has no meshes."""
    qposes = record_arm(sim := tmp_path / "sim")
    (tmp_path / "arm.urdf").write_text(URDF)
    log = write_log(tmp_path / "real.csv", qposes, late=0.3, offsets=(0, 0.4, 0))
    options = {"only": ["joints"], "align": True, "model": model and tmp_path / model}
    page.set_viewport_size({"width": 1300, "height": 720})
    visit(page, serve(sim, compare=log, **options).url)

    (result,) = simtake.diff(sim, log, **options).episodes
    expect(page.get_by_text("Aligned: B is 300.0 ms behind A.", exact=True)).to_be_visible()
    expect(page.get_by_text("The two differ, comparing only joints.")).to_be_visible()
    cells = page.get_by_role("table", name="Joint errors").locator("tbody :is(th, td)")
    expect(cells).to_have_text([cell for joint in result.joints for cell in joint.cells()])
    expect(page.get_by_role("figure", name="Position error")).to_have_count(0)

    page.evaluate("simtake.seek(2)")
    settle(page)
    plot, real = page.get_by_role("figure", name="Joints"), qposes[1000] + (0, 0.4, 0)
    expect(plot.locator(".legend .paired").nth(1)).to_have_text(f"{real[1]:.3f}")
    shown = np.array(plot.locator(".legend .mono").all_inner_texts(), float).reshape(3, 2)
    assert shown == pytest.approx(np.column_stack([qposes[1000], real]), abs=1e-3)

    def picture(element):
        return np.asarray(Image.open(io.BytesIO(element.screenshot())).convert("RGB"), int)

    red, green, blue = picture(plot.locator("canvas")).T  # The elbow's lines are green.
    is_line = (green > red + 30) & (green > blue + 20)
    crossings = (is_line[:, 1:] & ~is_line[:, :-1]).sum(axis=1)
    assert 0.3 < (crossings == 2).mean() < 0.95, "Beside the solid line there must be a dashed one."

    data = mujoco.MjData(arm := mujoco.MjModel.from_xml_string(MJCF))
    data.qpos = real
    mujoco.mj_kinematics(arm, data)
    ghost = page.evaluate("(path) => simtake.viewport.poseOf(path, true)", "/World/_hand" if model else "/World/hand")
    assert ghost["position"] == pytest.approx(data.body("hand").xpos, abs=1e-3)

    def ghostly():
        red, _, blue = picture(page.locator(".host"))[60:-80].T
        return (blue > red + 50).sum()

    assert any(ghostly() > 100 for _ in range(5))
    press(page, "h")
    assert any(ghostly() < 20 for _ in range(5))


def test_the_studio_refuses_what_diff_refuses(serve, record_slides):
    folder = record_slides()
    with pytest.raises(simtake.SimtakeError, match="matches 'cubes'"):
        serve(folder, compare=folder, only="cubes")
    with pytest.raises(simtake.SimtakeError, match=r"align \(--align\) is for a comparison"):
        serve(folder, align=True)
