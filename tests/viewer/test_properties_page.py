"""Every kind of property in the studio, its ghost, its live view and the HTML export, by the pixels in Chromium."""

import base64
import io

import numpy as np
import pytest
from edited_scenes import EDITS, GREEN, MIDDLES, RED, assert_edits, episode, hues_of, timelines, write_stage
from PIL import Image

import simtake

from pages import settle, visit


@pytest.fixture
def stage(tmp_path):
    return write_stage(tmp_path)


def picture(page, time=None):
    """What the top camera sees, which is twice as wide as it is high."""
    if time is not None:
        page.evaluate("(time) => simtake.seek(time)", time)
        settle(page)
    address = page.evaluate("""() => new Promise((done) => {
        const view = simtake.viewport, before = view.onDrawn;
        view.onDrawn = () => { view.onDrawn = before; done(document.querySelector("canvas").toDataURL()); };
        view.lookThrough(view.cameras[0]);
    })""")
    pixels = np.asarray(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB"))
    height = min(len(pixels), pixels.shape[1] // 2)
    top, left = (len(pixels) - height) // 2, pixels.shape[1] // 2 - height
    return pixels[top : top + height, left : left + 2 * height]


def open_episode(page, name):
    page.evaluate("(name) => simtake.open(name)", name)
    settle(page)


def test_each_episode_shows_its_own_properties_and_light(page, serve, stage):
    dimmed = episode(stage, 0.5, {"/World/Sun.inputs:intensity": 0.3})
    visit(page, serve([*timelines(stage)["episodes"][0], dimmed]).url)
    for number, time, edited in [(0, 0.49, False), (0, 0.5, True), (1, 0.5, False), (2, 0, True), (0, 0, False)]:
        open_episode(page, number)
        assert_edits(hues_of(picture(page, time)), [edited])
    open_episode(page, 3)
    assert picture(page, 0.5)[..., 0].max() < 0.6 * picture(page, 0.4)[..., 0].max()


def test_an_exported_page_shows_each_environments_own_properties(page, built, stage, tmp_path):
    takes, moments = timelines(stage)["environments"]
    simtake.export(takes, tmp_path / "clip.html")
    visit(page, (tmp_path / "clip.html").as_uri())
    open_episode(page, "all")
    for time, edited in moments.items():
        assert_edits(hues_of(picture(page, time)), edited)


def test_the_ghost_shows_a_static_shape_where_its_own_take_moved_it(page, serve, stage):
    moved = episode(stage, 0.5, {"/World/orient/p.xformOp:orient": EDITS["orient"].value})
    visit(page, serve(episode(stage), compare=moved).url)
    page.wait_for_function("() => simtake.ready && simtake.viewport.ghost?.parent")
    page.evaluate("simtake.select(null)")
    blues = []
    for time in (0.4, 0.5):
        pixels = picture(page, time)
        column, row = (np.add(MIDDLES["orient"][:2], [2.3, -2]) * [1, -1] * len(pixels) / 4).astype(int)
        blues.append(int(pixels[row, column, 2]))
    assert blues[1] > blues[0] + 40


def test_the_live_view_shows_each_environments_own_properties(page, serve, stage, tmp_path):
    take, origins = episode(stage), [[0, 0, 0], [4, 0, 0]]
    colours = {"/World/colour/p.primvars:displayColor": np.array([[RED], [GREEN]], np.float32)}
    with simtake.record_arrays(take.paths, tmp_path / "run", stage=stage, origins=origins) as recorder:
        for time in (0.0, 0.1):
            poses = np.add(take.positions[:2], [0, 0, time]), take.wxyzs[:2]
            recorder.capture(time, *poses, properties=colours)
        page.goto(serve(recorder).url)
        page.wait_for_function("() => window.simtake?.poseOf('/World/envs/env_1/translate')?.position[2] < 1")
        hue_at = hues_of(picture(page))
        assert [hue_at(np.add(MIDDLES["colour"][:2], origin[:2])) for origin in origins] == ["r", "g"]


def test_axes_on_bodies_without_geometry_are_off_until_asked_for(page, serve, stage):
    pose = [[[4, 0, 0.5]]], [[[1, 0, 0, 0]]]
    visit(page, serve(simtake.Take.from_arrays(["/World/tool"], [0], *pose, stage)).url)

    def coloured():
        pixels = picture(page).astype(int)
        return (np.ptp(pixels[:, pixels.shape[1] // 2 + 10 :], axis=2) > 40).sum()

    assert not coloured()
    page.get_by_role("button", name="Body frames").click()
    assert coloured()
