"""Timed motions that collide with nothing."""

from simtake.cell.planning.planner import plan

__all__ = ["plan"]
