"""Running the demo under the recorder."""

from pathlib import Path

import mujoco

from simtake.capture.mujoco_recorder import record
from simtake.core import progress
from simtake.demo import build


def record_demo(out: Path | None, robot: Path | None, *, overwrite: bool = False) -> tuple[Path, list[bool]]:
    """Returns the recording's folder, and for each arm whether its cube ended in the air."""
    demo = build(robot)
    steps = round(demo.duration / demo.model.opt.timestep)
    with record(demo.model, demo.data, out, metadata={"task": "Lift the cube"}, overwrite=overwrite) as recorder:
        with progress.task("Simulating", steps) as advance:
            for _ in range(steps):
                demo.control()
                for name, data in demo.drain_events():
                    recorder.event(name, data)
                mujoco.mj_step(demo.model, demo.data)
                recorder.capture()
                advance(1)
        lifted = demo.lifted()
        recorder.end_episode(success=all(lifted), metadata={"lifted": lifted})
    return recorder.path, lifted
