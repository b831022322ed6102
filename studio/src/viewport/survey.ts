/** What a scene is about, as opposed to the room that it stands in. */

import { Box3, Vector3 } from "three";
import { type Chunk, POSE_SIZE } from "./format";
import type { Model } from "./model";

export interface Survey {
  /** Around what moves and the furniture near it. */
  subject: Box3;
  /** Around each part of that, for a closer fit. */
  parts: Box3[];
  /** The height for a grid, or null if the scene has a floor. */
  ground: number | null;
}

/** Metres within which furniture belongs in the picture, however small the moving thing is. */
const ARMS_REACH = 1.5;

export const sizeOf = (box: Box3): Vector3 => box.getSize(new Vector3());
export const around = (boxes: Box3[]): Box3 => boxes.reduce((all, box) => all.union(box), new Box3());

export function survey(model: Model, chunk?: Chunk): Survey {
  const shapes = model.boxes();
  const solid = around(shapes.map(({ box }) => box).filter((box) => !isFlat(box)));
  const span = Math.max(sizeOf(solid).x, sizeOf(solid).y);
  const isFloor = (box: Box3) =>
    span > 0 && isFlat(box) && Math.min(sizeOf(box).x, sizeOf(box).y) > 0.8 * Math.min(Math.max(span, 2), 10);
  const things = shapes.filter(({ box }) => !isFloor(box));
  const lively = things.filter((shape) => shape.lively).map(({ box }) => box);
  let parts = things.map(({ box }) => box);
  if (lively.length) {
    const core = around(lively);
    const reach = Math.max(sizeOf(core).length(), ARMS_REACH);
    const near = core.clone().expandByScalar(reach);
    parts = parts.filter((box) => near.intersectsBox(box) && sizeOf(box).length() < 2.5 * reach);
    if (chunk) parts.push(...travels(chunk, near.expandByScalar(2 * reach)));
  }
  if (!parts.length) parts = [new Box3(new Vector3(-0.5, -0.5, 0), new Vector3(0.5, 0.5, 0.5))];
  const subject = around(parts);
  const whole = around([subject, ...shapes.map(({ box }) => box)]);
  const floored = shapes.some(({ box }) => isFloor(box) && box.max.z < subject.getCenter(new Vector3()).z);
  const slack = 1e-3 * sizeOf(subject).length();
  return { subject, parts, ground: floored ? null : Math.min(0, whole.min.z) - slack };
}

function isFlat(box: Box3): boolean {
  const { x, y, z } = sizeOf(box);
  return z < 0.06 * Math.min(x, y);
}

/** Places that the bodies pass through, without those far outside, such as where something fell off the table. */
function travels({ poses }: Chunk, limit: Box3): Box3[] {
  const step = POSE_SIZE * (2 * Math.floor(poses.length / POSE_SIZE / 4000) + 1);
  const places = [];
  for (let offset = 0; offset < poses.length; offset += step) {
    const place = new Vector3().fromArray(poses, offset);
    if (limit.containsPoint(place)) places.push(new Box3(place, place));
  }
  return places;
}
