"""What recording costs: against the bare write, against MuJoCo's own USD exporter, and in memory."""

import contextlib
import io
import os
import struct
import tempfile
import time
import zlib
from pathlib import Path

import mujoco
import numpy as np

import simtake

from measuring import Result, best_of, peak_megabytes, seconds, tumbling


def capture() -> Result:
    frames, bodies = 2000, 676
    positions, wxyzs = tumbling(frames, bodies)

    def ours(folder: Path) -> float:
        with simtake.record_arrays([f"body_{number}" for number in range(bodies)], folder, usd=False) as recorder:
            start = time.perf_counter()
            for frame in range(frames):
                recorder.capture(frame / 60, positions[frame], wxyzs[frame])
            return time.perf_counter() - start

    def floor(folder: Path) -> float:
        file = os.open(folder / "floor", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        start = time.perf_counter()
        for frame in range(frames):
            payload = struct.pack("<d", frame / 60) + positions[frame].tobytes() + wxyzs[frame].tobytes()
            os.write(file, struct.pack("<II", len(payload), zlib.crc32(payload)) + payload)
        elapsed = time.perf_counter() - start
        os.close(file)
        return elapsed

    own, baseline = (each / frames for each in best_of(5, ours, floor))
    return Result("Capture 676 poses, cost", seconds(own), seconds(baseline), own / baseline, 2, at_most=True)


def mujoco_recording() -> Result:
    from mujoco.usd.exporter import USDExporter

    frames = 1000
    boxes = "".join(
        f'<body pos="{number % 25} {number // 25} 0"><freejoint/><geom type="box" size=".1 .1 .1"/></body>'
        for number in range(500)
    )
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><option timestep="0.02" gravity="0 0 0"/><worldbody>{boxes}</worldbody></mujoco>'
    )

    def run(start, each, finish) -> float:
        """All of it but the physics: setting up, every frame, and the finished files."""
        data = mujoco.MjData(model)
        data.qvel = np.random.default_rng(0).normal(0, 0.1, model.nv)
        mujoco.mj_forward(model, data)
        began, physics = time.perf_counter(), 0.0
        recorder = start(data)
        for _ in range(frames):
            before = time.perf_counter()
            mujoco.mj_step(model, data)
            physics += time.perf_counter() - before
            each(recorder, data)
        finish(recorder)
        return time.perf_counter() - began - physics

    def ours(folder: Path) -> float:
        return run(
            lambda data: simtake.record(model, data, folder, fps=50),
            lambda rec, _: rec.capture(),
            lambda rec: rec.close(),
        )

    def theirs(folder: Path) -> float:
        with contextlib.redirect_stdout(io.StringIO()):
            return run(
                lambda _: USDExporter(model, output_directory_root=str(folder), verbose=False),
                lambda exporter, data: exporter.update_scene(data),
                lambda exporter: exporter.save_scene("usdc"),
            )

    own, baseline = best_of(2, ours, theirs)
    return Result("Record 500 MuJoCo bodies, speed-up", seconds(own), seconds(baseline), baseline / own, 25)


_RECORD_AND_EXPORT = """
import sys, numpy as np, simtake
folder, frames = sys.argv[1], int(sys.argv[2])
phases = np.arange(200.0)
with simtake.record_arrays([f"body_{number}" for number in range(200)], folder + "/out") as recorder:
    for frame in range(frames):
        turn = phases + frame / 100
        wxyzs = np.stack([np.cos(turn), np.sin(turn), 0 * turn, 0 * turn], axis=1)
        recorder.capture(frame / 60, wxyzs[:, :3], wxyzs, channels={"reward": frame})
with simtake.open(folder + "/out") as recording:
    simtake.export(recording, folder + "/take.usdc")
"""


def memory() -> Result:
    peaks = []
    for frames in (5000, 50_000):
        with tempfile.TemporaryDirectory() as folder:
            peaks.append(peak_megabytes(_RECORD_AND_EXPORT, folder, frames))
    short, long = peaks
    return Result(
        "Ten times the frames, peak memory", f"{long:.0f} MB", f"{short:.0f} MB", long / short, 1.3, at_most=True
    )
