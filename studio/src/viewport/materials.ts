/** Looks as three.js materials. */

import {
  ClampToEdgeWrapping,
  Color,
  DoubleSide,
  type Material,
  MeshStandardMaterial,
  MirroredRepeatWrapping,
  NoColorSpace,
  RepeatWrapping,
  SRGBColorSpace,
  Texture,
  type Wrapping,
} from "three";
import type { ImageMap, Look, MapName, SceneData } from "./format";
import { lightFromSky } from "./sky";

const GHOST_COLOR = new Color("#4cc9f0");
const GHOST_OPACITY = 0.38;

const SLOTS = {
  color: "map",
  emissive: "emissiveMap",
  roughness: "roughnessMap",
  metalness: "metalnessMap",
  opacity: "alphaMap",
  occlusion: "aoMap",
  normal: "normalMap",
} as const;
const WRAPS: Record<string, Wrapping> = {
  clamp: ClampToEdgeWrapping,
  black: ClampToEdgeWrapping,
  mirror: MirroredRepeatWrapping,
};

export const isTranslucent = (look: Look): boolean =>
  !look.cutoff && ((look.opacity ?? 1) < 1 || Boolean(look.faded || look.maps?.opacity));

/** Makes materials, and owns them and their textures. */
export class Palette {
  readonly warnings: string[] = [];
  private images: (Texture | null)[] = [];
  private readonly textures = new Map<string, Texture>();
  private readonly materials: Material[] = [];

  /** A ghost's materials are all one translucent colour. */
  constructor(readonly ghostly: boolean) {}

  async decode(files: SceneData["images"]): Promise<void> {
    const options = { imageOrientation: "flipY", colorSpaceConversion: "none" } as const;
    const decoded = await Promise.allSettled(files.map((file) => createImageBitmap(new Blob([file]), options)));
    this.images = decoded.map((each) => (each.status === "fulfilled" ? new Texture(each.value) : null));
    if (this.images.includes(null)) this.warnings.push("This browser could not decode some of the textures.");
  }

  material(look: Look): MeshStandardMaterial {
    // Robots' meshes are often open or inside out, and a hole would look like a fault of the recording.
    const material = new MeshStandardMaterial({ side: DoubleSide, forceSinglePass: true, fog: false });
    material.onBeforeCompile = lightFromSky;
    this.materials.push(material);
    if (this.ghostly) {
      material.setValues({ color: GHOST_COLOR, emissive: GHOST_COLOR, emissiveIntensity: 0.3, roughness: 0.7 });
      material.setValues({ transparent: true, opacity: GHOST_OPACITY, depthWrite: false });
      // Where the two takes agree, the real one wins without flicker.
      material.setValues({ polygonOffset: true, polygonOffsetFactor: 1, polygonOffsetUnits: 4 });
      return material;
    }
    for (const [name, map] of Object.entries(look.maps ?? {})) material[SLOTS[name as MapName]] = this.texture(map);
    this.paint(material, look, look, 0);
    return material;
  }

  /** Give a material the numbers that lie between two looks. */
  paint(material: MeshStandardMaterial, look: Look, next: Look, fraction: number): void {
    if (this.ghostly) return;
    const number = (name: "roughness" | "metalness" | "opacity", usual: number) =>
      (look[name] ?? usual) * (1 - fraction) + (next[name] ?? usual) * fraction;
    for (const name of ["color", "emissive"] as const) {
      material[name].fromArray(look[name] ?? [0, 0, 0]).lerp(new Color(...(next[name] ?? [0, 0, 0])), fraction);
    }
    material.roughness = number("roughness", 0.55);
    material.metalness = number("metalness", 0);
    material.opacity = number("opacity", 1);
    material.alphaTest = look.cutoff ?? 0;
    const transparent = isTranslucent(look) || (fraction > 0 && isTranslucent(next));
    const vertexColors = Boolean(look.painted || look.faded);
    if (transparent !== material.transparent || vertexColors !== material.vertexColors) {
      material.setValues({ transparent, vertexColors, depthWrite: !transparent });
      material.needsUpdate = true;
    }
  }

  dispose(): void {
    for (const each of [...this.materials, ...this.textures.values()]) each.dispose();
    for (const each of this.images) (each?.image as ImageBitmap | undefined)?.close();
  }

  private texture(map: ImageMap): Texture | null {
    const key = JSON.stringify(map);
    const texture = this.textures.get(key) ?? this.images[map.image]?.clone();
    if (!texture || this.textures.has(key)) return texture ?? null;
    const [a, b, c, d, u, v] = map.transform;
    texture.matrix.set(a, c, u, b, d, v, 0, 0, 1);
    texture.matrixAutoUpdate = texture.flipY = false;
    [texture.wrapS, texture.wrapT] = map.wraps.map((wrap) => WRAPS[wrap] ?? RepeatWrapping);
    texture.colorSpace = map.srgb ? SRGBColorSpace : NoColorSpace;
    texture.anisotropy = 4;
    this.textures.set(key, texture);
    return texture;
  }
}
