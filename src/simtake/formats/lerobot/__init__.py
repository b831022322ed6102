"""Episodes as a LeRobot dataset, version 3.0."""

from simtake.formats.lerobot.layout import Limits
from simtake.formats.lerobot.writing import write_lerobot

__all__ = ["Limits", "write_lerobot"]
