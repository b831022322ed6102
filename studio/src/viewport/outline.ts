/** A line around what is selected and a faint tint over it, which show through whatever stands in front. */

import { type Camera, Color, type Scene, ShaderMaterial, Vector2, type WebGLRenderer, WebGLRenderTarget } from "three";
import { FullScreenQuad } from "three/addons/postprocessing/Pass.js";
import { SELECTED_LAYER } from "./batch";

const WIDTH = 2;

const VERTEX = `
varying vec2 place;
void main() {
  place = uv;
  gl_Position = vec4(position.xy, 0.0, 1.0);
}`;

const FRAGMENT = `
uniform sampler2D mask;
uniform vec2 reach;
varying vec2 place;
void main() {
  float near = 0.0;
  for (int i = 0; i < 8; i++) {
    float angle = float(i) * 0.785398;
    near += texture2D(mask, place + reach * vec2(cos(angle), sin(angle))).a;
  }
  gl_FragColor = vec4(1.0, 0.66, 0.16, mix(min(near / 1.5, 1.0), 0.16, texture2D(mask, place).a));
}`;

export class Outline {
  private readonly mask = new WebGLRenderTarget(1, 1, { depthBuffer: false });
  private readonly material = new ShaderMaterial({
    vertexShader: VERTEX,
    fragmentShader: FRAGMENT,
    uniforms: { mask: { value: this.mask.texture }, reach: { value: new Vector2() } },
    transparent: true,
    depthTest: false,
  });
  private readonly quad = new FullScreenQuad(this.material);

  /** Draw over the picture in the renderer's viewport, which is `width` by `height` CSS pixels. */
  draw(renderer: WebGLRenderer, scene: Scene, camera: Camera, width: number, height: number): void {
    const ratio = renderer.getPixelRatio();
    const background = renderer.getClearColor(new Color());
    this.mask.setSize(Math.ceil(width * ratio), Math.ceil(height * ratio));
    this.material.uniforms.reach.value.set(WIDTH / width, WIDTH / height);
    renderer.setRenderTarget(this.mask);
    renderer.setClearColor(0, 0);
    renderer.clear();
    camera.layers.set(SELECTED_LAYER);
    renderer.render(scene, camera);
    camera.layers.set(0);
    renderer.setRenderTarget(null);
    renderer.setClearColor(background, 1);
    this.quad.render(renderer);
  }

  release(): void {
    this.mask.dispose();
    this.material.dispose();
  }
}
