/** The list of episodes, and marking the chosen one. Rows are loaded as they come into sight. */

import { Pages } from "../data/pages";
import { isOffline } from "../data/server";
import { ALL, type EpisodeRow } from "../data/types";
import type { Studio } from "../play/studio";
import { button, fill, h, iconButton, setPressed } from "../ui/dom";
import { icon } from "../ui/icons";
import { VirtualList } from "../ui/list";
import { notify, report } from "../ui/notices";
import { clamp, count, duration } from "../ui/numbers";
import { layoutCells } from "./layouts";

const ROW_HEIGHT = 26;
const KEPT_PAGES = 20;

export function episodesPanel(studio: Studio): HTMLElement {
  const { recording, chosen, shortcuts } = studio;
  let pages: Pages<EpisodeRow[]> | undefined;
  const extra = () => Number(recording.now?.environments ?? false);
  const length = () => (recording.now?.episodes ?? 0) + extra();
  const nameAt = (index: number) => (index < extra() ? ALL : String(index - extra()));
  const chosenIndex = () => (chosen.now === ALL ? 0 : Number(chosen.now) + extra());

  const rowOf = (name: string | null): EpisodeRow | undefined => {
    if (name === null || name === ALL || !recording.now) return undefined;
    const size = recording.now.episodePage;
    return pages?.want(Math.floor(Number(name) / size))?.[Number(name) % size];
  };
  const list = new VirtualList("Episodes", ROW_HEIGHT, (index) => {
    const name = nameAt(index);
    const [row, selected] = [rowOf(name), name === chosen.now];
    const className = `item ${selected ? "selected" : ""} ${row?.dropped ? "dropped" : ""}`;
    const item = h("div", { className, role: "option", ariaSelected: String(selected) });
    item.onclick = () => studio.open(name);
    const together = recording.now?.crowded ? "Side by side" : "All environments";
    if (name === ALL) fill(item, icon("cube"), h("span", "ellipsis", together));
    else if (row) fill(item, ...(recording.now?.layouts ? layoutCells(row) : cells(row)));
    return item;
  });
  list.element.role = "listbox";

  let marking: Promise<void> = Promise.resolve();
  /** One at a time, so that each sees what the last one did. */
  const mark = (change: (row: EpisodeRow) => { outcome: string } | { dropped: boolean }) => {
    const [take, now] = [chosen.now, recording.now];
    const send = async () => {
      const row = rowOf(take);
      if (!now?.markable) return notify("Only the episodes of a recording folder or a session can be marked.");
      if (!row) return notify("Choose one episode to mark.");
      Object.assign(row, await now.source.post<EpisodeRow>("mark", { take, ...change(row) }));
      refresh();
    };
    marking = marking.then(send).catch(report);
  };
  const good = () => mark((row) => ({ outcome: row.success === true ? "unknown" : "success" }));
  const bad = () => mark((row) => ({ outcome: row.success === false ? "unknown" : "failure" }));
  const drop = () => mark((row) => ({ dropped: !row.dropped }));
  const buttons = [
    iconButton("check", "Mark as good", good, "G"),
    iconButton("close", "Mark as bad", bad, "B"),
    iconButton("trash", "Drop, or bring back", drop, "D"),
  ];

  const move = (by: number) => () => {
    const name = nameAt(clamp(chosenIndex() + by, 0, length() - 1));
    if (length() && name !== chosen.now) studio.open(name);
  };
  shortcuts.add("Episodes", "Previous or next", { ArrowUp: move(-1), ArrowDown: move(1) });
  if (!isOffline) {
    shortcuts.add("Episodes", "Mark as good or bad; again to unmark", { g: good, b: bad });
    shortcuts.add("Episodes", "Drop, or bring back", { d: drop });
  }

  const total = h("span", "muted grow");
  const heading = h("h2", "", "Episodes");
  const header = h("header", "row", heading, total, ...buttons);
  const panel = h("section", "episodes", header, list.element);

  function refresh(): void {
    const row = rowOf(chosen.now);
    [row?.success === true, row?.success === false, row?.dropped === true].forEach((pressed, index) => {
      setPressed(buttons[index], pressed);
      buttons[index].disabled = !row;
      buttons[index].hidden = !recording.now?.markable;
    });
    list.show(length());
  }

  recording.watch((now) => {
    const read = (page: number) => now?.source.json<EpisodeRow[]>("episodes", { page }) ?? Promise.resolve([]);
    pages = new Pages(read, KEPT_PAGES, refresh, report);
    panel.hidden = !length();
    const { rejected = 0, firstRejected = null } = now?.layouts ?? {};
    heading.textContent = list.element.ariaLabel = now?.layouts ? "Layouts" : "Episodes";
    total.textContent = now?.episodes ? (now.episodes - rejected).toLocaleString("en") : "";
    if (rejected) {
      const show = () => studio.open(String(firstRejected));
      fill(header, heading, total, button(`${rejected.toLocaleString("en")} rejected`, show, { kind: "quiet" }));
    }
    list.element.style.height = `${length() * ROW_HEIGHT}px`;
    refresh();
  });
  chosen.onChange((name) => {
    refresh();
    if (name !== null) list.reveal(chosenIndex());
  });
  return panel;
}

function cells(row: EpisodeRow): (HTMLElement | false)[] {
  const [tone, picture, label] = outcomeOf(row);
  const length = row.unreadable ? "unreadable" : row.frames ? duration(row.duration ?? 0) : "empty";
  return [
    h("span", { className: tone, title: label, role: "img", ariaLabel: label }, icon(picture)),
    h("span", "ellipsis name", `Episode ${row.number}`),
    typeof row.env === "number" && h("span", "badge", `env ${row.env}`),
    row.complete === false && h("span", { className: "warn", title: "Cut short" }, icon("warning")),
    h("span", "grow"),
    h("span", { className: "muted mono", title: count(row.frames ?? 0, "frame") }, length),
  ];
}

function outcomeOf({ dropped, success }: EpisodeRow) {
  if (dropped) return ["muted", "trash", "Dropped"] as const;
  if (success === true) return ["good", "check", "Success"] as const;
  return success === false ? (["bad", "close", "Failure"] as const) : (["muted", "dot", "No outcome"] as const);
}
