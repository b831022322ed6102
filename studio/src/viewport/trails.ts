/** Lines along which prims travel. */

import { Box3, Color, Vector3 } from "three";
import { LineMaterial } from "three/addons/lines/LineMaterial.js";
import { LineSegments2 } from "three/addons/lines/LineSegments2.js";
import { LineSegmentsGeometry } from "three/addons/lines/LineSegmentsGeometry.js";
import { type Chunk, type Moment, momentOf, type SceneData } from "./format";
import { Nodes } from "./nodes";
import { sizeOf } from "./survey";

const MOST_TRAILS = 24;
const MOST_POINTS = 1500;
const GLIMPSES = 24;
const HUES = ["#ffb02e", "#4cc9f0", "#f472b6", "#86efac", "#a78bfa", "#fb7185"].map((hue) => new Color(hue));

export class Trails extends LineSegments2 {
  private scratch?: { scene: SceneData; nodes: Nodes };

  constructor() {
    super(new LineSegmentsGeometry(), new LineMaterial({ linewidth: 2, vertexColors: true, toneMapped: false }));
    this.visible = this.frustumCulled = false;
  }

  /** Trace some nodes through consecutive chunks; with null, those that move most. Older parts are dimmer. */
  trace(scene: SceneData, chunks: Chunk[], wanted: number[] | null): void {
    this.clear();
    if (!chunks.some((chunk) => chunk.frames > 1) || wanted?.length === 0) return;
    if (this.scratch?.scene !== scene) this.scratch = { scene, nodes: new Nodes(scene) };
    const traced = wanted ?? liveliest(this.scratch.nodes, thinned(chunks, GLIMPSES));
    const moments = thinned(chunks, MOST_POINTS);
    const positions: number[] = [];
    const colors: number[] = [];
    for (const [number, line] of paths(this.scratch.nodes, traced, moments).entries()) {
      for (let i = 1; i < line.length; i++) {
        if (isCut(moments[i - 1], moments[i]) || !(line[i].distanceTo(line[i - 1]) > 0)) continue;
        const color = HUES[number % HUES.length].clone().multiplyScalar(0.3 + (0.7 * i) / line.length);
        if (!positions.length) this.position.copy(line[i - 1]); // Vertices are float32, so they are taken from here.
        for (const point of [line[i - 1], line[i]]) positions.push(...point.clone().sub(this.position));
        colors.push(...color, ...color);
      }
    }
    if (!positions.length) return;
    this.geometry.setPositions(positions).setColors(colors);
    this.visible = true;
  }

  override clear(): this {
    this.geometry.dispose();
    this.geometry = new LineSegmentsGeometry();
    this.visible = false;
    return this;
  }

  release(): void {
    this.geometry.dispose();
    this.material.dispose();
  }
}

/** About `most` frames, and also both sides of each jump and both ends of each chunk. */
function thinned(chunks: Chunk[], most: number): Moment[] {
  const step = Math.ceil(chunks.reduce((sum, chunk) => sum + chunk.frames, 0) / most);
  return chunks.flatMap((chunk) =>
    Array.from(chunk.jumps.keys())
      .filter(
        (frame) => frame % step === 0 || frame === chunk.frames - 1 || chunk.jumps[frame] || chunk.jumps[frame - 1],
      )
      .map((frame) => momentOf(chunk, frame, 0)),
  );
}

/** Chunks overlap by a frame, so nothing lies between two of them. */
const isCut = (from: Moment, to: Moment): boolean => from.chunk !== to.chunk || from.chunk.jumps[from.frame] > 0;

function paths(nodes: Nodes, traced: number[], moments: Moment[]): Vector3[][] {
  const needed = [...new Set(traced.flatMap((node) => nodes.lineage(node)))].sort((a, b) => a - b);
  const lines: Vector3[][] = traced.map(() => []);
  for (const moment of moments) {
    nodes.pose(moment, needed);
    for (const [number, node] of traced.entries()) {
      lines[number].push(new Vector3().setFromMatrixPosition(nodes.worlds[node]));
    }
  }
  return lines;
}

/** The nodes that range furthest, without those that travel alongside one of them, as a finger does with its hand. */
function liveliest(nodes: Nodes, moments: Moment[]): number[] {
  const animated = Array.from(nodes.animated.keys()).filter((node) => nodes.animated[node]);
  const candidates = paths(nodes, animated, moments)
    .map((line, number) => ({ line, node: animated[number], range: sizeOf(new Box3().setFromPoints(line)).length() }))
    .filter(({ range }) => range > 1e-4)
    .sort((a, b) => b.range - a.range);
  const chosen: typeof candidates = [];
  for (const each of candidates) {
    if (chosen.length === MOST_TRAILS || each.range < 0.2 * candidates[0].range) break;
    const alongside = chosen.some(({ line, range }) => {
      const gaps = line.map((point, i) => point.distanceTo(each.line[i]));
      return Math.min(...gaps) < 0.4 * range && Math.max(...gaps) - Math.min(...gaps) < 0.25 * range;
    });
    if (!alongside) chosen.push(each);
  }
  return chosen.map(({ node }) => node);
}
