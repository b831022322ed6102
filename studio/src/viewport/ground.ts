/** An endless grid that takes shadows, and whose lines are a power of ten apart whatever the distance. */

import { Group, Mesh, PlaneGeometry, ShaderMaterial, ShadowMaterial, type Vector3 } from "three";

const VERTEX = `
varying vec2 place;
varying vec2 outward;
void main() {
  vec4 world = modelMatrix * vec4(position, 1.0);
  place = world.xy;
  outward = position.xy;
  gl_Position = projectionMatrix * viewMatrix * world;
}`;

const FRAGMENT = `
uniform float level;
varying vec2 place;
varying vec2 outward;
float lines(float spacing) {
  vec2 cell = place / spacing;
  vec2 pixel = fwidth(cell);
  vec2 line = 1.0 - min(abs(fract(cell - 0.5) - 0.5) / pixel, 1.0);
  return max(line.x, line.y) * (1.0 - smoothstep(0.05, 0.3, max(pixel.x, pixel.y)));
}
void main() {
  float spacing = pow(10.0, floor(level));
  float part = fract(level);
  float ink = max(lines(spacing) * mix(0.12, 0.0, part), lines(10.0 * spacing) * mix(0.26, 0.12, part));
  ink = max(ink, lines(100.0 * spacing) * 0.26);
  float fade = 1.0 - smoothstep(0.0, 1.0, length(outward));
  gl_FragColor = vec4(0.72, 0.77, 0.86, (0.1 + ink) * fade * fade);
}`;

export class Ground extends Group {
  private readonly square = new PlaneGeometry(2, 2, 8, 8);
  private readonly grid = new ShaderMaterial({
    vertexShader: VERTEX,
    fragmentShader: FRAGMENT,
    uniforms: { level: { value: 0 } },
    transparent: true,
    depthWrite: false,
  });
  private readonly shade = new ShadowMaterial({ opacity: 0.38, depthWrite: false, fog: false });

  constructor() {
    super();
    for (const [order, material] of [this.grid, this.shade].entries()) {
      const mesh = new Mesh(this.square, material);
      mesh.renderOrder = order - 2;
      mesh.receiveShadow = true;
      this.add(mesh);
    }
  }

  lay(height: number, eye: Vector3, focus: Vector3, distance: number): void {
    const away = Math.max(distance, Math.abs(eye.z - height));
    this.grid.uniforms.level.value = Math.log10(away / 20);
    this.position.set(focus.x, focus.y, height);
    this.scale.setScalar(2.6 * away);
  }

  release(): void {
    for (const each of [this.square, this.grid, this.shade]) each.dispose();
  }
}
