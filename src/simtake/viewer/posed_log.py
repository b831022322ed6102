"""A log without a model as a ghost: its joints move the robot of the MuJoCo recording that it is compared with."""

from dataclasses import replace

import numpy as np

from simtake.core.errors import SimtakeError
from simtake.core.lazy import lazy_poses
from simtake.core.take import Take
from simtake.geometry.transforms import Poses
from simtake.replay.comparing.joints import JointPairs
from simtake.replay.comparing.log_columns import bound_together
from simtake.replay.comparing.selection import Selection
from simtake.replay.comparing.sides import Side


def posed_log(log: Take, recording: Take, offset: float) -> Take | None:
    """The log with the recording's robot for bodies, or None unless it has no bodies and the recording has a model.

    Args:
        offset: How many seconds later the log does what the recording does. A floating base follows the recording's.
    """
    recording, log = bound_together(recording, log)
    sides = Side("A", recording), Side("B", log)
    if not sides[1].is_log or log.paths or not len(recording.times) or "state" not in recording.simulation:
        return None
    from simtake.formats.figures import scalar_joints  # Only now is MuJoCo worth its time to import.
    from simtake.formats.logs.posing import Poser
    from simtake.resimulation.recorded_model import recorded_bodies, recorded_model

    try:
        model = recorded_model(recording).model
    except SimtakeError:
        return None
    ids, own = recorded_bodies(model, recording).tolist(), scalar_joints(model)
    pairs = [each for each in JointPairs(*sides, Selection()).pairs if each.name in own and each.partner in log.joints]
    joints = [own[each.name] for each in pairs]
    roots = set(model.body_rootid[model.jnt_bodyid[joints]].tolist())
    if not (columns := [column for column, body in enumerate(ids) if model.body_rootid[body] in roots]):
        return None
    jointed = set(model.jnt_bodyid[list(own.values())].tolist())
    bases = {body: column for column, body in enumerate(ids) if body in roots - jointed}
    poser = Poser(model, [ids[column] for column in columns], joints, bases)
    defaults = model.qpos0[model.jnt_qposadr[joints]]

    def read(start: int, stop: int) -> Poses:
        values = np.stack([log.joints[each.partner][start:stop] for each in pairs], axis=1)
        recorded = recording.sample(log.times[start:stop] - offset)
        return poser.poses(np.where(np.isfinite(values), values, defaults), recorded)

    positions, wxyzs = lazy_poses(len(log.times), len(columns), read)
    paths = tuple(recording.paths[column] for column in columns)
    return replace(log, paths=paths, positions=positions, wxyzs=wxyzs, stage=recording.stage)
