"""Gymnasium wrappers: record episodes, and start them from layouts."""

from typing import TYPE_CHECKING

from simtake.core.exports import lazy_names
from simtake.core.extras import require

require("gymnasium", "gym", "simtake.gym")

if TYPE_CHECKING:
    from simtake.gym.layouts import ReplayLayouts as ReplayLayouts
    from simtake.gym.recording import RecordEpisodes as RecordEpisodes

_HOMES = {"RecordEpisodes": "recording", "ReplayLayouts": "layouts"}

__all__ = [*_HOMES]
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
