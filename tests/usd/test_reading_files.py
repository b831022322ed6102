"""Files that other tools wrote."""

import json

import numpy as np
import pytest
from pxr import Usd

from simtake.usd.reader.take import read_take

from support import assert_poses, usd_poses

BAKED = [f"{stem}.{suffix}" for stem in ("two_robots", "urdf_move", "usd_carry") for suffix in ("usda", "usdc")]


def pose(entry):
    return entry["position"], np.roll(entry["quaternion_xyzw"], 1)


@pytest.mark.parametrize("name", BAKED)
def test_baked_files_match_their_expected_values(shared, name):
    file = shared / "baked" / name
    expected = json.loads(file.with_suffix(".expected.json").read_text())
    take = read_take(file)
    assert (take.stage, take.fps, take.start_time, take.warnings) == (file, expected["fps"], 0, ())
    assert take.duration == pytest.approx(expected["duration"])
    joints = {prim.path: np.asarray(take.joints[key]) for key, prim in take.joint_prims.items()}
    for sample in expected["samples"]:
        (frame,) = np.flatnonzero(np.isclose(take.times * take.fps, sample["time_code"], rtol=0, atol=1e-6))
        poses = dict(zip(take.paths, zip(take.positions[frame], take.wxyzs[frame], strict=True), strict=True))
        for robot, state in sample["robots"].items():
            about = expected["robots"][robot]
            for path, entry in state["prim_world"].items():
                assert_poses(poses[path], pose(entry))
            if not name.startswith("urdf"):
                paths = [f"{about['prim']}/joints/{each.split('/')[-1]}" for each in about["joint_names"]]
                np.testing.assert_allclose([joints[path][frame] for path in paths], state["q"], atol=1e-6)
        for thing, entry in sample["objects"].items():
            path = expected["objects"][thing]
            if path in poses:
                assert_poses(poses[path], pose(entry))
            shown = take.properties.get(f"{path}.visibility")
            assert entry["visible"] == (shown is None or shown.at(take.times[frame]) == "inherited")


def test_a_static_export_has_one_frame(shared):
    take = read_take(shared / "baked/static_cell.usda")
    assert take.times.tolist() == [0]
    assert not take.moves()
    assert_poses((take.positions, take.wxyzs), usd_poses(take.stage, take.paths, [0]))


@pytest.mark.parametrize("name", ["BoxAnimated", "InterpolationTest"])
def test_animated_packages_match_openusd(shared, name):
    take = read_take(shared / f"animated/{name}.usdz")
    assert take.moves()
    assert take.warnings == ()
    assert_poses((take.positions, take.wxyzs), usd_poses(take.stage, take.paths, take.start_time + take.times))


def test_a_skeleton_is_read_as_properties(shared):
    take = read_take(shared / "animated/RiggedSimple.usdz")
    stage = Usd.Stage.Open(str(take.stage))
    ((path, series),) = [(path, each) for path, each in take.properties.items() if path.endswith(".rotations")]
    assert (take.paths, series.usd_type, len(take.times)) == ((), "quatf[]", len(series))
    for time, value in zip(series.times, series.values, strict=True):
        turns = stage.GetAttributeAtPath(path).Get((take.start_time + time) * stage.GetTimeCodesPerSecond())
        np.testing.assert_allclose(value, [[turn.real, *turn.imaginary] for turn in turns], atol=1e-6)


def test_a_robot_without_animation_has_one_frame_and_no_paths(shared):
    take = read_take(shared / "robots/usd/universal_robots_ur10/usd/ur10_instanceable.usda")
    assert (take.paths, take.times.tolist(), take.warnings) == ((), [0], ())
    assert np.asarray(take.positions).shape == (1, 0, 3)
