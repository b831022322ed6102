"""A `UsdPreviewSurface` for every shape: it is the one kind of material that Blender reads."""

from typing import Any

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdShade

from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.usd import shading
from simtake.usd.blender.scene import Scene
from simtake.usd.names import unique_identifiers
from simtake.usd.specs import prim_specs, schemas_of, set_schemas

_TYPES = Sdf.ValueTypeNames
_GREY = (0.5, 0.5, 0.5)
_ROUGHNESS = 0.5


def add_materials(scene: Scene) -> None:
    """Translate the materials that Blender cannot read, and make one from each display colour."""
    _declare_bindings(scene.stage.GetRootLayer())
    subsets = [prim for prim in scene.drawn if prim.IsA(UsdGeom.Subset)]
    prims = [*scene.shapes, *subsets]
    bound = UsdShade.MaterialBindingAPI.ComputeBoundMaterials(prims, UsdShade.Tokens.full)[0] if prims else []
    made: dict[tuple[Any, float], UsdShade.Material] = {}
    guessed = []
    for prim, material in zip(prims, bound, strict=True):
        if material and not _has_preview(material):
            coordinates = shading.texture_coordinates(prim.GetParent() if prim.IsA(UsdGeom.Subset) else prim)
            if not _translate(material, _display_colour(prim) or _GREY, coordinates):
                guessed.append(material.GetPath())
        elif not material and prim.IsA(UsdGeom.Gprim):
            look = _display_colour(prim), _display_opacity(prim)
            if look not in made:
                made[look] = _from_display(scene, *look)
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


def drop_mdl(layer: Sdf.Layer) -> None:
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


def _translate(material: UsdShade.Material, fallback: tuple[float, ...], coordinates: str | None) -> bool:
    """Add a preview surface with what the material's own surface says. Returns whether that included a colour."""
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
    diffuse = surface.CreateInput("diffuseColor", _TYPES.Color3f)
    diffuse.Set(Gf.Vec3f(*(tint * (fallback if colour is None else colour)).tolist()))
    if textured := bool(texture and texture.path and coordinates):
        diffuse.ConnectToSource(_texture(material, texture.path, str(coordinates), tint))
    for name, theirs in shading.NUMBER_INPUTS.items():
        if (number := first(theirs, float)) is not None:
            surface.CreateInput(name, _TYPES.Float).Set(number)
    if inputs.get("enable_emission") and (glow := first(("emissive_color",), Gf.Vec3f)) is not None:
        surface.CreateInput("emissiveColor", _TYPES.Color3f).Set(glow)
    is_glass = source and shading.is_glass(source)
    if is_glass or inputs.get("enable_opacity"):
        opacity = shading.GLASS_OPACITY if is_glass else inputs.get("opacity_constant", 1.0)
        surface.CreateInput("opacity", _TYPES.Float).Set(opacity)
    return bool(colour is not None or textured or is_glass)


def _from_display(scene: Scene, colour: tuple[float, ...] | None, opacity: float) -> UsdShade.Material:
    """A material of one colour, or for None of each shape's own display colours."""
    name = "painted" if colour is None else "colour_" + bytes(np.uint8(np.clip(colour, 0, 1) * 255)).hex()
    material = UsdShade.Material(scene.define(name, "Material"))
    surface = _surface(material)
    diffuse = surface.CreateInput("diffuseColor", _TYPES.Color3f)
    diffuse.Set(Gf.Vec3f(*(colour or _GREY)))
    if colour is None:
        diffuse.ConnectToSource(_primvar(material, "displayColor", _TYPES.Float3))
    if opacity < 1:
        surface.CreateInput("opacity", _TYPES.Float).Set(opacity)
    return material


def _display_colour(prim: Usd.Prim) -> tuple[float, ...] | None:
    """None where it varies over the shape or with time."""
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
    surface.CreateInput("roughness", _TYPES.Float).Set(_ROUGHNESS)
    material.CreateSurfaceOutput().ConnectToSource(surface.CreateOutput("surface", _TYPES.Token))
    return surface


def _primvar(material: UsdShade.Material, name: str, kind: Sdf.ValueTypeName) -> UsdShade.Output:
    reader = _shader(material, "Primvar", f"UsdPrimvarReader_{kind}")
    reader.CreateInput("varname", _TYPES.String).Set(name)
    return reader.CreateOutput("result", kind)


def _texture(material: UsdShade.Material, file: str, coordinates: str, tint: np.ndarray) -> UsdShade.Output:
    texture = _shader(material, "Texture", "UsdUVTexture")
    texture.CreateInput("file", _TYPES.Asset).Set(file)
    texture.CreateInput("st", _TYPES.Float2).ConnectToSource(_primvar(material, coordinates, _TYPES.Float2))
    texture.CreateInput("scale", _TYPES.Float4).Set(Gf.Vec4f(*tint.tolist(), 1))
    for name in ("wrapS", "wrapT"):
        texture.CreateInput(name, _TYPES.Token).Set("repeat")
    return texture.CreateOutput("rgb", _TYPES.Float3)
