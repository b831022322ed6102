"""What watching a MuJoCo program costs, against its bare steps."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import gymnasium
import mujoco
import numpy as np

import simtake

from measuring import Result, best_of, seconds

PANDA = Path(__file__).parents[2] / "shared/data/robots/mjcf/franka_emika_panda/scene.xml"
GYMNASIUM = Path(gymnasium.__file__).parent / "envs/mujoco/assets"
ROBOTS = {
    "Panda": (PANDA, 20_000, 2.0),
    "Ant": (GYMNASIUM / "ant.xml", 2000, 1.3),
    "Humanoid": (GYMNASIUM / "humanoid.xml", 1000, 1.1),
    "Pendulum": (GYMNASIUM / "inverted_pendulum.xml", 10_000, None),
}
"""The file, the steps to take, and the most that recording may cost."""


def moving(model: mujoco.MjModel, steps: int) -> tuple[mujoco.MjData, np.ndarray]:
    """A starting state, and controls that keep the robot moving."""
    data = simtake.initial_data(model)
    reach = 0.1 * np.ptp(model.actuator_ctrlrange, axis=1)
    phases = np.arange(steps)[:, None] * model.opt.timestep * 3 + np.arange(model.nu)
    return data, data.ctrl + reach * np.sin(phases)


def loop(model: mujoco.MjModel, steps: int, out: Path | None, *, whole: bool = False, actions: bool = False) -> float:
    """Seconds for the README's loop, which records if there is an `out`. With `whole`, from `record` to the bake."""
    data, controls = moving(model, steps)
    ctrl, began = data.ctrl, time.perf_counter()
    if out is None:
        for control in controls:
            ctrl[:] = control
            mujoco.mj_step(model, data)
        return time.perf_counter() - began
    with simtake.record(model, data, out, usd=whole) as recorder:
        start = time.perf_counter()
        for control in controls:
            ctrl[:] = control
            mujoco.mj_step(model, data)
            recorder.capture(channels={"actions": ctrl}) if actions else recorder.capture()
        elapsed = time.perf_counter() - start
    return time.perf_counter() - began if whole else elapsed


def _ratio(name: str, file: Path, steps: int, target: float | None, **options: bool) -> Result:
    model = mujoco.MjModel.from_xml_path(str(file))
    own, bare = best_of(7, lambda out: loop(model, steps, out, **options), lambda _: loop(model, steps, None))
    each = 1 if options.get("whole") else steps
    return Result(name, seconds(own / each), seconds(bare / each), own / bare, target, at_most=True)


def unmodified(file: str, steps: int) -> None:
    """Within `simtake run`: print the seconds of a loop, and of the same with MuJoCo's own function."""
    model = mujoco.MjModel.from_xml_path(file)

    def timed(step: Callable[..., None]) -> float:
        data, controls = moving(model, steps)
        step(model, data)  # The first writes the scene.
        ctrl, began = data.ctrl, time.perf_counter()
        for control in controls:
            ctrl[:] = control
            step(model, data)
        return time.perf_counter() - began

    print(*best_of(7, lambda _: timed(mujoco.mj_step), lambda _: timed(mujoco._functions.mj_step)))


def _run_ratio(name: str, file: Path, steps: int, target: float | None) -> Result:
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "simtake", "run", "--out", out, "--", sys.executable, __file__, str(file)]
        own, bare = map(float, subprocess.run([*command, str(steps)], capture_output=True, check=True).stdout.split())
    return Result(name, seconds(own / steps), seconds(bare / steps), own / bare, target, at_most=True)


def steps() -> list[Result]:
    known = {name: each for name, each in ROBOTS.items() if each[0].exists()}
    results = [_ratio(f"{name}: a step and its capture, cost", *each) for name, each in known.items()]
    results += [_run_ratio(f"{name}: a step under `simtake run`, cost", *each) for name, each in known.items()]
    if "Panda" in known:
        results.append(_ratio("Panda: the same with a channel, cost", PANDA, 20_000, None, actions=True))
        results.append(_ratio("Panda: 50,000 steps, from `record` to the bake, cost", PANDA, 50_000, 3.5, whole=True))
    return results


if __name__ == "__main__":
    unmodified(sys.argv[1], int(sys.argv[2]))
