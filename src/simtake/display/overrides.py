"""A take's properties as opinions above its stage: which sample holds at a frame, and the layer that holds it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from pxr import Sdf, Usd

from simtake.core.diagnostics import Notes
from simtake.core.errors import InputError
from simtake.core.series import Series
from simtake.usd.asset_files import ASSET_TYPES
from simtake.usd.specs import enclosing_instances
from simtake.usd.values import to_usd
from simtake.usd.writer import animation
from simtake.usd.writer.prim_map import PrimMap
from simtake.usd.xform_ops import completed_orders

CLOSE = 1e-7
"""Seconds within which samples of different clocks belong to one frame."""
BoundSeries = dict[Sdf.Path, Series]
"""Series by the path of their attribute in the stage."""
_FILES = "Only the files that the stage names are read, so these properties are not shown: {}."
_MISTYPED = "These properties hold values of the wrong type, so they are not shown: {}."


class SampleFinder:
    """Finds the sample of each of P series at any times. Series that share their times are searched once."""

    def __init__(self, series: list[Series]) -> None:
        self._series = series
        alike = defaultdict(list)
        for column, each in enumerate(series):
            alike[each.times.tobytes(), each.interpolation].append(column)
        self._groups = list(alike.values())

    def rows(self, times: np.ndarray, before_jump: np.ndarray) -> np.ndarray:
        """(N, P) numbers of samples: -1 where the stage's own value holds, and NaN between two that are blended."""
        rows = np.empty((len(times), len(self._series)))
        for columns in self._groups:
            series = self._series[columns[0]]
            first, stop = np.searchsorted(series.times, [times - CLOSE, times + CLOSE])
            between = first - 1
            if series.interpolation == "linear":
                between = np.where((first > 0) & (first < len(series)), np.nan, between.clip(0))
            rows[:, columns] = np.where(first < stop, np.where(before_jump, first, stop - 1), between)[:, None]
        return rows

    def value(self, column: int, row: float, time: float) -> Any:
        """The value of one series for one of `rows`, or None where the stage's own holds."""
        series = self._series[column]
        if not np.isnan(row):
            return None if row < 0 else series.values[int(row)]
        following = int(np.searchsorted(series.times, time))
        return series.values[following - 1] if series.values[following] is None else series.at(time)


class PropertyOverrides:
    """A layer above the stage's files, whose defaults are the recorded values at the frame being read."""

    def __init__(self, stage: Usd.Stage, prim_map: PrimMap, notes: Notes) -> None:
        self._stage, self._prim_map, self._notes = stage, prim_map, notes
        self._layer = Sdf.Layer.CreateAnonymous()
        self._places: dict[str, Sdf.Path | None] = {}
        self._set: set[Sdf.Path] = set()

    def bind(self, properties: Mapping[str, Series]) -> BoundSeries:
        """Declare an attribute for each property that the stage does not animate itself."""
        wanted = {name: series for name, series in properties.items() if len(series) and not series.in_stage}
        for name in wanted:
            if name not in self._places:
                self._places[name] = self._declare(name, wanted[name])
        return {path: series for name, series in wanted.items() if (path := self._places[name])}

    def apply(self, values: Mapping[Sdf.Path, Any]) -> bool:
        """Override some bound attributes, and clear all other overrides. Returns whether the stage was edited."""
        values = {path: value for path, value in values.items() if value is not None}
        with Sdf.ChangeBlock():
            for path in self._set - values.keys():
                self._layer.GetAttributeAtPath(path).ClearDefaultValue()
            for path, value in values.items():
                spec = self._layer.GetAttributeAtPath(path)
                try:
                    spec.default = to_usd(value, spec.typeName)
                except InputError:
                    self._notes.add(_MISTYPED, path)
        edited, self._set = bool(self._set or values), set(values)
        return edited

    def _declare(self, property_path: str, series: Series) -> Sdf.Path | None:
        if not (place := self._prim_map.find_attribute(property_path)):
            self._notes.add(animation.NO_PLACE_WARNING, property_path)
            return None
        prim, name = place
        path = prim.GetPath()
        try:
            kind = animation.type_of(prim.GetAttribute(name), series)
        except InputError:
            self._notes.add(_MISTYPED, property_path)
            return None
        if kind in ASSET_TYPES:
            self._notes.add(_FILES, property_path)
            return None
        order = completed_orders([place]).get(prim)
        instances = enclosing_instances(prim)
        above = self._stage.GetSessionLayer().subLayerPaths
        if self._layer.identifier not in above:
            above.insert(0, self._layer.identifier)
        for instance in instances:
            Sdf.CreatePrimInLayer(self._stage.GetSessionLayer(), instance).instanceable = False
        owner = Sdf.CreatePrimInLayer(self._layer, path)
        spec = owner.attributes.get(name) or Sdf.AttributeSpec(owner, name, kind)
        if order:
            self._stage.GetPrimAtPath(path).CreateAttribute("xformOpOrder", Sdf.ValueTypeNames.TokenArray).Set(order)
        return spec.path
