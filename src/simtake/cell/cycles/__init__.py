"""Cycles: steps that move robots, belts and vehicles and wait for one another, and the timeline that results."""

from simtake.cell.cycles import seq
from simtake.cell.cycles.sequences import Sequence, timeline_from_trajectory
from simtake.cell.cycles.timeline import SequenceTimeline

__all__ = ["Sequence", "SequenceTimeline", "seq", "timeline_from_trajectory"]
