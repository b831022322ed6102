"""Exports of many episodes and long ones: what they hold, and that they are made without holding it."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pxr import Sdf, Usd

import simtake
from simtake import Series, SimtakeError, Take
from simtake.core import lazy
from simtake.core.arrangement import arrange
from simtake.core.take import JointPrim, Recording
from simtake.core.take_cache import MOST_OPEN
from simtake.usd.crate import CrateLayer, WithheldSamples
from simtake.usd.crate.values import value_type
from simtake.usd.writer import bake
from simtake.usd.writer.bake import Baker, merge_beneath

from support import assert_poses, random_motion, usd_poses, usda

PATHS = ("/World/a", "/World/b")
SCENE = """def Xform "World" {
    def Cube "a" { double size = 7 }
    def Sphere "b" {}
    def PhysicsPrismaticJoint "j" {}
    def PhysicsPrismaticJoint "k" {}
}"""


class Episodes:
    """Makes a new take whenever one is asked for, as a file's reader does, and counts those that are alive."""

    def __init__(self, count, make):
        self.made, self.most_alive, self._alive, self._make = 0, 0, weakref.WeakSet(), make
        self.recording = Recording(Path("many"), "test", lazy.LazyList(count, self._take))

    def _take(self, place):
        self.made += 1
        self._alive.add(take := self._make(place))
        self.most_alive = max(self.most_alive, len(self._alive))
        return take


def motion(place, frames=3):
    return random_motion(np.random.default_rng(place), frames, len(PATHS))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["out.usdc", "out.usda"])
