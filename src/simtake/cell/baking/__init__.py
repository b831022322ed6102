"""A cell and its motion as a take, and as a file."""

from simtake.cell.baking.motion import CellMotion, frame_times

__all__ = ["CellMotion", "frame_times"]
