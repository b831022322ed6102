/** The selected prim, and its pose as it is drawn. */

import { touchingList } from "../debug/touching";
import type { Studio } from "../play/studio";
import { fill, h, section, setText } from "../ui/dom";
import { icon } from "../ui/icons";
import { fixed } from "../ui/numbers";
import { watchAll } from "../ui/value";
import { iconOf } from "./tree";

export function selectionSection(studio: Studio): HTMLElement {
  const { selection, scene, viewport, drawn, player } = studio;
  const touching = touchingList(studio);
  const position = vector("Position", "m", "xyz");
  const orientation = vector("Orientation", "quaternion", "wxyz");
  const hidden = h("span", "badge", "hidden");
  const body = h("div", "stack");

  selection.watch((path) => {
    const prim = scene.now?.prims.find((each) => each.path === path);
    if (!prim) return fill(body, h("p", "hint", "Click something in the view or the tree."));
    const type = prim.type && h("span", "badge", prim.type);
    const name = h("div", "row", icon(iconOf(prim.type)), h("strong", "ellipsis grow", prim.name), hidden, type);
    fill(body, name, h("p", "muted path", prim.path), position.element, orientation.element, touching);
  });
  watchAll([selection, drawn, player.moment], () => {
    if (!selection.now || !viewport) return;
    const pose = viewport.poseOf(selection.now);
    position.show(pose?.position);
    orientation.show(pose?.wxyz);
    hidden.hidden = viewport.isVisible(selection.now);
  });
  const element = section("Selection", body);
  element.classList.add("selection");
  return element;
}

function vector(name: string, unit: string, axes: string) {
  const values = [...axes].map(() => h("span", "mono"));
  const cells = [...axes].map((axis, index) => h("span", "cell", h("i", axis, axis), values[index]));
  const label = h("div", "row muted", h("span", "grow", name), unit);
  return {
    element: h("div", { className: "vector", role: "group", ariaLabel: name }, label, h("div", "row", ...cells)),
    show(numbers?: ArrayLike<number>): void {
      for (const [index, value] of values.entries()) {
        setText(value, numbers ? fixed(numbers[index], axes.length > 3 ? 3 : 4) : "–");
      }
    },
  };
}
