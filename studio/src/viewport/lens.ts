/** Looking through one of a scene's cameras. */

import { type Matrix4, OrthographicCamera, PerspectiveCamera } from "three";
import { matrixOf, rigidPose } from "./matrices";

/** A part of the canvas in CSS pixels, centred in it. */
export interface Frame {
  x: number;
  y: number;
  width: number;
  height: number;
}

/** Beyond this ratio of far to near, the depth buffer cannot tell surfaces apart. */
const DEPTH_RANGE = 1e5;

export class Lens {
  private readonly perspective = new PerspectiveCamera();
  private readonly orthographic = new OrthographicCamera();

  /** The camera at `world` with a lens as `Nodes.lens` gives it, and the largest frame of its shape that fits. */
  through(world: Matrix4, lens: Float32Array, canvas: Frame, sight: number) {
    const [focal, filmWidth, filmHeight, shiftX, shiftY, ownNear, ownFar, flat] = lens;
    const camera = flat ? this.orthographic : this.perspective;
    const far = Math.min(ownFar, sight);
    const near = flat ? ownNear : Math.max(ownNear, far / DEPTH_RANGE);
    const scale = flat ? 1 : near / focal;
    const [left, right] = [-1, 1].map((side) => scale * (shiftX + (side * filmWidth) / 2));
    const [bottom, top] = [-1, 1].map((side) => scale * (shiftY + (side * filmHeight) / 2));
    camera.projectionMatrix[flat ? "makeOrthographic" : "makePerspective"](left, right, top, bottom, near, far);
    camera.projectionMatrixInverse.copy(camera.projectionMatrix).invert();
    Object.assign(camera, { near, far });
    matrixOf(rigidPose(world)).decompose(camera.position, camera.quaternion, camera.scale);
    camera.updateMatrixWorld();
    const fit = Math.min(canvas.width / filmWidth, canvas.height / filmHeight);
    const [width, height] = [filmWidth, filmHeight].map((side) => Math.max(1, Math.round(side * fit) || 0));
    const frame: Frame = { x: (canvas.width - width) >> 1, y: (canvas.height - height) >> 1, width, height };
    return { camera, frame };
  }
}
