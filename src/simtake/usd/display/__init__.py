"""A take as the binary scene and chunks of frames that the studio's viewport draws."""

from simtake.usd.display.display import Display

__all__ = ["Display"]
