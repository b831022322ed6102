"""A robot cell in the studio, in Chromium: the page follows what the program plans and plays."""

import json

import numpy as np
import pytest

from simtake.cell import Robot, Scene

HAND = "/World/arm4/hand"


@pytest.fixture
def scene(shared):
    return Scene(Robot.from_usd(shared / "baked/robots/arm4.usda"))


def wait_until_playing(page, duration):
    state = "window.simtake?.ready && simtake.state"
    page.wait_for_function(f"({state})?.time > 0 && Math.abs(simtake.state.duration - {duration}) < 1e-6")


def position_at_the_end(page, path):
    if page.evaluate("simtake.state.playing"):
        page.keyboard.press("Space")
    page.evaluate("simtake.seek(simtake.state.duration)")
    page.wait_for_function("simtake.ready && simtake.state.time === simtake.state.duration")
    return page.evaluate("path => simtake.poseOf(path).position", path)


def test_an_open_page_plays_each_plan_and_recording_and_a_later_one_gets_the_latest(page, serve, scene, shared):
    scene.add_box("crate", (0.05, 0.05, 0.05), (2, 0, 0))
    studio = serve(scene)
    page.goto(studio.url)
    page.wait_for_function("window.simtake?.ready")
    np.testing.assert_allclose(position_at_the_end(page, HAND), [0, 0, 0.97], atol=1e-5)

    wait_until_playing(page, scene.plan([0, np.pi / 2, 0, 0]).duration)
    np.testing.assert_allclose(position_at_the_end(page, HAND), [0.67, 0, 0.3], atol=1e-5)

    expected = json.loads((shared / "baked/usd_carry.expected.json").read_text())
    scene.play_usd_animation(shared / "baked/usd_carry.usdc")
    for _ in ("the page that was open", "one that is opened later"):
        wait_until_playing(page, expected["duration"])
        last = expected["samples"][-1]["objects"]["crate"]["position"]
        np.testing.assert_allclose(position_at_the_end(page, "/World/Env/crate"), last, atol=1e-4)
        page.goto(studio.url)
    page.goto("about:blank")
    studio.stop()
    assert scene.listeners == []


def test_a_cycle_opens_with_its_steps_as_events(page, serve, scene):
    timeline = scene.timeline_from_trajectory(scene.plan([1, 0, 0, 0]), label="swing round")
    page.set_viewport_size({"width": 1300, "height": 700})  # A narrow window starts without the list of events.
    page.goto(serve(timeline).url)
    page.get_by_text("swing round").first.wait_for()
    assert page.evaluate("simtake.state.duration") == pytest.approx(timeline.duration)
    page.goto("about:blank")
