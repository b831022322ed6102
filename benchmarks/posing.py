"""A long motion file of the G1 as body poses, against a bare loop of `mj_kinematics`."""

import tempfile
import time
from pathlib import Path

import mujoco
import numpy as np

import simtake
from simtake.core.diagnostics import collecting
from simtake.core.lazy import blocks, row_bytes
from simtake.formats.logs.root_poses import pose_places
from simtake.physics.skeleton import load_drawable

from measuring import Result, best_of, peak_megabytes, seconds

LOGS = Path(__file__).parents[2] / "shared/data/logs"
MODEL = LOGS / "models/unitree_g1/g1_29dof_rev_1_0.xml"
FRAMES = 1_000_000
_READ = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); import posing; posing.read(sys.argv[1])"


def read(file: Path) -> None:
    """Open the file, and go through every pose as an export does."""
    with simtake.open(file, model=MODEL) as recording:
        take = recording[0]
        for block in blocks(len(take.times), row_bytes(take.wxyzs)):
            take.positions[block], take.wxyzs[block]


def motion_file() -> list[Result]:
    """The baseline has its rows in memory and its model compiled, and keeps no pose. Ours starts from the paths."""
    clip = np.loadtxt(LOGS / "motion/g1_moves/B_HandsUp.csv", delimiter=",")
    qposes = np.resize(clip[:, [*pose_places(0, "xyzw"), *range(7, 36)]], (FRAMES, 36))
    with collecting():
        model = load_drawable(MODEL)  # Its skeleton has about as many geoms as its missing meshes would be.

    def bare(_: Path) -> float:
        data, start = mujoco.MjData(model), time.perf_counter()
        for qpos in qposes:
            data.qpos[:] = qpos
            mujoco.mj_kinematics(model, data)
        return time.perf_counter() - start

    with tempfile.TemporaryDirectory() as folder:
        long, short = Path(folder, "long.npz"), Path(folder, "short.npz")
        for file, rows in ((long, qposes), (short, qposes[: FRAMES // 10])):
            np.savez(file, fps=60, qpos=rows)
        ours, plain = best_of(3, lambda _: read(long), bare)
        most, least = (peak_megabytes(_READ, file) for file in (long, short))
    return [
        Result("A million frames of the G1 as body poses", seconds(ours), seconds(plain), ours / plain, 1.5, True),
        Result(
            "Its memory, against a tenth of the frames", f"{most:.0f} MB", f"{least:.0f} MB", most / least, 1.5, True
        ),
    ]
