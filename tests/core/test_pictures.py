import numpy as np
import pytest

from simtake.core.channels import can_be_picture, is_picture


@pytest.mark.parametrize(
    ("value", "when_asked", "unasked"),
    [
        (np.zeros((7, 7, 3), np.uint8), True, True),
        (np.zeros((8, 8), np.uint8), True, True),
        (np.zeros((8, 8, 1), np.float32), True, True),
        (np.zeros((32, 40)), True, True),
        (np.zeros((6, 70)), True, False),
        (np.zeros((4, 4), np.uint8), False, False),
        (np.zeros((50, 3, 3)), False, False),
        (np.zeros((64, 64, 2)), False, False),
        (np.zeros(5000), False, False),
        (np.full((64, 64), "a"), False, False),
        ("text", False, False),
    ],
)
def test_pictures_are_told_from_matrices_and_lists(value, when_asked, unasked):
    assert (can_be_picture(value), is_picture(value)) == (when_asked, unasked)
