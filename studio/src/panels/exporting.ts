/** Exporting the episode or the chosen range of it, or all kept episodes. */

import { withToken } from "../data/server";
import { ALL, KEPT } from "../data/types";
import type { Studio } from "../play/studio";
import { openDialog } from "../ui/controls";
import { button, choice, field, fill, h } from "../ui/dom";
import { messageOf, notify } from "../ui/notices";
import { count, fixed } from "../ui/numbers";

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

function exportDialog({ player, facts, take, chosen, recording }: Studio): void {
  const range = player.range.now;
  const span = (range ?? [0, player.duration]).map((time) => `${fixed(time, 3)} s`).join(" to ");
  const format = choice(facts.formats.map((name) => [name, LABELS[name] ?? name]));
  const { episodes = 0, kept = 0, together = "", layouts = null } = recording.now ?? {};
  const noun = layouts ? "layout" : "episode";
  const shown = chosen.now === ALL ? `${together}, as shown` : `Only this ${noun} (${chosen.now})`;
  const dropped = episodes > kept ? ` Left out: ${(episodes - kept).toLocaleString("en")} dropped.` : "";
  const choices: [string, string][] = [[chosen.now ?? "", shown]];
  if (episodes > 1 && kept) choices.push([KEPT, `All kept: ${count(kept, noun)}`]);
  const extent = h("span", "row");
  const showExtent = () => {
    if (which.value === KEPT) fill(extent, h("span", "", `Each ${noun} whole, with its marks and trims.${dropped}`));
    else fill(extent, h("span", "mono", span), !range && h("span", "muted", "(all; I and O choose a part)"));
  };
  const which = choice(choices, showExtent);
  showExtent();
  const status = h("div", { className: "grow", role: "status" });

  const run = async (keep: boolean) => {
    const source = take.now?.source;
    if (!source) return;
    controls.disabled = true;
    fill(status, h("span", "muted", "Exporting…"));
    try {
      const [start, end] = (which.value !== KEPT && range) || [];
      const request = { take: which.value, format: format.value, start, end, keep };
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
    field("Episodes", which),
    field("Format", format),
    field("Range", extent),
    facts.out !== null && field("Saves into", h("span", "path", facts.out)),
    h("div", "row", status, controls),
  );
}
