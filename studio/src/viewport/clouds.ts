/** Points, as discs that are shaded like balls. */

import {
  type BufferGeometry,
  type Intersection,
  type MeshStandardMaterial,
  Points,
  ShaderMaterial,
  Vector4,
  type WebGLRenderer,
} from "three";
import { Batch, type NodeTest, SELECTED_LAYER } from "./batch";
import type { Nodes } from "./nodes";

const VERTEX = `
attribute float size;
uniform float height;
uniform float least;
uniform vec3 tint;
uniform float opacity;
varying vec4 paint;
void main() {
  gl_Position = projectionMatrix * modelViewMatrix * vec4(position, 1.0);
  gl_PointSize = max(least, size * length(modelMatrix[0].xyz) * projectionMatrix[1][1] * height / 2.0 / gl_Position.w);
  paint = vec4(tint, opacity);
  #ifdef USE_COLOR_ALPHA
  paint *= color;
  #endif
}`;

const FRAGMENT = `
varying vec4 paint;
void main() {
  vec2 place = 2.0 * gl_PointCoord - 1.0;
  float inside = 1.0 - dot(place, place);
  if (inside < 0.0) discard;
  float light = 0.4 + 0.7 * max(dot(vec3(place, sqrt(inside)), vec3(-0.36, -0.48, 0.8)), 0.0);
  gl_FragColor = vec4(paint.rgb * light, paint.a);
  #include <tonemapping_fragment>
  #include <colorspace_fragment>
}`;

export class CloudBatch extends Batch {
  private readonly material = new ShaderMaterial({ vertexShader: VERTEX, fragmentShader: FRAGMENT });

  /** `look` is never drawn: the points take their colour from it. */
  constructor(
    geometry: BufferGeometry,
    nodes: Nodes,
    private readonly look: MeshStandardMaterial,
  ) {
    super(geometry, nodes);
    this.material.uniforms = {
      height: { value: 1 },
      least: { value: 1 },
      tint: { value: look.color },
      opacity: { value: 1 },
    };
  }

  refresh(selected: NodeTest | null): void {
    const { opacity, transparent, vertexColors } = this.look;
    if (transparent !== this.material.transparent || vertexColors !== this.material.vertexColors) {
      Object.assign(this.material, { transparent, vertexColors, needsUpdate: true });
    }
    this.material.uniforms.opacity.value = opacity;
    let count = 0;
    this.visit(({ node }, world) => {
      const points = this.children[count++] ?? this.create();
      points.matrix.copy(world);
      points.updateMatrixWorld(true);
      points.userData.node = node;
      points.layers.mask = selected?.(node) ? 1 | (1 << SELECTED_LAYER) : 1;
    });
    for (const [place, points] of this.children.entries()) points.visible = place < count;
  }

  release(): void {
    this.material.dispose();
  }

  protected nodeAt({ object }: Intersection): number {
    return object.userData.node;
  }

  private create(): Points {
    const points = new Points(this.geometry, this.material);
    points.matrixAutoUpdate = points.frustumCulled = false;
    points.onBeforeRender = (renderer: WebGLRenderer) => {
      this.material.uniforms.height.value = renderer.getCurrentViewport(new Vector4()).w;
      this.material.uniforms.least.value = 3 * renderer.getPixelRatio();
    };
    this.add(points);
    return points;
  }
}
