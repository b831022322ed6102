"""A log without its model in the page."""

import numpy as np
from playwright.sync_api import expect

from pages import visit
from support import SHARED_DATA, need


def test_with_nothing_to_draw_the_view_shows_the_pictures_and_the_joints_are_plotted_first(page, serve):
    need((dataset := SHARED_DATA / "logs/lerobot/gr1_v20").is_dir(), "The shared data is absent.")
    visit(page, serve(dataset).url)
    expect(page.get_by_text("give its file with --model")).to_be_visible()
    expect(picture := page.get_by_alt_text("observation/images/ego_view")).to_have_js_property("naturalWidth", 256)
    assert np.greater([picture.bounding_box()[side] for side in ("width", "height")], 300).all()
    expect(page.locator(".plot h3").first).to_contain_text("Joints")


def test_a_scene_is_not_covered(page, serve, record_slides):
    visit(page, serve(record_slides()).url)
    expect(page.get_by_text("give its file with --model")).to_be_hidden()
