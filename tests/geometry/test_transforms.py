import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pxr import Gf
from scipy.spatial.transform import Rotation, Slerp

from simtake.geometry import transforms

from support import angles, random_wxyzs

rngs = st.integers(0, 2**32).map(np.random.default_rng)


def scipy_rotation(wxyzs):
    return Rotation.from_quat(wxyzs[..., [1, 2, 3, 0]])


def wxyzs_of(rotation):
    return rotation.as_quat()[..., [3, 0, 1, 2]]


@given(rngs)
def test_products_and_rotated_vectors_match_scipy(rng):
    a, b, vectors = random_wxyzs(rng, 9), random_wxyzs(rng, 9), rng.normal(size=(9, 3))
    assert angles(transforms.multiply(a, b), wxyzs_of(scipy_rotation(a) * scipy_rotation(b))).max() < 1e-12
    assert_allclose(transforms.rotate(a, vectors), scipy_rotation(a).apply(vectors), atol=1e-12)
    assert_allclose(transforms.angle_between(a, b), angles(a, b), atol=1e-12)


@given(rngs, st.floats(0, 1))
def test_slerp_takes_the_short_way_as_scipy_does(rng, fraction):
    ends = random_wxyzs(rng, 2)
    expected = wxyzs_of(Slerp([0, 1], scipy_rotation(ends))(fraction))
    assert angles(transforms.slerp(ends[0], ends[1], np.array(fraction)), expected) < 1e-9


@given(rngs)
def test_matrices_are_openusds(rng):
    position, wxyz = rng.normal(size=3), random_wxyzs(rng)
    expected = Gf.Matrix4d().SetTransform(Gf.Rotation(Gf.Quatd(*wxyz)), Gf.Vec3d(*position))
    assert_allclose(transforms.matrices(position, wxyz), np.array(expected), atol=1e-9)


@given(rngs)
def test_poses_compose_and_invert_as_their_matrices_do(rng):
    frames, fixed = (rng.normal(size=(5, 3)), random_wxyzs(rng, 5)), (rng.normal(size=3), random_wxyzs(rng))
    outer, inner = transforms.matrices(*frames), transforms.matrices(*fixed)
    for composed in (transforms.compose(frames, fixed), transforms.compose_fixed(frames, *fixed)):
        assert_allclose(transforms.matrices(*composed), inner @ outer, atol=1e-9)
    assert_allclose(transforms.matrices(*transforms.inverse(frames)), np.linalg.inv(outer), atol=1e-9)
    assert_allclose(transforms.matrices(*transforms.relative(frames, fixed)), inner @ np.linalg.inv(outer), atol=1e-9)


@given(rngs)
def test_any_matrix_is_a_stretch_and_then_a_pose(rng):
    matrices = np.tile(np.eye(4), (6, 1, 1))
    matrices[:, :, :3] = rng.normal(size=(6, 4, 3))
    matrices[0, :3, :3] = np.diag([1, 0, 0])
    positions, wxyzs, stretches = transforms.decompose(matrices)
    rebuilt = transforms.matrices(positions, wxyzs)
    rebuilt[:, :3, :3] = stretches @ rebuilt[:, :3, :3]
    assert_allclose(rebuilt, matrices, atol=1e-9)
    assert_allclose(stretches, np.swapaxes(stretches, 1, 2), atol=1e-9)


@pytest.mark.parametrize("axis", "xyz")
def test_half_turns_survive_a_matrix(axis):
    wxyz = wxyzs_of(Rotation.from_euler(axis, 180, degrees=True))
    assert angles(transforms.wxyzs_of(transforms.rotation_matrices(wxyz)), wxyz) < 1e-12


def test_a_y_up_centimetre_stage_stands_upright_in_metres():
    units = transforms.Units(0.01, "Y")
    assert_allclose(units.positions_from_stage(np.array([100, 200, 300])), [1, -3, 2])
    assert_allclose(units.positions_to_stage(np.array([1, -3, 2])), [100, 200, 300])
    assert_allclose(
        transforms.rotate(units.wxyzs_from_stage(transforms.IDENTITY_WXYZ), np.array([0, 1, 0])), [0, 0, 1], atol=1e-15
    )
