"""Any animated stage as a take."""

from pathlib import Path

from pxr import Usd

from simtake.core.diagnostics import collecting, warn_all
from simtake.core.files import PathLike, existing
from simtake.core.lazy import lazy_poses
from simtake.core.take import Take
from simtake.usd.reading.attributes import joints_of, series_of
from simtake.usd.reading.frames import frames_of
from simtake.usd.reading.hierarchy import Hierarchy
from simtake.usd.reading.source import Source
from simtake.usd.reading.survey import Survey
from simtake.usd.stages import composition_problems, name_of, open_stage, usd_errors

__all__ = ["read_take"]


def read_take(source: PathLike | Usd.Stage, path: PathLike | None = None) -> Take:
    """Read a USD file, or a stage that is open already. Values stay in the stage until they are sliced.

    Args:
        source: The file or the stage. Once a stage has been edited, its take refuses to read from it.
        path: What to report as `take.stage`; by default the file of the stage's root layer, if it has one.
    """
    if isinstance(source, Usd.Stage):
        stage, path = source, path or source.GetRootLayer().realPath
    else:
        stage, path = open_stage(source), path or existing(source)
    with usd_errors(name_of(stage)), collecting() as warnings:
        warn_all(composition_problems(stage))
        origin = Source(stage)
        survey = Survey(origin)
        hierarchy = Hierarchy(origin, survey.bodies)
        frames = frames_of(origin, hierarchy, survey)
        joints, joint_prims = joints_of(origin, survey.joints, frames.codes)
        properties = {track.path: series_of(origin, track, frames) for track in survey.properties}
    positions, wxyzs = lazy_poses(
        len(frames.codes), len(hierarchy.paths), lambda start, stop: hierarchy.poses(frames.codes[start:stop])
    )
    return Take(
        paths=hierarchy.paths,
        times=(frames.codes - frames.codes[0]) / origin.rate,
        positions=positions,
        wxyzs=wxyzs,
        stage=Path(path).absolute() if path else None,
        start_time=float(frames.codes[0]) / origin.rate,
        fps=origin.fps,
        provenance={"from_usd": True},
        joints=joints,
        joint_prims=joint_prims,
        properties=properties,
        warnings=tuple(warnings),
    )
