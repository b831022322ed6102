/** One scene as three.js objects, moved by chunks. */

import { type Box3, BufferGeometry, Color, Group, type MeshStandardMaterial, type Raycaster, Vector3 } from "three";
import type { Batch, NodeTest, Placement } from "./batch";
import { CloudBatch } from "./clouds";
import {
  decodeScene,
  type Geometry,
  type Lighting,
  type Look,
  type Moment,
  momentFor,
  type SceneData,
  type Shape,
  type ShapeTrack,
  type Tracks,
  UNCHANGED,
} from "./format";
import { blendGeometry, fixedGeometry } from "./geometry";
import { fadeAtRim, isWideFloor } from "./horizon";
import { isTranslucent, Palette } from "./materials";
import { blendArrays } from "./matrices";
import { MeshBatch } from "./meshes";
import { Nodes } from "./nodes";
import { Prims } from "./prims";

/** A shape that chunks change, drawn apart from the batch that holds its resting form. */
interface Changing {
  batch: Batch;
  materials: MeshStandardMaterial[];
  replaced: Placement[];
  /** Whether it changes only in steps, and the geometry that it then has. */
  held?: boolean;
  geometry?: Geometry;
}

export class Model extends Group {
  readonly nodes: Nodes;
  readonly prims: Prims;
  /** The first lane's. */
  lighting: Lighting = UNCHANGED;
  private showsAxes = false;
  private readonly geometries: BufferGeometry[];
  private readonly batches: Batch[] = [];
  /** By shape, then by lane. */
  private readonly placements: (Placement | undefined)[][];
  private readonly changing = new Map<string, Changing>();
  private playing: Changing[] = [];
  private selected: NodeTest | null = null;
  private moving: Batch[] = [];
  private revision = -1;
  private readonly anchor = new Vector3();

  /** A ghost has only what moves or changes, in one translucent colour. */
  static async load(bytes: ArrayBuffer, ghostly: boolean): Promise<Model> {
    const scene = decodeScene(bytes);
    const palette = new Palette(ghostly);
    if (!ghostly) await palette.decode(scene.images);
    return new Model(bytes, scene, palette);
  }

  private constructor(
    readonly bytes: ArrayBuffer,
    readonly scene: SceneData,
    readonly palette: Palette,
  ) {
    super();
    this.nodes = new Nodes(scene);
    this.prims = new Prims(scene, this.nodes);
    this.geometries = scene.geometries.map(fixedGeometry);
    this.placements = this.placeShapes();
    this.refresh();
  }

  show(moment: Moment): void {
    this.nodes.pose(moment);
    const tracks = moment.chunk.tracks.flatMap((group) =>
      group.shapes.filter((track) => track.shape < this.scene.shapes.length).map((track) => ({ group, track })),
    );
    const playing = tracks.map(({ group, track }) => this.change(track, group, momentFor(group, moment)));
    if (playing.length !== this.playing.length || playing.some((each, index) => each !== this.playing[index])) {
      this.playing = playing;
      this.revision = -1;
    }
    this.lighting = lightingAt(moment);
    this.refresh();
  }

  /** Draw the axes of bodies without geometry, or hide them. */
  showAxes(shown: boolean): void {
    this.showsAxes = shown;
    this.revision = -1;
    this.refresh();
  }

  select(path: string | null): void {
    this.selected = path === null ? null : this.prims.within(path);
    this.revision = -1;
    this.refresh();
  }

  /** Follow the anchor of the surroundings. */
  anchorAt(anchor: Vector3): void {
    if (anchor.equals(this.anchor)) return;
    this.anchor.copy(anchor);
    this.revision = -1;
    this.refresh();
  }

  /** The node of the nearest shape that a ray hits. */
  pick(ray: Raycaster): number | undefined {
    const hits = this.batches.flatMap((batch) => batch.pick(ray) ?? []);
    return hits.sort((a, b) => a.distance - b.distance)[0]?.node;
  }

  /** The world's box around each shape that is drawn now, and whether the shape can move or change. */
  boxes(): { node: number; box: Box3; lively: boolean; endless?: boolean }[] {
    const changing = new Set(this.playing.flatMap(({ batch, held }) => (held ? [] : [batch])));
    return this.batches.flatMap((batch) =>
      batch.boxes().map(([{ node, shape }, box]) => {
        return { node, box, lively: changing.has(batch) || this.nodes.moving[node] > 0, endless: shape.endless };
      }),
    );
  }

  release(): void {
    this.removeFromParent();
    this.palette.dispose();
    for (const batch of this.batches) {
      batch.release();
      batch.geometry.dispose();
    }
  }

  /** Batches in which nothing moves are left alone until something appears, disappears or is selected. */
  private refresh(): void {
    const stale = this.revision !== this.nodes.revision;
    if (stale) {
      this.hideUnused();
      const moves = (batch: Batch) => batch.placements.some(({ node }) => this.nodes.moving[node]);
      this.moving = [...new Set([...this.batches.filter(moves), ...this.playing.map(({ batch }) => batch)])];
      this.revision = this.nodes.revision;
    }
    for (const batch of stale ? this.batches : this.moving) batch.refresh(this.selected, this.anchor);
  }