def test_many_episodes_are_exact_and_few_are_open_at_once(tmp_path, monkeypatch, name):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 800)  # Blocks then end at every place in an episode.
    scene, count = usda(tmp_path / "scene.usda", SCENE), 3 * MOST_OPEN

    def make(place):
        joints = {"j": place + np.arange(3.0), "k": -place - np.arange(3.0)}
        prims = {name: JointPrim(f"/World/{name}", "linear") for name in joints}
        sizes = {"/World/a.size": Series([1 / 60], np.array([place + 0.5]), "held")} if place % 2 else {}
        fields = {"joints": joints, "joint_prims": prims, "properties": sizes}
        return Take.from_arrays(PATHS, np.arange(3) / 60, *motion(place), scene, **fields)

    episodes = Episodes(count, make)
    simtake.export(episodes.recording, tmp_path / name)
    assert episodes.most_alive <= MOST_OPEN + 3
    stage, codes = Usd.Stage.Open(str(tmp_path / name)), np.arange(3 * count)
    expected = [np.concatenate(parts) for parts in zip(*map(motion, range(count)), strict=True)]
    assert_poses(usd_poses(stage, PATHS, codes / 60), expected, 1e-9)

    def values(path):
        return [stage.GetAttributeAtPath(path).Get(code) for code in codes.tolist()]

    assert values("/World/j.state:linear:physics:position") == (codes // 3 + codes % 3).tolist()
    assert values("/World/k.state:linear:physics:position") == (-(codes // 3) - codes % 3).tolist()
    assert_allclose(values("/World/a.size"), np.where((codes // 3 % 2 > 0) & (codes % 3 > 0), codes // 3 + 0.5, 7))


@pytest.mark.slow
def test_environments_that_reset_apart_are_exported_whole_or_in_part(tmp_path):
    count, frames, rng = 12, 20, np.random.default_rng(1)
    positions, wxyzs = (part.reshape(frames, count, 2, -1) for part in random_motion(rng, frames, 2 * count))
    origins = np.arange(3.0 * count).reshape(count, 3)
    with simtake.record_arrays(PATHS, tmp_path / "run", origins=origins) as recorder:
        for frame in range(frames):
            recorder.capture(frame / 60, positions[frame], wxyzs[frame])
            recorder.end_episode(envs=rng.random(count) < 0.2)
    with simtake.open(tmp_path / "run") as recording:
        assert len(recording) > MOST_OPEN
        simtake.export(recording, tmp_path / "all.usdc")
        simtake.export(recording, tmp_path / "some.usdz", envs=[2, 7])
    files = {"all.usdc": range(count), "some.usdz": [2, 7], next((tmp_path / "run").glob("Animation*")): range(count)}
    for file, envs in files.items():
        stage = Usd.Stage.Open(str(tmp_path / file))
        assert stage.GetPrimAtPath("/World/envs").GetChildrenNames() == [f"env_{env}" for env in envs]
        for env in envs:
            found = usd_poses(stage, [f"/World/envs/env_{env}/{name}" for name in "ab"], np.arange(frames) / 60)
            assert_poses(found, (positions[:, env] + origins[env], wxyzs[:, env]), 1e-6)


def test_only_the_wanted_environments_are_opened_and_only_once(tmp_path):
    def make(place):
        times = (3 * (place // 20) + np.arange(3)) / 60
        return Take.from_arrays(PATHS, times, *motion(place), env=place % 20, origin=np.zeros(3))

    episodes = Episodes(200, make)
    episodes.recording.summaries = lambda: (make(place).summary() for place in range(200))
    simtake.export(episodes.recording, tmp_path / "some.usdc", envs=[3, 4])
    assert episodes.made == 1 + 20  # The first is asked which stage the recording has.
    Baker(None, PATHS).write_standalone(arrange(episodes.recording), tmp_path / "all.usdc", "usdc", 60)
    assert episodes.made == 1 + 20 + 200


@pytest.mark.slow
def test_a_lane_keeps_no_poses_once_they_are_read():
    takes = [Take.from_arrays(PATHS, np.arange(500) / 60, *motion(place, 500)) for place in range(2)]
    (lane,) = arrange(takes).resampled(50).lanes
    read = [weakref.ref(array[:400]) for array in (lane.take.positions, lane.take.wxyzs)]
    gc.collect()
    assert [each() for each in read] == [None, None]


def test_text_holds_the_samples_that_the_binary_file_does(tmp_path):
    rng, times = np.random.default_rng(2), np.arange(4) / 7
    awkward = np.array([1e-300, -0.1, 1e22, 100.0])
    samples = {
        "double": awkward,
        "float": rng.normal(size=4) * [1, 1e-20, 1e20, np.inf],
        "half3": rng.normal(size=(4, 3)),
        "quatf": rng.normal(size=(4, 4)),
        "matrix3d": rng.normal(size=(4, 3, 3)),
        "int64": np.array([-(2**62), 0, 5, 2**62 + 1]),
        "uchar": np.array([0, 9, 10, 255]),
        "bool": np.array([True, False, True, True]),
        "point3f[]": [rng.normal(size=(length, 3)) for length in (2, 0, 1, 5)],
        "int[]": [np.arange(3), None, np.arange(1), np.arange(2)],
        "double2": [awkward[:2], None, awkward[2:], awkward[:2]],
        "string": ['a "b"', "1.0, 2.0)", "\n    100000000000000: None,\n", "é"],
    }
    properties = {
        f"/World/a.p{place}": Series(times, values, "held" if place % 2 else "linear", kind)
        for place, (kind, values) in enumerate(samples.items())
    }
    take = Take.from_arrays(PATHS, times, *motion(0, 4), properties=properties)
    layers = []
    for name in ("out.usdc", "out.usda"):
        assert simtake.export(take, tmp_path / name) == []
        layers.append(Sdf.Layer.FindOrOpen(str(tmp_path / name)))
    assert layers[0].ExportToString() == layers[1].ExportToString()
    assert_array_equal(
        [layers[1].QueryTimeSample("/World/a.p0", code) for code in layers[1].ListTimeSamplesForPath("/World/a.p0")],
        awkward,
    )


def test_samples_are_not_restored_to_a_file_that_openusd_rewrote(tmp_path):
    withheld = WithheldSamples(as_text=False)
    with (tmp_path / "a.usdc").open("wb") as file:
        crate = CrateLayer(file)
        reps = crate.values.many(value_type("double"), np.arange(50) / 7)
        crate.add_attribute("/a", "x", "double", samples=crate.values.samples(crate.values.times(np.arange(50)), reps))
        crate.withhold(withheld)
        crate.finish({})
    Sdf.Layer.OpenAsAnonymous(str(tmp_path / "a.usdc")).Export(str(tmp_path / "b.usdc"))
    with pytest.raises(SimtakeError, match="moved the samples"):
        withheld.restore(tmp_path / "b.usdc")


@pytest.mark.parametrize("name", ["out.usdc", "out.usda"])
def test_openusd_never_handles_the_samples_of_an_export(tmp_path, monkeypatch, name):
    """Some versions take quadratic time to save 200,000 samples of one attribute, and all hold them in memory."""
    take, path, seen = Take.from_arrays(PATHS, np.arange(5000) / 60, *motion(0, 5000)), "/World/a.xformOp:orient", []

    def merge(overs, flat):
        seen.append(overs.GetNumTimeSamplesForPath(path))
        merge_beneath(overs, flat)

    monkeypatch.setattr(bake, "merge_beneath", merge)
    simtake.export(take, tmp_path / name)
    assert seen == [1]
    assert Sdf.Layer.FindOrOpen(str(tmp_path / name)).GetNumTimeSamplesForPath(path) == 5000
