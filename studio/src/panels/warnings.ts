/** Warnings: a count in the bar, which opens them with those of a kind folded together. */

import type { Studio } from "../play/studio";
import { openDialog } from "../ui/controls";
import { button, h, setLabel } from "../ui/dom";
import { icon } from "../ui/icons";
import { notify } from "../ui/notices";
import { count } from "../ui/numbers";
import { watchAll } from "../ui/value";

const MOST_OF_A_KIND = 100;

export function warningsButton({ recording, take, scene, mode }: Studio): HTMLElement {
  let warnings: string[] = [];
  const announced = new Set<string>();
  const show = () => openDialog(count(warnings.length, "warning"), "warnings", ...byKind(warnings).map(summary));
  const element = button("", show, { icon: "warning", kind: "quiet" });
  element.classList.add("warn");

  watchAll([recording, take, scene, mode], () => {
    const stored = mode.now === "live" ? [] : [recording.now, take.now, take.now?.ghost];
    warnings = [...new Set([...stored, scene.now].flatMap((each) => each?.warnings ?? []))];
    element.hidden = !warnings.length;
    setLabel(element, count(warnings.length, "warning"));
    const unheard = warnings.filter((warning) => !announced.has(kindOf(warning)));
    if (unheard.length && !announced.size) notify(unheard[0].replace(FOLDERS, ""), "warning");
    for (const warning of unheard) announced.add(kindOf(warning));
  });
  return element;
}

/** The folders of a file's path, which would fill a notice before it had said anything. */
const FOLDERS = /(?<=^|\s)\/\S*\/(?=[^\s/]+\.\w+)/g;

/** The words that are left without names, paths and numbers. */
const kindOf = (warning: string): string => warning.replace(/'[^']*'|\S*[/\\\d_]\S*/g, "").replace(/\s+/g, " ");

function byKind(warnings: string[]): string[][] {
  const kinds = new Map<string, string[]>();
  for (const warning of warnings) {
    const kind = kindOf(warning);
    if (!kinds.get(kind)?.push(warning)) kinds.set(kind, [warning]);
  }
  return [...kinds.values()];
}

function summary([first, ...alike]: string[]): HTMLElement {
  const others = alike.slice(0, MOST_OF_A_KIND).map((warning) => h("p", "muted", warning));
  const more = alike.length > 0 && h("details", "", h("summary", "muted", `${alike.length} more like it`), ...others);
  return h("div", "warning", h("span", "warn", icon("warning")), h("div", "grow", h("p", "", first), more));
}
