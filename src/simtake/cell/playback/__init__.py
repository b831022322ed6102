"""Playing a recording back onto the robots and obstacles of a scene."""

from simtake.cell.playback.playing import play

__all__ = ["play"]
