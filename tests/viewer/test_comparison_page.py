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
