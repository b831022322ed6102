/** What a scene is about, as opposed to the room that it stands in. */

import { Box3, Vector3 } from "three";
import { type Chunk, momentOf } from "./format";
import type { Model } from "./model";

export interface Survey {
  /** Around what moves and the furniture near it. */
  subject: Box3;
  /** Around each part of that, for a closer fit. */
  parts: Box3[];
  /** The height for a grid, or null if the scene's own floor fills the picture. */
  ground: number | null;
}

/** Metres within which furniture belongs in the picture, however small the moving thing is. */
const ARMS_REACH = 1.5;
const GLIMPSES = 8;
const MOST_BOXES = 50_000;

export const sizeOf = (box: Box3): Vector3 => box.getSize(new Vector3());
export const around = (boxes: Box3[]): Box3 => boxes.reduce((all, box) => all.union(box), new Box3());

/** Survey a model as it stands, and also where it goes in `chunk`. That leaves it at some frame of the chunk. */
export function survey(model: Model, chunk?: Chunk): Survey {
  const shapes = model.boxes();
  const solid = sizeOf(around(shapes.map(({ box }) => box).filter((box) => !isFlat(box))));
  const span = Math.min(Math.max(solid.x, solid.y, 2), 10);
  const isFloor = (box: Box3) => isFlat(box) && width(box) > 0.8 * span;
  const things = shapes.filter(({ box }) => !isFloor(box));
  const lively = things.filter((shape) => shape.lively).map(({ box }) => box);
  let parts = (things.length ? things : shapes).map(({ box }) => box);
  if (lively.length) {
    const reach = Math.max(sizeOf(around(lively)).length(), ARMS_REACH);
    const near = around(lively).expandByScalar(reach);
    const belongs = (box: Box3) => !isFloor(box) && near.intersectsBox(box) && sizeOf(box).length() < 2.5 * reach;
    parts = parts.filter(belongs);
    near.expandByScalar(2 * reach); // Further still is where something has fallen off the table.
    const glimpses = Math.min(GLIMPSES, Math.floor(MOST_BOXES / shapes.length));
    if (chunk) parts = parts.concat(travels(model, chunk, glimpses).filter(belongs));
  }
  if (!parts.length) parts = [new Box3(new Vector3(-0.5, -0.5, 0), new Vector3(0.5, 0.5, 0.5))];
  const subject = around(parts);
  const size = sizeOf(subject).length();
  const floors = shapes.filter(({ box }) => isFloor(box) && box.max.z < subject.getCenter(new Vector3()).z);
  const bottom = around(shapes.map(({ box }) => box)).min.z;
  const inSight = floors.filter(({ box }) => box.distanceToPoint(subject.min) < width(box) + size);
  const filled = inSight.some(({ box, endless }) => endless || width(box) > 4 * size);
  return { subject, parts, ground: filled ? null : Math.min(0, bottom) - 1e-3 * size };
}

const width = (box: Box3): number => Math.min(sizeOf(box).x, sizeOf(box).y);
const isFlat = (box: Box3): boolean => sizeOf(box).z < 0.06 * width(box);

function travels(model: Model, chunk: Chunk, glimpses: number): Box3[] {
  const count = Math.min(glimpses, chunk.frames - 1);
  return Array.from({ length: count }, (_, i) => {
    model.show(momentOf(chunk, ((i + 1) * (chunk.frames - 1)) / count, 0));
    return model.boxes().flatMap(({ box, lively }) => (lively ? [box] : []));
  }).flat();
}
