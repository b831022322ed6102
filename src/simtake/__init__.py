"""Record a robot simulation once, replay it anywhere.

Names are loaded when they are first used, so that importing simtake costs nothing and MuJoCo and OpenUSD are
imported only by the work that needs them.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from simtake.core.imports import lazy_names

if TYPE_CHECKING:
    from simtake.capture.arrays import record_arrays as record_arrays
    from simtake.capture.mujoco_recorder import record as record
    from simtake.capture.recordable import Recordable as Recordable
    from simtake.capture.recordable import register_recordable as register_recordable
    from simtake.capture.stage import StageRecorder as StageRecorder
    from simtake.capture.stage import execute as execute
    from simtake.capture.timeline import Timeline as Timeline
    from simtake.cell import Robot as Robot
    from simtake.cell import Scene as Scene
    from simtake.cell import Trajectory as Trajectory
    from simtake.cell import teach_grasp as teach_grasp
    from simtake.cell.cycles import SequenceTimeline as SequenceTimeline
    from simtake.cell.cycles import seq as seq
    from simtake.core.errors import SimtakeError as SimtakeError
    from simtake.core.errors import SimtakeWarning as SimtakeWarning
    from simtake.core.series import Event as Event
    from simtake.core.series import Series as Series
    from simtake.core.take import Recording as Recording
    from simtake.core.take import Take as Take
    from simtake.episodes import EpisodeRecorder as EpisodeRecorder
    from simtake.episodes import EpisodeReplayer as EpisodeReplayer
    from simtake.formats.export import export as export
    from simtake.formats.export_many import export_many as export_many
    from simtake.formats.merge import merge as merge
    from simtake.formats.opening import open as open
    from simtake.geometry.pose import Pose as Pose
    from simtake.parallel import workers as workers
    from simtake.physics.loader import load_model as load_model
    from simtake.physics.state import initial_data as initial_data
    from simtake.replay.comparing.diffing import diff as diff
    from simtake.replay.restore import restore as restore
    from simtake.replay.verify import verify as verify
    from simtake.store.curation import edit_episodes as edit_episodes
    from simtake.store.finish import recover as recover
    from simtake.viewer.launch import studio as studio

_HOMES = {
    "Event": "core.series",
    "Pose": "geometry.pose",
    "Robot": "cell",
    "Scene": "cell",
    "Trajectory": "cell",
    "teach_grasp": "cell",
    "Recordable": "capture.recordable",
    "Recording": "core.take",
    "SequenceTimeline": "cell.cycles",
    "Series": "core.series",
    "SimtakeError": "core.errors",
    "SimtakeWarning": "core.errors",
    "StageRecorder": "capture.stage",
    "Take": "core.take",
    "Timeline": "capture.timeline",
    "EpisodeRecorder": "episodes",
    "EpisodeReplayer": "episodes",
    "register_recordable": "episodes",
    "diff": "replay.comparing.diffing",
    "edit_episodes": "store.curation",
    "merge": "formats.merge",
    "initial_data": "physics.state",
    "execute": "capture.stage",
    "export": "formats.export",
    "export_many": "formats.export_many",
    "load_model": "physics.loader",
    "open": "formats.opening",
    "record": "capture.mujoco_recorder",
    "record_arrays": "capture.arrays",
    "recover": "store.finish",
    "restore": "replay.restore",
    "seq": "cell.cycles",
    "studio": "viewer.launch",
    "verify": "replay.verify",
    "workers": "parallel",
}

__all__ = [name for name in _HOMES if name != "open"]  # A star import must not hide the built-in open.
_find, _names = lazy_names(__name__, _HOMES)


def __getattr__(name: str) -> Any:
    return import_module("importlib.metadata").version(__name__) if name == "__version__" else _find(name)


def __dir__() -> list[str]:
    return [*_names(), "__version__"]
