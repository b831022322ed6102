import json

import numpy as np
import pytest
from playwright.sync_api import expect

from simtake.core.errors import InputError, SimtakeWarning
from simtake.geometry.pose import Pose
from simtake.layouts.jsonl import write_layouts
from simtake.layouts.layout import Layout
from simtake.viewer.launch import show_layouts

from support import assert_poses

SPEC = {
    "env_name": "slab",
    "background": {"id": "slab", "asset": {"box": [1, 1, 0.1]}},
    "objects": [{"id": "cube", "asset": {"box": [0.1, 0.1, 0.1]}}],
    "relations": [{"kind": "is_anchor", "subject": "slab"}, {"kind": "on", "subject": "cube", "reference": "slab"}],
}
REASONS = ["pose_shift: cube: moved 0.1 m; limits 0.002 m", 'physics_settled: <img src="x" onerror="console.error(1)">']

expect.set_options(timeout=30_000)


def at(x, name, rejection=None):
    poses = {"cube": Pose((x, 0, 0.1), (0.8, 0, 0, 0.6))}
    return Layout(name, poses, provenance={"env_spec": "slab.yaml"}, rejection=rejection)


@pytest.fixture
def file(tmp_path):
    (tmp_path / "slab.yaml").write_text(json.dumps(SPEC))
    write_layouts(tmp_path / "a.rejected.jsonl", [at(0.4, "candidate_000001", "; ".join(REASONS))])
    return write_layouts(tmp_path / "a.jsonl", [at(0, "layout_000000"), at(0.2, "layout_000001")])


def assert_cube(page, place, x):
    page.wait_for_function(f"() => window.simtake?.ready && simtake.state.episode === '{place}'")
    pose = page.evaluate("simtake.poseOf('/World/cube')")
    assert_poses((pose["position"], pose["wxyz"]), ([x, 0, 0.1], [0.8, 0, 0, 0.6]), 1e-5)


def test_layouts_are_stepped_through_and_a_rejected_one_gives_its_reasons(page, serve, file):
    page.goto(serve(file).url)
    assert_cube(page, 0, 0)
    assert page.evaluate("simtake.poseOf('/World/slab')")
    rows = page.get_by_role("listbox", name="Layouts").get_by_role("option")
    expect(rows).to_have_text(["layout_000000", "layout_000001", "candidate_000001pose_shift"])
    page.keyboard.press("ArrowDown")
    assert_cube(page, 1, 0.2)
    expect(page.locator(".rejection")).to_be_hidden()
    page.get_by_role("button", name="1 rejected").click()
    assert_cube(page, 2, 0.4)
    expect(page.locator(".rejection p")).to_have_text(REASONS)


def test_rejected_candidates_alone_and_without_their_spec_are_markers(page, serve, file):
    file.unlink()
    file.with_name("slab.yaml").unlink()
    with pytest.warns(SimtakeWarning, match="which is not there.*markers"):
        page.goto(serve(file).url)
    assert_cube(page, 0, 0.4)
    expect(page.locator(".rejection")).to_be_visible()


def test_the_camera_starts_where_it_is_told(page, file):
    with show_layouts(file, eye=(2, 1, 3), lookat=(0, 0, 0.1), port=0, open_browser=False, block=False) as studio:
        page.goto(studio.url)
        assert_cube(page, 0, 0)
        eye = page.evaluate("simtake.viewport.orbit.camera.position.toArray()")
        page.goto("about:blank")
    np.testing.assert_allclose(eye, (2, 1, 3), atol=1e-6)


def test_bad_requests_are_refused_before_serving(built, file):
    with pytest.raises(InputError, match="both viewer_eye and viewer_lookat"):
        show_layouts(file, eye=(1, 1, 1), port=0, open_browser=False, block=False)
    with pytest.raises(InputError, match="has no 'mug'"):
        show_layouts(
            [Layout("a", {"mug": Pose()})], file.with_name("slab.yaml"), port=0, open_browser=False, block=False
        )
