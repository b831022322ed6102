"""Environments that are stepped together and reset independently."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pxr import Usd, UsdShade

import simtake
from simtake import SimtakeError
from simtake.store.journal import lazy_tables

from support import assert_poses, complaints, random_wxyzs, usd_poses, usda, visible_shapes

ORIGINS = np.array([[0.0, 0, 0], [5, 0, 0], [0, 7, 1]])
RNG = np.random.default_rng(0)
POSITIONS, WXYZS = RNG.uniform(-1, 1, (6, 3, 1, 3)), random_wxyzs(RNG, 6, 3, 1)
SCENE = """
def Xform "World" {
    def Cube "cube" (prepend apiSchemas = ["MaterialBindingAPI"]) { rel material:binding = </Looks/red> }
    def DistantLight "sun" {}
}
def Scope "Looks" { def Material "red" {} }
"""


def record(tmp_path, convert=np.asarray, units="metersPerUnit = 1", up="Z", **options):
    """Six frames at 10 Hz. Environment 1 resets after the third, and environment 2 after the fourth."""
    scene, out = usda(tmp_path / "env.usda", SCENE, units=units, up=up), tmp_path / "out"
    with simtake.record_arrays(["/World/cube"], out, stage=scene, origins=ORIGINS, fps=10, **options) as recorder:
        for frame in range(6):
            channels = {"reward": convert(10.0 * np.arange(3) + frame), "name": ["a", "b", "c"]}
            recorder.capture(frame / 10, convert(POSITIONS[frame]), convert(WXYZS[frame]), channels=channels)
            if frame == 2:
                recorder.event("dropped", envs=[1])
                recorder.end_episode(envs=[1], success=[False])
            if frame == 3:
                recorder.end_episode(envs=np.array([False, False, True]), success=np.array([False, False, True]))
    return out


@pytest.mark.slow
@pytest.mark.parametrize("tile_bytes", [0, 200, 1 << 20])
def test_each_episode_of_each_environment_is_a_take(tmp_path, monkeypatch, tile_bytes):
    monkeypatch.setattr(lazy_tables, "_TILE_BYTES", tile_bytes)
    spans = [(0, 0, 6, None), (1, 0, 3, False), (2, 0, 4, True), (1, 3, 6, None), (2, 4, 6, None)]
    with simtake.open(record(tmp_path)) as recording:
        for take, (env, first, stop, success) in zip(recording, spans, strict=True):
            assert (take.env, take.success, take.start_time) == (env, success, first / 10)
            assert_array_equal(take.origin, ORIGINS[env])
            assert_poses((take.positions, take.wxyzs), (POSITIONS[first:stop, env], WXYZS[first:stop, env]))
            assert_array_equal(take.channels["reward"].values, 10 * env + np.arange(first, stop))
            assert set(take.channels["name"].values) == {"abc"[env]}
        assert [len(take.events) for take in recording] == [0, 1, 0, 0, 0]


@pytest.mark.slow
@pytest.mark.parametrize(("units", "up"), [("metersPerUnit = 1", "Z"), ("metersPerUnit = 0.01", "Y")])
@pytest.mark.parametrize("name", ["Animation_tk001.usd", "export.usdz"])
def test_they_play_side_by_side_with_each_origin_applied_once(tmp_path, name, units, up):
    out = record(tmp_path, units=units, up=up)
    with simtake.open(out) as recording:
        simtake.export(recording, out / "export.usdz")
    stage, cubes = Usd.Stage.Open(str(out / name)), [f"/World/envs/env_{env}/cube" for env in range(3)]
    assert_poses(usd_poses(stage, cubes, np.arange(6) / 10), (POSITIONS[:, :, 0] + ORIGINS, WXYZS[:, :, 0]))
    assert visible_shapes(stage) == cubes
    assert sum(prim.GetTypeName() == "DistantLight" for prim in stage.Traverse()) == 1
    assert (
        UsdShade.MaterialBindingAPI(stage.GetPrimAtPath(cubes[2])).ComputeBoundMaterial()[0].GetPrim().GetName()
        == "red"
    )
    assert complaints(stage) == []


def test_a_reset_is_a_cut_while_the_others_go_on(tmp_path):
    positions, _ = usd_poses(
        record(tmp_path) / "Animation_tk001.usd", ["/World/envs/env_0/cube", "/World/envs/env_1/cube"], [0.25]
    )
    assert_allclose(positions[0], [POSITIONS[2:4, 0, 0].mean(axis=0), POSITIONS[2, 1, 0] + ORIGINS[1]], atol=1e-6)


def test_a_terminal_and_a_first_state_may_share_a_time(tmp_path):
    upright = np.tile([1, 0, 0, 0], (2, 1, 1))
    with simtake.record_arrays(["a"], tmp_path / "out", origins=np.zeros((2, 3)), fps=1) as recorder:
        for time, xs in [(0, [0, 0]), (1, [1, 1]), (1, [1, -1]), (2, [2, -2])]:
            recorder.capture(time, np.multiply.outer(xs, [[1, 0, 0]]), upright)
            if xs == [1, 1]:
                recorder.end_episode(envs=1)
    paths = ["/World/envs/env_0/a", "/World/envs/env_1/a"]
    positions, _ = usd_poses(tmp_path / "out/Animation_tk001.usd", paths, [0.99, 1, 2])
    assert_allclose(positions[..., 0], [[0.99, 0.99], [1, -1], [2, -2]], atol=1e-3)


def test_one_environments_take_plays_in_its_own_frame(tmp_path):
    with simtake.open(record(tmp_path)) as recording:
        simtake.export(recording[1], tmp_path / "one.usdc")
    assert_poses(usd_poses(tmp_path / "one.usdc", ["/World/cube"], [0, 0.1, 0.2]), (POSITIONS[:3, 1], WXYZS[:3, 1]))


def test_some_environments_and_a_part_of_the_time_can_be_exported(tmp_path):
    with simtake.open(record(tmp_path)) as recording:
        simtake.export(recording, tmp_path / "part.usdc", envs=[1], start=0.2, end=0.4, resample=True)
        with pytest.raises(simtake.SimtakeError, match="not recorded: 7"):
            simtake.export(recording, tmp_path / "none.usdc", envs=[1, 7])
    assert visible_shapes(tmp_path / "part.usdc") == ["/World/envs/env_1/cube"]
    positions, _ = usd_poses(tmp_path / "part.usdc", ["/World/envs/env_1/cube"], [0, 0.1, 0.2, 0.3])
    assert_allclose(positions, POSITIONS[[2, 3, 4, 4], 1] + ORIGINS[1], atol=1e-6)


class OnDevice:
    """Has the methods of a torch tensor that the recorder uses, and counts the rows that leave its device."""

    def __init__(self, array, copied):
        self.array, self.copied, self.shape, self.dtype = array, copied, array.shape, array.dtype

    def __getitem__(self, key):
        return OnDevice(self.array[key], self.copied)

    def detach(self):
        return self

    def cpu(self):
        self.copied.add(len(self.array))
        return self

    def numpy(self):
        return self.array


def test_only_the_kept_environments_leave_the_device(tmp_path):
    copied = set()
    out = record(tmp_path, lambda array: OnDevice(array, copied), envs=[2, 0])
    assert copied == {2}
    with simtake.open(out) as recording:
        assert [(take.env, len(take.times)) for take in recording] == [(0, 6), (2, 4), (2, 2)]
        assert_array_equal(recording[2].channels["reward"].values, [24, 25])
        assert list(recording[2].channels["name"].values) == ["c", "c"]
    assert visible_shapes(out / "Animation_tk001.usd") == ["/World/envs/env_0/cube", "/World/envs/env_2/cube"]


def ended_by(tmp_path, total, envs):
    """The environments whose episodes `envs` ends."""
    with simtake.record_arrays(["a"], tmp_path / "out", origins=ORIGINS[:total], usd=False) as recorder:
        recorder.capture(0, POSITIONS[0, :total], WXYZS[0, :total])
        recorder.end_episode(envs=envs, success=True)
    with simtake.open(tmp_path / "out") as recording:
        return [take.env for take in recording if take.success]


MASKS = [np.array([0, 1, 1], kind) for kind in (bool, np.int64, np.uint8, np.float32)]


@pytest.mark.slow
@pytest.mark.parametrize("mask", [*MASKS, [0, 1, 1], MASKS[0][:, None]], ids=repr)
def test_a_mask_of_any_type_is_a_mask_wherever_environments_are_chosen(tmp_path, mask):
    with simtake.record_arrays(["a"], tmp_path / "all", origins=ORIGINS, usd=False) as recorder:
        recorder.capture(0, POSITIONS[0], WXYZS[0])
        recorder.event("fell", envs=mask)
        recorder.end_episode(envs=mask, success=np.array([1, 0, 1]))
        recorder.capture(1, POSITIONS[1], WXYZS[1])
        recorder.discard_episode(envs=mask)
    with simtake.open(tmp_path / "all") as recording:
        found = [(take.env, len(take.times), len(take.events), take.success) for take in recording]
        assert found == [(0, 2, 0, None), (1, 1, 1, False), (2, 1, 1, True)]
        assert [take.env for take in recording.of_envs(mask)] == [1, 2]
        simtake.export(recording, tmp_path / "some.hdf5", envs=mask)
    for path in (tmp_path / "some.hdf5", record(tmp_path, envs=mask, usd=False)):
        with simtake.open(path) as recording:
            assert set(recording.envs()) == {1, 2}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("total", "envs", "ended"),
    [
        (3, np.array([0, 1]), [0, 1]),
        (3, np.array([2, 0, 1]), [0, 1, 2]),
        (3, np.zeros(3, int), []),
        (2, [0, 1], [0, 1]),
        (2, range(2), [0, 1]),
        (2, np.argwhere([True, True]), [0, 1]),
        (2, np.array([1, 1]), [0, 1]),
        (2, np.array([0, 1], np.uint8), [1]),
        (1, [0], [0]),
        (1, np.int64(0), [0]),
        (1, np.array([1]), [0]),
        (1, False, []),
    ],
    ids=repr,
)
def test_numbers_are_told_from_masks(tmp_path, total, envs, ended):
    assert ended_by(tmp_path, total, envs) == ended


def test_an_array_that_could_be_either_ends_as_a_mask_and_chooses_as_numbers(tmp_path):
    with pytest.warns(simtake.SimtakeWarning, match="read as a mask"):
        assert ended_by(tmp_path, 2, np.array([0, 1])) == [1]
    with simtake.record_arrays(["a"], tmp_path / "two", origins=ORIGINS[:2], envs=np.arange(2), usd=False) as recorder:
        recorder.capture(0, POSITIONS[0, :2], WXYZS[0, :2])
    with simtake.open(tmp_path / "two") as recording:
        assert [take.env for take in recording.of_envs(np.arange(2))] == [0, 1]


def test_mistakes_name_the_environment(tmp_path):
    broken = POSITIONS[1].copy()
    broken[2, 0, 1] = np.nan
    with simtake.record_arrays(["a"], tmp_path / "out", origins=ORIGINS, envs=[1, 2], usd=False) as recorder:
        recorder.capture(0, POSITIONS[0], WXYZS[0])
        with pytest.raises(SimtakeError, match="/World/a in environment 2 at 1 s"):
            recorder.capture(1, broken, WXYZS[1])
        with pytest.raises(SimtakeError, match="a row for each of the 3 environments"):
            recorder.capture(1, POSITIONS[1, :2], WXYZS[1, :2])
        with pytest.raises(SimtakeError, match="numbers from 0 to 2"):
            recorder.end_episode(envs=[3])
        with pytest.raises(SimtakeError, match="success has 3 values for 2 episodes"):
            recorder.end_episode(envs=[1, 2], success=[True] * 3)
        with pytest.raises(SimtakeError, match="a mask of 3 0s and 1s"):
            recorder.end_episode(envs=[0.0, 0.5, 1.0])
        recorder.end_episode(envs=[])
        recorder.discard_episode(envs=[1])
    with simtake.open(tmp_path / "out") as recording:
        assert [take.env for take in recording] == [2]
