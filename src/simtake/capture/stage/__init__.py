"""Recording a live USD stage, with the arguments of Omniverse's Stage Recorder."""

from simtake.capture.stage.recorder import StageRecorder, execute
from simtake.store.stage_takes import StageTake

__all__ = ["StageRecorder", "StageTake", "execute"]
