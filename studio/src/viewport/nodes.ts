/** Where each prim of each lane is, and whether it is visible. Node `i` of lane `l` is numbered `l * size + i`. */

import { Matrix4 } from "three";
import { type Moment, momentFor, POSE_SIZE, type SceneData, type Track, type Tracks } from "./format";
import { blendArrays, blendPose, blendStretch } from "./matrices";

const LOCAL_SIZE = POSE_SIZE + 9;
const LENS_SIZE = 8;
const [local, stretch] = [new Matrix4(), new Matrix4()];

/** The offsets of a node's rows at a moment's two frames. */
interface Rows<Values> {
  values: Values;
  from: number;
  to: number;
}

export class Nodes {
  readonly size: number;
  readonly count: number;
  readonly worlds: Matrix4[];
  /** With what each inherits. */
  readonly visible: Uint8Array;
  /** Whether a node has motion of its own; and whether it or an ancestor has. */
  readonly animated: Uint8Array;
  readonly moving: Uint8Array;
  /** Counts the changes to `visible` and `moving`. */
  revision = 0;
  private readonly roots: Matrix4[];
  private readonly locals: Matrix4[];
  private readonly stretches: Matrix4[];
  private readonly bodyOf: Int32Array;
  private movers: number[] = [];
  private blinking = false;
  private lenses = new Map<number, Rows<Float32Array>>();
  private fraction = 0;

  constructor(private readonly scene: SceneData) {
    this.size = scene.paths.length;
    this.count = this.size * scene.homes.length;
    const toWorld = new Matrix4().fromArray(scene.toWorld);
    this.roots = scene.homes.map((_, lane) => {
      const [x, y, z] = scene.origins.subarray(3 * lane);
      return new Matrix4().makeTranslation(x, y, z).multiply(toWorld);
    });
    this.locals = scene.paths.map((_, index) => new Matrix4().fromArray(scene.locals, 16 * index));
    this.stretches = scene.bodyPaths.map((_, body) => blendStretch(new Matrix4(), scene.stretches, 9 * body, 0, 0));
    this.bodyOf = new Int32Array(this.size).fill(-1);
    for (const [body, index] of scene.bodies.entries()) this.bodyOf[index] = body;
    this.worlds = Array.from({ length: this.count }, () => new Matrix4());
    this.visible = new Uint8Array(this.count);
    this.animated = new Uint8Array(this.count);
    this.moving = new Uint8Array(this.count);
    for (let node = 0; node < this.count; node++) this.place(node, this.locals[node % this.size]);
    this.animate(scene.homes.flatMap((_, lane) => [...scene.bodies, ...scene.moved].map((i) => lane * this.size + i)));
    this.inheritVisibility(new Map());
  }

  /** -1 for none. */
  parent(node: number): number {
    const index = node % this.size;
    return this.scene.parents[index] < 0 ? -1 : node - index + this.scene.parents[index];
  }

  /** A node and its ancestors, nearest first. */
  lineage(node: number): number[] {
    const nodes = [];
    for (let each = node; each >= 0; each = this.parent(each)) nodes.push(each);
    return nodes;
  }

  /** Focal length, film width and height, film offsets, near and far; then 1 if orthographic. */
  lens(node: number): Float32Array | undefined {
    const rows = this.lenses.get(node);
    if (!rows) return this.scene.cameras.find((camera) => camera.node === node % this.size)?.lens;
    const [from, to] = [rows.from, rows.to].map((offset) => rows.values.subarray(offset, offset + LENS_SIZE));
    return blendArrays(new Float32Array(LENS_SIZE), from, to, this.fraction);
  }

  /** Move to a moment. `only` limits the work to some nodes, in rising order and with their ancestors. */
  pose(moment: Moment, only?: number[]): void {
    const { chunk, fraction } = moment;
    const locals = this.rows(moment, (tracks) => tracks.locals, LOCAL_SIZE);
    const stretches = this.rows(moment, (tracks) => tracks.stretches, 9);
    const fresh = [...locals.keys()].filter((node) => !this.animated[node]);
    if (fresh.length) this.animate(fresh);
    const bodies = this.scene.bodies.length;
    const stride = this.roots.length * bodies * POSE_SIZE;
    const fits = chunk.poses.length === chunk.frames * stride;
    for (const node of only ?? this.movers) {
      const index = node % this.size;
      const body = this.bodyOf[index];
      const offset = (((node - index) / this.size) * bodies + body) * POSE_SIZE;
      const from = moment.frame * stride + offset;
      if (body >= 0 && fits && Number.isFinite(chunk.poses[from])) {
        const own = stretches.get(node);
        blendPose(this.worlds[node], chunk.poses, from, moment.next * stride + offset, fraction).multiply(
          own ? blendStretch(stretch, own.values, own.from, own.to, fraction) : this.stretches[body],
        );
        continue;
      }
      const own = locals.get(node);
      if (own) {
        blendStretch(stretch, own.values, own.from + POSE_SIZE, own.to + POSE_SIZE, fraction);
        blendPose(local, own.values, own.from, own.to, fraction).multiply(stretch);
      }
      this.place(node, own ? local : this.locals[index]);
    }
    if (only) return;
    this.lenses = this.rows(moment, (tracks) => tracks.lenses, LENS_SIZE);
    this.fraction = fraction;
    this.blink(moment);
  }

  private place(node: number, transform: Matrix4): void {
    const parent = this.scene.resets[node % this.size] ? -1 : this.parent(node);
    const above = parent < 0 ? this.roots[Math.floor(node / this.size)] : this.worlds[parent];
    this.worlds[node].multiplyMatrices(above, transform);
  }

  private animate(nodes: number[]): void {
    for (const node of nodes) this.animated[node] = 1;
    this.movers = [];
    for (let node = 0; node < this.count; node++) {
      const parent = this.parent(node);
      this.moving[node] = this.animated[node] || (parent < 0 ? 0 : this.moving[parent]);
      if (this.moving[node]) this.movers.push(node);
    }
    this.revision++;
  }

  private blink(moment: Moment): void {
    const own = new Map<number, number>();
    for (const [node, { values, from }] of this.rows(moment, (tracks) => tracks.visible, 1))
      own.set(node, values[from]);
    if (own.size || this.blinking) this.inheritVisibility(own);
    this.blinking = own.size > 0;
  }

  private inheritVisibility(own: Map<number, number>): void {
    for (let node = 0; node < this.count; node++) {
      const parent = this.parent(node);
      const shown = parent < 0 || this.visible[parent] ? (own.get(node) ?? this.scene.visible[node % this.size]) : 0;
      if (shown !== this.visible[node]) this.revision++;
      this.visible[node] = shown;
    }
  }

  private rows<Values>(moment: Moment, pick: (tracks: Tracks) => Track<Values>, width: number) {
    const rows = new Map<number, Rows<Values>>();
    for (const tracks of moment.chunk.tracks) {
      const { nodes, values } = pick(tracks);
      const { frame: first, next } = momentFor(tracks, moment);
      for (const [column, index] of nodes.entries()) {
        const [from, to] = [first, next].map((frame) => (frame * nodes.length + column) * width);
        for (const lane of tracks.lanes) rows.set(lane * this.size + index, { values, from, to });
      }
    }
    return rows;
  }
}
