"""A red ball under a camera, and finding it in a picture."""

import numpy as np
import pytest

from simtake.core.take import Take

from support import usda

SIZE = (160, 120)
RED, GREEN, BLUE = range(3)
BALL = 'def Sphere "ball" {double radius = 0.2\ncolor3f[] primvars:displayColor = [(1, 0, 0)]}'
ABOVE = """def Camera "above" {
    float focalLength = 20\nfloat horizontalAperture = 20\nfloat verticalAperture = 15
    double3 xformOp:translate = (0, 0, 4)\nuniform token[] xformOpOrder = ["xformOp:translate"]}"""
"""It sees 4 m by 3 m of the floor, which is 40 pixels a metre."""


def mask(picture, colour=RED):
    levels = picture.astype(int)
    return levels[..., colour] > 1.6 * np.delete(levels, colour, axis=-1).max(axis=-1) + 20


def middle(picture, colour=RED):
    rows, columns = np.nonzero(mask(picture, colour))
    return np.array([columns.mean(), rows.mean()]) + 0.5


def from_above(x, y):
    return pytest.approx([80 + 40 * x, 60 - 40 * y], abs=0.6)


def rolling(stage, *points, **fields):
    """The ball at a point each second."""
    turns = np.tile([1.0, 0, 0, 0], (len(points), 1, 1))
    positions = np.array(points, float)[:, None]
    return Take.from_arrays(["/World/ball"], np.arange(len(points)), positions, turns, stage, **fields)


def scene(tmp_path, *prims, **options):
    return usda(tmp_path / "scène 1.usda", 'def Xform "World" {' + "\n".join(prims) + "}", **options)
