/** The user's own camera. */

import { type Box3, Matrix4, PerspectiveCamera, Vector3 } from "three";
import { OrbitControls } from "three/addons/controls/OrbitControls.js";
import { around, sizeOf } from "./survey";

const UP = new Vector3(0, 0, 1);
const MARGIN = 1.22;

/** From the subject to the camera, when the scene suggests nothing. */
export const OPENING = new Vector3(0.72, -1, 0.56).normalize();

export class Orbit {
  readonly camera = new PerspectiveCamera(35);
  readonly controls: OrbitControls;
  /** Whether the view is the user's choice, and so must be left alone. */
  chosen = false;

  constructor(element: HTMLElement, changed: () => void) {
    this.camera.up.copy(UP);
    this.camera.position.copy(OPENING).multiplyScalar(3);
    this.controls = new OrbitControls(this.camera, element);
    this.controls.zoomToCursor = true;
    this.controls.minDistance = 1e-3;
    this.controls.addEventListener("change", changed);
    this.controls.addEventListener("start", () => {
      this.chosen = true;
    });
  }

  get distance(): number {
    return this.camera.position.distanceTo(this.controls.target);
  }

  /** Fill the picture with some boxes, seen from a direction: by default the present one. */
  frame(boxes: Box3[], from = this.camera.getWorldDirection(new Vector3()).negate()): void {
    const all = around(boxes);
    const centre = all.getCenter(new Vector3());
    const toView = new Matrix4().lookAt(from, new Vector3(), UP).invert();
    const slope = Math.tan((this.camera.fov * Math.PI) / 360) / MARGIN;
    const corner = new Vector3();
    let distance = Math.max(0.6 * sizeOf(all).length(), 0.01);
    for (const { min, max } of boxes) {
      for (let bits = 0; bits < 8; bits++) {
        corner.set((bits & 1 ? max : min).x, (bits & 2 ? max : min).y, (bits & 4 ? max : min).z);
        const { x, y, z } = corner.sub(centre).applyMatrix4(toView);
        distance = Math.max(distance, z + Math.max(Math.abs(x) / this.camera.aspect, Math.abs(y)) / slope);
      }
    }
    this.aim(centre, from, distance);
  }

  /** Look at the same point from another direction. */
  turn(from: Vector3): void {
    this.aim(this.controls.target, from, this.distance);
    this.chosen = true;
  }

  /** Move camera and target together. */
  shift(by: Vector3): void {
    this.camera.position.add(by);
    this.controls.target.add(by);
  }

  private aim(target: Vector3, from: Vector3, distance: number): void {
    this.controls.target.copy(target);
    this.camera.position.copy(target).addScaledVector(from, distance);
    this.controls.update();
  }
}
