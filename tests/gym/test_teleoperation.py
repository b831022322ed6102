"""The teleoperation example, typed into through a real terminal."""

import json
import os
import select
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import simtake

pty = pytest.importorskip("pty")
EXAMPLE = Path(__file__).parents[2] / "examples/teleoperation.py"


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        assert select.select([terminal], [], [], 120)[0], seen
        try:
            seen += os.read(terminal, 4096)
        except OSError:
            pytest.fail(seen.decode())


@pytest.mark.slow
def test_keys_drive_the_arm_and_the_good_episodes_become_a_dataset(tmp_path):
    ours, theirs = pty.openpty()
    command = [sys.executable, EXAMPLE, tmp_path, "--no-open", "--task", "Raise the hand"]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            read_until(ours, b"first key")
            os.write(ours, b"g" + b"aaab" + b"wwwx" + b"rrRRr" + b"." * 25 + b"g" + b"ddq")
            read_until(ours, b"Wrote")
            assert process.wait(60) == 0
        finally:
            process.kill()
            os.close(ours)
    with simtake.open(tmp_path / "recording") as recording:
        assert [(take.success, len(take.times)) for take in recording] == [(False, 4), (True, 31)]
        good = recording[1]
        moved = (good.positions[-1] - good.positions[0])[["finger" in path for path in good.paths]]
        np.testing.assert_allclose(moved.mean(axis=0), [0, 0, 0.05], atol=0.004)
        table = pq.read_table(next((tmp_path / "dataset/data").rglob("*.parquet")))
        np.testing.assert_allclose(table["action"].to_pylist(), good.channels["actions"].values, atol=1e-6)
    assert json.loads((tmp_path / "dataset/meta/info.json").read_text())["total_episodes"] == 1
    assert "Raise the hand" in str(pq.read_table(tmp_path / "dataset/meta/tasks.parquet").to_pylist())
    assert simtake.verify(tmp_path / "recording")
