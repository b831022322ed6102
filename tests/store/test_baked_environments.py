"""Many short episodes of environments are baked without being read back from their session."""

from contextlib import closing

import gymnasium
import numpy as np
import pytest
from pxr import Usd, UsdGeom

import simtake
from simtake.gym import RecordEpisodes
from simtake.store import baked_usd, folders
from simtake.store.hdf5.reader import read_session
from simtake.store.spilled_takes import SpilledTakes

ENVS, FRAMES, FPS = 40, 12, 10


@pytest.fixture
def spills(monkeypatch):
    """For each take that a bake asked for, whether it was in the temporary file."""
    found, get = [], SpilledTakes.get
    monkeypatch.setattr(SpilledTakes, "get", lambda *args: (take := get(*args), found.append(bool(take)))[0])
    return found


def ending(frame):
    return (np.arange(ENVS) + frame) % 4 == 0


def assert_same_from_the_session(folder):
    before = (file := folder / "TimeSample_tk001.usd").read_bytes()
    file.unlink()
    with closing(read_session(folder / folders.SESSION)) as session, folders.changing(session.path) as change:
        baked_usd.bake(change, session, [0])
    assert file.read_bytes() == before


def test_openusd_finds_each_environment_where_it_was(tmp_path, spills):
    positions = np.random.default_rng(0).normal(size=(FRAMES, ENVS, 2, 3))
    positions[:, 1] += 5000  # These are stored as float64.
    origins, wxyzs = np.outer(np.arange(ENVS), [3, 0, 0]), np.tile([1.0, 0, 0, 0], (ENVS, 2, 1))
    with simtake.record_arrays(["/World/a", "/World/b"], tmp_path, origins=origins, fps=FPS) as recorder:
        for frame in range(FRAMES):
            hidden = {"/World/a.visibility": ["invisible"] * ENVS} if frame == 0 else None
            recorder.capture(frame / FPS, positions[frame], wxyzs, properties=hidden)
            recorder.end_episode(envs=ending(frame))
    assert set(spills) == {True, False}  # An episode with a property is read from the session.
    assert len(list(tmp_path.iterdir())) == 5
    stage = Usd.Stage.Open(str(tmp_path / "Animation_tk001.usd"))
    prims = [[stage.GetPrimAtPath(f"/World/envs/env_{env}/{name}") for name in "ab"] for env in range(ENVS)]
    for frame, cache in enumerate(map(UsdGeom.XformCache, range(FRAMES))):
        found = [[cache.GetLocalToWorldTransform(prim).ExtractTranslation() for prim in row] for row in prims]
        np.testing.assert_allclose(found, positions[frame] + origins[:, None], rtol=0, atol=1e-6)
    assert prims[2][0].GetAttribute("visibility").Get(0) == "invisible"
    del stage, prims
    assert_same_from_the_session(tmp_path)


def test_joints_are_baked_too(tmp_path, spills):
    envs = gymnasium.make_vec("InvertedPendulum-v5", 4, "sync", max_episode_steps=2)
    with closing(RecordEpisodes(envs, tmp_path, usd=True)) as recorded:
        recorded.reset(seed=0)
        for _ in range(80):
            recorded.step(np.ones((4, 1), np.float32))
    assert set(spills) == {True}
    stage = Usd.Stage.Open(str(tmp_path / "Animation_tk001.usd"))
    slider = next(each for each in stage.Traverse() if each.GetName() == "slider")
    assert slider.GetAttribute("state:linear:physics:position").GetNumTimeSamples() > 80
    del stage, slider
    assert_same_from_the_session(tmp_path)
