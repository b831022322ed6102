import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simtake import Series, SimtakeError, Take
from simtake.core import take_ops
from simtake.core.arrangement import arrange
from simtake.core.series import Event

from support import angles, random_motion

UPRIGHT = [1.0, 0, 0, 0]


def slide(times, xs, **fields):
    positions = np.zeros((len(times), 1, 3))
    positions[:, 0, 0] = xs
    return Take.from_arrays(["/World/a"], times, positions, np.tile(UPRIGHT, (len(times), 1, 1)), **fields)


def test_times_start_at_zero_and_the_sources_clock_is_kept():
    take = slide([4.0, 4.5, 6.0], [0, 1, 2])
    assert (take.start_time, take.duration, take.times.tolist()) == (4.0, 2.0, [0, 0.5, 2])


def test_both_quaternion_orders_agree_and_none_is_refused():
    positions, wxyzs = random_motion(np.random.default_rng(0), 3, 1)
    other = Take.from_arrays(["a"], range(3), positions, xyzws=wxyzs[..., [1, 2, 3, 0]])
    assert_array_equal(other.wxyzs, wxyzs)
    with pytest.raises(SimtakeError, match=r"wxyzs=.*xyzws="):
        Take.from_arrays(["a"], range(3), positions)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"paths": ["/a", "/a"]}, "repeated: /a"),
        ({"paths": "/a"}, "must be a list"),
        ({"paths": ["/a//b", "/c"]}, "Not a prim path"),
        ({"times": [0, 2, 1]}, "backwards at number 2"),
        ({"times": [0, np.nan, 1]}, "number 1 is nan"),
        ({"positions": np.zeros((3, 3, 2))}, r"positions must have shape \(3, 2, 3\)"),
        ({"positions": np.full((3, 2, 3), np.inf)}, "position of /a at frame 0 is not finite"),
        ({"positions": "abc"}, "must be an array of numbers"),
        ({"wxyzs": np.zeros((3, 2, 4))}, "not a unit quaternion"),
        ({"joints": {"hinge": [1, 2]}}, "Joint 'hinge' must have shape"),
    ],
)
def test_bad_arrays_are_refused(change, message):
    positions, wxyzs = random_motion(np.random.default_rng(0), 3, 2)
    with pytest.raises(SimtakeError, match=message):
        Take.from_arrays(**{"paths": ["/a", "/b"], "times": [0, 1, 2], "positions": positions, "wxyzs": wxyzs} | change)


def test_sampling_moves_and_turns_evenly():
    quarter = [np.sqrt(0.5), 0, 0, np.sqrt(0.5)]
    take = Take.from_arrays(["a"], [0, 2], [[[0, 0, 0]], [[4, 0, 0]]], [[UPRIGHT], [quarter]])
    positions, wxyzs = take.sample([-1, 0.5, 3])
    assert_allclose(positions[:, 0, 0], [0, 1, 4])
    assert_allclose(angles(wxyzs[:, 0], UPRIGHT), [0, np.pi / 8, np.pi / 2], atol=1e-12)


def test_channels_count_as_motion_only_where_there_is_nothing_else():
    channels = {"reward": Series([0, 1], np.arange(2))}
    assert not slide([0, 1], [0, 0], channels=channels).moves()
    assert Take.from_arrays([], [0, 1], np.empty((2, 0, 3)), np.empty((2, 0, 4)), channels=channels).moves()


def test_a_series_blends_only_what_can_be_blended():
    assert Series([0, 2], np.array([1.0, 3.0])).at(0.5) == 1.5
    assert Series([0, 2], np.array([1.0, 3.0]), "held").at(1.9) == 1
    assert Series([0, 2], ["a", "b"]).at(1) == "a"
    assert Series([0, 2], [np.ones(2), np.ones(3)]).at(1).shape == (2,)


