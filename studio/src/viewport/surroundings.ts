/** The studio around a scene: light, haze, and a ground where the scene has none. */

import {
  Color,
  DataTexture,
  DataUtils,
  DirectionalLight,
  EquirectangularReflectionMapping,
  Fog,
  HalfFloatType,
  LinearFilter,
  RGBAFormat,
  Scene,
  Vector3,
} from "three";
import { Ground } from "./ground";
import { type Survey, sizeOf } from "./survey";

export const BACKGROUND = new Color("#15171b");

const KEY = new Vector3(-0.12, -0.62, 0.78).normalize();
const SHADOW_PIXELS = 2048;
/** Direction, sharpness and colour of each soft light in the sky. */
const PANELS = [
  { towards: KEY, sharpness: 12, color: [1.5, 1.45, 1.4] },
  { towards: new Vector3(0.9, 0.05, 0.4).normalize(), sharpness: 9, color: [1.0, 1.1, 1.25] },
  { towards: new Vector3(-0.6, 0.6, 0.5).normalize(), sharpness: 14, color: [1.0, 1.05, 1.15] },
];

export class Surroundings extends Scene {
  private readonly key = new DirectionalLight(0xfff8f0, 2);
  private readonly haze = new Fog(BACKGROUND);
  private readonly ground = new Ground();

  constructor() {
    super();
    this.environment = sky();
    this.fog = this.haze;
    this.key.castShadow = true;
    this.key.shadow.mapSize.setScalar(SHADOW_PIXELS);
    this.key.shadow.radius = 3;
    this.key.shadow.camera.up.set(0, 0, 1);
    this.key.layers.enableAll();
    this.add(this.key, this.key.target, this.ground);
  }

  /** Suit shadows, haze and grid to a view of `focus` from `distance`. */
  arrange({ subject, ground }: Survey, eye: Vector3, focus: Vector3, distance: number): void {
    const size = sizeOf(subject).length();
    this.haze.near = distance + 0.3 * size;
    this.haze.far = 1.5 * distance + 1.3 * size;
    // Whole steps of size and place keep the shadows' edges from crawling as the view moves.
    const radius = 1.5 ** Math.ceil(Math.log(Math.min(1.1 * distance + 0.1 * size, size)) / Math.log(1.5));
    const { shadow, target, position } = this.key;
    const depth = 2 * Math.max(radius, size);
    target.position
      .copy(focus)
      .multiplyScalar(8 / radius)
      .round()
      .multiplyScalar(radius / 8);
    position.copy(target.position).addScaledVector(KEY, depth);
    Object.assign(shadow.camera, {
      left: -radius,
      right: radius,
      top: radius,
      bottom: -radius,
      near: 0,
      far: 2 * depth,
    });
    shadow.camera.updateProjectionMatrix();
    shadow.normalBias = (5 * radius) / SHADOW_PIXELS;
    shadow.bias = (-2 * radius) / SHADOW_PIXELS / depth;
    this.ground.visible = ground !== null;
    this.ground.lay(ground ?? 0, eye, focus, distance);
  }

  release(): void {
    this.environment?.dispose();
    this.key.dispose();
    this.ground.release();
  }
}

/** A grey room that is brighter above, with a few soft lights. Its rows run along Y, as three.js expects. */
function sky(): DataTexture {
  const [width, height] = [128, 64];
  const pixels = new Uint16Array(4 * width * height);
  const direction = new Vector3();
  for (let pixel = 0; pixel < width * height; pixel++) {
    const around = (((pixel % width) + 0.5) / width - 0.5) * 2 * Math.PI;
    const up = ((Math.floor(pixel / width) + 0.5) / height - 0.5) * Math.PI;
    direction.set(Math.cos(up) * Math.cos(around), Math.sin(up), Math.cos(up) * Math.sin(around));
    const room = 0.23 + 0.1 * Math.tanh(3 * direction.z);
    for (let channel = 0; channel < 3; channel++) {
      const lights = PANELS.map(
        (each) => each.color[channel] * Math.exp(each.sharpness * (direction.dot(each.towards) - 1)),
      );
      pixels[4 * pixel + channel] = DataUtils.toHalfFloat(lights.reduce((sum, light) => sum + light, room));
    }
  }
  const texture = new DataTexture(pixels, width, height, RGBAFormat, HalfFloatType, EquirectangularReflectionMapping);
  texture.magFilter = texture.minFilter = LinearFilter;
  texture.needsUpdate = true;
  return texture;
}
