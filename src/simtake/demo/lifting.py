"""The demo as a whole: its scene, its state, and the controls of all its arms."""

from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from simtake.demo.picking import TICK, Picker
from simtake.demo.reaching import Reacher
from simtake.demo.robot import Robot, load_robot
from simtake.demo.scene import CUBE, build_scene, workspace
from simtake.physics.compat import require_mujoco
from simtake.physics.copies import checked_count, env_prefix

DEFAULT_ARM = Path(__file__).with_name("arm.xml")

LIFTED = 0.1
"""A cube counts as lifted once it is this far above where it lay, in lengths of the arm: about 10 cm."""

_OLDEST_MUJOCO = "3.3.5"  # The first with the rounded meshes that the default arm is made of.
_FIRST_START, _LAST_START = 0.2, 0.9


class Demo:
    """Arms that each lift a cube. Call `control()` before each `mujoco.mj_step(demo.model, demo.data)`.

    Attributes:
        model: The scene. Its camera `overview` frames every arm at 16:9.
        data: Its state, at the start until it is stepped.
        duration: Seconds by which every cube is up.
    """

    def __init__(self, robot: Robot, num_envs: int) -> None:
        reacher, places = Reacher(robot), workspace(robot)
        start = reacher.settle_on(places.ready, places.corners)
        self.model, bases = build_scene(robot, num_envs)
        self.data = mujoco.MjData(self.model)
        self.duration = 6.0
        delays = np.linspace(_FIRST_START, _LAST_START, num_envs)
        self._pickers = [
            Picker(self.model, self.data, robot, reacher, env=env, base=base, start=start, delay=delay)
            for env, (base, delay) in enumerate(zip(bases, delays, strict=True))
        ]
        self._controls = np.concatenate([picker.controls for picker in self._pickers])
        self._events: list[tuple[str, dict[str, Any]]] = []

        for picker in self._pickers:
            picker.take_starting_pose()
        mujoco.mj_forward(self.model, self.data)
        self._decided = 0.0
        self._before = self._after = self.data.ctrl[self._controls] = self._decide()
        mujoco.mj_forward(self.model, self.data)
        cubes = [self.model.joint(env_prefix(env) + CUBE) for env in range(num_envs)]
        self._heights = np.array([cube.qposadr[0] + 2 for cube in cubes])
        self._lifted_above = self.data.qpos[self._heights] + LIFTED * robot.anatomy.length

    def control(self) -> None:
        """Set `data.ctrl` for the next step."""
        step = self.model.opt.timestep
        if self.data.time + step / 2 >= self._decided + TICK:
            self._decided = self.data.time
            self._before, self._after = self._after, self._decide()
        fraction = min(1.0, (self.data.time + step - self._decided) / TICK)
        self.data.ctrl[self._controls] = self._before + fraction * (self._after - self._before)

    def drain_events(self) -> list[tuple[str, dict[str, Any]]]:
        """The states entered since the last call, such as `("grasp", {"env": 3})`.

        Each arm goes through `approach`, `descend`, `grasp`, `lift` and `hold`.
        """
        events, self._events = self._events, []
        return events

    def lifted(self) -> list[bool]:
        """For each environment, whether its cube is well above the table now."""
        return (self.data.qpos[self._heights] > self._lifted_above).tolist()

    def _decide(self) -> np.ndarray:
        values = []
        for env, picker in enumerate(self._pickers):
            state = picker.state
            values.append(picker.decide())
            if picker.state != state:
                self._events.append((picker.state.value, {"env": env}))
        return np.concatenate(values)


def build(robot: Path | None = None, num_envs: int = 8) -> Demo:
    """Set up the demo.

    Args:
        robot: An MJCF or URDF arm on a fixed base, with six or more position-driven joints and a two-finger gripper.
            By default, simtake's own.
        num_envs: How many arms.

    Raises:
        InputError: The robot has no such gripper or joints, or cannot reach the table.
        StateError: MuJoCo is too old.
    """
    count = checked_count(num_envs)
    require_mujoco(_OLDEST_MUJOCO, "The demo")
    return Demo(load_robot(DEFAULT_ARM if robot is None else Path(robot)), count)
