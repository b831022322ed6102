/** All the places at which one geometry is drawn with one set of materials. */

import {
  Box3,
  type BufferGeometry,
  type Color,
  Group,
  type Intersection,
  Matrix4,
  type Raycaster,
  type Vector3,
} from "three";
import type { Shape } from "./format";
import { boxOf } from "./geometry";
import type { Nodes } from "./nodes";

/** The layer that holds what is selected, for the outline to draw alone. */
export const SELECTED_LAYER = 1;

/** One shape in one lane. */
export interface Placement {
  node: number;
  shape: Shape;
  copies: Float32Array | undefined;
  /** Multiplies the material's, so that shapes which differ only in colour are drawn together. */
  color?: Color;
  hidden: boolean;
}

export type NodeTest = (node: number) => boolean;

const copy = new Matrix4();

export abstract class Batch extends Group {
  readonly placements: Placement[] = [];

  constructor(
    readonly geometry: BufferGeometry,
    protected readonly nodes: Nodes,
  ) {
    super();
  }

  /** Bring what is drawn up to date with the nodes. `anchor` is that of the surroundings. */
  abstract refresh(selected: NodeTest | null, anchor: Vector3): void;

  abstract release(): void;

  protected abstract nodeAt(hit: Intersection): number | undefined;

  /** The nearest place at which a ray hits. */
  pick(ray: Raycaster): { node: number; distance: number } | undefined {
    const [hit] = ray.intersectObjects(this.children.filter((child) => child.visible));
    const node = hit && this.nodeAt(hit);
    return node === undefined ? undefined : { node, distance: hit.distance };
  }

  /** The world's box around each placement that is drawn. */
  boxes(): [Placement, Box3][] {
    const boxes = new Map<Placement, Box3>();
    const box = new Box3();
    this.visit((placement, world) => {
      box.copy(boxOf(this.geometry)).applyMatrix4(world);
      if (Number.isFinite(box.min.distanceTo(box.max)))
        boxes.set(placement, box.clone().union(boxes.get(placement) ?? box));
    });
    return [...boxes];
  }

  /** Call `draw` for each visible copy. The matrix holds only during the call. */
  protected visit(draw: (placement: Placement, world: Matrix4) => void): void {
    for (const placement of this.placements) {
      if (placement.hidden || !this.nodes.visible[placement.node]) continue;
      const { copies } = placement;
      const world = this.nodes.worlds[placement.node];
      if (!copies) draw(placement, world);
      else for (let i = 0; i < copies.length; i += 16) draw(placement, copy.fromArray(copies, i).premultiply(world));
    }
  }
}
