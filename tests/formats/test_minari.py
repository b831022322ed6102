"""Minari datasets against h5py's own reading, and synthetic ones in Minari's layouts."""

import io
import json

import h5py
import mujoco
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import simtake
from simtake.core.errors import InputError

from support import SHARED_DATA, need

BALL = """<mujoco><worldbody><body name="torso"><freejoint/><geom size=".1"/>
<body name="leg" pos=".3 0 0"><joint name="hip"/><geom size=".1"/><body name="foot" pos=".2 0 0"><geom size=".1"/>
</body></body></body></worldbody></mujoco>"""
IMAGE = {"type": "Box", "dtype": "uint8", "shape": [32, 40, 3]}
SPACE = {"type": "Dict", "subspaces": {"front": IMAGE, "grid": {"type": "Box", "shape": [2, 2]}}}


@pytest.fixture
def door():
    need((folder := SHARED_DATA / "logs/minari/door_human_v2").is_dir(), f"{folder} is absent")
    return folder


def synthetic(root, arrays=None):
    """One episode of two steps, in an environment that must not be imported."""
    (data := root / "data").mkdir(parents=True)
    spec = {"id": "Mine-v0", "entry_point": "no_such_module:Env", "kwargs": {"control_freq": 20}}
    (data / "metadata.json").write_text(
        json.dumps({"env_spec": json.dumps(spec), "observation_space": json.dumps(SPACE)})
    )
    if arrays is not None:
        with h5py.File(data / "main_data.hdf5", "w") as file:
            for name, values in ({"actions": [1, 2], "rewards": [0.5, 1.5]} | arrays).items():
                file[f"episode_0/{name}"] = values
    return data


def jpegs():
    files = [io.BytesIO() for _ in range(3)]
    for number, file in enumerate(files):
        pixels = np.random.default_rng(0).integers(0, 1 + 100 * number, IMAGE["shape"], np.uint8)
        Image.fromarray(pixels).save(file, "JPEG")
    return [each.getvalue() for each in files], [np.array(Image.open(each)) for each in files]


def test_the_door_dataset_gives_h5pys_steps_in_numeric_order(door):
    with pytest.raises(InputError, match="--control-rate"):
        simtake.open(door)
    names = {"actions": "actions", "reward": "rewards", "terminated": "terminations", "truncated": "truncations"}
    with simtake.open(door, control_rate=100) as recording, h5py.File(door / "data/main_data.hdf5") as file:
        assert [take.number for take in recording] == list(range(25))
        for take in recording:
            group = file[f"episode_{take.number}"]
            steps = simtake.Dataset(take, ["observation", "success", *names], len(group["rewards"]))[0]
            assert_array_equal(take.channels["observation"].values, group["observations"])
            assert_array_equal(steps["observation"], group["observations"][:-1])
            assert_array_equal(steps["success"], group["infos/success"][1:])
            assert all(np.array_equal(steps[ours], group[theirs]) for ours, theirs in names.items())
            assert (take.success, take.metadata["seed"]) == (steps["success"].any(), group.attrs["seed"])


def test_an_export_as_demonstrations_keeps_every_step(door, tmp_path):
    with simtake.open(door, control_rate=100) as recording:
        simtake.export(recording[3], tmp_path / "demo.hdf5", format="robomimic")
    with h5py.File(tmp_path / "demo.hdf5") as ours, h5py.File(door / "data/main_data.hdf5") as theirs:
        for name in ("actions", "rewards"):
            assert_array_equal(ours[f"data/demo_0/{name}"], theirs[f"episode_3/{name}"])
        assert_array_equal(ours["data/demo_0/next_obs/observation"], theirs["episode_3/observations"][1:])


