import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simtake.core import lazy

WHOLE = np.arange(40 * 3 * 4.0).reshape(40, 3, 4)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 7 * WHOLE[0].nbytes)


@pytest.fixture
def reads():
    return []


@pytest.fixture
def array(reads):
    return lazy.LazyArray(WHOLE.shape, WHOLE.dtype, lambda start, stop: reads.append(stop - start) or WHOLE[start:stop])


@pytest.mark.parametrize(
    "key",
    [
        *np.s_[3, -1, 5:9, 9:5, ::7, ::-3, 100:, [3, 30, 4, 3], WHOLE[:, 0, 0] > 200, ..., None],
        np.s_[:, 1],
        np.s_[:, 1, 2],
        np.s_[4, 1, :2],
        np.s_[..., 0],
        np.s_[2:30, [0, 2]],
        np.s_[:, [0, 2], [1, 3]],
        np.s_[:, None, [0, 2]],
        np.s_[5:5, 1],
        np.s_[[1, 2], [0, 2]],
    ],
    ids=str,
)
def test_slices_as_numpy_does(array, key):
    assert_array_equal(array[key], WHOLE[key], strict=True)


def test_reads_only_what_a_slice_needs_and_a_block_at_a_time(array, reads):
    array[12]
    assert reads == [1]
    array[:, 1, 2]
    assert max(reads) == 7


def test_works_where_an_array_does(array):
    assert_array_equal(array - 1, WHOLE - 1)
    assert_array_equal(list(array), WHOLE)
    assert np.ptp(array) == np.ptp(WHOLE)
    with pytest.raises(IndexError, match="no item 40"):
        array[40]


def test_parts_join_end_to_end():
    joined = lazy.concatenated([WHOLE[:3], WHOLE[3:3], WHOLE[3:20], WHOLE[20:]])
    for key in np.s_[:, 2:4, 3:20, 19:21, 39]:
        assert_array_equal(joined[key], WHOLE[key])
