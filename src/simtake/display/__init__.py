"""A take as the typed scene and frames that the studio, videos and MCAP draw."""

from simtake.display.scene import Display

__all__ = ["Display"]
