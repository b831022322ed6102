/** The world's axes in a corner. Clicking one looks along it. */

import { type Camera, Vector3 } from "three";

export const AXES = [
  { label: "X", color: "#f0616d", direction: new Vector3(1, 0, 0) },
  { label: "Y", color: "#7ac943", direction: new Vector3(0, 1, 0) },
  { label: "Z", color: "#4d9bff", direction: new Vector3(0, 0, 1) },
];
const LENGTH = 24;

export function svg(name: string, attributes: Record<string, string | number>, ...children: (Node | string)[]) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [key, value] of Object.entries(attributes)) made.setAttribute(key, String(value));
  made.append(...children);
  return made;
}

export class Gizmo {
  readonly element = svg("svg", { viewBox: "-36 -36 72 72", width: 72, height: 72, "aria-hidden": "true" });
  private readonly arms;

  constructor(lookFrom: (direction: Vector3) => void) {
    Object.assign(this.element.style, { position: "absolute", left: "8px", bottom: "8px", pointerEvents: "none" });
    Object.assign(this.element.style, { width: "72px", height: "72px", userSelect: "none" });
    this.arms = AXES.map(({ label, color, direction }) => {
      const line = svg("line", { stroke: color, "stroke-width": 2, "stroke-linecap": "round" });
      const letter = { y: 3.4, fill: "#101216", "font-size": 9.5, "font-weight": 700, "text-anchor": "middle" };
      const tip = svg("g", { stroke: "none" }, svg("circle", { r: 7.5, fill: color }), svg("text", letter, label));
      Object.assign(tip.style, { pointerEvents: "auto", cursor: "pointer" });
      // Straight down has no heading, so lean a little: X then points right and Y up.
      tip.addEventListener("click", () => lookFrom(label === "Z" ? new Vector3(0, -1e-3, 1) : direction));
      return { direction, line, tip, group: svg("g", {}, line, tip), depth: 0 };
    });
  }

  draw(camera: Camera): void {
    for (const arm of this.arms) {
      const { x, y, z } = arm.direction.clone().transformDirection(camera.matrixWorldInverse).multiplyScalar(LENGTH);
      arm.line.setAttribute("x2", x.toFixed(1));
      arm.line.setAttribute("y2", (-y).toFixed(1));
      arm.tip.setAttribute("transform", `translate(${x.toFixed(1)} ${(-y).toFixed(1)})`);
      arm.depth = z;
    }
    const order = this.arms.toSorted((a, b) => a.depth - b.depth).map(({ group }) => group);
    if (order.some((group, place) => group !== this.element.children[place])) this.element.replaceChildren(...order);
  }
}
