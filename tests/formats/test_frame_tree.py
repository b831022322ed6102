"""Trees of timed transforms, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from simtake.core.errors import InputError
from simtake.formats.logs.frame_tree import FrameLink, FrameTree


def link(parent, child, *samples):
    """Each sample is a time, x and an angle about Z."""
    poses = [[x, 0, 0, np.cos(angle / 2), 0, 0, np.sin(angle / 2)] for _, x, angle in samples]
    return FrameLink(parent, child, np.array([each[0] for each in samples], float), np.array(poses))


def test_links_are_interpolated_before_they_are_composed():
    tree = FrameTree([link("base", "tip", (99, 1, 0)), link("map", "base", (0, 0, 0), (2, 4, 2))], "a.bag")
    times = np.array([-1, 0, 0.5, 2, 3])
    positions, wxyzs = tree.poses(["tip", "map"], times)
    held = np.clip(times, 0, 2)
    assert tree.frames == ["map", "base", "tip"]
    assert_allclose(positions[:, 0], np.c_[2 * held + np.cos(held), np.sin(held), 0 * held], atol=1e-12)
    assert_allclose(wxyzs[:, 0, 3], np.sin(held / 2), atol=1e-12)
    assert not positions[:, 1].any()


def test_a_frame_follows_its_latest_parent():
    cup = [link("hand", "cup", (2, 0.5, 0)), link("map", "cup", (1, 1, 0), (4, 1, 0))]
    tree = FrameTree([*cup, link("map", "hand", (0, 10, 0))], "a.bag")
    assert_allclose(tree.poses(["cup"], np.arange(6.0))[0][:, 0, 0], [1, 1, 10.5, 10.5, 1, 1])


def test_a_circle_is_refused():
    with pytest.raises(InputError, match=r"a\.bag: its transforms form a circle: a > b > a"):
        FrameTree([link("a", "b", (0, 0, 0)), link("b", "a", (0, 0, 0))], "a.bag")