  private placeShapes(): (Placement | undefined)[][] {
    const { scene, nodes, palette } = this;
    const batches = new Map<string, Batch>();
    return scene.shapes.map((shape, number) => {
      let looks = shape.looks.map((look) => scene.looks[look]);
      const apart = looks.length > 1 || isTranslucent(looks[0]) || scene.geometries[shape.geometry].sizes;
      const color = apart || palette.ghostly ? undefined : new Color(...looks[0].color);
      if (color) looks = [{ ...looks[0], color: [1, 1, 1] }];
      const alone = looks.some(isTranslucent) && number;
      const key = JSON.stringify([shape.geometry, looks, shape.shadowless, shape.endless, this.isFloor(shape), alone]);
      return scene.homes.map((_, lane) => {
        const node = lane * nodes.size + shape.node;
        if (shape.shared && lane > 0) return undefined;
        const batch = batches.get(key) ?? this.addBatch(shape, this.geometries[shape.geometry], looks).batch;
        const placement = { node, shape, copies: shape.copies, color, hidden: false };
        batches.set(key, batch);
        batch.placements.push(placement);
        return placement;
      });
    });
  }

  private isFloor({ geometry, node, copies }: Shape): boolean {
    return (
      !copies &&
      !this.scene.geometries[geometry].sizes &&
      isWideFloor(this.geometries[geometry], this.nodes.worlds[node])
    );
  }

  private addBatch(shape: Shape, geometry: BufferGeometry, looks: Look[]) {
    const materials = looks.map((look) => this.palette.material(look));
    for (const material of materials) {
      if (shape.endless) fadeAtRim(material, this.geometries[shape.geometry]);
      else material.fog = this.isFloor(shape);
    }
    const batch = this.scene.geometries[shape.geometry].sizes
      ? new CloudBatch(geometry, this.nodes, materials[0])
      : new MeshBatch(geometry, this.nodes, materials, !shape.shadowless && !materials[0].fog);
    this.batches.push(batch);
    this.add(batch);
    return { batch, materials };
  }

  private change(track: ShapeTrack, { lanes, rows }: Tracks, { frame, next, fraction }: Moment): Changing {
    const { geometries, looks, copies } = track;
    const key = [track.shape, !geometries, !looks, !copies, lanes].join();
    const changing = this.changing.get(key) ?? this.addChanging(track, lanes);
    this.changing.set(key, changing);
    changing.held = Boolean(rows);
    if (geometries && (fraction || changing.geometry !== geometries[frame])) {
      blendGeometry(changing.batch.geometry, geometries[frame], geometries[next], fraction);
      changing.geometry = fraction ? undefined : geometries[frame];
    }
    for (const [part, material] of changing.materials.entries()) {
      if (looks) this.palette.paint(material, looks[frame][part], looks[next][part], fraction);
    }
    if (copies) {
      const blended = blendArrays(new Float32Array(copies[frame].length), copies[frame], copies[next], fraction);
      for (const placement of changing.batch.placements) placement.copies = blended;
    }
    return changing;
  }

  private addChanging(track: ShapeTrack, lanes: number[]): Changing {
    const shape = this.scene.shapes[track.shape];
    const geometry = track.geometries ? new BufferGeometry() : this.geometries[shape.geometry];
    const looks = shape.looks.map((look) => this.scene.looks[look]);
    const { batch, materials } = this.addBatch(shape, geometry, looks);
    const shown = lanes.filter((lane) => lane < (shape.shared ? 1 : this.scene.homes.length));
    for (const lane of shown) {
      batch.placements.push({ node: lane * this.nodes.size + shape.node, shape, copies: shape.copies, hidden: true });
    }
    return { batch, materials, replaced: shown.flatMap((lane) => this.placements[track.shape][lane] ?? []) };
  }

  /** What is playing is drawn in place of its resting form. */
  private hideUnused(): void {
    for (const placement of this.placements.flat()) {
      if (!placement) continue;
      const unwanted = this.palette.ghostly && !this.nodes.moving[placement.node];
      placement.hidden = unwanted || (Boolean(placement.shape.marker) && !this.showsAxes);
    }
    for (const { batch } of this.changing.values()) for (const placement of batch.placements) placement.hidden = true;
    for (const { batch, replaced } of this.playing) {
      for (const placement of batch.placements) placement.hidden = false;
      for (const placement of replaced) placement.hidden = true;
    }
  }
}

function lightingAt(moment: Moment): Lighting {
  const tracks = moment.chunk.tracks.find(({ lanes, lighting }) => lighting && lanes.includes(0));
  if (!tracks?.lighting) return UNCHANGED;
  const { lighting } = tracks;
  const { frame, next, fraction } = momentFor(tracks, moment);
  const [from, to] = [frame, next].map((row) =>
    lighting.subarray(row * UNCHANGED.length, (row + 1) * UNCHANGED.length),
  );
  return blendArrays(new Float32Array(UNCHANGED.length), from, to, fraction);
}
