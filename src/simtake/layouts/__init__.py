"""Settled starting layouts: solve, settle, record and replay them."""

from typing import TYPE_CHECKING

from simtake.core.imports import lazy_names

if TYPE_CHECKING:
    from simtake.layouts.building import environment_of as environment_of
    from simtake.layouts.building import load_environment as load_environment
    from simtake.layouts.config import PlacementRecordingCfg as PlacementRecordingCfg
    from simtake.layouts.drift import check_layouts as check_layouts
    from simtake.layouts.environment import Asset as Asset
    from simtake.layouts.environment import Environment as Environment
    from simtake.layouts.jsonl import convert_layouts as convert_layouts
    from simtake.layouts.jsonl import load_layouts as load_layouts
    from simtake.layouts.jsonl import write_layouts as write_layouts
    from simtake.layouts.layout import Layout as Layout
    from simtake.layouts.placement import Pools as Pools
    from simtake.layouts.recorder import Observer as Observer
    from simtake.layouts.recorder import RecordingSummary as RecordingSummary
    from simtake.layouts.recorder import SettledPlacements as SettledPlacements
    from simtake.layouts.recorder import ShortfallError as ShortfallError
    from simtake.layouts.recorder import collect_settled_placements as collect_settled_placements
    from simtake.layouts.recorder import record_placements_to_jsonl as record_placements_to_jsonl
    from simtake.layouts.recorder import record_settled_placement_layouts as record_settled_placement_layouts
    from simtake.layouts.settling.params import SettledPlacementParams as SettledPlacementParams

_HOMES = {
    "Asset": "environment",
    "Environment": "environment",
    "Layout": "layout",
    "Observer": "recorder",
    "PlacementRecordingCfg": "config",
    "Pools": "placement",
    "RecordingSummary": "recorder",
    "SettledPlacementParams": "settling.params",
    "SettledPlacements": "recorder",
    "ShortfallError": "recorder",
    "check_layouts": "drift",
    "collect_settled_placements": "recorder",
    "convert_layouts": "jsonl",
    "environment_of": "building",
    "load_environment": "building",
    "load_layouts": "jsonl",
    "record_placements_to_jsonl": "recorder",
    "record_settled_placement_layouts": "recorder",
    "write_layouts": "jsonl",
}

__all__ = [*_HOMES]
__getattr__, __dir__ = lazy_names(__name__, _HOMES)
