"""Sessions are small, plain h5py reads the values that were given, and appending leaves the old episodes alone."""

import json
import shutil
import subprocess
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import h5py
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simtake
from simtake.core import limits
from simtake.core.errors import InputError
from simtake.store.hdf5 import compression, episode_table, reader, writer
from simtake.store.hdf5.fast_write import begin_file, extend_file
from simtake.store.hdf5.safe_file import GuardedFile
from simtake.store.join import concatenate

UPRIGHT = [[1, 0, 0, 0]]
CHANNELS = "episodes/episode_00000/simtake/channels"


def with_channels(out, channels):
    with simtake.record_arrays(["a"], out, usd=False) as recorder:
        for frame, values in enumerate(zip(*channels.values(), strict=True)):
            recorder.capture(frame / 60, [[frame, 0, 0]], UPRIGHT, channels=dict(zip(channels, values, strict=True)))
    return out / "episodes.hdf5"


def test_plain_h5py_reads_the_same_bits_from_far_fewer_bytes(tmp_path):
    rng, frames = np.random.default_rng(0), 1001
    pictures = np.zeros((frames, 48, 64, 3), np.uint8)
    pictures[np.arange(frames), np.arange(frames) % 48] = rng.integers(0, 256, (frames, 1, 3))
    one_change = np.zeros((frames, 300))
    one_change[700, 299] = -0.0
    given = {
        "pictures": pictures,
        "depth": pictures[..., 0].astype("f4") / 7,
        "smooth": np.sin(np.arange(frames * 9).reshape(frames, 9) / 1000),
        "noise": rng.integers(0, 2**32, (frames, 5), "u4"),
        "zeros": np.zeros((frames, 30)),
        "unknown": np.full((frames, 4), np.nan, "f4"),
        "true": np.ones((frames, 3), bool),
        "same": np.tile(rng.normal(size=20), (frames, 1)),
        "one_change": one_change,
    }
    with h5py.File(with_channels(tmp_path, given)) as file, simtake.open(tmp_path) as (take,):
        stored = {name: file[f"{CHANNELS}/{name}/values"] for name in given}
        for name, values in given.items():
            for read in (stored[name][()], np.asarray(take.channels[name].values)):
                assert (read.shape, read.dtype, read.tobytes()) == (values.shape, values.dtype, values.tobytes()), name
        share = {name: stored[name].id.get_storage_size() / values.nbytes for name, values in given.items()}
        assert share["zeros"] == share["unknown"] == share["true"] == 0
        assert max(share["pictures"], share["depth"], share["same"], share["one_change"]) < 0.05
        assert share["smooth"] < 0.9 and stored["smooth"].compression == "gzip" and stored["smooth"].shuffle
        assert stored["pictures"].chunks == (1, 48, 64, 3) and stored["noise"].chunks is None


@contextmanager
def new_file(path):
    path.touch()
    begin_file(path)
    with closing(compression.ChunkWriter()) as chunks, extend_file(path, chunks) as (file, objects, _):
        yield file, objects


@pytest.mark.parametrize("dtype", ["u1", ">i2", "f2", ">f8", "?", "S5"])
def test_every_type_and_length_of_chunk_reads_back(tmp_path, dtype):
    arrays = [
        (np.arange(rows * 3).reshape(3, rows).T % top + 1).astype(dtype) for rows in (1, 997, 200_003) for top in (1, 7)
    ]
    with new_file(path := tmp_path / "arrays.hdf5") as (file, objects):
        for number, array in enumerate(arrays):
            objects.array(file.id, str(number), array, "channel")
    with h5py.File(path) as file:
        for number, array in enumerate(arrays):
            assert_array_equal(file[str(number)][()], array)
        assert file["5"].id.get_storage_size() < arrays[5].nbytes / 10


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((compression.MOST_UNSTORED_BYTES,), "u1"),
        ((1_000_000, 12), "f8"),
        ((100, 480, 640, 3), "u1"),
        ((3000, 9000), "f8"),
    ],
)
def test_the_readers_guard_lets_in_the_emptiest_arrays_that_are_written(tmp_path, shape, dtype):
    with new_file(path := tmp_path / "black.hdf5") as (file, objects):
        file["text"] = "as every session has"
        objects.array(file.id, "black", black := np.broadcast_to(np.zeros((), dtype), shape), "channel")
    assert path.stat().st_size < black.nbytes / 100
    guarded = GuardedFile(path)
    assert guarded.array("/black").shape == shape and not guarded.array("/black")[-1].any()
    guarded.close()


