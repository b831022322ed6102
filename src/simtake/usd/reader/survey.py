"""One traversal of a stage, which finds what is animated and warns of animation that cannot play."""

from typing import Literal, NamedTuple

from pxr import Sdf, Usd, UsdGeom

from simtake.core.diagnostics import Notes, warn, warn_all
from simtake.usd import asset_files
from simtake.usd.reader.diagnosis import warn_of_hidden_motion
from simtake.usd.reader.hierarchy import XformNode, XformOp, identity_value
from simtake.usd.reader.source import AnimatedAttribute, SampleSource, is_animated
from simtake.usd.specs import traverse_with_clips
from simtake.usd.values import layout_of

_JOINT_STATES: dict[str, Literal["angular", "linear"]] = {
    "state:angular:physics:position": "angular",
    "state:linear:physics:position": "linear",
}
_NOT_XFORMABLE = "These prims have animated ops but no type that can be moved, such as Xform, so they stay still: {}."
_MISTYPED = "These ops hold a type that does not suit their kind, so they move nothing: {}."
_ONLY_OVERS = (
    "{} holds only overs: it is a layer to stack above a stage. Alone it shows nothing, "
    "and its poses lack that stage's transforms and units. Name the stage with stage= (--stage)."
)


class JointState(NamedTuple):
    """A prim with a joint state. `track` is None if the state is constant."""

    prim: Usd.Prim
    kind: Literal["angular", "linear"]
    track: AnimatedAttribute | None


class _AttributeNames(NamedTuple):
    animated: list[str]
    joint_states: list[str]


