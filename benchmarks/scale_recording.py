"""Recording at training scale, and looking at the result."""

import tempfile
from pathlib import Path

import numpy as np

import simtake

from measuring import Result
from scaling import FPS, Cost, command, cost, memory_within, time_within, within_budget

PATHS = [f"/World/body_{number}" for number in range(12)]
_PENDULUM = """<mujoco><worldbody><body name="arm"><joint name="hinge" axis="0 1 0"/><geom size=".1" pos=".2 0 0"/>
</body></worldbody><actuator><motor joint="hinge"/></actuator></mujoco>"""


def environments(count: int = 4096, frames: int = 1000) -> list[Result]:
    """They reset every 50 to 250 frames. The recorder dies, so `recover` does the work of closing."""
    name = f"{count:,} environments x 12 bodies x {frames:,} frames"
    with tempfile.TemporaryDirectory() as home:
        folder, small = Path(home, "large"), Path(home, "small")
        costs = cost(_record_environments, folder, count, frames), cost(command, "recover", folder)
        both = Cost(sum(each.seconds for each in costs), max(each.megabytes for each in costs))
        rows = [within_budget(f"Record and recover {name}", both)]
        cost(_record_environments, small, 16, frames)
        simtake.recover(small)
        own, baseline = (cost(_read_environments, each, frames).seconds for each in (folder, small))
        rows.append(time_within("Read 4 of those environments", own, baseline, "of 16", 2))
        return rows + _quick_to_look_at("them", folder, small, "16 environments")


def many_episodes() -> list[Result]:
    return _large("10,000 episodes of 20 frames", (10_000, 20), (1000, 20))


def long_episode() -> list[Result]:
    return _large("one episode of 1,000,000 frames", (1, 1_000_000), (1, 100_000))


def finishing() -> list[Result]:
    """Recording and closing, with the bake. A pendulum's steps are quick, and its size hides no growth."""
    rows = []
    for name, job, *more in (
        ("MuJoCo steps", _record_steps, False),
        ("MuJoCo steps with actions", _record_steps, True),
        ("frames of arrays", _record_frames),
    ):
        with tempfile.TemporaryDirectory() as home:
            own, tenth = (cost(job, Path(home, str(count)), count, *more) for count in (3_000_000, 300_000))
        ratio = own.megabytes / tenth.megabytes
        rows.append(
            Result(f"Finish 3,000,000 {name}, peak memory", own.size, f"{tenth.size}: a tenth", ratio, 1.1, True)
        )
    return rows


def _record_steps(folder: str, steps: int, with_actions: bool) -> None:
    import mujoco

    model = mujoco.MjModel.from_xml_string(_PENDULUM)
    data = mujoco.MjData(model)
    with simtake.record(model, data, folder) as recorder:
        for _ in range(steps):
            mujoco.mj_step(model, data)
            recorder.capture(channels={"actions": data.ctrl} if with_actions else None)


def _record_frames(folder: str, frames: int) -> None:
    positions, wxyzs = (each[:2] for each in _poses())
    with simtake.record_arrays(PATHS[:2], folder) as recorder:
        for frame in range(frames):
            positions[0, 0] = frame % 600 / 600
            recorder.capture(frame / FPS, positions, wxyzs)


def _large(name: str, size: tuple[int, int], tenth: tuple[int, int]) -> list[Result]:
    with tempfile.TemporaryDirectory() as home:
        folder, middle, small = (Path(home, each) for each in ("large", "tenth", "small"))
        own, baseline = cost(_record_episodes, folder, *size), cost(_record_episodes, middle, *tenth)
        _record_episodes(small, 1, 600)
        return [
            time_within(f"Record {name}", own.seconds, baseline.seconds, "a tenth", 12),
            memory_within("The same", own, baseline),
            *_quick_to_look_at("it", folder, small, "600 frames"),
        ]


def _quick_to_look_at(name: str, large: Path, small: Path, what: str) -> list[Result]:
    """`info` as a whole process; and in Chromium the first picture, and a seek to a part that is not loaded."""
    from playing import first_picture_and_seek

    own, baseline = (cost(command, "info", each).seconds for each in (large, small))
    (picture, seek), (usual_picture, usual_seek) = map(first_picture_and_seek, (large, small))
    return [
        time_within(f"`info` on {name}", own, baseline, what, 3),
        time_within(f"Studio: first picture of {name}", picture, usual_picture, what, 3),
        time_within(f"Studio: a seek to the end of {name}", seek, usual_seek, what, 3),
    ]


def _poses(*environments: int) -> tuple[np.ndarray, np.ndarray]:
    positions = np.random.default_rng(0).normal(0, 0.3, (*environments, len(PATHS), 3)).astype(np.float32)
    return positions, np.tile(np.float32([1, 0, 0, 0]), (*environments, len(PATHS), 1))


def _record_environments(folder: str, count: int, frames: int) -> object:
    """Each body's x is the frame's number, and its y the environment's. The recorder is left open."""
    (positions, wxyzs), rng = _poses(count), np.random.default_rng(0)
    origins = [[2 * (env % 64), 2 * (env // 64), 0] for env in range(count)]
    recorder, left = simtake.record_arrays(PATHS, folder, origins=origins, usd=False), rng.integers(50, 251, count)
    positions[:, 0, 1] = np.arange(count) / 4096
    for frame in range(frames):
        positions[:, 0, 0], left = frame / 1024, left - 1
        recorder.capture(frame / FPS, positions, wxyzs)
        recorder.end_episode(envs=left == 0, success=rng.random(count) < 0.5)
        left = np.where(left, left, rng.integers(50, 251, count))
    return recorder


def _read_environments(folder: str, frames: int) -> None:
    with simtake.open(folder) as recording:
        for env in (0, 5, 10, 15):
            places = np.concatenate([take.positions[:, 0, :2] for take in recording.of_envs([env])])
            assert places.tolist() == [[frame / 1024, env / 4096] for frame in range(frames)]


def _record_episodes(folder: Path | str, episodes: int, frames: int) -> None:
    positions, wxyzs = _poses()
    with simtake.record_arrays(PATHS, folder, usd=False) as recorder:
        for _ in range(episodes):
            for frame in range(frames):
                positions[0, 0] = frame % 600 / 600
                recorder.capture(frame / FPS, positions, wxyzs, channels={"reward": frame / frames})
            recorder.end_episode(success=True)
