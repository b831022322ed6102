"""A take as pictures and video."""

from simtake.render.opengl import NoGraphicsError
from simtake.render.renderer import Renderer, camera_names
from simtake.render.writer import write_pictures

__all__ = ["NoGraphicsError", "Renderer", "camera_names", "write_pictures"]
