"""Replaying a session onto a live USD stage."""

from simtake.replay.stage.replayer import EpisodeReplayer

__all__ = ["EpisodeReplayer"]
