"""What it costs to ask a recording for what was never logged."""

import tempfile
import time
from pathlib import Path

import mujoco
import numpy as np

import simtake

import steps
from measuring import Result, best_of, seconds


def measure() -> list[Result]:
    """The Panda, whose steps are among the cheapest, with position, velocity and force sensors."""
    if not steps.PANDA.exists():
        return []
    spec, count, kinds, objects = mujoco.MjSpec.from_file(str(steps.PANDA)), 20_000, mujoco.mjtSensor, mujoco.mjtObj
    for joint in spec.joints:
        for kind in (kinds.mjSENS_JOINTPOS, kinds.mjSENS_JOINTVEL, kinds.mjSENS_JOINTACTFRC):
            spec.add_sensor(
                name=f"{joint.name} {kind.name}", type=kind, objtype=objects.mjOBJ_JOINT, objname=joint.name
            )
    model = spec.compile()
    with tempfile.TemporaryDirectory() as folder:
        steps.loop(model, count, Path(folder, "out"))
        with simtake.open(Path(folder, "out")) as (take,):
            sensors, forces, bare = best_of(
                7,
                lambda _: simtake.measure(take, "sensor") and None,
                lambda _: simtake.measure(take, "contact_force") and None,
                lambda _: steps.loop(model, count, None),
            )
    return [
        Result(f"Panda: measure {what}, cost", seconds(own), seconds(bare), own / bare, target, at_most=True)
        for what, own, target in (("27 sensors", sensors, 2), ("the contact force on each body", forces, None))
    ]


def contacts() -> Result:
    """The contacts of one frame, at random places in a take that is open."""
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><geom type="plane" size="1 1 1"/><body name="cube" pos="0 0 0.1"><freejoint/>'
        '<geom type="box" size=".1 .1 .1"/></body></worldbody></mujoco>'
    )

    def cost(duration: float) -> float:
        data = mujoco.MjData(model)
        data.qvel[0] = 1
        with tempfile.TemporaryDirectory() as folder:
            with simtake.record(model, data, Path(folder, "out"), usd=False) as recorder:
                while data.time < duration:
                    mujoco.mj_step(model, data)
                    recorder.capture()
            with simtake.open(recorder.path) as (take,):
                times = []
                for frame in np.random.default_rng(0).integers(len(take.times) - 1, size=200):
                    start = time.perf_counter()
                    assert simtake.contacts(take, start=take.times[frame], end=take.times[frame + 1])
                    times.append(time.perf_counter() - start)
        return float(np.mean(times))

    short, long = cost(10), cost(3600)
    return Result("Contacts at a frame of an hour, cost", seconds(long), seconds(short), long / short, 2, at_most=True)
