/** The studio around a scene: light, haze, and a ground where the scene has none. */

import { Color, DirectionalLight, Fog, Scene, Vector3 } from "three";
import type { Lighting } from "./format";
import { Ground } from "./ground";
import { KEY, SKY_GAIN } from "./sky";
import { type Survey, sizeOf } from "./survey";

export const BACKGROUND = new Color("#15171b");

const KEY_COLOR = new Color(0xfff8f0);
const LOWEST_KEY = 0.2;
const SHADOW_PIXELS = 2048;
/** Metres. Float32 holds this distance to a few micrometres. */
const ANCHOR_STEP = 100;

export class Surroundings extends Scene {
  /**
   * The point of the world that is drawn as the origin. It stays near what is looked at, since the graphics card works
   * in float32, which is half a metre off at 5,000 km. The scene is moved back by it, and the camera must be too.
   */
  readonly anchor = new Vector3();
  private readonly key = new DirectionalLight(KEY_COLOR, 2);
  private readonly toKey = KEY.clone();
  private readonly haze = new Fog(BACKGROUND);
  private readonly ground = new Ground();

  constructor() {
    super();
    this.fog = this.haze;
    this.key.castShadow = true;
    this.key.shadow.mapSize.setScalar(SHADOW_PIXELS);
    this.key.shadow.radius = 3;
    this.key.shadow.camera.up.set(0, 0, 1);
    this.key.layers.enableAll();
    this.add(this.key, this.key.target, this.ground);
  }

  /** Move the anchor if it is too far from a point that is seen from `distance`. */
  anchorNear(point: Vector3, distance: number): void {
    if (!(point.distanceTo(this.anchor) > Math.max(ANCHOR_STEP, distance))) return;
    this.anchor.copy(point).divideScalar(ANCHOR_STEP).round().multiplyScalar(ANCHOR_STEP);
    this.position.copy(this.anchor).negate();
  }

  /** Change the light as the stage's own lights have changed. */
  relight([red, green, blue, x, y, z]: Lighting): void {
    SKY_GAIN.value.set(red, green, blue);
    this.key.color.setRGB(red, green, blue).multiply(KEY_COLOR);
    this.toKey.set(KEY.x + x, KEY.y + y, Math.max(KEY.z + z, LOWEST_KEY)).normalize();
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
    position.copy(target.position).addScaledVector(this.toKey, depth);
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
    this.key.dispose();
    this.ground.release();
  }
}
