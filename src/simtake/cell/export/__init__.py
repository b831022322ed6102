"""A cell and its motion as a take, and as a file."""

from simtake.cell.export.take import CellMotion, cell_take, export_motion, export_scene, frame_times, trajectory_motion

__all__ = ["CellMotion", "cell_take", "export_motion", "export_scene", "frame_times", "trajectory_motion"]
