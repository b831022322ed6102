"""A take as the binary scene and chunks of frames that the studio's viewport draws."""

from simtake.display.scene import Display

__all__ = ["Display"]
