"""`record_arrays` with real torch, JAX and Warp arrays, on the GPU where there is one: `make check-arrays`."""

import jax.numpy as jnp
import numpy as np
import pytest
import torch
import warp

import simtake

RNG = np.random.default_rng(0)
POSITIONS = RNG.normal(size=(2, 4, 3, 3)).astype(np.float32)
XYZWS = RNG.normal(size=(2, 4, 3, 4)).astype(np.float32)
XYZWS /= np.linalg.norm(XYZWS, axis=-1, keepdims=True)
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def as_warp(array):
    vectors = {3: warp.vec3, 4: warp.quat}
    return warp.array(array, dtype=vectors[array.shape[-1]]) if array.ndim > 1 else warp.array(array)


def as_torch(array, dtype=None):
    floating = array.dtype.kind == "f"
    return torch.tensor(array, device=DEVICE, dtype=dtype if floating else None, requires_grad=floating)


LIBRARIES = {
    "torch": (as_torch, 1e-7),
    "torch bfloat16": (lambda array: as_torch(array, torch.bfloat16), 1e-2),
    "jax": (jnp.asarray, 1e-7),
    "jax bfloat16": (lambda array: jnp.asarray(array, jnp.bfloat16 if array.dtype.kind == "f" else None), 1e-2),
    "warp": (as_warp, 1e-7),
}


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize("envs", [None, [1, 3]])
def test_poses_channels_and_masks_come_from_the_library(tmp_path, library, envs):
    convert, tolerance = LIBRARIES[library]
    with simtake.record_arrays(list("abc"), tmp_path, origins=convert(POSITIONS[0, :, 0]), envs=envs) as recorder:
        for frame in range(2):
            channels = {"reward": convert(np.arange(4, dtype=np.float32))}
            recorder.capture(frame, convert(POSITIONS[frame]), xyzws=convert(XYZWS[frame]), channels=channels)
        recorder.end_episode(envs=convert(np.ones(4, bool)), success=convert(np.arange(4) == 3))
    with simtake.open(tmp_path) as recording:
        assert [take.env for take in recording] == (envs or [0, 1, 2, 3])
        for take in recording:
            assert (take.success, take.channels["reward"].values[0]) == (take.env == 3, take.env)
            np.testing.assert_allclose(take.positions, POSITIONS[:, take.env], atol=tolerance)
            np.testing.assert_allclose(take.wxyzs, XYZWS[:, take.env][..., [3, 0, 1, 2]], atol=tolerance)
