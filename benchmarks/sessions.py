"""Sessions of 16 articulations of 11 links and 500 rigid bodies, against Isaac Sim's design: a dataset per channel."""

import tempfile
import time
from pathlib import Path

import h5py
import mujoco
import numpy as np
from pxr import Usd, UsdGeom

import simtake
from simtake import episodes

from measuring import Result, best_of, seconds

ROBOTS, LINKS, BODIES = 16, 11, 500
POSES = ROBOTS * LINKS + BODIES
ROWS = {f"state/robot_{n}": slice(n * LINKS, (n + 1) * LINKS) for n in range(ROBOTS)} | {
    f"state/body_{n}": n for n in range(ROBOTS * LINKS, POSES)
}
BUFFER = 1024


def _simulation() -> tuple[mujoco.MjModel, mujoco.MjData, Usd.Stage]:
    bodies = "".join(f'<body name="b{n}" pos="{n} 0 0"><freejoint/><geom size=".1"/></body>' for n in range(POSES))
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies}</worldbody></mujoco>")
    stage = Usd.Stage.CreateInMemory()
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    UsdGeom.SetStageUpAxis(stage, "Z")
    for number in range(POSES):
        UsdGeom.Xform.Define(stage, f"/World/b{number}")
    return model, mujoco.MjData(model), stage


def _record(folder: Path, frames: int) -> float:
    """An `EpisodeRecorder` with a track for each robot and body, from opening to the finished file."""
    model, data, stage = _simulation()
    paths = [f"/World/b{number}" for number in range(POSES)]
    start = time.perf_counter()
    with episodes.EpisodeRecorder(folder, stage=stage, pose_backend="mujoco", model=model, data=data) as recorder:
        for group, rows in ROWS.items():
            if isinstance(rows, slice):
                recorder.add(episodes.ArticulationRecordable(group=group, prim_path="/World", link_paths=paths[rows]))
            else:
                recorder.add(episodes.RigidBodyRecordable(group=group, prim_path=paths[rows]))
        recorder.open_session(folder / "ours.hdf5")
        recorder.start_episode()
        for frame in range(frames):
            data.qpos[2::7] = data.time = frame / 60
            recorder.step()
    return time.perf_counter() - start


def _append(folder: Path, frames: int) -> float:
    """Each channel has a buffer, which is appended to its own growing dataset when it is full."""
    model, data, _ = _simulation()
    start = time.perf_counter()
    with h5py.File(folder / "theirs.hdf5", "w") as file:
        channels = []
        for group, rows in ROWS.items():
            for name, source in (("position", data.xpos[1:]), ("orientation", data.xquat[1:])):
                shape = source[rows].shape
                dataset = file.create_dataset(
                    f"{group}/{name}", (0, *shape), "f4", maxshape=(None, *shape), chunks=(BUFFER, *shape)
                )
                channels.append((source, rows, np.empty((BUFFER, *shape), "f4"), dataset))
        for frame in range(frames):
            data.qpos[2::7] = frame / 60
            mujoco.mj_kinematics(model, data)
            held = frame % BUFFER + 1
            for source, rows, buffer, dataset in channels:
                buffer[held - 1] = source[rows]
                if held == BUFFER or frame == frames - 1:
                    dataset.resize(frame + 1, axis=0)
                    dataset[frame + 1 - held :] = buffer[:held]
    return time.perf_counter() - start


def _record_arrays(folder: Path, frames: int) -> float:
    """The same poses through `record_arrays`, which keeps them as one track."""
    model, data, _ = _simulation()
    start = time.perf_counter()
    with simtake.record_arrays([f"b{number}" for number in range(POSES)], folder, usd=False) as recorder:
        for frame in range(frames):
            data.qpos[2::7] = frame / 60
            mujoco.mj_kinematics(model, data)
            recorder.capture(frame / 60, data.xpos[1:], data.xquat[1:])
    return time.perf_counter() - start


def session_of_arrays() -> Result:
    own, baseline = best_of(3, lambda folder: _record_arrays(folder, 10_000), lambda folder: _append(folder, 10_000))
    return Result("Record a session with `record_arrays`, speed-up", seconds(own), seconds(baseline), baseline / own, 5)


def session_of_tracks() -> Result:
    own, baseline = best_of(3, lambda folder: _record(folder, 10_000), lambda folder: _append(folder, 10_000))
    return Result("The same with `EpisodeRecorder`, speed-up", seconds(own), seconds(baseline), baseline / own, 5)


def random_frame() -> Result:
    frames = np.random.default_rng(0).integers(10_000, size=100).tolist()
    with tempfile.TemporaryDirectory() as home:
        _record(Path(home), 10_000)
        _append(Path(home), 10_000)
        with simtake.open(Path(home, "ours.hdf5")) as (take,), h5py.File(Path(home, "theirs.hdf5")) as file:
            datasets = [dataset for group in ROWS for dataset in file[group].values()]

            def ours(_: Path) -> None:
                for frame in frames:
                    take.positions[frame], take.wxyzs[frame]

            def theirs(_: Path) -> None:
                for frame in frames:
                    [dataset[frame] for dataset in datasets]

            own, baseline = (each / len(frames) for each in best_of(3, ours, theirs))
    return Result("Read a random frame of it, speed-up", seconds(own), seconds(baseline), baseline / own, 100)


def session_size() -> Result:
    with tempfile.TemporaryDirectory() as folder:
        _record(Path(folder), 100)
        size, payload = Path(folder, "ours.hdf5").stat().st_size, 100 * POSES * 7 * 4
    sizes = f"{size / 1e6:.2f} MB", f"{payload / 1e6:.2f} MB"
    return Result("100 frames of it, size", *sizes, size / payload, 2, at_most=True)
