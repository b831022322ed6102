"""Recording a live USD stage, with the arguments of Omniverse's Stage Recorder."""

from simtake.capture.stage.commands import execute
from simtake.capture.stage.recorder import StageRecorder
from simtake.formats.stage_takes.finishing import StageTake

__all__ = ["StageRecorder", "StageTake", "execute"]
