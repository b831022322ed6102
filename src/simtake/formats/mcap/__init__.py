"""Takes as an MCAP file with Foxglove's schemas."""

from collections.abc import Sequence

from simtake.core.extras import require
from simtake.formats.export_request import ExportRequest

__all__ = ["write_mcap"]


def write_mcap(request: ExportRequest, *, channels: Sequence[str] | None = None) -> None:
    """Write a timeline: its motion, its scene and what was logged along it.

    Args:
        channels: Names and patterns of the channels to write, `ctrl` among them. By default all.
    """
    for module in ("mcap", "mcap_protobuf", "foxglove_schemas_protobuf.JointStates_pb2"):
        require(module, "mcap", "Writing MCAP")
    from simtake.formats.mcap.messages import write_streams
    from simtake.formats.mcap.motion import motion_streams
    from simtake.formats.mcap.scene import scene_streams
    from simtake.formats.mcap.signals import episode_streams, event_streams, place_episodes, signal_streams

    arrangement = request.at_rate().timeline()
    episodes = place_episodes(arrangement)
    streams = [
        *episode_streams(episodes),
        *signal_streams(episodes, channels),
        *event_streams(arrangement),
        *motion_streams(arrangement),
        *scene_streams(arrangement),
    ]
    write_streams(streams, request.file, arrangement.duration)
