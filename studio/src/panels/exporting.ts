/** Exporting the episode, or the chosen range of it. */

import { withToken } from "../data/server";
import type { Studio } from "../play/studio";
import { openDialog } from "../ui/controls";
import { button, choice, field, fill, h } from "../ui/dom";
import { messageOf, notify } from "../ui/notices";
import { fixed } from "../ui/numbers";

const LABELS: Record<string, string> = {
  html: "HTML: this player, in one offline file",
  usdz: "USDZ: scene, motion and textures",
  usdc: "USDC: binary USD",
  usda: "USDA: text USD",
  hdf5: "HDF5: a session in Isaac Sim's layout",
};

interface Exported {
  name?: string;
  path?: string;
  warnings: string[];
}

export function exportButton(studio: Studio): HTMLElement {
  const open = () => studio.player.track.now && exportDialog(studio);
  const element = button("Export", open, { icon: "download", title: "Export (E)" });
  studio.shortcuts.add("Episodes", "Export", { e: open });
  studio.player.track.watch((track) => {
    element.disabled = !track;
  });
  studio.mode.watch((mode) => {
    element.hidden = mode === "live";
  });
  return element;
}

function exportDialog({ player, facts, take, chosen }: Studio): void {
  const range = player.range.now;
  const span = (range ?? [0, player.duration]).map((time) => `${fixed(time, 3)} s`).join(" to ");
  const format = choice(facts.formats.map((name) => [name, LABELS[name] ?? name]));
  const status = h("div", { className: "grow", role: "status" });

  const run = async (keep: boolean) => {
    const source = take.now?.source;
    if (!source) return;
    controls.disabled = true;
    fill(status, h("span", "muted", "Exporting…"));
    try {
      const request = { take: chosen.now, format: format.value, start: range?.[0], end: range?.[1], keep };
      const { name, path, warnings } = await source.post<Exported>("export", request);
      if (name) h("a", { href: withToken("api/download"), download: name }).click();
      dialog.close();
      if (warnings.length) notify(warnings.join(" "), "warning");
      notify(path ? `Wrote ${path}` : `Downloading ${name}`, "success");
    } catch (error) {
      controls.disabled = false;
      fill(status, h("p", "bad", messageOf(error)));
      if (!dialog.open) notify(messageOf(error), "error");
    }
  };
  const controls = h(
    "fieldset",
    "row",
    facts.out !== null && button("Save", () => run(true), { title: `Into ${facts.out}` }),
    button("Download", () => run(false), { icon: "download", kind: "primary" }),
  );
  const dialog = openDialog(
    "Export",
    "export",
    field("Format", format),
    field("Range", h("span", "mono", span), !range && h("span", "muted", "(all; I and O choose a part)")),
    facts.out !== null && field("Saves into", h("span", "path", facts.out)),
    h("div", "row", status, controls),
  );
}
