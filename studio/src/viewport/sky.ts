/**
 * Light from all around: a grey room that is brighter above, with three soft panels.
 *
 * It is a formula in the shader and not an environment map, since blurring a map for each roughness takes a software
 * renderer several seconds before the first picture.
 */

import { Vector3, type WebGLProgramParametersWithUniforms } from "three";

/** Towards the light that casts shadows. */
export const KEY = new Vector3(-0.12, -0.62, 0.78).normalize();

/** Multiplies the sky's colours. All materials share it. */
export const SKY_GAIN = { value: new Vector3(1, 1, 1) };

const SKY = `
uniform vec3 skyGain;
// A panel is a spherical Gaussian, and blurring one by another gives a wider, dimmer one.
float panel(vec3 direction, vec3 towards, float sharpness, float blur) {
  float kept = 1.0 / (1.0 + sharpness * blur);
  return kept * exp(sharpness * kept * (dot(direction, normalize(towards)) - 1.0));
}
vec3 sky(vec3 seen, float roughness) {
  vec3 direction = (vec4(seen, 0.0) * viewMatrix).xyz;
  float blur = 0.45 * roughness * roughness * roughness;
  return vec3(0.23 + 0.1 * clamp(direction.z * mix(3.0, 0.9, roughness), -1.0, 1.0))
    + vec3(1.5, 1.45, 1.4) * panel(direction, vec3(${KEY.toArray()}), 12.0, blur)
    + vec3(1.0, 1.1, 1.25) * panel(direction, vec3(0.9, 0.05, 0.4), 9.0, blur)
    + vec3(1.0, 1.05, 1.15) * panel(direction, vec3(-0.6, 0.6, 0.5), 14.0, blur);
}
`;

const LIGHTING = `
irradiance += PI * skyGain * sky(geometryNormal, 1.0);
radiance += skyGain * sky(reflect(-geometryViewDir, geometryNormal), material.roughness);
`;

/** Add the sky to the shader of a standard material. */
export function lightFromSky(shader: WebGLProgramParametersWithUniforms): void {
  shader.uniforms.skyGain = SKY_GAIN;
  shader.fragmentShader = SKY + shader.fragmentShader.replace("#include <lights_fragment_maps>", `$&${LIGHTING}`);
}