class AnimationSurvey:
    """What a stage animates, in traversal order. No numeric sample is read.

    Attributes:
        bodies: The prims with an animated op.
        properties: Every other animated attribute, and animated scales, which poses do not hold.
    """

    def __init__(self, source: SampleSource) -> None:
        self.bodies: list[XformNode] = []
        self.joints: list[JointState] = []
        self.properties: list[AnimatedAttribute] = []
        self._source = source
        self._nodes: dict[Sdf.Path, XformNode | None] = {Sdf.Path.absoluteRootPath: None}
        self._prototypes: dict[Sdf.Path, _AttributeNames] = {}
        self._notes = Notes(most=8)
        self._missing: list[str] = []
        self._playing: set[str] = set()
        self._unlisted: list[str] = []
        roots = [prim for prim in source.stage.GetPseudoRoot().GetAllChildren() if not prim.IsAbstract()]
        self._only_overs = bool(roots) and not any(prim.IsDefined() for prim in roots)
        if self._only_overs:
            warn(_ONLY_OVERS.format(source.name))
        self._walk()
        warn_of_hidden_motion(source.stage, self._playing, self._unlisted)
        warn_all(self._notes.warnings())
        asset_files.warn_of_missing(self._missing)

    def _walk(self) -> None:
        wanted = Usd.PrimIsActive & ~Usd.PrimIsAbstract if self._only_overs else Usd.PrimDefaultPredicate
        for prim, clipped in traverse_with_clips(self._source.stage, wanted):
            if not prim.IsInstanceProxy():
                names = self._names(prim, clipped)
            elif (shared := prim.GetPrimInPrototype().GetPath()) in self._prototypes:
                names = self._prototypes[shared]
            else:
                names = self._prototypes[shared] = self._names(prim, clipped)
            if names.animated or names.joint_states:
                self._add(prim, names)

    def _names(self, prim: Usd.Prim, clipped: bool) -> _AttributeNames:
        names = _AttributeNames([], [])
        for attribute in prim.GetAttributes() if clipped else prim.GetAuthoredAttributes():
            name = attribute.GetName()
            if is_animated(attribute):
                names.animated.append(name)
            if name in _JOINT_STATES:
                names.joint_states.append(name)
            if attribute.GetTypeName() in asset_files.ASSET_TYPES:
                self._check_assets(attribute)
        return names

    def _check_assets(self, attribute: Usd.Attribute) -> None:
        for code in attribute.GetTimeSamples() or [Usd.TimeCode.Default()]:
            value = attribute.Get(code)
            for asset in value if isinstance(value, Sdf.AssetPathArray) else [value]:
                unresolved = isinstance(asset, Sdf.AssetPath) and not asset.resolvedPath
                if unresolved and asset_files.is_missing(attribute, asset.path, code):
                    self._missing.append(asset.path)

    def _add(self, prim: Usd.Prim, names: _AttributeNames) -> None:
        tracks = {name: AnimatedAttribute(self._source, prim.GetAttribute(name)) for name in names.animated}
        if not prim.IsInstanceProxy():
            self._playing.update(track.path for track in tracks.values())
        if names.joint_states:
            name = max(names.joint_states, key=lambda each: each in tracks)
            self.joints.append(JointState(prim, _JOINT_STATES[name], tracks.pop(name, None)))
        ops = {name: tracks.pop(name) for name in list(tracks) if name.startswith("xformOp:")}
        if ops:
            self._add_body(prim, ops)
        self.properties.extend(tracks.values())

    def _add_body(self, prim: Usd.Prim, tracks: dict[str, AnimatedAttribute]) -> None:
        path = prim.GetPath()
        if not self._is_xformable(prim):
            self._notes.add(_NOT_XFORMABLE, path)
            return
        node = self._nodes[path] = self._node(prim, self._enclosing(prim.GetParent()), tracks)
        ops = node.ops if node and node.path == str(path) else ()
        used = {op.track: op.kind for op in ops if op.track}
        if node and used:
            self.bodies.append(node)
        self.properties.extend(track for track, kind in used.items() if kind.startswith("scale"))
        for track in tracks.values():
            if track not in used and not self._notes.has(_MISTYPED, track.path):
                self._unlisted.append(track.path)

    def _enclosing(self, prim: Usd.Prim) -> XformNode | None:
        """The node that has the prim's world transform. Unvisited ancestors get constant nodes."""
        unknown = []
        while prim.GetPath() not in self._nodes:
            unknown.append(prim)
            prim = prim.GetParent()
        node = self._nodes[prim.GetPath()]
        for each in reversed(unknown):
            node = self._nodes[each.GetPath()] = self._node(each, node, {}) if self._is_xformable(each) else node
        return node

    def _node(self, prim: Usd.Prim, parent: XformNode | None, tracks: dict[str, AnimatedAttribute]) -> XformNode | None:
        xformable = UsdGeom.Xformable(prim)
        parent = None if xformable.GetResetXformStack() else parent
        ops: list[XformOp] = []
        for op in xformable.GetOrderedXformOps():
            attribute, kind = op.GetAttr(), UsdGeom.XformOp.GetOpTypeToken(op.GetOpType())
            if _suits(attribute.GetTypeName(), kind):
                ops.append(XformOp(kind, op.IsInverseOp(), attribute, tracks.get(attribute.GetName())))
            else:
                self._notes.add(_MISTYPED, attribute.GetPath())
        for index in range(1, len(ops)):
            if ops[index - 1].attribute == ops[index].attribute and ops[index - 1].inverse != ops[index].inverse:
                ops[index - 1 : index + 1] = [op._replace(cancelled=True) for op in ops[index - 1 : index + 1]]
        return XformNode(str(prim.GetPath()), parent, tuple(ops)) if ops else parent

    def _is_xformable(self, prim: Usd.Prim) -> bool:
        return prim.IsA(UsdGeom.Xformable) or (self._only_overs and not prim.GetTypeName())


def _suits(type_name: Sdf.ValueTypeName, kind: str) -> bool:
    layout = layout_of(type_name)
    if not kind or layout is None or type_name.isArray:
        return False
    return layout.dtype.kind == "f" and layout.shape == identity_value(kind).shape
