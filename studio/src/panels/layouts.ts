/** What the page adds when it lists layouts instead of episodes. */

import type { EpisodeRow } from "../data/types";
import type { Studio } from "../play/studio";
import { fill, h } from "../ui/dom";
import { icon } from "../ui/icons";

/** Failures are joined as `check: reason; check: reason`, and a reason may have semicolons of its own. */
const NEXT_CHECK = /; (?=[a-z_]+: )/;

export function layoutCells({ layout = "", rejection }: EpisodeRow): (HTMLElement | false)[] {
  const rejected = typeof rejection === "string";
  const [className, ariaLabel] = rejected ? ["bad", "Rejected"] : ["good", "Accepted"];
  return [
    h("span", { className, title: ariaLabel, role: "img", ariaLabel }, icon(rejected ? "close" : "check")),
    h("span", { className: "ellipsis name", title: layout }, layout),
    rejected && h("span", { className: "ellipsis muted place", title: rejection }, rejection.split(":")[0]),
  ];
}

/** Over the view: why the chosen layout was rejected. */
export function rejectionCard({ take }: Studio): HTMLElement {
  const card = h("div", { className: "rejection", role: "status" });
  take.watch((now) => {
    const reasons = new Map(now?.metadata).get("Rejected");
    card.hidden = reasons === undefined;
    const lines = reasons?.split(NEXT_CHECK).map((reason) => h("p", "", reason)) ?? [];
    fill(card, h("h2", "bad", "Rejected"), ...lines);
  });
  return card;
}
