"""Recording at training scale, and the commands that read a recording."""

import contextlib
import io
import tempfile
from pathlib import Path
from urllib.request import urlopen

import numpy as np

import simtake

from measuring import Result
from scaling import FPS, Cost, cost, memory_within, time_within, within_budget

PATHS = [f"/World/body_{number}" for number in range(12)]
COMMANDS = ("record", "recover", "info", "episodes", "verify", "diff", "merge", "studio")

_MODEL = """<mujoco><option timestep="0.01"/><worldbody><geom type="plane" size="5 5 .1"/>
<body pos="0 0 1"><joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".03"/>
<body pos=".4 0 0"><joint axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".03"/></body></body>
<body pos="1 0 .5"><freejoint/><geom type="box" size=".1 .1 .1"/></body></worldbody></mujoco>"""


def environments(count: int = 4096, frames: int = 1000) -> list[Result]:
    """They reset every 50 to 250 frames. The recorder dies, so `recover` does the work of closing."""
    name = f"{count:,} environments x 12 bodies x {frames:,} frames"
    with tempfile.TemporaryDirectory() as home:
        folder, small = Path(home, "large"), Path(home, "small")
        costs = cost(_record_environments, folder, count, frames), cost(_command, "recover", folder)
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


def commands(episodes: int = 10, length: int = 2) -> list[Result]:
    """Each command on a MuJoCo recording ten times as long, and on one of ten times the episodes: the worse counts."""
    usual = _command_costs(episodes, length)
    larger = {"length": _command_costs(episodes, 10 * length), "episodes": _command_costs(10 * episodes, length)}
    rows, what = [], f"{episodes} episodes of {length} s"
    for command in COMMANDS:
        axis, costs = max(larger.items(), key=lambda each: each[1][command].seconds)
        name = f"`{command}` at ten times the {axis}"
        rows.append(time_within(name, costs[command].seconds, usual[command].seconds, what, 12))
    peak = max((costs["record"] for costs in larger.values()), key=lambda each: each.megabytes)
    return [*rows, memory_within("`record` at ten times either", peak, usual["record"])]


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

    own, baseline = (cost(_command, "info", each).seconds for each in (large, small))
    (picture, seek), (usual_picture, usual_seek) = map(first_picture_and_seek, (large, small))
    return [
        time_within(f"`info` on {name}", own, baseline, what, 3),
        time_within(f"Studio: first picture of {name}", picture, usual_picture, what, 3),
        time_within(f"Studio: a seek to the end of {name}", seek, usual_seek, what, 3),
    ]


def _command_costs(episodes: int, length: int) -> dict[str, Cost]:
    with tempfile.TemporaryDirectory() as home:
        model, out, killed = (Path(home, name) for name in ("model.xml", "out", "killed"))
        model.write_text(_MODEL)
        size = "--episodes", str(episodes), "--seconds", str(length)
        costs = {"record": cost(_command, "record", model, "--out", out, *size)}
        cost(_simulate, model, killed, episodes, length)
        arguments = {"recover": [killed], "diff": [out, out], "merge": [Path(home, "merged"), out, killed]}
        for command in COMMANDS[1:-1]:
            costs[command] = cost(_command, command, *arguments.get(command, [out]))
        return costs | {"studio": cost(_serve, out)}


def _command(*arguments: str) -> None:
    from simtake.cli import run

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said := io.StringIO()):
        status = run(arguments)
    assert status == 0, said.getvalue()


def _serve(folder: str) -> None:
    """All that the page asks for before its first picture."""
    with simtake.studio(folder, open_browser=False, port=0) as studio:
        for name in ("recording", "episodes?page=0", "take?take=0", "scene?take=0", "chunk?take=0&index=0"):
            with urlopen(f"{studio.url}api/{name}") as answer:
                answer.read()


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


def _simulate(file: str, folder: str, episodes: int, length: int) -> object:
    """The recorder is left open."""
    import mujoco

    model = simtake.load_model(file)
    recorder = simtake.record(model, data := mujoco.MjData(model), folder)
    for episode in range(episodes):
        if episode:
            mujoco.mj_resetData(model, data)
            recorder.checkpoint()
        for _ in range(round(length / model.opt.timestep)):
            mujoco.mj_step(model, data)
            recorder.capture()
    return recorder
