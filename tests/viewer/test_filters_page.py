"""Finding the bad episodes in the page, marking them all, and exporting the rest."""

import re

import numpy as np
import pytest
from playwright.sync_api import expect

import simtake
from simtake.store.curation import list_episodes
from simtake.viewer.answers import Answers
from simtake.viewer.library import Library

from pages import episode_rows, press, state, visit


def edits(folder):
    return [row["edits"] for row in list_episodes(folder)]


def expect_listed(page, *numbers):
    expect(episode_rows(page).locator(".name")).to_have_text([f"Episode {number}" for number in numbers])


def click(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_filtered_episodes_are_dropped_in_one_request_and_that_is_undone(page, serve, record_slides):
    simtake.edit_episodes(folder := record_slides(swerve=1.5), 2, outcome="success", end=0.5)
    before, posts = edits(folder), []
    visit(page, serve(folder).url)
    page.on("request", lambda request: request.method == "POST" and posts.append(request))
    expect(episode_rows(page).locator("[title^=Return]")).to_have_text(
        [re.compile(each) for each in ("123", "31.5", "8.25")]
    )
    expect(page.locator(".flags")).to_contain_text(re.compile(r"Sudden jump of cube by 0.255\sm at 1.500"))
    click(page, "Show")
    assert state(page, "time") == pytest.approx(1.5)

    click(page, "Sort and filter")
    page.get_by_label("Sort by", exact=True).last.select_option("return")
    expect_listed(page, 2, 1, 0)
    page.get_by_label("Greatest return").fill("-1")
    expect(page.locator(".filtered")).to_have_text("0 of 3 match Clear", use_inner_text=True)
    page.get_by_label("Greatest return").fill("50")
    expect_listed(page, 2, 1)
    click(page, "Done")
    click(page, "All bad")
    expect(page.locator(".filtered")).to_contain_text("2 episodes marked as bad")
    click(page, "Drop all")
    expect(page.locator(".item.dropped")).to_have_count(2)
    assert len(posts) == 2 and edits(folder)[:2] == [{}, {"outcome": "failure", "dropped": True}]
    click(page, "Undo")
    expect(page.locator(".filtered")).to_contain_text("2 episodes marked as bad")
    click(page, "Undo")
    expect(page.get_by_role("button", name="Undo")).to_have_count(0)
    assert edits(folder) == before
    click(page, "Clear")
    expect_listed(page, 0, 1, 2)
    click(page, "Sort and filter")
    page.get_by_role("combobox", name="Flag").select_option("jump")
    expect_listed(page, 0)


def test_the_page_exports_all_kept_episodes(page, serve, record_slides, tmp_path):
    simtake.edit_episodes(folder := record_slides(), 1, dropped=True)
    simtake.edit_episodes(folder, 2, end=0.5)
    visit(page, serve(folder, out=tmp_path).url)
    press(page, "ArrowRight", "i", "e")
    expect(page.get_by_label("Episodes").last.locator("option").first).to_have_text("Only this episode (0)")
    page.get_by_role("dialog").get_by_label("Episodes").select_option(label="All kept: 2 episodes")
    expect(page.get_by_role("dialog")).to_contain_text("Left out: 1 dropped.")
    page.get_by_label("Format").select_option("hdf5")
    click(page, "Save")
    expect(page.locator(".notice.success")).to_be_visible()
    with simtake.open(tmp_path / "exports/slides.hdf5") as recording:
        assert [(take.duration, take.positions[0, 0, 1]) for take in recording] == [(2, 0), (0.5, 2)]


@pytest.mark.slow
def test_an_exported_page_sorts_and_filters_but_does_not_mark(page, record_slides, tmp_path):
    with simtake.open(record_slides(swerve=1.5)) as recording:
        simtake.export(recording, tmp_path / "a.html")
    visit(page, (tmp_path / "a.html").as_uri())
    click(page, "Sort and filter")
    page.get_by_role("combobox", name="Flag").select_option("none")
    page.get_by_role("combobox", name="Direction").select_option("Falling")
    expect_listed(page, 2, 1)
    expect(page.locator(".filtered")).to_have_text("2 of 3 match Clear", use_inner_text=True)


def test_many_marks_are_refused_if_the_list_is_out_of_date_or_they_are_malformed(record_slides, tmp_path):
    answers = Answers(Library(folder := record_slides()))
    for changes in (
        None,
        [[3, {"dropped": True}]],
        [[0, {"task": "x"}]],
        [[0, {"dropped": True}], [1, {"outcome": 1}]],
    ):
        with pytest.raises(simtake.SimtakeError):
            answers.mark_many(1, changes)
    with simtake.record_arrays(["/World/cube"], folder, overwrite=True, usd=False) as recorder:
        for time in (0, 1):
            recorder.capture(time, np.full((1, 3), time), [[1, 0, 0, 0]])
    with pytest.raises(simtake.SimtakeError, match="has changed since"):
        answers.mark_many(1, [[0, {"dropped": True}]])
    answers.close()
    assert edits(folder) == [{}]


def test_the_keys_follow_a_filtered_list_as_marks_shorten_it(page, serve, record_slides):
    simtake.edit_episodes(folder := record_slides(), None, outcome="unknown")
    visit(page, serve(folder).url)
    click(page, "Sort and filter")
    page.get_by_role("combobox", name="Outcome").select_option("No outcome")
    click(page, "Done")
    press(page, "g")
    expect_listed(page, 1, 2)
    press(page, "ArrowDown")
    expect(page.locator(".episodes .selected .name")).to_have_text("Episode 1")


def test_many_takes_without_stored_flags_show_them_in_sight_and_are_read_to_be_sorted(page, serve):
    def take(number):
        positions, reward = np.zeros((4, 1, 3)), simtake.Series([0], np.array([(number * 7 + 1) % 120]))
        positions[2:] = number == 0
        wxyzs = np.tile([1, 0, 0, 0], (4, 1, 1))
        return simtake.Take.from_arrays(["/cube"], np.arange(4) / 50, positions, wxyzs, channels={"reward": reward})

    visit(page, serve([take(number) for number in range(120)]).url)
    expect(episode_rows(page).nth(2).get_by_title("Return: 15")).to_be_visible()
    expect(page.locator(".flags")).to_contain_text("Sudden jump of cube")
    click(page, "Sort and filter")
    page.get_by_label("Least return").fill("118")
    expect_listed(page, 34, 51)