def test_observations_move_a_model_only_as_the_user_says(door):
    options = {"model": SHARED_DATA / "logs/models/adroit_door/adroit_door.xml", "control_rate": 100}
    with simtake.open(door / "data/main_data.hdf5", joints=["observation.28=door_hinge"], **options) as recording:
        take = recording[3]
        assert (list(take.joints), take.warnings) == (["door_hinge"], [])
        assert_array_equal(take.joints["door_hinge"], take.channels["observation"].values[:, 28])


def test_qpos_in_the_infos_poses_the_model_and_an_observation_of_the_same_size_does_not(tmp_path):
    (file := tmp_path / "ball.xml").write_text(BALL)
    model, qpos = mujoco.MjModel.from_xml_string(BALL), np.random.default_rng(0).normal(size=(3, 8))
    qpos[:, 3:7] /= np.linalg.norm(qpos[:, 3:7], axis=1, keepdims=True)
    take = simtake.open(synthetic(tmp_path / "a", {"observations": qpos[:, :1], "infos/qpos": qpos}), model=file)[0]
    data = mujoco.MjData(model)
    for frame, data.qpos in enumerate(qpos):
        mujoco.mj_kinematics(model, data)
        assert_allclose(take.positions[frame], data.xpos[1:], atol=1e-12)
    take = simtake.open(synthetic(tmp_path / "b", {"observations": qpos[:, :1]}), model=file)[0]
    assert (take.joints, take.fps) == ({}, 20)
    assert "--joints" in take.warnings[0]


def test_nested_spaces_texts_and_jpeg_pictures(tmp_path):
    files, pictures = jpegs()
    arrays = {"observations/pair/_index_1": [4, 5, 6], "observations/mission": ["a", "é", "c"], "infos/cost": [7, 8]}
    with h5py.File(synthetic(tmp_path, arrays | {"infos/version": 3}) / "main_data.hdf5", "a") as file:
        rows = [np.frombuffer(each, np.uint8) for each in files]
        file.create_dataset("episode_0/observations/front", data=rows, dtype=h5py.vlen_dtype(np.uint8))
    with simtake.open(tmp_path) as (take,):
        assert_array_equal(take.channels["observation/front"].values, pictures)
        assert_array_equal(take.channels["observation/pair/1"].values, [4, 5, 6])
        assert list(take.channels["observation/mission"].values) == ["a", "é", "c"]
        assert take.channels["infos/cost"].times.tolist() == [0.05, 0.1]
        assert "left out: infos/version" in take.warnings[0]


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_tables_lose_their_padding(tmp_path, suffix):
    (folder := synthetic(tmp_path) / "0").mkdir()
    (files, pictures), grids = jpegs(), np.arange(12.0).reshape(3, 2, 2)
    observations = [{"front": file, "grid": grid.ravel()} for file, grid in zip(files, grids, strict=True)]
    infos = [{"is_success": each} for each in (False, True, False)]
    table = pa.table({"observations": observations, "actions": [1, 2, 0], "rewards": [0.5, 1.5, 0], "infos": infos})
    with (pa.ipc.new_file if suffix == "arrow" else pq.ParquetWriter)(
        folder / f"part-0.{suffix}", table.schema
    ) as file:
        file.write_table(table)
    (folder / "metadata.json").write_text('{"id": 0, "seed": 5}')
    with simtake.open(tmp_path) as (take,):
        assert_array_equal(take.channels["observation/front"].values, pictures)
        assert_array_equal(take.channels["observation/grid"].values, grids)
        assert (take.channels["actions"].values.tolist(), take.channels["reward"].at(0.1)) == ([1, 2], 1.5)
        assert (take.success, take.metadata) == (False, {"seed": 5})


def test_a_link_and_a_truncated_file_are_refused(tmp_path):
    file = synthetic(tmp_path, {"observations": h5py.ExternalLink("other.hdf5", "/")}) / "main_data.hdf5"
    with pytest.raises(InputError, match="episode_0/observations is a link"):
        simtake.open(tmp_path)
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"Cannot read .*main_data\.hdf5"):
        simtake.open(tmp_path)
