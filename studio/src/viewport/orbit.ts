/** The user's own camera. */

import { type Box3, Matrix4, PerspectiveCamera, Vector3 } from "three";
import { OrbitControls } from "three/addons/controls/OrbitControls.js";
import { around, sizeOf } from "./survey";

const UP = new Vector3(0, 0, 1);
const MARGIN = 1.2;

/** From the subject to the camera at first, for a subject that is longest along X and one that is longest along Y. */
const OPENINGS = [new Vector3(0.66, -1, 0.52).normalize(), new Vector3(1, -0.6, 0.52).normalize()];

export class Orbit {
  readonly camera = new PerspectiveCamera(35);
  readonly controls: OrbitControls;
  /** Whether the view is the user's choice, and so must be left alone. */
  chosen = false;

  constructor(element: HTMLElement, changed: () => void) {
    this.camera.up.copy(UP);
    this.camera.position.copy(OPENINGS[0]).multiplyScalar(3);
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

  /** The first view of a scene: from above its longer side. */
  open(boxes: Box3[]): void {
    const { x, y } = sizeOf(around(boxes));
    this.frame(boxes, OPENINGS[y > 1.3 * x ? 1 : 0]);
  }

  /** Fill the picture with some boxes, seen from a direction: by default the present one. */
  frame(boxes: Box3[], from = this.camera.getWorldDirection(new Vector3()).negate()): void {
    const all = around(boxes);
    const centre = all.getCenter(new Vector3());
    const toWorld = new Matrix4().lookAt(from, new Vector3(), UP);
    const toView = toWorld.clone().invert();
    const rise = Math.tan((this.camera.fov * Math.PI) / 360) / MARGIN;
    const run = rise * this.camera.aspect;
    // How far out each side of the view's pyramid must stand to hold every corner.
    let [left, right, bottom, top] = Array<number>(4).fill(Number.NEGATIVE_INFINITY);
    const corner = new Vector3();
    for (const { min, max } of boxes) {
      for (let bits = 0; bits < 8; bits++) {
        corner.set((bits & 1 ? max : min).x, (bits & 2 ? max : min).y, (bits & 4 ? max : min).z);
        const { x, y, z } = corner.sub(centre).applyMatrix4(toView);
        [left, right] = [Math.max(left, z * run - x), Math.max(right, z * run + x)];
        [bottom, top] = [Math.max(bottom, z * rise - y), Math.max(top, z * rise + y)];
      }
    }
    const distance = Math.max((left + right) / 2 / run, (bottom + top) / 2 / rise, 0.6 * sizeOf(all).length(), 0.01);
    this.aim(centre.add(corner.set((right - left) / 2, (top - bottom) / 2, 0).applyMatrix4(toWorld)), from, distance);
  }

  /** Look at the same point from another direction. */
  turn(from: Vector3): void {
    this.aim(this.controls.target, from, this.distance);
    this.chosen = true;
  }

  /** Stand at `eye`, facing `target`. */
  lookFrom(eye: Vector3, target: Vector3): void {
    this.aim(target, eye.clone().sub(target), 1);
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
