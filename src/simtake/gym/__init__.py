"""Gymnasium wrappers: record episodes, and start them from layouts."""

from typing import TYPE_CHECKING

from simtake.core.imports import lazy_names, require

require("gymnasium", "gym", "simtake.gym")

if TYPE_CHECKING:
    from simtake.gym.record_episodes import RecordEpisodes as RecordEpisodes
    from simtake.gym.replay_layouts import ReplayLayouts as ReplayLayouts

_HOMES = {"RecordEpisodes": "record_episodes", "ReplayLayouts": "replay_layouts"}

__all__ = [*_HOMES]
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
