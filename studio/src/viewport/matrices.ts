/** Between rows of numbers, matrices and poses. */

import { Matrix3, Matrix4, Quaternion, Vector3 } from "three";
import type { Precise } from "./format";

/** In the world: metres, with Z up. */
export interface Pose {
  position: [number, number, number];
  wxyz: [number, number, number, number];
}

const ONE = new Vector3(1, 1, 1);
const [position, otherPosition] = [new Vector3(), new Vector3()];
const [turn, otherTurn] = [new Quaternion(), new Quaternion()];
const linear = new Matrix3();

/** The pose that is `fraction` of the way between those at two offsets. */
export function blendPose(out: Matrix4, rows: Precise, from: number, to: number, fraction: number): Matrix4 {
  position.fromArray(rows, from);
  turn.set(rows[from + 4], rows[from + 5], rows[from + 6], rows[from + 3]).normalize();
  if (fraction) {
    position.lerp(otherPosition.fromArray(rows, to), fraction);
    turn.slerp(otherTurn.set(rows[to + 4], rows[to + 5], rows[to + 6], rows[to + 3]).normalize(), fraction);
  }
  return out.compose(position, turn, ONE);
}

/** The same for 3 x 3 scales. */
export function blendStretch(out: Matrix4, rows: Precise, from: number, to: number, fraction: number): Matrix4 {
  for (let i = 0; i < 9; i++) linear.elements[i] = rows[from + i] + fraction * (rows[to + i] - rows[from + i]);
  return out.setFromMatrix3(linear);
}

/** Write into `out` what lies between two arrays, or the first if they differ in length. */
export function blendArrays(out: Float32Array, from: Float32Array, to: Float32Array | undefined, fraction: number) {
  if (!fraction || to === from || to?.length !== from.length) out.set(from);
  else for (let i = 0; i < from.length; i++) out[i] = from[i] + fraction * (to[i] - from[i]);
  return out;
}

/** A matrix without its scale, shear and mirroring. The rotation is the nearest one, as in a take. */
export function rigidPose(matrix: Matrix4): Pose {
  const rotation = new Matrix3().setFromMatrix4(matrix);
  const size = Math.cbrt(rotation.determinant());
  if (size) rotation.multiplyScalar(1 / size);
  else rotation.identity();
  for (let step = 0; step < 20; step++) {
    const other = rotation.clone().invert().transpose().elements;
    rotation.fromArray(rotation.elements.map((value, i) => (value + other[i]) / 2));
  }
  const { w, x, y, z } = turn.setFromRotationMatrix(new Matrix4().setFromMatrix3(rotation));
  return { position: position.setFromMatrixPosition(matrix).toArray(), wxyz: [w, x, y, z] };
}

export function matrixOf({ position: place, wxyz }: Pose): Matrix4 {
  return blendPose(new Matrix4(), Float64Array.of(...place, ...wxyz), 0, 0, 0);
}
