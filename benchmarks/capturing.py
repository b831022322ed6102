"""What recording costs: against the bare write, against MuJoCo's own USD exporter, and in memory."""

import contextlib
import io
import os
import struct
import subprocess
import sys
import tempfile
import time
import warnings
import zlib
from pathlib import Path

import mujoco
import numpy as np

import simtake

from measuring import Result, best_of, peak_megabytes, seconds, tumbling
from steps import PANDA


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


def capture_qpos() -> Result:
    """The `qpos` of a humanoid with 29 joints, in float32 as a GPU gives it."""
    frames, envs = 200, 4096
    chain = '<body pos="0 0 .1"><joint/><geom size=".04"/>' * 29 + "</body>" * 29
    model = mujoco.MjModel.from_xml_string(
        f'<mujoco><worldbody><body><freejoint/><geom size=".1"/>{chain}</body></worldbody></mujoco>'
    )
    qpos = np.random.default_rng(0).normal(size=(8, envs, model.nq)).astype(np.float32)

    def ours(folder: Path) -> float:
        with simtake.record_qpos(model, folder, num_envs=envs, usd=False) as recorder:
            start = time.process_time()
            for frame in range(frames):
                recorder.capture(frame / 50, qpos[frame % 8])
            elapsed = time.process_time() - start
            recorder.discard_episode()  # Closing is not what is timed.
        return elapsed

    def floor(folder: Path) -> float:
        with (folder / "floor").open("wb", buffering=0) as file:
            start = time.process_time()
            for frame in range(frames):
                payload = struct.pack("<d", frame / 50) + qpos[frame % 8].tobytes()
                file.write(struct.pack("<II", len(payload), zlib.crc32(payload)) + payload)
            return time.process_time() - start

    with warnings.catch_warnings(action="ignore", category=simtake.SimtakeWarning):
        own, baseline = (each / frames for each in best_of(5, ours, floor))
    name = "Capture the `qpos` of 4,096 environments, cost"
    return Result(name, seconds(own), seconds(baseline), own / baseline, 2, at_most=True)


_RENDER = """
import sys, mujoco, numpy as np
model = mujoco.MjModel.from_xml_path(sys.argv[1])
data, pictures = mujoco.MjData(model), []
data.ctrl = model.key_ctrl[0]
with mujoco.Renderer(model, 480, 640) as renderer:
    for number in range(10):
        mujoco.mj_step(model, data, 20)
        renderer.enable_depth_rendering() if number % 2 else renderer.disable_depth_rendering()
        renderer.update_scene(data)
        pictures.append(renderer.render())
np.savez(sys.argv[2], colour=pictures[::2], depth=pictures[1::2])
"""


def journal_pictures() -> list[Result]:
    """MuJoCo draws them in a process of its own, since `MUJOCO_GL` must be set before it is imported."""
    kinds = {"noise": np.random.default_rng(0).integers(0, 256, (5, 480, 640, 3), np.uint8)}
    if PANDA.exists():
        with tempfile.TemporaryDirectory() as home:
            env = ({"MUJOCO_GL": "egl"} if sys.platform == "linux" else {}) | dict(os.environ)
            subprocess.run([sys.executable, "-c", _RENDER, PANDA, Path(home, "all.npz")], env=env, check=True)
            with np.load(Path(home, "all.npz")) as rendered:
                kinds = dict(rendered) | kinds
    return [row for kind, pictures in kinds.items() for row in _journal_pictures(kind, pictures)]


def _journal_pictures(kind: str, pictures: np.ndarray, frames: int = 50) -> list[Result]:
    sizes, positions, wxyzs = [], *tumbling(frames, 1)

    def ours(folder: Path) -> float:
        with simtake.record_arrays(["body"], folder, usd=False) as recorder:
            start = time.process_time()
            for frame in range(frames):
                recorder.capture(frame / 60, positions[frame], wxyzs[frame], channels={"eye": pictures[frame % 5]})
            elapsed = time.process_time() - start
            sizes.append((folder / "episodes.journal").stat().st_size / frames)
        return elapsed

    def floor(folder: Path) -> float:
        with (folder / "floor").open("wb", buffering=0) as file:
            start = time.process_time()
            for frame in range(frames):
                payload = pictures[frame % 5].tobytes()
                file.write(struct.pack("<II", len(payload), zlib.crc32(payload)) + payload)
            return time.process_time() - start

    own, baseline = (each / frames for each in best_of(5, ours, floor))
    name, raw = f"Capture a 640x480 picture of {kind}", pictures[0].nbytes
    cost = Result(f"{name}, cost", seconds(own), seconds(baseline), own / baseline, 1.5, at_most=True)
    stored, target = f"{sizes[0] / 1e3:.0f} kB", 0.2 if kind == "colour" else None
    size = Result("The same, size in the journal", stored, f"{raw / 1e3:.0f} kB", sizes[0] / raw, target, at_most=True)
    return [cost] if kind == "noise" else [cost, size]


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
