"""An HDF5 file that simtake has open is still anyone's to open, in this process or another."""

import multiprocessing
import subprocess
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simtake

FRAMES = 2000
POSITIONS = np.arange(FRAMES * 3).reshape(FRAMES, 1, 3) / 256
HOLD = "import h5py, sys; file = h5py.File(sys.argv[1], 'r+'); print('open', flush=True); sys.stdin.read()"


@pytest.fixture(scope="module", params=[None, "isaaclab"], ids=["session", "demonstrations"])
def file(request, tmp_path_factory):
    times, wxyzs = np.arange(FRAMES) / 64, np.tile([1.0, 0, 0, 0], (FRAMES, 1, 1))
    actions = {"actions": simtake.Series(times[:-1], np.zeros((FRAMES - 1, 1)), "held")}
    take = simtake.Take.from_arrays(["a"], times, POSITIONS, wxyzs, fps=64, channels=actions)
    simtake.export(take, path := tmp_path_factory.mktemp("shared") / "one.hdf5", format=request.param)
    return path


@pytest.mark.parametrize("options", [{}, {"mode": "r+"}, {"locking": False}], ids=str)
def test_h5py_and_simtake_open_a_file_in_either_order(file, options):
    with simtake.open(file) as (take,):
        with h5py.File(file, **options) as plain:
            assert plain.keys()
        assert_array_equal(take.positions, POSITIONS)
    with h5py.File(file, **options) as plain:
        with simtake.open(file) as (take,):
            assert_array_equal(take.positions, POSITIONS)
        assert plain.keys()


@pytest.mark.slow
@pytest.mark.parametrize("writer_first", [True, False])
def test_a_writer_in_another_process_and_simtake_do_not_keep_each_other_out(file, writer_first):
    early = None if writer_first else simtake.open(file)
    with subprocess.Popen([sys.executable, "-c", HOLD, file], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        assert writer.stdout.readline().strip() == b"open"
        with early or simtake.open(file) as (take,):
            assert_array_equal(take.positions, POSITIONS)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Workers are forked on Linux.")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_workers_read_one_open_file_at_once(file):
    def read(seed):
        for frame in np.random.default_rng(seed).integers(FRAMES, size=500):
            assert_array_equal(take.positions[frame], POSITIONS[frame])

    with simtake.open(file) as (take,):
        workers = [multiprocessing.get_context("fork").Process(target=read, args=[seed]) for seed in range(3)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0, 0]
