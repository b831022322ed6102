"""Raw and compressed images of logs, against the arrays that they were made from."""

import io
import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from simtake.core import limits
from simtake.core.errors import InputError
from simtake.formats.logs.pictures import compressed_picture, picture_series, raw_picture

RGBA = np.random.default_rng(0).integers(0, 256, (6, 8, 4), np.uint8)
DEEP = RGBA[..., 0].astype(np.uint16) * 250


def saved(pixels, format):
    Image.fromarray(pixels).save(file := io.BytesIO(), format)
    return file.getvalue()


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("encoding", "stored", "expected"),
    [
        ("rgb8", RGBA[..., :3], RGBA[..., :3]),
        ("bgr8", RGBA[..., [2, 1, 0]], RGBA[..., :3]),
        ("rgba8", RGBA, RGBA),
        ("bgra8", RGBA[..., [2, 1, 0, 3]], RGBA),
        ("mono8", RGBA[..., 0], RGBA[..., 0]),
        ("mono16", DEEP, DEEP),
        ("16UC1", DEEP, DEEP),
        ("32FC1", DEEP.astype("f4") / 7, DEEP.astype("f4") / 7),
    ],
)
def test_raw_pictures_with_padded_rows_in_either_byte_order(encoding, stored, expected, order):
    rows = [row.astype(stored.dtype.newbyteorder(order)).tobytes() + b"pad" for row in stored]
    found = raw_picture(b"".join(rows), encoding, 8, 6, len(rows[0]), is_bigendian=order == ">")
    assert_array_equal(found, expected, strict=True)


def test_yuv_gives_the_colours_of_the_standard():
    red, white = [90, 81, 240, 81], [128, 235, 128, 235]
    expected = [[[255, 0, 0]] * 2 + [[255, 255, 255]] * 2]
    assert_allclose(raw_picture(bytes(red + white), "yuv422", 4, 1), expected, atol=1)
    assert_allclose(raw_picture(np.uint8([red, white])[:, [1, 0, 3, 2]].tobytes(), "yuyv", 4, 1), expected, atol=1)


def test_compressed_pictures():
    for pixels in (RGBA, RGBA[..., :3], RGBA[..., 0], DEEP):
        assert_array_equal(compressed_picture(saved(pixels, "PNG"), "png"), pixels, strict=True)
    orange = np.full((8, 8, 3), (250, 120, 10), np.uint8)
    assert_allclose(compressed_picture(saved(orange, "JPEG"), "rgb8; jpeg compressed bgr8"), orange, atol=2)
    depth = struct.pack("<iff", 0, 1000, -100) + saved(np.uint16([[0, 400]]), "PNG")
    assert_array_equal(compressed_picture(depth, "32FC1; compressedDepth png"), [[np.nan, 2]])


def test_bad_pictures_are_refused_with_their_cause(monkeypatch):
    with pytest.raises(InputError, match="10 bytes in rows of 24 are no 8 x 6 picture"):
        raw_picture(bytes(10), "rgb8", 8, 6)
    with pytest.raises(InputError, match="encoding is 'nv99'"):
        raw_picture(bytes(48), "nv99", 8, 6)
    with pytest.raises(InputError, match="format is 'h264'"):
        compressed_picture(b"\0\0\0\1", "h264")
    with pytest.raises(InputError, match="damaged"):
        compressed_picture(saved(RGBA, "PNG")[:100])
    monkeypatch.setattr(limits, "PICTURE_PIXELS", 40)
    with pytest.raises(InputError, match="PICTURE_PIXELS"):
        compressed_picture(saved(RGBA, "PNG"))


def test_a_channel_decodes_only_what_is_asked_for_and_may_change_size():
    asked = []
    series = picture_series(np.arange(50.0), lambda row: asked.append(row) or RGBA + row, "a.bag: /camera")
    assert_array_equal(series.at(7.5), RGBA + 7)
    assert (series.values.shape, asked) == ((50, 6, 8, 4), [0, 49, 7])
    growing = picture_series(np.arange(2.0), lambda row: RGBA[: 5 + row], "a.bag: /camera")
    assert [len(each) for each in growing.values] == [5, 6]
    with pytest.raises(InputError, match=r"a\.bag: /camera, picture 0: Its encoding"):
        picture_series(np.zeros(1), lambda _: raw_picture(b"", "what", 1, 1), "a.bag: /camera")
