"""Real torch, JAX and Warp arrays, on the GPU where there is one, and a real `DataLoader`: `make check-arrays`."""

import jax.numpy as jnp
import mujoco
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


@pytest.mark.parametrize("convert", [as_torch, jnp.asarray, warp.array], ids=["torch", "jax", "warp"])
@pytest.mark.parametrize("envs", [None, [1, 3]])
def test_qpos_and_mocap_poses_come_from_the_library(tmp_path, convert, envs):
    """Warp's are as MuJoCo Warp has them: `qpos` is floats, and `mocap_pos` is vectors."""
    bodies = '<body mocap="true"/><body><freejoint/><geom size="1"/></body>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    qpos, vectors = np.dstack([POSITIONS[:, :, 1], XYZWS[:, :, 1]]), as_warp if convert is warp.array else convert
    with simtake.record_qpos(model, tmp_path, num_envs=4, envs=envs) as recorder:
        for frame in range(2):
            recorder.capture(frame, convert(qpos[frame]), mocap_positions=vectors(POSITIONS[frame, :, :1]))
    with simtake.open(tmp_path) as recording:
        assert [take.env for take in recording] == (envs or [0, 1, 2, 3])
        for take in recording:
            np.testing.assert_allclose(take.positions, POSITIONS[:, take.env, :2], atol=1e-7)
            np.testing.assert_allclose(take.wxyzs[:, 1], XYZWS[:, take.env, 1], atol=1e-6)


def test_a_policy_learns_from_a_recording_through_two_spawned_workers(tmp_path):
    """The demonstrator steers a point at a goal that only its camera shows."""
    with simtake.record_arrays(["/World/point"], tmp_path / "out", fps=20, usd=False) as recorder:
        for _ in range(60):
            place, goal = RNG.uniform(-1, 1, 2), RNG.integers(0, 4, 2)
            camera = np.zeros((40, 40, 3), np.uint8)
            camera[10 * goal[0] : 10 * goal[0] + 10, 10 * goal[1] : 10 * goal[1] + 10] = 255
            for step in range(20):
                seen = {"observation/place": place.astype(np.float32), "observation/camera": camera}
                recorder.capture(step / 20, [[*place, 0]], [[1, 0, 0, 0]], channels=seen)
                recorder.log("actions", action := (goal / 1.5 - 1 - place).astype(np.float32))
                place = place + 0.1 * action + RNG.normal(0, 0.1, 2)
            recorder.end_episode(success=True)
    dataset = simtake.Dataset(tmp_path / "out", keys=["observation", "actions"], horizon=2, success=True)
    torch.manual_seed(0)
    workers = {"num_workers": 2, "multiprocessing_context": "spawn", "persistent_workers": True}
    loader = torch.utils.data.DataLoader(dataset, batch_size=32, shuffle=True, **workers)
    policy = torch.nn.Linear(2 + 16, 2)
    optimizer, losses = torch.optim.Adam(policy.parameters(), 0.05), []
    for _ in range(8):
        for batch in loader:
            pixels = batch["observation/camera"][:, :, 5::10, 5::10, 0].flatten(2) / 255
            guess = policy(torch.cat([batch["observation/place"], pixels], dim=2))
            optimizer.zero_grad()
            (loss := torch.nn.functional.mse_loss(guess, batch["actions"])).backward()
            optimizer.step()
            losses.append(loss.item())
    assert losses[-1] < 1e-3 * losses[0]  # Actions that were a step out of line would leave about 1e-2.
