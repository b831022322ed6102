"""The input names of MDL and MaterialX surfaces, and finding a mesh's texture coordinates."""

from pxr import Sdf, Usd, UsdGeom, UsdShade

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


def is_glass(surface: UsdShade.Shader) -> bool:
    """Whether a shader is one of Omniverse's glass materials."""
    return "Glass" in (surface.GetSourceAssetSubIdentifier("mdl") or "")


def texture_coordinates(prim: Usd.Prim, wanted: str | None = None) -> str | None:
    """The name of a prim's UV primvar: `wanted` if the prim has it, else `st`, else the first of a 2D type."""
    kinds = (Sdf.ValueTypeNames.TexCoord2fArray, Sdf.ValueTypeNames.Float2Array, Sdf.ValueTypeNames.TexCoord2dArray)
    primvars = UsdGeom.PrimvarsAPI(prim).GetPrimvarsWithValues()
    names = [each.GetPrimvarName() for each in primvars if each.GetTypeName() in kinds]
    return next((name for name in (wanted, "st", *names) if name in names), None)
