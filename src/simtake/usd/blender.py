"""Rewriting a baked layer so that Blender's importer, with its default options, shows what OpenUSD shows.

In order: shapes, materials, lights and a camera, then transforms and visibility.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdLux, UsdShade, UsdSkel

from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.geometry import transforms
from simtake.geometry.mesh import creased_normals, is_consistent, quad_polygons
from simtake.usd import meshes, shading
from simtake.usd.names import unique_identifiers
from simtake.usd.specs import Types, integers, prim_specs, schemas_of, set_schemas, vectors
from simtake.usd.stages import units_of

_BLENDER_FPS = 24
_MOST_TIMES = 48
_MOST_BOXES = 20_000
_UNIT_BOX = np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0.0, 1.0))))
_GREY = (0.5, 0.5, 0.5)
_ROUGHNESS = 0.5
_FOCAL_LENGTH = 0.05
_FILM = np.array([0.036, 0.02025])
"""Width and height in metres, with the aspect ratio of a new Blender scene."""
_MARGIN = 1.3
_AZIMUTH, _ELEVATION = 35.0, 22.0
_WHITE = math.pi
"""The irradiance under which a white surface that faces the light is white."""
_LEAST_IRRADIANCE, _MOST_IRRADIANCE = _WHITE, 2 * _WHITE
_SUN_GAIN = 4.0
"""The factor by which Blender multiplies a distant light's intensity."""
_SUNS = {"Key": (-10, 50, 0.8, 8.0), "Fill": (100, 25, 0.15, 60.0), "Back": (200, 35, 0.15, 60.0)}
"""Azimuth, elevation, share of white, and width in degrees."""
_SKY = 0.15
_DOMES = ("DomeLight", "DomeLight_1")
_LOCAL = ("SphereLight", "CylinderLight", "RectLight", "DiskLight")
_SHEAR = 1e-5


def adapt_for_blender(layer: Sdf.Layer) -> None:
    """Edit a flattened layer that has a time code a frame, from 0. Prims keep their paths."""
    with Sdf.ChangeBlock():
        for spec in prim_specs(layer):
            # Blender makes a collection of each instance, which loses inherited materials and cannot be edited here.
            spec.ClearInfo("instanceable")
    scene = _BlenderStage(Usd.Stage.Open(layer))
    subject = _subject_corners(scene)
    _adapt_shapes(scene)
    _warn_of_ignored_animation(scene)
    _add_materials(scene)
    _adapt_lights(scene, subject)
    _add_camera(scene, subject)
    _type_groups(scene)
    _bake_transforms(scene)
    _hide_by_scale(scene)
    _drop_mdl(layer)
    if (fps := layer.framesPerSecond) != _BLENDER_FPS and len(scene.frames) > 1:
        warn(
            f"Blender's importer leaves the scene's frame rate alone: set it to {fps:g} under Output > Format, or "
            f"export with fps={_BLENDER_FPS} (--fps {_BLENDER_FPS}), which a new scene has."
        )


