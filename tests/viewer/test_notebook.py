"""What a notebook is given, put into a page in Chromium as a notebook would. `make check-notebook` uses a real one."""

from dataclasses import replace

import mujoco
import numpy as np
import pytest
from playwright.sync_api import expect

import simtake
from simtake import Series, SimtakeError

from pages import assert_cube, episode_rows, settle, state

MARKUP = """"'></iframe></td><img src=x onerror="window.ran=1"> &amp; é"""


def shown(page, tmp_path, *values):
    outputs = "".join(f"<section>{each._repr_html_()}</section>" for each in values)
    (file := tmp_path / "notebook.html").write_text(f'<!doctype html><meta charset="utf-8">{outputs}', "utf-8")
    page.goto(file.as_uri())
    return page.locator("section").all()


def test_players_play_apart_in_their_sandboxes_once_the_recording_is_closed(page, record_slides, tmp_path):
    folder = record_slides(words=MARKUP)
    with simtake.open(folder) as recording:
        part = simtake.show(recording[1], start=0.5, height=400)
    page.set_viewport_size({"width": 900, "height": 1000})
    shown(page, tmp_path, simtake.show(folder), part)
    whole, cut = page.main_frame.child_frames
    settle(whole)
    expect(whole.get_by_role("heading", name="slides")).to_be_visible()
    expect(episode_rows(whole)).to_have_count(3)
    expect(whole.locator(".app")).to_contain_text(MARKUP)
    whole.locator("canvas").first.click(position={"x": 5, "y": 100})
    page.keyboard.press("Space")
    whole.wait_for_function("() => simtake.state.time > 0")
    page.keyboard.press("Space")
    assert_cube(whole, state(whole, "time"))
    assert_cube(cut, 0.5, episode=1)
    assert cut.evaluate("[innerHeight, simtake.state.duration, origin]") == [398, 0.5, "null"]
    assert page.locator("img").count() == 0


def test_results_show_what_they_hold_and_keep_text_as_text(page, tmp_path):
    spec = mujoco.MjSpec.from_string("""<mujoco><worldbody><geom name="floor" type="plane" size="1 1 1"/>
        <body pos="0 0 .1"><freejoint/><geom size=".1" mass="2"/></body></worldbody></mujoco>""")
    spec.bodies[1].name = MARKUP
    model = spec.compile()
    data, folder = mujoco.MjData(model), tmp_path / "<i>out"
    with simtake.record(model, data, folder, usd=False) as recorder:
        for _ in range(20):
            mujoco.mj_step(model, data, 10)
            recorder.capture(channels={MARKUP: 1.0})
        recorder.end_episode(success=False, metadata={"task": MARKUP})
    with simtake.open(folder) as recording:
        take = recording[0]
        other = replace(take, channels={MARKUP: replace(take.channels[MARKUP], values=np.zeros(20))})
        expected = [
            (recording, ["<i>out", "1 episode", "failure", MARKUP]),
            (take, ["Episode 0", "0.4 s", MARKUP]),
            (simtake.verify(folder), ["Bit-identical", "<i>out", "200 steps"]),
            (simtake.diff(take, take), ["Equal"]),
            (simtake.diff(take, other), ["Different", "<img src=x"]),
            (simtake.contacts(take), ["1 span", MARKUP, "floor"]),
            (simtake.measure(take, f"contact_force/{MARKUP}"), [MARKUP, "200 samples", "z_N"]),
        ]
        sections = shown(page, tmp_path, *(value for value, _ in expected))
    for section, (_, texts) in zip(sections, expected, strict=True):
        assert [each for each in texts if each not in section.inner_text()] == []
    assert page.locator("img, i, script").count() == 0
    assert recording._repr_html_() is None and "Episode 0" in take._repr_html_()


def test_a_plot_of_a_long_series_is_small_and_keeps_its_peak(page, tmp_path):
    values = np.zeros(100_000)
    values[[25_000, 60_000]] = 7, np.nan
    series = Series(np.arange(len(values)) / 1000, values)
    texts, empty = Series(np.zeros(1), ["a"]), Series(np.empty(0), np.empty((0, 3)))
    plotted, *others = shown(page, tmp_path, series, texts, empty)
    points = np.array([each.split(",") for each in plotted.locator("polyline").get_attribute("points").split()], float)
    (left, top), (right, bottom) = points.min(axis=0), points.max(axis=0)
    assert len(points) < 1500 and bottom - top > 50
    assert (points[points[:, 1].argmin(), 0] - left) / (right - left) == pytest.approx(0.25, abs=0.01)
    assert [each.inner_text().split(maxsplit=1)[1] for each in others] == ["1 sample", "0 samples of shape (3,)"]


def test_a_robot_cell_is_shown_as_it_stands(page, tmp_path):
    scene = simtake.Scene()
    scene.add_box("crate", (0.2, 0.2, 0.2), (1, 2, 3))
    shown(page, tmp_path, simtake.show(scene))
    settle(player := page.main_frame.child_frames[0])
    expect(player.locator(".app")).to_contain_text("crate")


def test_a_page_beyond_the_limit_is_refused_with_advice_that_works(built):
    times = np.arange(4000) / 100
    positions, wxyzs = np.random.default_rng(0).random((4000, 20, 3)), np.tile([1.0, 0, 0, 0], (4000, 20, 1))
    take = simtake.Take.from_arrays([f"/b{n}" for n in range(20)], times, positions, wxyzs)
    with pytest.raises(SimtakeError, match=r"over 1\.5 MB to the notebook.*end=.*max_mb="):
        simtake.show([take], max_mb=1.5)
    assert len(simtake.show([take], max_mb=1.5, end=2).page) < 1.5e6
    for options, message in [({"height": "9;x"}, "height must be a number"), ({"hieght": 3}, "no option hieght")]:
        with pytest.raises(SimtakeError, match=message):
            simtake.show(take, **options)
