"""The input names of MDL and MaterialX surfaces, and finding a mesh's texture coordinates."""

from pxr import Gf, Sdf, Usd, UsdGeom, UsdShade

# What OmniPBR, OmniGlass, OmniSurface and MaterialX's surfaces call the inputs of a preview surface.
COLOUR_INPUTS = ("diffuse_color_constant", "glass_color", "diffuse_reflection_color", "base_color", "diffuseColor")
TEXTURE_INPUTS = ("diffuse_texture", "diffuse_reflection_color_image")
NUMBER_INPUTS = {
    "metallic": ("metallic_constant", "metalness", "base_metalness", "metallic"),
    "roughness": (
        "reflection_roughness_constant",
        "frosting_roughness",
        "specular_reflection_roughness",
        "specular_roughness",
        "roughness",
    ),
    "ior": ("glass_ior", "specular_reflection_ior", "specular_IOR"),
}
GLASS_OPACITY = 0.25
_PLAIN_COLOUR_INPUTS = ("diffuseColor", "diffuse_color_constant", "base_color")


def is_glass(surface: UsdShade.Shader) -> bool:
    """Whether a shader is one of Omniverse's glass materials."""
    return "Glass" in (surface.GetSourceAssetSubIdentifier("mdl") or "")


def colour_input(prim: Usd.Prim) -> Usd.Attribute | None:
    """The input of a prim's material that holds its plain colour, if there is one."""
    material, _ = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()
    shaders = Usd.PrimRange(material.GetPrim(), Usd.TraverseInstanceProxies()) if material else ()
    inputs = (shader.GetAttribute(f"inputs:{name}") for shader in shaders for name in _PLAIN_COLOUR_INPUTS)
    return next((each for each in inputs if each and isinstance(each.Get(Usd.TimeCode.EarliestTime()), Gf.Vec3f)), None)


def texture_coordinates(prim: Usd.Prim, wanted: str | None = None) -> str | None:
    """The name of a prim's UV primvar: `wanted` if the prim has it, else `st`, else the first of a 2D type."""
    kinds = (Sdf.ValueTypeNames.TexCoord2fArray, Sdf.ValueTypeNames.Float2Array, Sdf.ValueTypeNames.TexCoord2dArray)
    primvars = UsdGeom.PrimvarsAPI(prim).GetPrimvarsWithValues()
    names = [each.GetPrimvarName() for each in primvars if each.GetTypeName() in kinds]
    return next((name for name in (wanted, "st", *names) if name in names), None)
