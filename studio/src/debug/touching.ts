/** What the selected body touches at the playhead, and how hard. */

import type { Studio } from "../play/studio";
import { fill, h } from "../ui/dom";
import { brief, count } from "../ui/numbers";
import { watchAll } from "../ui/value";

export function touchingList({ debug }: Studio): HTMLElement {
  const { body, instant, problem } = debug;
  const element = h("div", { className: "touching", role: "group", ariaLabel: "Touching" });
  watchAll([body, instant, problem], () => {
    element.hidden = !body.now;
    const partners = new Map<string, number[][]>();
    for (const { other, force } of instant.now?.points ?? [])
      partners.set(other, [...(partners.get(other) ?? []), force]);
    const about = instant.now?.approximate ? "~" : "";
    const rows = [...partners].map(([name, forces]) => {
      const sum = [0, 1, 2].map((axis) => forces.reduce((total, force) => total + force[axis], 0));
      const size = h("span", "mono size", `${about}${brief(Math.hypot(...sum))} N`);
      return h("div", "row", h("span", "ellipsis grow", name), h("span", "muted", count(forces.length, "point")), size);
    });
    const idle = h("p", problem.now ? "bad" : "hint", problem.now || (instant.now ? "Nothing" : "…"));
    fill(element, h("div", "muted", "Touching"), ...(rows.length ? rows : [idle]));
  });
  return element;
}
