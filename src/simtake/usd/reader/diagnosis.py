"""Explaining time samples that do not play. USD ignores samples for several reasons, and never says so."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path

from pxr import Sdf, Usd, UsdGeom

from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.usd.take_layers import is_take_layer

_LAYER_ORDER = (
    "The layer order hides motion: {hider} is above {layer}, so its {what} hides the samples of {path}. "
    "List {layer} before {hider} in subLayers, as the first is the strongest."
)
_STRONGER = (
    "A stronger {what} hides motion: the one in {hider} wins over the samples of {path} in {layer}. "
    "Remove it, or stack {layer} above {hider} in a new root layer."
)
_STRONGER_SAMPLES = (
    "Stronger samples hide motion: those in {hider} replace all the samples of {path} in {layer}. "
    "Keep one of the two layers, or change the layer order."
)
_UNLISTED = (
    "An op is missing from its prim's xformOpOrder, so the samples of {path} in {layer} move nothing. "
    "Add {path.name} to {order}."
)
_INSTANCE = (
    "An instance hides motion: USD ignores the samples of {path} in {layer}, since {hider} makes {prim} instanceable. "
    "Set instanceable = false on it in {layer}."
)
_INACTIVE = (
    "An inactive prim hides motion: {hider} switches off {prim}, and with it the samples of {path} in {layer}. "
    "Set active = true on it."
)
_MISSING = (
    "The stage has no prim {prim}, so the samples of {path} in {layer} move nothing. {hint}"
    "Use the stage that the take was recorded on, or rename the take's overs to match."
)


def warn_of_hidden_motion(stage: Usd.Stage, playing: Collection[str], unlisted: Collection[str]) -> None:
    """Warn once of each kind of fault, with the first affected attribute, the responsible layer and the fix.

    A take that replaces the scene's own animation is no fault. Samples are read only where they do not play.

    Args:
        playing: The attributes whose value comes from samples, which need no second look unless two layers have some.
        unlisted: The animated ops that their prim's `xformOpOrder` lacks.
    """
    diagnosis = _Diagnosis(stage)
    local, seen, elsewhere = set(stage.GetLayerStack()), set(), set()
    others = [layer for layer in stage.GetUsedLayers() if layer not in local]
    for layer in (*stage.GetLayerStack(), *others):
        for path in _sampled_paths(layer):
            if layer not in local or path.ContainsPrimVariantSelection():
                elsewhere.add(path.name)
            elif (name := str(path)) in seen or name not in playing:
                diagnosis.explain(layer.GetAttributeAtPath(path))
            else:
                seen.add(name)
    if elsewhere:  # References and variants put samples at other paths, so these are found from the stage's side.
        for prim in stage.Traverse():
            for name in elsewhere.intersection(prim.GetAuthoredPropertyNames()):
                if (attribute := prim.GetAttribute(name)) and str(attribute.GetPath()) not in playing:
                    for spec in filter(_has_samples, attribute.GetPropertyStack()):
                        diagnosis.explain_value(attribute, spec)
    for name in unlisted:
        diagnosis.explain_order(stage.GetAttributeAtPath(name))
    diagnosis.report()


class _Diagnosis:
    def __init__(self, stage: Usd.Stage) -> None:
        self._stage = stage
        self._found: defaultdict[str, dict[str, str]] = defaultdict(dict)
        self._takes: dict[Sdf.Layer, bool] = {}

    def report(self) -> None:
        for faults in self._found.values():
            first, *others = faults
            warn(faults[first] + (f" The same goes for {listing(others, 3)}." if others else ""))

    def explain(self, spec: Sdf.AttributeSpec) -> None:
        """Find out what became of samples in one of the stage's own layers."""
        wanted = spec.path.GetPrimPath()
        prim = next(filter(None, map(self._stage.GetPrimAtPath, wanted.GetAncestorsRange())), None)
        if not prim or prim.IsAbstract() or not _changes(spec):
            return
        if not prim.IsActive():
            self._add(_INACTIVE, spec.path, spec.layer, prim=prim.GetPath(), hider=_authoring_layer(prim, "active"))
        elif prim.IsInstanceProxy() or (prim.IsInstance() and prim.GetPath() != wanted):
            while prim.IsInstanceProxy():
                prim = prim.GetParent()
            self._add(
                _INSTANCE, spec.path, spec.layer, prim=prim.GetPath(), hider=_authoring_layer(prim, "instanceable")
            )
        elif prim.GetPath() != wanted or not prim.IsDefined():
            is_template = spec.owner.specifier != Sdf.SpecifierOver and not self._is_take(spec.layer)
            if self._by_name and not is_template and spec.owner not in self._referenced:
                hint = f"It has {listing(paths, 3)}. " if (paths := self._by_name.get(wanted.name)) else ""
                self._add(_MISSING, spec.path, spec.layer, prim=wanted, hint=hint)
        elif attribute := prim.GetAttribute(spec.name):
            self.explain_value(attribute, spec)

    def explain_value(self, attribute: Usd.Attribute, spec: Sdf.AttributeSpec) -> None:
        """Report the strongest opinion about an attribute, if that opinion hides the samples of `spec`."""
        winner = next(filter(_has_value, attribute.GetPropertyStack()), spec)
        if winner == spec or self._replaces(winner, spec) or not _changes(spec):
            return
        blocked = isinstance(winner.default, Sdf.ValueBlock)
        what = "animation" if _is_animated(winner) else "value block" if blocked else "default"
        if self._is_misplaced(winner, spec):
            fault = _LAYER_ORDER
        elif not _is_animated(winner):
            fault = _STRONGER
        elif self._is_take(spec.layer):
            fault = _STRONGER_SAMPLES
        else:
            return
        self._add(fault, attribute.GetPath(), spec.layer, hider=_layer_name(winner.layer), what=what)

    def explain_order(self, op: Usd.Attribute) -> None:
        """Blame the `xformOpOrder` that lacks an animated op."""
        spec = next(filter(_is_animated, op.GetPropertyStack()), None)
        layer = spec.layer if spec else self._stage.GetRootLayer()
        orders = list(filter(_has_value, UsdGeom.Xformable(op.GetPrim()).GetXformOpOrderAttr().GetPropertyStack()))
        if orders and spec and self._replaces(orders[0], spec):
            return
        has_own = any(order.layer == layer and op.GetName() in (order.default or ()) for order in orders[1:])
        if spec and has_own and self._is_misplaced(orders[0], spec):
            self._add(_LAYER_ORDER, op.GetPath(), layer, hider=_layer_name(orders[0].layer), what="xformOpOrder")
        else:
            order = (
                f"the xformOpOrder in {_layer_name(orders[0].layer)}"
                if orders
                else f"a new one in {_layer_name(layer)}"
            )
            self._add(_UNLISTED, op.GetPath(), layer, order=order)

    def _add(self, fault: str, path: Sdf.Path, layer: Sdf.Layer, **details: object) -> None:
        self._found[fault].setdefault(str(path), fault.format(path=path, layer=_layer_name(layer), **details))

    def _replaces(self, winner: Sdf.AttributeSpec, spec: Sdf.AttributeSpec) -> bool:
        """Whether a take overrides what the scene does, which is what takes are for."""
        return self._is_take(winner.layer) and not self._is_take(spec.layer)

    def _is_misplaced(self, winner: Sdf.AttributeSpec, spec: Sdf.AttributeSpec) -> bool:
        """Whether a take comes after the scene in some list of sublayers."""
        if not self._is_take(spec.layer) or self._is_take(winner.layer):
            return False
        return spec.layer in self._stage.GetLayerStack() and spec.layer not in _sublayers(winner.layer)

    def _is_take(self, layer: Sdf.Layer) -> bool:
        if layer not in self._takes:
            self._takes[layer] = is_take_layer(layer)
        return self._takes[layer]

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        """The paths of the prims with each name. Empty for a stage of only overs, which has its own warning."""
        paths = defaultdict(list)
        for prim in self._stage.Traverse(Usd.TraverseInstanceProxies()):
            paths[prim.GetName()].append(str(prim.GetPath()))
        return paths

    @cached_property
    def _referenced(self) -> set[Sdf.PrimSpec]:
        """The specs that make up the stage's prims. An undefined prim among them is a template for others."""
        return {spec for prim in self._stage.Traverse(Usd.TraverseInstanceProxies()) for spec in prim.GetPrimStack()}