class _BlenderStage:
    """The one-layer stage that is being adapted.

    Attributes:
        frames: Every whole time code of the stage's range.
        prims: The stage's prims before any was added, parents first.
    """

    def __init__(self, stage: Usd.Stage) -> None:
        self.stage = stage
        self.units = units_of(stage)
        self.frames = range(round(stage.GetEndTimeCode()) + 1)
        self.prims: list[Usd.Prim] = list(stage.Traverse())

    def visible(self, prim: Usd.Prim) -> np.ndarray:
        """For each frame, whether the prim's own `visibility` lets it show. A change counts from the nearest frame."""
        attribute = UsdGeom.Imageable(prim).GetVisibilityAttr()
        if not attribute or not attribute.ValueMightBeTimeVarying():
            return np.full(len(self.frames), not attribute or attribute.Get(0) != UsdGeom.Tokens.invisible)
        return np.array([attribute.Get(frame + 0.499) != UsdGeom.Tokens.invisible for frame in self.frames])

    @cached_property
    def drawn(self) -> list[Usd.Prim]:
        """The prims that a render shows on some frame."""
        return list(self._drawn_below(self.stage.GetPseudoRoot()))

    @cached_property
    def shapes(self) -> list[Usd.Prim]:
        return [prim for prim in self.drawn if prim.IsA(UsdGeom.Gprim)]

    def define(self, name: str, type_name: str) -> Usd.Prim:
        """A new prim with a free name, in a group that nothing moves."""
        (name,) = unique_identifiers([name], self._additions.GetAllChildrenNames())
        return self.stage.DefinePrim(self._additions.GetPath().AppendChild(name), type_name)

    @cached_property
    def _additions(self) -> Usd.Prim:
        parent = self.stage.GetDefaultPrim()
        if not parent or not _passes_nothing_down(parent):
            parent = self.stage.GetPseudoRoot()
        (name,) = unique_identifiers(["Blender"], parent.GetAllChildrenNames())
        return self.stage.DefinePrim(parent.GetPath().AppendChild(name), "Scope")

    def _drawn_below(self, root: Usd.Prim) -> Iterator[Usd.Prim]:
        walk = iter(Usd.PrimRange(root))
        for prim in walk:
            purpose = UsdGeom.Imageable(prim).GetPurposeAttr()
            if (purpose and purpose.Get() in ("guide", "proxy")) or not self.visible(prim).any():
                walk.PruneChildren()
            elif prim != root:
                yield prim


def _adapt_shapes(scene: _BlenderStage) -> None:
    """Replace each primitive with a mesh, and give meshes normals."""
    for prim in scene.shapes:
        if prim.GetTypeName() in meshes.PRIMITIVES:
            _tessellate(prim)
        if mesh := UsdGeom.Mesh(prim):
            _add_normals(mesh)


def _tessellate(prim: Usd.Prim) -> None:
    sizes = [prim.GetAttribute(name) for name in prim.GetPrimDefinition().GetPropertyNames() if name in meshes.SIZES]
    codes = Usd.Attribute.GetUnionedTimeSamples(sizes)
    shapes = [meshes.primitive_quads(prim, code) for code in codes or [0]]
    for name in (*(each.GetName() for each in sizes), "axis", "extent"):
        prim.RemoveProperty(name)
    prim.SetTypeName("Mesh")
    mesh, (counts, indices) = UsdGeom.Mesh(prim), quad_polygons(shapes[0][1])
    mesh.CreateFaceVertexCountsAttr(integers(counts))
    mesh.CreateFaceVertexIndicesAttr(integers(indices))
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    mesh.CreateOrientationAttr(UsdGeom.Tokens.rightHanded)
    for code, (points, _) in zip(codes or [Usd.TimeCode.Default()], shapes, strict=True):
        mesh.CreatePointsAttr().Set(vectors(points), code)
        mesh.CreateExtentAttr().Set(vectors(np.array([points.min(axis=0), points.max(axis=0)])), code)


def _add_normals(mesh: UsdGeom.Mesh) -> None:
    """Keep sharp edges sharp, since Blender smooths all of a mesh without normals. Deforming meshes are skipped."""
    prim = mesh.GetPrim()
    parts = mesh.GetPointsAttr(), mesh.GetFaceVertexCountsAttr(), mesh.GetFaceVertexIndicesAttr()
    has_normals = mesh.GetNormalsAttr().HasAuthoredValue() or prim.HasAttribute("primvars:normals")
    if has_normals or any(each.ValueMightBeTimeVarying() or not each.Get(0) for each in parts):
        return
    points, counts, indices = (np.asarray(each.Get(0)) for each in parts)
    if not is_consistent(points, counts, indices):
        return
    normals = creased_normals(points.astype(np.float64), counts, indices)
    mesh.CreateNormalsAttr(vectors(-normals if mesh.GetOrientationAttr().Get() == "leftHanded" else normals))
    mesh.SetNormalsInterpolation(UsdGeom.Tokens.faceVarying)
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)


