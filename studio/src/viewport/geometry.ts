/** A scene's geometry on the graphics card. */

import { type Box3, BufferAttribute, BufferGeometry, DynamicDrawUsage } from "three";
import type { Geometry } from "./format";
import { blendArrays } from "./matrices";

const ATTRIBUTES = [
  ["positions", "position", 3],
  ["normals", "normal", 3],
  ["uvs", "uv", 2],
  ["colors", "color", 4],
  ["sizes", "size", 1],
] as const;

export function fixedGeometry(data: Geometry): BufferGeometry {
  const geometry = new BufferGeometry();
  for (const [ours, name, width] of ATTRIBUTES) {
    const array = data[ours];
    if (array) geometry.setAttribute(name, new BufferAttribute(array, width));
  }
  setTriangles(geometry, data);
  return geometry;
}

/** Make `geometry` what lies between two frames, in the buffers that it has if they fit. */
export function blendGeometry(geometry: BufferGeometry, from: Geometry, to: Geometry, fraction: number): void {
  const refit = ATTRIBUTES.some(([ours, name]) => from[ours]?.length !== geometry.attributes[name]?.array.length);
  if (refit || from.indices !== geometry.index?.array) {
    geometry.dispose();
    setTriangles(geometry, from);
  }
  for (const [ours, name, width] of ATTRIBUTES) {
    const array = from[ours];
    if (!array) {
      geometry.deleteAttribute(name);
      continue;
    }
    if (refit) {
      geometry.setAttribute(
        name,
        new BufferAttribute(new Float32Array(array.length), width).setUsage(DynamicDrawUsage),
      );
    }
    blendArrays(geometry.attributes[name].array as Float32Array, array, to[ours], fraction);
    geometry.attributes[name].needsUpdate = true;
  }
  geometry.boundingBox = geometry.boundingSphere = null;
}

export function boxOf(geometry: BufferGeometry): Box3 {
  if (!geometry.boundingBox) geometry.computeBoundingBox();
  return geometry.boundingBox as Box3;
}

function setTriangles(geometry: BufferGeometry, { indices, groups }: Geometry): void {
  geometry.setIndex(indices ? new BufferAttribute(indices, 1) : null).clearGroups();
  let start = 0;
  for (const [look, count] of (groups ?? []).entries()) {
    if (count) geometry.addGroup(start, count, look);
    start += count;
  }
}
