"""Episodes as a LeRobot dataset, version 3.0."""

from simtake.formats.lerobot.dataset_files import Limits
from simtake.formats.lerobot.writer import write_lerobot

__all__ = ["Limits", "write_lerobot"]
