"""Drive the demo arm from the terminal, watch it in the studio, and end with a LeRobot dataset of the good episodes."""

import argparse
import os
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import mujoco
import numpy as np

import simtake
from simtake.arms.mover import Drives
from simtake.core.errors import SimtakeError
from simtake.core.files import refuse_existing
from simtake.demo.lifting import DEFAULT_ARM
from simtake.demo.reaching import Goal, Reacher
from simtake.demo.robot import load_robot
from simtake.demo.scene import CUBE, build_scene, workspace

HELP = """\
  w s  away, back      a d  left, right      r f  up, down      j l  turn      space  grip or let go
  g  keep as good      b  keep as bad        x  drop            q  finish
An episode starts with its first key."""
FPS = 50
MOVES = {"w": (1, 0, 0), "s": (-1, 0, 0), "a": (0, 1, 0), "d": (0, -1, 0), "r": (0, 0, 1), "f": (0, 0, -1)}
TURNS = {"j": 1, "l": -1}
METRES, RADIANS = 0.01, 0.05  # For each press.
MARGIN = np.full(3, 0.08)  # How far the hand may go beyond its home and where cubes lie.
EASING = 0.25  # How much of the way to its goal the hand goes in a tick.


class Arm:
    """The demo's arm at its table, with a goal for the hand that the keys move."""

    def __init__(self):
        robot = load_robot(DEFAULT_ARM)
        self.anatomy, self.reacher, places = robot.anatomy, Reacher(robot), workspace(robot)
        self.home = self.reacher.settle_on(places.ready, places.corners)
        within = np.array([places.ready, *places.corners])
        self.bounds = within.min(axis=0) - MARGIN * (1, 1, 0), within.max(axis=0) + MARGIN
        self.model, _ = build_scene(robot, 1)
        self.data, self.random = mujoco.MjData(self.model), np.random.default_rng()
        self.joints = [self.model.joint(f"env_0/{name}").id for name in robot.anatomy.joints]
        names = (*robot.anatomy.actuators, *robot.anatomy.gripper.actuators)
        self.actuators = [self.model.actuator(f"env_0/{name}").id for name in names]
        self.drives = Drives(self.model, self.joints, self.actuators[: len(self.joints)])
        self.reset()

    def reset(self):
        """Home, with the cube up to 2 cm from its usual place."""
        mujoco.mj_resetData(self.model, self.data)
        self.angles, self.goal = self.home
        self.hand, self.gripping, self.grip = self.goal, False, 0.0
        self.data.qpos[self.model.jnt_qposadr[self.joints]] = self.angles
        for name, position in self.anatomy.gripper.open_positions.items():
            self.data.joint(f"env_0/{name}").qpos = position
        self.data.joint(f"env_0/{CUBE}").qpos[:2] += self.random.uniform(-0.02, 0.02, 2)
        mujoco.mj_forward(self.model, self.data)

    def tick(self, key):
        """Follow a key, if there is one, and simulate 1/FPS seconds."""
        position = np.clip(self.goal.position + METRES * np.array(MOVES.get(key, (0, 0, 0))), *self.bounds)
        self.goal = Goal(position, self.goal.yaw + RADIANS * TURNS.get(key, 0))
        self.gripping ^= key == " "
        self.hand = self.hand.towards(self.goal, EASING)
        self.grip += EASING * (self.gripping - self.grip)
        before, self.angles, gripper = self.angles, self.reacher.step(self.angles, self.hand), self.anatomy.gripper
        fingers = (1 - self.grip) * gripper.open_controls + self.grip * gripper.closed_controls
        joints = self.drives.controls(self.data, self.angles, (self.angles - before) * FPS)
        self.data.ctrl[self.actuators] = np.concatenate([joints, fingers])
        mujoco.mj_step(self.model, self.data, round(1 / FPS / self.model.opt.timestep))


@contextmanager
def keyboard():
    """A function that returns the next key that was pressed, or "" at once if there is none."""
    if sys.platform == "win32":
        import msvcrt

        yield lambda: msvcrt.getwch().lower() if msvcrt.kbhit() else ""
        return
    import select
    import termios
    import tty

    terminal = sys.stdin.fileno()

    def waiting():
        return select.select([terminal], [], [], 0)[0]

    def next_key():
        key = os.read(terminal, 1) or b"q" if waiting() else b""
        if key == b"\x1b" and waiting():  # An arrow key ends in a letter, which must not count as one.
            os.read(terminal, 8)
        return key.decode("latin-1").lower()

    settings = termios.tcgetattr(terminal)
    tty.setcbreak(terminal)
    try:
        yield next_key
    finally:
        termios.tcsetattr(terminal, termios.TCSAFLUSH, settings)


def teleoperate(arm, recorder, next_key):
    """Returns how many episodes were good. The one under way at the end is dropped."""
    good, started = 0, False
    while (key := next_key()) != "q":
        due = time.monotonic() + 1 / FPS
        if started and key in ("g", "b", "x"):
            if key == "x":
                recorder.discard_episode()
            else:
                recorder.end_episode(success=key == "g")
            good, started = good + (key == "g"), False
            print({"g": "Good.", "b": "Bad.", "x": "Dropped."}[key], f"Good episodes so far: {good}.", flush=True)
            arm.reset()
            recorder.capture()
        elif started := started or key in (*MOVES, *TURNS, " "):
            arm.tick(key)
            recorder.capture(channels={"actions": arm.data.ctrl})
        time.sleep(max(0, due - time.monotonic()))
    recorder.discard_episode()
    return good


def main(args):
    recording, dataset = args.out / "recording", args.out / "dataset"
    refuse_existing(dataset)
    arm = Arm()
    names = [arm.model.actuator(each).name.removeprefix("env_0/") for each in range(arm.model.nu)]
    with simtake.record(arm.model, arm.data, recording, fps=FPS, metadata={"action_names": names}) as recorder:
        studio = simtake.studio(recorder, open_browser=not args.no_open)
        try:
            with keyboard() as next_key:
                print(f"Watch at {studio.url} and type here:\n{HELP}", flush=True)
                good = teleoperate(arm, recorder, next_key)
        finally:
            studio.stop()
    if not good:
        sys.exit("No episode was marked good, so there is no dataset.")
    with simtake.open(recording) as takes:
        for warning in simtake.export(takes, dataset, format="lerobot", task=args.task, success_only=True):
            print(warning)
    print(f"Wrote {dataset}. The recording, with the bad episodes too, is in {recording}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="the folder for recording/ and dataset/")
    parser.add_argument("--task", default="Lift the cube", help="the instruction in the dataset")
    parser.add_argument("--no-open", action="store_true", help="print the studio's address without opening a browser")
    arguments = parser.parse_args()
    if not sys.stdin.isatty():
        parser.error("this reads keys, so run it in a terminal")
    try:
        main(arguments)
    except SimtakeError as error:
        sys.exit(str(error))
