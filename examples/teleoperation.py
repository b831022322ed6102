"""Drive the demo arm from the terminal, watch it in the studio, and end with a LeRobot dataset of the good episodes."""

import argparse
import os
import sys
import time
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path

import mujoco
import numpy as np

import simtake

HELP = """\
  w s  away, back      a d  left, right      r f  up, down      j l  turn      space  grip or let go
  g  keep as good      b  keep as bad        x  drop            q  finish
An episode starts with its first key."""
FPS = 50
MOVES = {"w": (1, 0, 0), "s": (-1, 0, 0), "a": (0, 1, 0), "d": (0, -1, 0), "r": (0, 0, 1), "f": (0, 0, -1)}
TURNS = {"j": 1, "l": -1}
METRES, RADIANS = 0.01, 0.05  # For each press.
LOWEST, HIGHEST = (0.25, -0.25, 0.11), (0.65, 0.25, 0.7)  # The box that the hand stays in.
EASING = 0.25  # How much of the way to its goal the hand goes in a tick.
ARM = files("simtake") / "demo/arm.xml"


class Arm:
    """simtake's own arm in front of a cube, with a goal for the hand that the keys move."""

    def __init__(self):
        self.robot, spec = simtake.Robot.from_mjcf(ARM), mujoco.MjSpec.from_file(str(ARM))
        for body in spec.bodies:
            body.gravcomp = 1  # So that the position drives do not sag.
        world, shapes = spec.worldbody, mujoco.mjtGeom
        world.add_light(pos=(1, 1, 3), dir=(-0.3, -0.3, -1))
        world.add_geom(name="floor", type=shapes.mjGEOM_PLANE, size=(1, 1, 0.1), rgba=(0.33, 0.38, 0.46, 1))
        cube = world.add_body(name="cube", pos=(0.5, 0, 0.025))
        cube.add_freejoint(name="cube")
        cube.add_geom(type=shapes.mjGEOM_BOX, size=[0.025] * 3, density=400, condim=4, rgba=(0.95, 0.2, 0.22, 1))
        self.model = spec.compile()
        self.data, self.random = mujoco.MjData(self.model), np.random.default_rng()
        self.reset()

    def reset(self):
        """Home, with the cube up to 2 cm from its usual place."""
        mujoco.mj_resetDataKeyframe(self.model, self.data, 0)
        self.data.joint("cube").qpos[:2] += self.random.uniform(-0.02, 0.02, 2)
        mujoco.mj_forward(self.model, self.data)
        self.q, self.gripping = self.robot.home, False
        self.goal = np.append(self.robot.link_pose(self.q).position, 0.0)  # A position and a yaw.
        self.hand = self.goal.copy()

    def tick(self, key):
        """Follow a key, if there is one, and simulate 1/FPS seconds."""
        self.goal[:3] = np.clip(self.goal[:3] + METRES * np.array(MOVES.get(key, (0, 0, 0))), LOWEST, HIGHEST)
        self.goal[3] += RADIANS * TURNS.get(key, 0)
        self.gripping ^= key == " "
        self.hand += EASING * (self.goal - self.hand)
        down = (0, -np.sin(self.hand[3] / 2), np.cos(self.hand[3] / 2), 0)
        self.q = self.robot.ik(self.hand[:3], wxyz=down, seed=self.q, restarts=0).q
        self.data.ctrl[:-1] = self.q[:-1]  # The last joint, and the last control, are the fingers'.
        self.data.ctrl[-1] += EASING * ((0 if self.gripping else self.q[-1]) - self.data.ctrl[-1])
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
    if dataset.exists():
        sys.exit(f"{dataset} exists already. Choose another folder.")
    arm = Arm()
    names = [arm.model.actuator(each).name for each in range(arm.model.nu)]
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
    except simtake.SimtakeError as error:
        sys.exit(str(error))
