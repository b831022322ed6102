"""Recording and watching from the page, in Chromium."""

import re

import mujoco
import numpy as np
import pytest
from playwright.sync_api import expect

import simtake
from simtake import episodes

from support import usd_poses

SCENE = """<mujoco><option gravity="0 0 0"/><worldbody>
<body name="cart" pos="0 0 1"><joint name="rail" type="slide" axis="1 0 0" damping="20"/>
  <geom name="box" type="box" size=".1 .1 .1" mass="1"/></body>
</worldbody><actuator><position name="&lt;b>push" joint="rail" kp="100" ctrlrange="0 2"/></actuator></mujoco>"""

expect.set_options(timeout=30_000)


@pytest.fixture(autouse=True)
def small(page):
    """Software WebGL pays for every pixel of a scene that keeps moving."""
    page.set_viewport_size({"width": 640, "height": 400})


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def studio(page, tmp_path, out):
    (tmp_path / "cart.xml").write_text(SCENE)
    with simtake.studio(tmp_path / "cart.xml", out=out, open_browser=False) as studio:
        page.goto(studio.url)
        page.get_by_role("slider", name="<b>push").fill("2")
        yield studio
        page.goto("about:blank")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def wait_for_x(page, condition, path="/World/cart"):
    page.wait_for_function(f"path => {{ const x = simtake.poseOf(path)?.position[0]; return {condition} }}", arg=path)


def test_an_animation_and_a_take_are_recorded_and_reopened(page, studio, out):
    press(page, "Record Animation")
    wait_for_x(page, "x > 1.9")
    page.keyboard.press("g")
    press(page, "Stop Recording")
    expect(page.get_by_text("Saved")).to_be_visible()
    (folder,) = out.iterdir()
    with simtake.open(folder) as (take,):
        assert take.success is True and take.positions[-1, 0, 0] > 1.9
    assert simtake.verify(folder).bit_identical

    page.get_by_role("textbox", name="Take name").fill("Push")
    page.get_by_role("checkbox", name="Range").check()
    page.get_by_label("Last frame").fill("12")
    press(page, "Reset")
    wait_for_x(page, "x == 0")
    page.get_by_role("slider", name="<b>push").fill("1")
    page.get_by_role("searchbox", name="Search for a prim to add").fill("cart")
    page.get_by_title("/World/cart", exact=True).and_(page.locator(".matches button")).click()
    press(page, "Remove /World")
    press(page, "Record take")
    press(page, "Animation_Push_tk001.usd")
    (file,) = out.glob("*_takes/Animation_Push_tk001.usd")
    model = mujoco.MjModel.from_xml_string(SCENE)
    data = mujoco.MjData(model)
    data.ctrl[0] = 1
    mujoco.mj_step(model, data, 100)
    assert usd_poses(file, ["/World/cart"], [0.2])[0][0, 0, 0] == pytest.approx(data.qpos[0])
    expect(page.get_by_label("Simulated time")).to_be_hidden()
    wait_for_x(page, "x > 0 && x < 0.7")


def test_an_episode_session_is_run_by_buttons_keys_and_the_bus(page, studio, out):
    press(page, "Episodes")
    press(page, "Open session")
    status = page.get_by_label("Session", exact=True)
    expect(status).to_contain_text("2 tracks")
    for key in "xb":
        page.keyboard.press("Space")
        expect(status).to_have_text(re.compile(r"Episode 0: [\d,]{2,} frames"))
        page.keyboard.press(key)
        expect(status).to_contain_text("2 tracks")
    press(page, "Start episode")
    wait_for_x(page, "x > 1.9")
    expect(status).to_contain_text("Episode 1")
    episodes.dispatch_episode_command("end", success=True)
    expect(page.get_by_text("From other code: end")).to_be_visible()
    press(page, "Replay latest")
    expect(page.get_by_label("Simulated time")).to_be_hidden()
    with simtake.open(next(out.glob("*_episodes/*.hdf5"))) as recording:
        assert [take.success for take in recording] == [False, True]


def test_a_loop_is_watched_and_its_recording_offered(page, out):
    recorder = simtake.record_arrays(["/World/cart"], out)
    with simtake.studio(recorder, open_browser=False) as studio:
        page.goto(studio.url)
        expect(page.get_by_text("Waiting for the first frame")).to_be_visible()
        for x in (1, 2, 3):
            recorder.capture(x / 10, np.array([[x, 0, 0]]), [[1, 0, 0, 0]])
            wait_for_x(page, f"x == {x}")
        recorder.close()
        press(page, "Play the recording")
        expect(page.get_by_label("Simulated time")).to_be_hidden()
        page.goto("about:blank")
