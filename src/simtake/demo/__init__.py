"""Arms that each find, grasp and lift a cube, in real contact physics."""

from simtake.demo.lifting import Demo, build

__all__ = ["Demo", "build"]
