"""A cell and its motion as a take, and as a file."""

from simtake.cell.baking.files import export_motion, export_scene
from simtake.cell.baking.motion import CellMotion, frame_times, trajectory_motion
from simtake.cell.baking.takes import cell_take

__all__ = ["CellMotion", "cell_take", "export_motion", "export_scene", "frame_times", "trajectory_motion"]