def _sampled_paths(layer: Sdf.Layer) -> list[Sdf.Path]:
    paths: list[Sdf.Path] = []
    if layer.ListAllTimeSamples():
        layer.Traverse(Sdf.Path.absoluteRootPath, paths.append)
    return sorted(filter(layer.GetNumTimeSamplesForPath, paths))


def _sublayers(layer: Sdf.Layer) -> Iterator[Sdf.Layer]:
    pending, seen = [layer], {layer}
    while pending:
        parent = pending.pop()
        for child in {Sdf.Layer.FindRelativeToLayer(parent, name) for name in parent.subLayerPaths} - seen - {None}:
            seen.add(child)
            pending.append(child)
            yield child


def _has_samples(spec: Sdf.AttributeSpec) -> bool:
    return spec.layer.GetNumTimeSamplesForPath(spec.path) > 0


def _is_animated(spec: Sdf.AttributeSpec) -> bool:
    return _has_samples(spec) or spec.HasInfo("spline")


def _has_value(spec: Sdf.AttributeSpec) -> bool:
    return spec.HasDefaultValue() or _is_animated(spec)


def _changes(spec: Sdf.AttributeSpec) -> bool:
    layer, path = spec.layer, spec.path
    first, *others = layer.ListTimeSamplesForPath(path)
    value = layer.QueryTimeSample(path, first)
    return any(layer.QueryTimeSample(path, code) != value for code in reversed(others))


def _authoring_layer(prim: Usd.Prim, key: str) -> str:
    return next((_layer_name(spec.layer) for spec in prim.GetPrimStack() if spec.HasInfo(key)), "the stage")


def _layer_name(layer: Sdf.Layer) -> str:
    return Path(layer.realPath).name or layer.GetDisplayName() or "an unsaved layer"
