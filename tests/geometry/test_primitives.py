import mujoco
import numpy as np
import pytest

from simtake.geometry.convex import hull
from simtake.geometry.primitives import Primitive

ROUND = [("sphere", (0.3,)), ("ellipsoid", (0.1, 0.2, 0.3)), ("cylinder", (0.1, 0.3)), ("capsule", (0.1, 0.3))]


def by_mujoco(kind, size):
    """The volume and the diagonal inertia at unit density."""
    geom = f'<geom type="{kind}" size="{" ".join(map(str, size))}" density="1"/>'
    body = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody><body>{geom}</body></worldbody></mujoco>").body(1)
    return body.mass[0], body.inertia


@pytest.mark.parametrize(("kind", "size"), [*ROUND, ("box", (0.1, 0.2, 0.3))])
def test_moments_agree_with_mujoco(kind, size):
    volume, _, second = Primitive(kind, size).moments()
    mass, inertia = by_mujoco(kind, size)
    assert volume == pytest.approx(mass)
    np.testing.assert_allclose(np.trace(second) - np.diag(second), inertia)


@pytest.mark.parametrize(("kind", "size"), ROUND)
def test_each_tessellation_lies_just_inside(kind, size):
    primitive, volume = Primitive(kind, size), by_mujoco(kind, size)[0]
    for points in (primitive.grid_points(48, 17), primitive.dome_points(32, 7), primitive.spiral_points(400)):
        assert 0.96 * volume < hull(points).moments()[0] < volume
    assert 0.7 * volume < hull(primitive.circle_points(20)).moments()[0] < volume
