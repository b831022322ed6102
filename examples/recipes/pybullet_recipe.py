"""A KUKA arm sways in PyBullet. The URDF that PyBullet simulates is also the stage."""

import sys
from pathlib import Path

import numpy as np
import pybullet as pb
import pybullet_data

import simtake

URDF = str(Path(pybullet_data.getDataPath(), "kuka_iiwa", "model.urdf"))
FPS, SUBSTEPS = 60, 4


def link_names(robot):
    links = [pb.getJointInfo(robot, joint)[12] for joint in range(pb.getNumJoints(robot))]
    return [name.decode() for name in (pb.getBodyInfo(robot)[0], *links)]


def link_poses(robot):
    """The frames that the URDF's meshes are in. What PyBullet gives first is the centre of mass, which is not that."""
    centre_to_link = pb.invertTransform(*pb.getDynamicsInfo(robot, -1)[3:5])
    base = pb.multiplyTransforms(*pb.getBasePositionAndOrientation(robot), *centre_to_link)
    links = pb.getLinkStates(robot, range(pb.getNumJoints(robot)), computeForwardKinematics=True)
    positions, xyzws = zip(base, *(link[4:6] for link in links), strict=True)
    return positions, xyzws


def simulate(robot, seconds):
    """Yield the time of each frame, and the targets that led to it."""
    joints = range(pb.getNumJoints(robot))
    pb.setGravity(0, 0, -9.81)
    pb.setTimeStep(1 / (FPS * SUBSTEPS))
    yield 0.0, None
    for frame in range(1, round(seconds * FPS) + 1):
        targets = np.sin(frame / FPS * np.linspace(1, 2, len(joints)))
        pb.setJointMotorControlArray(robot, joints, pb.POSITION_CONTROL, targetPositions=targets)
        for _ in range(SUBSTEPS):
            pb.stepSimulation()
        yield frame / FPS, targets


def record(out, seconds=5.0):
    pb.connect(pb.DIRECT)
    robot = pb.loadURDF(URDF, useFixedBase=True)
    with simtake.record_arrays(link_names(robot), out, stage=URDF, fps=FPS) as recorder:
        for time, targets in simulate(robot, seconds):
            positions, xyzws = link_poses(robot)
            recorder.capture(time, positions, xyzws=xyzws, channels=None if targets is None else {"actions": targets})
    pb.disconnect()


if __name__ == "__main__":
    folder = sys.argv[1] if len(sys.argv) > 1 else "recordings/pybullet"
    record(folder)
    print(f"Play it with: simtake studio {folder}")
