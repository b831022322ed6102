"""A take's properties laid over its stage one frame at a time, so that OpenUSD works out all that follows from them."""

from collections.abc import Mapping

from pxr import Sdf, Usd

from simtake.core.diagnostics import Notes
from simtake.core.errors import InputError
from simtake.core.series import Series
from simtake.usd.display.clock import value_at
from simtake.usd.ops import completed_orders
from simtake.usd.specs import enclosing_instances
from simtake.usd.values import to_usd
from simtake.usd.writing import attributes
from simtake.usd.writing.binding import Binding

Bound = dict[Sdf.Path, Series]
"""Series by the path of their attribute in the stage."""

_UNFIT = "These properties hold values of the wrong type, so they are not shown: {}."


class Overrides:
    """One layer above the stage's files, whose defaults are the values of the frame being read."""

    def __init__(self, stage: Usd.Stage, binding: Binding, notes: Notes) -> None:
        self._stage, self._binding, self._notes = stage, binding, notes
        self._layer = Sdf.Layer.CreateAnonymous()
        self._places: dict[str, Sdf.Path | None] = {}
        self._set: set[Sdf.Path] = set()

    def bind(self, properties: Mapping[str, Series]) -> Bound:
        """Make room for the properties that the stage does not hold itself."""
        wanted = {name: series for name, series in properties.items() if len(series) and not series.in_stage}
        for name in wanted:
            if name not in self._places:
                self._places[name] = self._declare(name, wanted[name])
        return {path: series for name, series in wanted.items() if (path := self._places[name])}

    def apply(self, bound: Bound, time: float, leaving: bool) -> bool:
        """Give the attributes their values at a time on the take's clock, and all others the stage's own.

        Returns whether the stage was edited.
        """
        values = {path: value_at(series, time, leaving) for path, series in bound.items()}
        values = {path: value for path, value in values.items() if value is not None}
        with Sdf.ChangeBlock():
            for path in self._set - values.keys():
                self._layer.GetAttributeAtPath(path).ClearDefaultValue()
            for path, value in values.items():
                spec = self._layer.GetAttributeAtPath(path)
                try:
                    spec.default = to_usd(value, spec.typeName)
                except InputError:
                    self._notes.add(_UNFIT, path)
        edited, self._set = bool(self._set or values), set(values)
        return edited

    def _declare(self, property_path: str, series: Series) -> Sdf.Path | None:
        if not (place := self._binding.find_attribute(property_path)):
            self._notes.add(attributes.HOMELESS, property_path)
            return None
        prim, name = place
        path = prim.GetPath()
        try:
            kind = attributes.type_of(prim.GetAttribute(name), series)
        except InputError:
            self._notes.add(_UNFIT, property_path)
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
