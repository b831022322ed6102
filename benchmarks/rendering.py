"""What MuJoCo's pictures cost after the fact, against drawing the same states in a bare `mujoco.Renderer` loop."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import mujoco
import numpy as np

import simtake
from simtake.render import Renderer

import steps
from measuring import Result, best_of, seconds

SIZE = (224, 224)
BALL = """<mujoco><visual><quality shadowsize="0" offsamples="0"/></visual><worldbody><light pos="0 0 3"/>
<geom type="plane" size="1 1 1"/><camera name="eye" pos="0 -2 1" euler="65 0 0"/>
<body pos="0 0 .5"><joint name="turn"/><geom size=".1" pos=".3 0 0"/></body></worldbody>
<actuator><motor joint="turn" ctrlrange="-1 1"/></actuator></mujoco>"""


def rendering() -> list[Result]:
    """In a process of its own, since the bare loop needs `MUJOCO_GL` to be set before MuJoCo is imported."""
    env = {"MUJOCO_GL": "egl"} if sys.platform == "linux" else {}
    output = subprocess.run([sys.executable, __file__], env=env | dict(os.environ), check=True, stdout=subprocess.PIPE)
    return [
        Result(f"{name}, cost", seconds(own), seconds(bare), own / bare, 1.3, at_most=True)
        for name, (own, bare) in json.loads(output.stdout).items()
    ]


def costs(model: mujoco.MjModel, frames: int, kind: str, shift: float = 0.0) -> list[float]:
    """Each side opens and closes its renderer too. Ours draws `shift` seconds after each frame."""
    with tempfile.TemporaryDirectory() as folder:
        steps.loop(model, round(frames / 60 / model.opt.timestep), Path(folder, "out"))
        with simtake.open(Path(folder, "out")) as (take,):
            states = np.asarray(take.simulation["state"].values)

            def ours(_: Path) -> None:
                with Renderer(take, camera="eye", size=SIZE) as renderer:
                    for time in take.times:
                        getattr(renderer, kind)(time + shift)

            def bare(_: Path) -> None:
                data = mujoco.MjData(model)
                with mujoco.Renderer(model, *SIZE[::-1]) as renderer:
                    if kind != "picture":
                        getattr(renderer, f"enable_{kind}_rendering")()
                    for state in states:
                        mujoco.mj_setState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
                        mujoco.mj_forward(model, data)
                        renderer.update_scene(data, "eye")
                        renderer.render()

            return best_of(3, ours, bare)


if __name__ == "__main__":
    ball = mujoco.MjModel.from_xml_string(BALL)
    found = {"A ball without shadows: 300 pictures": costs(ball, 300, "picture")}
    found["The same, between frames"] = costs(ball, 300, "picture", 0.01)
    if steps.PANDA.exists():
        spec = mujoco.MjSpec.from_file(str(steps.PANDA))
        spec.worldbody.add_camera(name="eye", pos=[0.3, -1.5, 0.8], xyaxes=[1, 0, 0, 0, 0.3, 1])
        panda = spec.compile()
        found["Panda: 20 pictures between frames"] = costs(panda, 20, "picture", 0.01)
        found |= {
            f"Panda: {kind} at 20 frames": costs(panda, 20, kind) for kind in ("picture", "depth", "segmentation")
        }
    print(json.dumps(found))
