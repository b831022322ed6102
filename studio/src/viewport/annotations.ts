/** Marks that lie flat over the picture, so that nothing hides them: points, arrows, body frames and centres of mass. */

import { type Camera, type Matrix4, Vector3 } from "three";
import { AXES, svg } from "./gizmo";
import type { Frame } from "./lens";

/** The length of an arrow of `Marks.newtons` that lies across the view. */
export const ARROW_PIXELS = 64;

type Triple = [number, number, number];

/** A point in the frame of one of the take's bodies, or with -1 in the world's. */
export interface Place {
  carrier: number;
  position: Triple;
}

/** The force is in the world's frame. */
export interface Arrow extends Place {
  force: Triple;
}

export interface Mass extends Place {
  mass: number;
}

export interface Marks {
  points: Place[];
  arrows: Arrow[];
  newtons: number;
  masses: Mass[];
  frames: boolean;
}

const AXIS_PIXELS = 24;
const LONGEST_ARROW = 6 * ARROW_PIXELS;
const DARK = "#0e0f12";

const disc = ([x, y]: number[], r: number) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;
const quarters = ([x, y]: number[], r: number) =>
  `M${x - r} ${y}A${r} ${r} 0 0 1 ${x} ${y - r}V${y + r}A${r} ${r} 0 0 0 ${x + r} ${y}z`;

export class Annotations {
  readonly element = svg("svg", { class: "annotations", "aria-hidden": "true", "stroke-linejoin": "round" });
  readonly marks: Marks = { points: [], arrows: [], newtons: 1, masses: [], frames: false };
  private readonly axes = AXES.map(({ color }) => this.path("axis", { stroke: color, "stroke-width": 2 }));
  private readonly masses = this.path("masses", { fill: "#fff", stroke: DARK });
  private readonly quarters = this.path("quarters", { fill: DARK });
  private readonly arrows = this.path("arrows", { fill: "var(--force)", stroke: DARK, "stroke-width": 0.8 });
  private readonly points = this.path("points", { fill: "#4fe3ff", stroke: DARK });

  constructor() {
    Object.assign(this.element.style, { position: "absolute", inset: "0", width: "100%", height: "100%" });
    this.element.style.pointerEvents = "none";
  }

  /** `camera` is measured from `anchor`. `bodies` gives the world matrices of all that have a frame to draw. */
  draw(camera: Camera, frame: Frame, anchor: Vector3, poseOf: (carrier: number) => Matrix4, bodies: () => Matrix4[]) {
    const { points, arrows, newtons, masses, frames } = this.marks;
    const seen = (point: Vector3) => {
      const { x, y, z } = point.clone().sub(anchor).project(camera);
      return [frame.x + ((x + 1) * frame.width) / 2, frame.y + ((1 - y) * frame.height) / 2, z];
    };
    const across = new Vector3().setFromMatrixColumn(camera.matrixWorld, 0);
    /** A point on the screen, and a function for how far a vector of pixels in the world takes it from there. */
    const spot = (point: Vector3) => {
      const at = seen(point);
      const isInSight = Math.abs(at[2]) <= 1 && Math.hypot(at[0], at[1]) < 2 * (frame.width + frame.height);
      const offset = (by: Vector3) => seen(point.clone().addScaledVector(by, 1e-5)).map((each, i) => each - at[i]);
      const reach = (pixels: Vector3) => offset(pixels).map((each) => each / offset(across)[0]);
      return isInSight ? [{ at, reach }] : [];
    };
    const spotOf = ({ carrier, position }: Place) => spot(new Vector3(...position).applyMatrix4(poseOf(carrier)));
    const heaviest = masses.reduce((most, { mass }) => Math.max(most, mass), 0);
    const centres = masses.flatMap((each) =>
      spotOf(each).map(({ at }) => [at, 3.5 + 4 * Math.cbrt(each.mass / heaviest)] as const),
    );
    const shafts = arrows.flatMap((each) => {
      const pixels = new Vector3(...each.force).multiplyScalar(ARROW_PIXELS / newtons);
      return spotOf(each).map(({ at, reach }) => arrow(at, reach(pixels)));
    });
    const origins = (frames ? bodies() : []).flatMap((world) =>
      spot(new Vector3().setFromMatrixPosition(world)).map((each) => ({ ...each, world })),
    );
    for (const [axis, path] of this.axes.entries()) {
      const lines = origins.map(({ at, reach, world }) => {
        const [x, y] = reach(new Vector3().setFromMatrixColumn(world, axis).setLength(AXIS_PIXELS));
        return `M${at[0]} ${at[1]}l${x} ${y}`;
      });
      trace(path, lines);
    }
    trace(
      this.masses,
      centres.map((each) => disc(...each)),
    );
    trace(
      this.quarters,
      centres.map((each) => quarters(...each)),
    );
    trace(this.arrows, shafts);
    trace(
      this.points,
      points.flatMap(spotOf).map(({ at }) => disc(at, 3.5)),
    );
  }

  private path(name: string, look: Record<string, string | number>): Element {
    return this.element.appendChild(svg("path", { class: name, ...look }));
  }
}

function trace(path: Element, parts: string[]): void {
  if (parts.length || path.getAttribute("d")) path.setAttribute("d", parts.join(""));
}

/** An arrow that pushes on a point. One that would be too long is cut, and has a forked tail. */
function arrow([x, y]: number[], [across, down]: number[]): string {
  const whole = Math.hypot(across, down);
  if (!(whole > 1)) return "";
  const length = Math.min(whole, LONGEST_ARROW);
  const head = Math.min(11, 0.6 * length);
  const [wing, shaft] = [0.45 * head, 0.15 * head];
  const tail = whole > length ? [length + 12, 5] : [length, shaft];
  const side = [[head, wing], [head, shaft], [length, shaft], tail];
  const outline = [[0, 0], ...side, [length, 0], ...side.map(([back, out]) => [back, -out]).reverse()];
  const [u, v] = [across / whole, down / whole];
  return `M${outline.map(([back, out]) => `${x - back * u - out * v} ${y - back * v + out * u}`).join("L")}z`;
}
