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

/** The nearest that a camera sees, as a part of the scene's size. Nearer, and depths could not be told apart. */
const NEAREST = 1e-4;

export class Lens {
  private readonly perspective = new PerspectiveCamera();
  private readonly orthographic = new OrthographicCamera();

  /** The camera at `world` with a lens as `Nodes.lens` gives it, and the largest frame of its shape that fits. */
  through(world: Matrix4, lens: Float32Array, canvas: Frame, sceneSize: number) {
    const [focal, filmWidth, filmHeight, shiftX, shiftY, ownNear, far, flat] = lens;
    const camera = flat ? this.orthographic : this.perspective;
    const near = flat ? ownNear : Math.max(ownNear, NEAREST * sceneSize);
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