def _subject_corners(scene: _BlenderStage) -> np.ndarray:
    """(N, 3) box corners, in metres with Z up, of the moving shapes over time; of all shapes if none moves."""
    moving: set[Sdf.Path] = set()
    for prim in scene.drawn:
        if prim.GetParent().GetPath() in moving or _is_animated(prim):
            moving.add(prim.GetPath())
    bounded = [*scene.shapes, *(prim for prim in scene.drawn if prim.IsA(UsdGeom.PointInstancer))]
    solid = [prim for prim in bounded if not prim.IsA(UsdGeom.Plane)]
    chosen = [prim for prim in bounded if prim.GetPath() in moving] or solid or bounded
    moments = np.clip(_MOST_BOXES // max(len(chosen), 1), 2, _MOST_TIMES) if moving else 1
    codes = np.unique(np.linspace(0, scene.frames[-1], moments).round()).tolist()
    caches = [UsdGeom.XformCache(code) for code in codes]
    boxes = [corners for prim in chosen for corners in _corners(prim, caches)]
    boxes += [corners for prim in scene.drawn if prim.IsA(UsdSkel.Root) for corners in _skinned_corners(prim, caches)]
    points = np.concatenate([np.empty((0, 3)), *boxes])
    points = points[(np.abs(points) < 1e30).all(axis=1)]  # An empty mesh's extent is endless.
    return scene.units.positions_from_stage(points) if len(points) and np.ptp(points, axis=0).any() else _UNIT_BOX


def _corners(prim: Usd.Prim, caches: list[UsdGeom.XformCache]) -> Iterator[np.ndarray]:
    """The (8, 3) world corners of a prim's box, at each cache's time at which it shows."""
    boundable, box = UsdGeom.Boundable(prim), None
    reshapes = any(
        each.ValueMightBeTimeVarying() for each in prim.GetAuthoredAttributes() if each.GetNamespace() != "xformOp"
    )
    for cache in caches:
        code = cache.GetTime()
        if boundable.ComputeVisibility(code) == "invisible":
            continue
        if box is None or reshapes:  # An authored extent is often stale.
            extent = UsdGeom.Boundable.ComputeExtentFromPlugins(boundable, code) or boundable.GetExtentAttr().Get(code)
            if not extent:
                continue
            box = _box(np.asarray(extent))
        yield (box @ np.asarray(cache.GetLocalToWorldTransform(prim)))[:, :3]


def _skinned_corners(root: Usd.Prim, caches: list[UsdGeom.XformCache]) -> Iterator[np.ndarray]:
    """The (8, 3) world corners of each skinned mesh below a `SkelRoot`, at each cache's time."""
    rigs = UsdSkel.Cache()
    rigs.Populate(UsdSkel.Root(root), Usd.PrimDefaultPredicate)
    for binding in rigs.ComputeSkelBindings(UsdSkel.Root(root), Usd.PrimDefaultPredicate):
        skeleton = rigs.GetSkelQuery(binding.GetSkeleton())
        for skin, cache in product(binding.GetSkinningTargets(), caches):
            code, mesh = cache.GetTime(), UsdGeom.PointBased(skin.GetPrim())
            points, joints = mesh and mesh.GetPointsAttr().Get(code), skeleton.ComputeSkinningTransforms(code)
            if points and joints and skin.ComputeSkinnedPoints(joints, points, code):
                yield (_box(np.asarray(points)) @ np.asarray(cache.GetLocalToWorldTransform(skeleton.GetPrim())))[:, :3]


def _box(points: np.ndarray) -> np.ndarray:
    """The (8, 4) homogeneous corners of the box around some points."""
    return np.array([(*corner, 1.0) for corner in product(*zip(points.min(axis=0), points.max(axis=0), strict=True))])


def _is_animated(prim: Usd.Prim) -> bool:
    if prim.IsA(UsdGeom.Xformable) and UsdGeom.Xformable(prim).TransformMightBeTimeVarying():
        return True
    attributes = map(prim.GetAttribute, ("points", "positions", "visibility"))
    return prim.IsA(UsdSkel.Root) or any(each and each.ValueMightBeTimeVarying() for each in attributes)


def _passes_nothing_down(prim: Usd.Prim) -> bool:
    """Whether a root prim passes nothing down to its children."""
    passed = ("xformOpOrder", "visibility", "purpose")
    authored = any(prim.GetAttribute(name).HasAuthoredValue() for name in passed if prim.HasAttribute(name))
    return prim.GetPath().IsRootPrimPath() and prim.GetTypeName() in ("", "Xform", "Scope") and not authored


def _add_materials(scene: _BlenderStage) -> None:
    """Give every shape a `UsdPreviewSurface`, the one kind of material that Blender reads."""
    _declare_bindings(scene.stage.GetRootLayer())
    subsets = [prim for prim in scene.drawn if prim.IsA(UsdGeom.Subset)]
    prims = [*scene.shapes, *subsets]
    bound = UsdShade.MaterialBindingAPI.ComputeBoundMaterials(prims, UsdShade.Tokens.full)[0] if prims else []
    made: dict[tuple[Any, float], UsdShade.Material] = {}
    guessed = []
    for prim, material in zip(prims, bound, strict=True):
        if material and not _has_preview(material):
            coordinates = shading.texture_coordinates(prim.GetParent() if prim.IsA(UsdGeom.Subset) else prim)
            if not _add_preview_surface(material, _display_colour(prim) or _GREY, coordinates):
                guessed.append(material.GetPath())
        elif not material and prim.IsA(UsdGeom.Gprim):
            look = _display_colour(prim), _display_opacity(prim)
            if look not in made:
                made[look] = _display_colour_material(scene, *look)
            UsdShade.MaterialBindingAPI.Apply(prim).Bind(made[look])
    for material in {each.GetPrim() for each in bound if each}:
        _inline_inputs(material)
    if guessed:
        warn(f"Blender cannot read these materials, and no colour was found in them: {listing(guessed, 3)}.")


def _declare_bindings(layer: Sdf.Layer) -> None:
    """Older stages bind materials without applying the schema, and newer readers ignore those bindings."""
    with Sdf.ChangeBlock():
        for spec in prim_specs(layer):
            schemas = schemas_of(spec)
            binds = any(each.name.startswith("material:binding") for each in spec.relationships)
            if binds and "MaterialBindingAPI" not in schemas:
                set_schemas(spec, [*schemas, "MaterialBindingAPI"])


def _drop_mdl(layer: Sdf.Layer) -> None:
    """Remove MDL shaders, whose modules only Omniverse can find, so that the file names nothing outside itself."""
    with Sdf.ChangeBlock():
        for spec in list(prim_specs(layer)):
            is_mdl = "info:mdl:sourceAsset" in spec.attributes and "info:id" not in spec.attributes
            for attribute in list(spec.attributes):
                if attribute.name.startswith(("outputs:mdl:", "info:mdl:")):
                    spec.RemoveProperty(attribute)
            if is_mdl and not spec.nameChildren:
                del spec.realNameParent.nameChildren[spec.name]


def _inline_inputs(material: Usd.Prim) -> None:
    """Copy the values of a material's interface onto its shaders. Blender does not look for them there."""
    shaders = [UsdShade.Shader(prim) for prim in Usd.PrimRange(material) if prim.IsA(UsdShade.Shader)]
    for each in (each for shader in shaders for each in shader.GetInputs() if each.HasConnectedSource()):
        for source in each.GetValueProducingAttributes()[:1]:
            if UsdShade.Output.IsOutput(source):
                each.ConnectToSource(UsdShade.Output(source))
            elif source.GetTypeName().type == each.GetTypeName().type and (value := source.Get(0)) is not None:
                each.GetAttr().SetConnections([])
                each.Set(value)


def _has_preview(material: UsdShade.Material) -> bool:
    shader = material.ComputeSurfaceSource()[0]
    return bool(shader) and shader.GetShaderId() == "UsdPreviewSurface"


def _add_preview_surface(material: UsdShade.Material, fallback: tuple[float, ...], coordinates: str | None) -> bool:
    """Translate a material's own surface into a preview surface. Returns whether a colour was found."""
    sources = (material.ComputeSurfaceSource(context)[0] for context in ("mdl", "mtlx", ""))
    source = next(filter(None, sources), None)
    inputs = {
        each.GetBaseName(): value
        for each in (source.GetInputs() if source else ())
        for attribute in each.GetValueProducingAttributes()
        if (value := attribute.Get(0)) is not None
    }

    def first(names: tuple[str, ...], kind: Any) -> Any:
        return next((inputs[name] for name in names if isinstance(inputs.get(name), kind)), None)

    surface = _surface(material)
    colour, texture = first(shading.COLOUR_INPUTS, Gf.Vec3f), first(shading.TEXTURE_INPUTS, Sdf.AssetPath)
    tint = np.broadcast_to(inputs.get("diffuse_tint", 1.0), 3)
    diffuse = surface.CreateInput("diffuseColor", Types.Color3f)
    diffuse.Set(Gf.Vec3f(*(tint * (fallback if colour is None else colour)).tolist()))
    if textured := bool(texture and texture.path and coordinates):
        diffuse.ConnectToSource(_texture(material, texture.path, str(coordinates), tint))
    for name, theirs in shading.NUMBER_INPUTS.items():
        if (number := first(theirs, float)) is not None:
            surface.CreateInput(name, Types.Float).Set(number)
    if inputs.get("enable_emission") and (glow := first(("emissive_color",), Gf.Vec3f)) is not None:
        surface.CreateInput("emissiveColor", Types.Color3f).Set(glow)
    is_glass = source and shading.is_glass(source)
    if is_glass or inputs.get("enable_opacity"):
        opacity = shading.GLASS_OPACITY if is_glass else inputs.get("opacity_constant", 1.0)
        surface.CreateInput("opacity", Types.Float).Set(opacity)
    return bool(colour is not None or textured or is_glass)


def _display_colour_material(
    scene: _BlenderStage, colour: tuple[float, ...] | None, opacity: float
) -> UsdShade.Material:
    """A material of one colour, or for None of each shape's own display colours."""
    name = "painted" if colour is None else "colour_" + bytes(np.uint8(np.clip(colour, 0, 1) * 255)).hex()
    material = UsdShade.Material(scene.define(name, "Material"))
    surface = _surface(material)
    diffuse = surface.CreateInput("diffuseColor", Types.Color3f)
    diffuse.Set(Gf.Vec3f(*(colour or _GREY)))
    if colour is None:
        diffuse.ConnectToSource(_primvar(material, "displayColor", Types.Float3))
    if opacity < 1:
        surface.CreateInput("opacity", Types.Float).Set(opacity)
    return material


def _display_colour(prim: Usd.Prim) -> tuple[float, ...] | None:
    """A prim's display colour, or None if the colour varies over the shape or with time."""
    primvar = UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance("displayColor")
    colours = primvar.ComputeFlattened(0) if primvar else None
    if not colours:
        return _GREY
    values = np.asarray(colours).reshape(-1, 3)
    return None if primvar.ValueMightBeTimeVarying() or (values != values[0]).any() else tuple(values[0].tolist())


def _display_opacity(prim: Usd.Prim) -> float:
    primvar = UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance("displayOpacity")
    values = primvar.Get(0) if primvar else None
    return float(np.mean(values)) if values else 1.0


def _shader(material: UsdShade.Material, name: str, identifier: str) -> UsdShade.Shader:
    (name,) = unique_identifiers([name], material.GetPrim().GetAllChildrenNames())
    shader = UsdShade.Shader.Define(material.GetPrim().GetStage(), material.GetPath().AppendChild(name))
    shader.CreateIdAttr(identifier)
    return shader


def _surface(material: UsdShade.Material) -> UsdShade.Shader:
    surface = _shader(material, "Preview", "UsdPreviewSurface")
    surface.CreateInput("roughness", Types.Float).Set(_ROUGHNESS)
    material.CreateSurfaceOutput().ConnectToSource(surface.CreateOutput("surface", Types.Token))
    return surface


def _primvar(material: UsdShade.Material, name: str, kind: Sdf.ValueTypeName) -> UsdShade.Output:
    reader = _shader(material, "Primvar", f"UsdPrimvarReader_{kind}")
    reader.CreateInput("varname", Types.String).Set(name)
    return reader.CreateOutput("result", kind)


def _texture(material: UsdShade.Material, file: str, coordinates: str, tint: np.ndarray) -> UsdShade.Output:
    texture = _shader(material, "Texture", "UsdUVTexture")
    texture.CreateInput("file", Types.Asset).Set(file)
    texture.CreateInput("st", Types.Float2).ConnectToSource(_primvar(material, coordinates, Types.Float2))
    texture.CreateInput("scale", Types.Float4).Set(Gf.Vec4f(*tint.tolist(), 1))
    for name in ("wrapS", "wrapT"):
        texture.CreateInput(name, Types.Token).Set("repeat")
    return texture.CreateOutput("rgb", Types.Float3)


def _set_pose(scene: _BlenderStage, prim: Usd.Prim, position: np.ndarray, wxyz: np.ndarray) -> None:
    """Give a new prim a pose that is in metres with Z up."""
    xformable = UsdGeom.Xformable(prim)
    xformable.AddTranslateOp().Set(Gf.Vec3d(*scene.units.positions_to_stage(position).tolist()))
    xformable.AddOrientOp(UsdGeom.XformOp.PrecisionDouble).Set(Gf.Quatd(*scene.units.wxyzs_to_stage(wxyz).tolist()))


def _add_camera(scene: _BlenderStage, subject: np.ndarray) -> None:
    """Add a still camera that has all of the (N, 3) points `subject` in view."""
    if any(prim.IsA(UsdGeom.Camera) for prim in scene.drawn):
        return
    wxyz = transforms.aimed(_AZIMUTH, _ELEVATION)
    seen = transforms.rotate(transforms.conjugate(wxyz), subject)
    middle = (seen.min(axis=0) + seen.max(axis=0)) / 2
    offsets = seen - middle
    slopes = _FILM / 2 / _FOCAL_LENGTH / _MARGIN
    distance = float((offsets[:, 2:] + np.abs(offsets[:, :2]) / slopes).max())
    camera = UsdGeom.Camera(scene.define("Camera", "Camera"))
    _set_pose(scene, camera.GetPrim(), transforms.rotate(wxyz, middle + np.array([0, 0, distance])), wxyz)
    unit = scene.units.meters_per_unit
    lens_unit = unit / 10
    camera.CreateFocalLengthAttr(_FOCAL_LENGTH / lens_unit)
    camera.CreateHorizontalApertureAttr(_FILM[0] / lens_unit)
    camera.CreateVerticalApertureAttr(_FILM[1] / lens_unit)
    camera.CreateClippingRangeAttr(Gf.Vec2f(distance / 100 / unit, distance * 1000 / unit))


def _adapt_lights(scene: _BlenderStage, subject: np.ndarray) -> None:
    """Bring the scene's lights to an exposure that Blender shows well, or add lights.

    Authors differ a thousandfold on what an intensity means, and Blender takes intensities as they come. So each
    light's irradiance at the subject is computed, and set again in Blender's terms.
    """
    lights = [prim for prim in scene.drawn if prim.GetTypeName() in ("DistantLight", *_DOMES, *_LOCAL)]
    middle = (subject.min(axis=0) + subject.max(axis=0)) / 2
    nearest = float(np.linalg.norm(np.ptp(subject, axis=0))) / 4
    reaches = [_irradiance_per_intensity(scene, prim, middle, nearest) for prim in lights]
    given = np.array([_intensity(scene, prim) * reach for prim, reach in zip(lights, reaches, strict=True)])
    wanted = np.minimum(given, _WHITE)
    # A sky alone gives no shadows, and nothing at all in a scene that has no world.
    if not any(share > 0 and prim.GetTypeName() not in _DOMES for prim, share in zip(lights, given, strict=True)):
        _add_lights(scene, sky=not given.any())
        wanted *= min(1.0, _SKY * _WHITE / (wanted.sum() or 1.0))
    else:
        wanted *= np.clip(wanted.sum(), _LEAST_IRRADIANCE, _MOST_IRRADIANCE) / wanted.sum()
    for prim, reach, irradiance in zip(lights, reaches, wanted.tolist(), strict=True):
        _set_intensity(scene, prim, irradiance / reach)
    changed = [
        prim.GetPath() for prim, old, new in zip(lights, given, wanted, strict=True) if not old / 4 <= new <= old * 4
    ]
    if changed:
        warn(f"These lights would be far too bright or too dim in Blender, and are adjusted: {listing(changed, 3)}.")


def _add_lights(scene: _BlenderStage, sky: bool) -> None:
    for name, (azimuth, elevation, share, angle) in _SUNS.items():
        sun = UsdLux.DistantLight(scene.define(name, "DistantLight"))
        _set_pose(scene, sun.GetPrim(), np.zeros(3), transforms.aimed(azimuth, elevation))
        sun.CreateAngleAttr(angle)
        _set_intensity(scene, sun.GetPrim(), share * _WHITE)
    if sky:
        dome = UsdLux.DomeLight(scene.define("Sky", "DomeLight"))
        dome.CreateColorAttr(Gf.Vec3f(0.85, 0.92, 1.0))
        dome.CreateIntensityAttr(_SKY)


def _light_input(prim: Usd.Prim, name: str) -> float:
    """A light's input at the start. Stages from before 2021 omit the prefix `inputs:`."""
    new, old = prim.GetAttribute(f"inputs:{name}"), prim.GetAttribute(name)
    return float((old if old and old.HasAuthoredValue() and not new.HasAuthoredValue() else new).Get(0) or 0)


def _intensity(scene: _BlenderStage, prim: Usd.Prim) -> float:
    """The intensity that the light would have if it were normalized, with its exposure included."""
    intensity, kind = max(_light_input(prim, "intensity"), 0) * 2 ** _light_input(prim, "exposure"), prim.GetTypeName()
    if kind in _DOMES or _light_input(prim, "normalize"):
        return intensity
    if kind == "DistantLight":
        return intensity * (math.pi * math.sin(math.radians(min(_light_input(prim, "angle"), 180)) / 2) ** 2 or 1)
    if kind == "RectLight":
        area = _light_input(prim, "width") * _light_input(prim, "height")
    elif kind == "CylinderLight":
        area = 2 * math.pi * _light_input(prim, "radius") * _light_input(prim, "length")
    else:
        area = (4 if kind == "SphereLight" else 1) * math.pi * _light_input(prim, "radius") ** 2
    return intensity * (area * _metres_per_local_unit(scene, prim) ** 2 or 1)


def _irradiance_per_intensity(scene: _BlenderStage, prim: Usd.Prim, middle: np.ndarray, nearest: float) -> float:
    """The irradiance at the subject for a normalized intensity of 1."""
    kind = prim.GetTypeName()
    if kind not in _LOCAL:
        return math.pi if kind in _DOMES else 1.0
    origin = np.array(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(0).ExtractTranslation())
    distance = max(float(np.linalg.norm(scene.units.positions_from_stage(origin) - middle)), nearest)
    return (1.0 if kind in ("RectLight", "DiskLight") else 0.25) / distance**2


def _metres_per_local_unit(scene: _BlenderStage, prim: Usd.Prim) -> float:
    """The length of one of the prim's own units."""
    scale = abs(UsdGeom.Xformable(prim).ComputeLocalToWorldTransform(0).GetDeterminant3()) ** (1 / 3)
    return float(scale * scene.units.meters_per_unit)


def _set_intensity(scene: _BlenderStage, prim: Usd.Prim, intensity: float) -> None:
    kind = prim.GetTypeName()
    values = {"intensity": intensity / (_SUN_GAIN if kind == "DistantLight" else 1), "exposure": 0.0}
    if kind not in _DOMES:
        values["normalize"] = True
    if kind in ("SphereLight", "CylinderLight"):  # Blender does not scale a point light's radius.
        values["radius"] = _light_input(prim, "radius") * _metres_per_local_unit(scene, prim)
    for name, value in values.items():
        attribute = prim.GetAttribute(f"inputs:{name}")
        attribute.Clear()
        attribute.Set(value)


def _type_groups(scene: _BlenderStage) -> None:
    """Make a `Scope` of each group that has no type, or a vendor's: Blender leaves its children at the origin."""
    groups = set()
    for prim in reversed(scene.drawn):
        if prim.IsA(UsdGeom.Xformable):
            groups.add(prim.GetParent())
        elif prim in groups:
            groups.add(prim.GetParent())
            prim.SetTypeName("Scope")


def _bake_transforms(scene: _BlenderStage) -> None:
    """Give a plain matrix on every frame to each prim that resets its transform stack, is sheared or has a spline."""
    baked = [xformable for xformable in map(UsdGeom.Xformable, scene.prims) if xformable and _needs_baking(xformable)]
    samples: list[list[Gf.Matrix4d]] = [[] for _ in baked]
    ends = [0, max(scene.frames[-1], 1)]
    # Blender drops the shear of a transform that is constant, so even that gets two samples.
    clocks = [
        scene.frames if len(scene.frames) > 1 and _local_transform_varies(xformable) else ends for xformable in baked
    ]
    for code in sorted({code for clock in clocks for code in clock}):
        cache = UsdGeom.XformCache(code)
        for xformable, clock, matrices in zip(baked, clocks, samples, strict=True):
            if code in clock:
                matrix, resets = cache.GetLocalTransformation(xformable.GetPrim())
                if resets:
                    above = np.array(cache.GetLocalToWorldTransform(xformable.GetPrim().GetParent()))
                    matrix = matrix * Gf.Matrix4d(np.linalg.pinv(above))
                matrices.append(matrix)
    for xformable, clock, matrices in zip(baked, clocks, samples, strict=True):
        for op in xformable.GetOrderedXformOps():
            xformable.GetPrim().RemoveProperty(op.GetName())
        xformable.ClearXformOpOrder()
        op = xformable.AddTransformOp(opSuffix="blender")
        for code, matrix in zip(clock, matrices, strict=True):
            op.Set(matrix, code)


def _hide_by_scale(scene: _BlenderStage) -> None:
    """Shrink each prim to nothing on the frames on which it is invisible, as Blender ignores animated visibility."""
    for prim in scene.prims:
        attribute = UsdGeom.Imageable(prim).GetVisibilityAttr()
        if not attribute or not attribute.GetNumTimeSamples():
            continue
        shown = scene.visible(prim)
        changes = np.flatnonzero(shown[1:] != shown[:-1]) + 1
        tokens = np.where(shown, "inherited", "invisible").tolist()
        attribute.Clear()
        attribute.Set("inherited" if shown.any() else "invisible")
        if not len(changes):
            continue
        if not prim.IsA(UsdGeom.Xformable):
            prim.SetTypeName("Xform")
        scale = UsdGeom.Xformable(prim).AddScaleOp(opSuffix="visibility")
        for frame in sorted({0, *(changes - 1).tolist(), *changes.tolist()}):
            attribute.Set(tokens[frame], frame)
            scale.Set(Gf.Vec3f(float(shown[frame])), frame)


def _warn_of_ignored_animation(scene: _BlenderStage) -> None:
    """Name the animation that Blender has no way to import."""
    ignored = [
        attribute.GetPath()
        for prim in scene.drawn
        if (is_light := prim.HasAPI(UsdLux.LightAPI)) or prim.IsA(UsdShade.Shader) or prim.IsA(UsdShade.Material)
        for attribute in prim.GetAuthoredAttributes()
        if attribute.GetName().startswith(("inputs:", "visibility") if is_light else "inputs:")
        and attribute.ValueMightBeTimeVarying()
    ]
    if ignored:
        warn(f"Blender does not import the animation of lights and materials: {listing(ignored, 3)}.")


def _needs_baking(xformable: UsdGeom.Xformable) -> bool:
    ops = xformable.GetOrderedXformOps()
    if xformable.GetResetXformStack():
        return xformable.GetPrim().GetParent().GetPath() != Sdf.Path.absoluteRootPath
    if any(op.GetAttr().HasSpline() for op in ops):
        return True
    if not ops or xformable.TransformMightBeTimeVarying():
        return False
    linear = np.array(xformable.GetLocalTransformation(ops, 0))[:3, :3]
    lengths = np.sqrt(transforms.dot(linear, linear))
    return bool((np.abs(np.triu(linear @ linear.T, 1)) > _SHEAR * np.outer(lengths, lengths)).any())


def _local_transform_varies(xformable: UsdGeom.Xformable) -> bool:
    """Whether the baked local transform changes. For a prim that resets its stack, any ancestor's motion counts."""
    prim: Usd.Prim = xformable.GetPrim()
    above = prim.GetPath().GetPrefixes() if xformable.GetResetXformStack() else [prim.GetPath()]
    xformables = (UsdGeom.Xformable(prim.GetPrimAtPath(path)) for path in above)
    return any(each and each.TransformMightBeTimeVarying() for each in xformables)
