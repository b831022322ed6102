"""What closing a recording and adding to one cost, and how small sessions are."""

import shutil
import tempfile
import time
from functools import cache
from pathlib import Path

import h5py
import mujoco
import numpy as np

import simtake
from simtake.render import Renderer

import steps
from measuring import Result, best_of, seconds, tumbling

ENVIRONMENTS, BODIES, FRAMES = 512, 12, 500


@cache
def _poses() -> tuple[np.ndarray, ...]:
    return tuple(each.reshape(FRAMES, ENVIRONMENTS, BODIES, -1) for each in tumbling(FRAMES, ENVIRONMENTS * BODIES))


def close_environments(folder: Path, *, usd: bool) -> float:
    """Record environments that reset every 50 to 220 frames, in about 2,200 episodes. Returns the seconds to close."""
    (positions, wxyzs), rng = _poses(), np.random.default_rng(0)
    paths = [f"/World/body_{number}" for number in range(BODIES)]
    origins = [[2 * (env % 32), 2 * (env // 32), 0] for env in range(ENVIRONMENTS)]
    with simtake.record_arrays(paths, folder, origins=origins, usd=usd) as recorder:
        left = rng.integers(50, 221, ENVIRONMENTS)
        for frame in range(FRAMES):
            recorder.capture(frame / 60, positions[frame], wxyzs[frame])
            left -= 1
            recorder.end_episode(envs=left == 0, success=rng.random(ENVIRONMENTS) < 0.5)
            left = np.where(left, left, rng.integers(50, 221, ENVIRONMENTS))
        start = time.perf_counter()
    return time.perf_counter() - start


def save_arrays(folder: Path) -> float:
    """The seconds that `numpy.savez` takes for the poses that `close_environments` records."""
    poses, start = _poses(), time.perf_counter()
    np.savez(folder / "poses.npz", *poses)
    return time.perf_counter() - start


def closing() -> Result:
    own, baseline = best_of(5, lambda folder: close_environments(folder, usd=False), save_arrays)
    return Result("Close 512 environments, cost", seconds(own), seconds(baseline), own / baseline, 4, at_most=True)


def _record_episodes(model: mujoco.MjModel, folder: Path, episodes: int, *, usd: bool) -> float:
    """Seconds to append episodes of 100 steps, from `record` to closed."""
    (data, controls), start = steps.moving(model, 100), time.perf_counter()
    with simtake.record(model, data, folder, append=True, usd=usd) as recorder:
        for _ in range(episodes):
            for data.ctrl in controls:
                mujoco.mj_step(model, data)
                recorder.capture()
            recorder.end_episode()
    return time.perf_counter() - start


def appending(*, usd: bool = False) -> Result:
    model = mujoco.MjModel.from_xml_path(str(steps.GYMNASIUM / "inverted_pendulum.xml"))
    with tempfile.TemporaryDirectory() as home:
        for episodes in (1000, 10):
            _record_episodes(model, Path(home, str(episodes)), episodes, usd=usd)

        def append_to(episodes: int, folder: Path) -> float:
            shutil.copytree(Path(home, str(episodes)), folder, dirs_exist_ok=True)
            return _record_episodes(model, folder, 1, usd=usd)

        own, baseline = best_of(7, lambda folder: append_to(1000, folder), lambda folder: append_to(10, folder))
    return Result("Append to 1,000 episodes, against 10", seconds(own), seconds(baseline), own / baseline, 4, True)


def compressed() -> list[Result]:
    """A Panda whose controls change at every step, and its pictures. The baseline is the size of the arrays."""
    if not steps.PANDA.exists():
        return []
    spec = mujoco.MjSpec.from_file(str(steps.PANDA))
    spec.worldbody.add_camera(name="eye", pos=[0.3, -1.5, 0.8], xyaxes=[1, 0, 0, 0, 0.3, 1])
    with tempfile.TemporaryDirectory() as home:
        steps.loop(spec.compile(), 5000, run := Path(home, "run"))
        with simtake.open(run) as (take,), Renderer(take, camera="eye", size=(640, 480)) as renderer:
            pictures = np.stack([renderer.picture(moment) for moment in take.times[::30]])
        with simtake.record_arrays(["body"], filmed := Path(home, "filmed"), usd=False) as recorder:
            for frame, picture in enumerate(pictures):
                recorder.capture(frame / 2, [[frame, 0, 0]], [[1, 0, 0, 0]], channels={"camera": picture})
        with simtake.open(filmed) as (take,):
            assert np.array_equal(take.channels["camera"].values, pictures)
        return [_size("5,000 Panda steps, size", run, 0.5), _size("Its pictures at 640x480, size", filmed, 0.2)]


def _size(name: str, folder: Path, target: float) -> Result:
    sizes = []
    with h5py.File(path := folder / "episodes.hdf5") as file:
        file.visititems(lambda _, node: sizes.append(getattr(node, "nbytes", 0)))
    own, raw = path.stat().st_size, sum(sizes)
    return Result(name, f"{own / 1e6:.2f} MB", f"{raw / 1e6:.2f} MB", own / raw, target, at_most=True)


def closing_and_baking() -> Result:
    own, baseline = best_of(5, lambda folder: close_environments(folder, usd=True), save_arrays)
    return Result("The same with the bake, cost", seconds(own), seconds(baseline), own / baseline, 12, at_most=True)
