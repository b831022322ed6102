/** Wide floors fade into the background, so that no hard edge crosses the picture. Nothing else is ever hazy. */

import { type BufferGeometry, type Matrix4, type MeshStandardMaterial, Vector3 } from "three";

import { boxOf } from "./geometry";
import { lightFromSky } from "./sky";

/** Metres. */
const WIDE = 5;

export function isWideFloor(geometry: BufferGeometry, world: Matrix4): boolean {
  const { x, y, z } = boxOf(geometry).clone().applyMatrix4(world).getSize(new Vector3());
  return Math.min(x, y) > WIDE && z < 0.02 * Math.min(x, y);
}

/** For a floor that stands for an endless one: also fade towards the rim of the largest disc in it. */
export function fadeAtRim(material: MeshStandardMaterial, geometry: BufferGeometry): void {
  const box = boxOf(geometry);
  const [, side] = [...box.getSize(new Vector3())].sort((a, b) => a - b);
  material.fog = true;
  material.customProgramCacheKey = () => "rim";
  material.onBeforeCompile = (shader) => {
    lightFromSky(shader);
    shader.uniforms.rim = { value: [...box.getCenter(new Vector3()), side / 2] };
    shader.vertexShader = `uniform vec4 rim;\nvarying vec3 outward;\n${shader.vertexShader}`.replace(
      "#include <fog_vertex>",
      "$&\noutward = (position - rim.xyz) / rim.w;",
    );
    shader.fragmentShader = `varying vec3 outward;\n${shader.fragmentShader}`.replace(
      "#include <fog_fragment>",
      "$&\ngl_FragColor.rgb = mix(gl_FragColor.rgb, fogColor, smoothstep(0.1, 1.0, length(outward)));",
    );
  };
}