def test_a_window_has_frames_at_its_bounds_and_its_own_clock():
    take = slide(
        [10, 11, 12, 13],
        [0, 1, 4, 9],
        joints={"j": [0, 2, 4, 6]},
        channels={"reward": Series([0, 1, 2, 3], np.arange(4))},
        events=[Event(0.2, "early"), Event(2, "in")],
    )
    part = take_ops.window(take, 0.5, 2.5)
    assert (part.start_time, part.times.tolist(), part.events) == (10.5, [0, 0.5, 1.5, 2], [Event(1.5, "in")])
    assert_allclose(part.positions[:, 0, 0], [0.5, 1, 4, 6.5])
    assert_allclose(part.joints["j"], [1, 2, 4, 5])
    assert_array_equal(part.channels["reward"].values, [1, 2])


def test_a_window_keeps_a_jump():
    part = take_ops.window(slide([0, 1, 1, 2], [0, 1, -5, -4]), 0.5, 1.5)
    assert_allclose(part.positions[:, 0, 0], [0.5, 1, -5, -4.5])


@pytest.mark.parametrize(
    ("start", "end", "message"), [(2, 1, "before the start"), (5, None, "outside"), (-1, 1, "outside")]
)
def test_an_impossible_window_is_refused(start, end, message):
    with pytest.raises(SimtakeError, match=message):
        take_ops.window(slide([0, 3], [0, 1]), start, end)


def test_resampling_reaches_the_first_whole_frame_at_or_after_the_end():
    take = take_ops.resampled(slide([0, 0.25], [0, 1]), 10)
    assert_allclose(take.times, [0, 0.1, 0.2, 0.3])
    assert_allclose(take.positions[:, 0, 0], [0, 0.4, 0.8, 1])


def test_episodes_queue_and_nothing_blends_across_the_cut():
    (lane,) = arrange([slide([0, 1], [0, 1], fps=10), slide([0, 1], [-1, -2], fps=10)]).lanes
    assert_allclose(lane.take.sample([1, 1.09, 1.1, 2.1])[0][:, 0, 0], [1, 1, -1, -2])


def test_environments_keep_their_shared_clock_even_when_it_restarts():
    spans = [(0, [0, 1]), (1, [0, 3]), (0, [2, 3]), (0, [0, 1]), (1, [0, 1])]
    lanes = arrange([slide(times, [0, 1], env=env, fps=2) for env, times in spans]).lanes
    assert [lane.take.times.tolist() for lane in lanes] == [[0, 1, 2, 2, 3, 3.5, 3.5, 4.5], [0, 3, 3.5, 3.5, 4.5]]


@pytest.mark.parametrize("trimmed", [0, 1])
def test_trimming_one_environments_episode_moves_no_other(trimmed):
    spans = [(0, [0, 2]), (1, [0, 2]), (2, [0, 1]), (2, [1.5, 3])]
    spans[trimmed][1][0] = 1.75
    whole = arrange([slide(times, [0, 1], env=env, fps=2) for env, times in spans])
    assert [lane.start for lane in whole.lanes] == [times[0] for _, times in spans[:3]]
    assert (whole.start_time, whole.duration) == (0, 3)


@pytest.mark.parametrize(("start", "times", "shades"), [(0.5, [0, 0.5], [0, 1]), (1, [0], [1]), (1.25, [0], [1])])
def test_a_window_begins_with_the_picture_that_was_showing(start, times, shades):
    pictures = np.arange(3, dtype=np.uint8)[:, None, None, None] * np.ones((8, 8, 3), np.uint8)
    channels = {"camera": Series([0, 1, 2], pictures, "held"), "reward": Series([0, 1, 2], np.arange(3.0), "held")}
    part = take_ops.window(slide([0, 2], [0, 1], channels=channels), start, 1.5).channels
    assert part["camera"].times.tolist() == times
    assert part["camera"].values[:, 0, 0, 0].tolist() == shades
    assert np.asarray(part["reward"].values).tolist() == [1] * (start <= 1)