@pytest.mark.parametrize("frames", [2, 33, 301])
@pytest.mark.parametrize(("row", "dtype"), [((9001,), "f8"), ((1003, 3), "f4"), ((1003, 4), ">f8")])
def test_the_constant_columns_of_a_wide_array_take_little_room(tmp_path, frames, row, dtype):
    rng, width = np.random.default_rng(0), row[0]
    array = np.frombuffer(rng.bytes(np.dtype((dtype, (frames, *row))).itemsize), dtype).reshape(frames, *row).copy()
    array[:, width // 4 :] = array[0, width // 4 :]
    array[:, width // 2 : -9] = 0
    array[frames // 3 :, -1], array[frames // 9, width // 2] = 5, -0.0
    with new_file(path := tmp_path / "wide.hdf5") as (file, objects):
        objects.array(file.id, "wide", array)
    with h5py.File(path) as file:
        assert file["wide"][()].tobytes() == array.tobytes()
        assert frames == 2 or file["wide"].id.get_storage_size() < 0.5 * array.nbytes
    with closing(GuardedFile(path)) as guarded, ThreadPoolExecutor(3) as pool:
        order = [*range(frames), *rng.permutation(frames)]
        assert b"".join(pool.map(lambda row: guarded.array("/wide")[row].tobytes(), order)) == b"".join(
            array[row].tobytes() for row in order
        )


def still_poses(path):
    array = np.tile(np.random.default_rng(0).normal(size=(700, 4)).astype("f4"), (160, 1, 1))
    with new_file(path) as (file, objects):
        objects.array(file.id, "wide", array)
    return array


def test_seeking_inflates_a_constant_tile_once_and_hands_out_copies(tmp_path, monkeypatch):
    array, inflate = still_poses(path := tmp_path / "still.hdf5"), Mock(wraps=zlib.decompressobj)
    monkeypatch.setattr(zlib, "decompressobj", inflate)
    with closing(GuardedFile(path)) as guarded:
        for row in range(159, 0, -7):
            assert_array_equal(read := guarded.array("/wide")[row], array[row])
            read[:] = 0
    with h5py.File(path) as file:
        assert inflate.call_count == file["wide"].id.get_num_chunks() / 10


@pytest.mark.parametrize("damage", [lambda tile: tile[:-5], lambda tile: tile[:-1] + b"?", lambda _: b"nothing"])
def test_a_damaged_tile_is_an_error_and_the_others_are_read(tmp_path, damage):
    array = still_poses(path := tmp_path / "still.hdf5")
    with h5py.File(path, "r+") as file:
        dataset = file["wide"].id
        dataset.write_direct_chunk((32, 0, 0), damage(dataset.read_direct_chunk((32, 0, 0))[1]))
    with closing(GuardedFile(path)) as guarded:
        assert_array_equal([guarded.array("/wide")[row] for row in (0, 31, 48)], array[:3])
        with pytest.raises(InputError, match=r"still\.hdf5: /wide is damaged"):
            guarded.array("/wide")[40]


def test_chunks_like_tiles_that_were_never_written_hold_the_fill_value(tmp_path):
    with h5py.File(path := tmp_path / "sparse.hdf5", "w") as file:
        file.create_dataset("wide", (40, 900), "f4", chunks=(16, 500), compression="gzip", fillvalue=7)[:16, :500] = 1
        file["wide"][32:] = 2
        expected = file["wide"][()]
    with closing(GuardedFile(path)) as guarded:
        assert_array_equal([guarded.array("/wide")[row] for row in range(40)], expected)


def test_hundreds_of_moving_bodies_do_not_store_their_zero_forces(tmp_path):
    bodies = "".join(f'<body pos="{x} 0 0"><freejoint/><geom size=".1 .2" type="capsule"/></body>' for x in range(300))
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    data, kind, states = mujoco.MjData(model), mujoco.mjtState.mjSTATE_INTEGRATION, []
    data.qvel = np.random.default_rng(0).normal(size=model.nv)
    with simtake.record(model, data, tmp_path, fps=500, usd=False) as recorder:
        for step in range(40):
            data.xfrc_applied[7, 2] = step == 30
            mujoco.mj_step(model, data)
            recorder.capture()
            mujoco.mj_getState(model, data, state := np.empty(mujoco.mj_stateSize(model, kind)), kind)
            states.append(state)
    with h5py.File(tmp_path / "episodes.hdf5") as file:
        stored = file["episodes/episode_00000/simtake/simulation/state/values"]
        assert_array_equal(stored[1:], states)
        assert stored.id.get_storage_size() < 0.7 * stored.nbytes
    assert simtake.verify(tmp_path).ok


def test_the_guard_still_refuses_a_fill_value_that_claims_too_much(tmp_path):
    with h5py.File(with_channels(tmp_path, {"zeros": np.zeros(50)}), "r+") as file:
        del file[name := f"{CHANNELS}/zeros/values"]
        file.create_dataset(name, (50, limits.UNSTORED_BYTES), "u1", fillvalue=1)
    with pytest.raises(simtake.SimtakeError, match="COMPRESSION"), simtake.open(tmp_path) as recording:
        recording[0]


def test_a_recorder_that_is_closed_as_python_exits_compresses_without_threads(tmp_path):
    program = f"""
import atexit, numpy, simtake
recorder = simtake.record_arrays(["a"], {str(tmp_path)!r}, usd=False)
atexit.register(recorder.close)
for frame in range(9):
    recorder.capture(frame, [[frame, 0, 0]], {UPRIGHT}, channels={{"camera": numpy.full((50, 50, 3), frame, "u1")}})
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    with h5py.File(tmp_path / "episodes.hdf5") as file:
        pictures = file[f"{CHANNELS}/camera/values"]
        assert pictures.compression == "gzip" and pictures[:, 49, 49, 2].tolist() == list(range(9))


def add(out, tags, paths=("a", "b"), **options):
    """An episode for each tag, in which body `a` is that many metres along x."""
    with simtake.record_arrays(paths, out, append=True, **{"usd": False} | options) as recorder:
        for tag in tags:
            for frame in range(3):
                recorder.capture(frame, [[tag * (path == "a"), frame, 0] for path in paths], UPRIGHT * 2)
            recorder.end_episode(success=True, metadata={"tag": tag})


def everything(path):
    """Each object's attributes, and its type and values if it is a dataset."""
    found = {}

    def note(name, node):
        values = (node.dtype, np.asarray(node[()]).tolist()) if isinstance(node, h5py.Dataset) else None
        found[name] = values, {key: np.asarray(value).tolist() for key, value in node.attrs.items()}

    with h5py.File(path) as file:
        note("/", file)
        file.visititems(note)
    return found


@pytest.fixture
def few_unlisted(monkeypatch):
    monkeypatch.setattr(episode_table, "MOST_UNLISTED", 3)


@pytest.mark.parametrize("before", [[1], [1, 2, 3], [1, 2, 3, 4], [1, 2, 99, 4]])
def test_appending_gives_what_rebuilding_would(tmp_path, few_unlisted, before):
    add(tmp_path, before, metadata={"robot": "old", "kept": 1})
    add(tmp_path, [5, 6], paths=("b", "a"), metadata={"robot": "new"})
    (rebuilt := tmp_path / "rebuilt").touch()
    with h5py.File(copy := shutil.copy(path := tmp_path / "episodes.hdf5", tmp_path / "copy"), "r+") as file:
        file["episodes"].attrs.pop("simtake_alike", None)  # Or poses of mixed types would all be read as float64.
    writer.write_session(reader.read_session(copy), rebuilt)
    assert (found := everything(path)) == everything(rebuilt)
    assert found["/"][1]["robot"] == "new" and found["/"][1]["num_episodes"] == len(before) + 2
    assert found["episodes"][1].get("simtake_alike") == (len(before) + 2 if len(before) > 1 else None)
    assert ("simtake_mixed" in found["episodes"][1]) == (99 in before)
    with simtake.open(tmp_path) as recording:
        assert [take.positions[0, 0, 0] for take in recording] == [*before, 5, 6]
        assert [each._replace(review=None) for each in recording.summaries()] == [take.summary() for take in recording]


@pytest.mark.parametrize("unlisted", [3, 100])
def test_appending_opens_no_old_episode_but_the_first(tmp_path, monkeypatch, unlisted):
    monkeypatch.setattr(episode_table, "MOST_UNLISTED", unlisted)
    add(tmp_path, range(6), usd=True)
    opened, read = set(), reader._episode
    monkeypatch.setattr(reader, "_episode", lambda *given: opened.add(given[3]) or read(*given))
    add(tmp_path, [6], usd=True)
    assert opened == {0, 6} and (tmp_path / "Animation_tk007.usd").exists()


def test_many_appends_leave_no_pile_of_old_tables(tmp_path, few_unlisted):
    add(tmp_path / "once", range(30), metadata={"note": "x" * 5000})
    add(tmp_path / "often", range(20), metadata={"note": "x" * 5000})
    for tag in range(20, 30):
        add(tmp_path / "often", [tag])
    once, often = ((tmp_path / name / "episodes.hdf5").stat().st_size for name in ("once", "often"))
    assert often - once < 10 * 8192


@pytest.mark.parametrize("name", ["version_1", "version_1_views", "version_1_listed", "version_2_far"])
def test_adding_to_an_older_file_gives_what_rebuilding_would(tmp_path, name):
    old, found = Path(__file__).parents[1] / f"formats/golden/{name}.hdf5", []
    for earlier in (old, None):
        twice = concatenate([reader.read_session(old), reader.read_session(old)])
        header = replace(twice.header, facts=twice.header.facts.updated(baked=len(twice.episodes) // 2))
        (draft := tmp_path / str(len(found))).touch()
        writer.write_session(replace(twice, header=header), draft, earlier)
        found.append(everything(draft))
    assert found[0] == found[1] and found[0]["/"][1]["simtake_format_version"] == 2


def test_a_session_with_xyzw_quaternions_is_rebuilt(tmp_path):
    add(tmp_path, [1, 2])
    with h5py.File(tmp_path / "episodes.hdf5", "r+") as file:
        for episode in file["episodes"].values():
            del episode[name := "state/bodies/orientations"]
            episode[name] = np.tile(np.float32([0, 0, 0, 1]), (3, 2, 1))
            episode[name].attrs["quaternion_order"] = "xyzw"
    add(tmp_path, [3])
    with h5py.File(tmp_path / "episodes.hdf5") as file:
        assert json.loads(file["manifest/coord_conventions"][()])["quaternion_order"] == "wxyz"
        assert [each["state/bodies/orientations"][0, 0].tolist() for each in file["episodes"].values()] == UPRIGHT * 3
