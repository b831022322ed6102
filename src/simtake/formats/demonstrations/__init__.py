"""Isaac Lab's, robomimic's and robosuite's demonstration files, in and out."""

from simtake.formats.demonstrations.demo_file import Options
from simtake.formats.demonstrations.reader import open_demonstrations, require_scene
from simtake.formats.demonstrations.writer import write_demonstrations

__all__ = ["Options", "open_demonstrations", "require_scene", "write_demonstrations"]
