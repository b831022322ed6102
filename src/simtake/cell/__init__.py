"""Robot cells: robots among obstacles, inverse kinematics, planned motion, cycles, and their way to and from USD."""

from simtake.cell.robot import Robot
from simtake.cell.scene import Scene, teach_grasp
from simtake.cell.trajectory import Trajectory
from simtake.geometry.pose import Pose

__all__ = ["Pose", "Robot", "Scene", "Trajectory", "teach_grasp"]
