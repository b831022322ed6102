/** Sorting and filtering the list of episodes, and marking all that pass. */

import type { TableRow } from "../data/types";
import { EVERYTHING, type Listing, type Wanted } from "../play/listing";
import type { Studio } from "../play/studio";
import { openDialog } from "../ui/controls";
import { button, choice, field, fill, h, input, setText } from "../ui/dom";
import { messageOf, notify } from "../ui/notices";
import { brief, count, fixed } from "../ui/numbers";
import { Value, watchAll } from "../ui/value";

type Options = [value: string, label: string][];
type Fields = { outcome?: string | null; dropped?: boolean };
type Changes = [place: number, fields: Fields][];

const FLAGS: Record<string, string> = {
  diverged: "Diverged",
  "cut-short": "Cut short",
  "never-moved": "Never moved",
  jump: "Sudden jump",
  unreadable: "Unreadable",
};
const SORTS = { "": "Episode", return: "Return", duration: "Duration", success: "Outcome", task: "Task" };
const ACTIONS: [label: string, past: string, fields: Fields][] = [
  ["All good", "marked as good", { outcome: "success" }],
  ["All bad", "marked as bad", { outcome: "failure" }],
  ["Drop all", "dropped", { dropped: true }],
  ["Restore all", "brought back", { dropped: false }],
];

/** A flag in full, as in "Sudden jump of cube by 0.500 m at 1.200 s". */
export function flagText(flag: string, { jump }: TableRow): string {
  if (flag !== "jump" || !jump) return FLAGS[flag];
  const name = jump.kind === "body" ? jump.name.split("/").at(-1) : `joint ${jump.name}`;
  return `${FLAGS.jump} of ${name} by ${brief(jump.size)}\u00a0${jump.unit} at ${fixed(jump.time, 3)}\u00a0s`;
}

/** The list follows each control at once. */
export function filterDialog(listing: Listing): void {
  const set = (key: keyof Wanted, value: string) => listing.wanted.set({ ...listing.wanted.now, [key]: value });
  const select = (key: keyof Wanted, ariaLabel: string, options: Options) => {
    const value = listing.wanted.now[key];
    const all: Options = options.some(([each]) => each === value) ? options : [...options, [value, value]];
    const element = choice(all, (chosen) => set(key, chosen));
    return Object.assign(element, { value, ariaLabel });
  };
  const bound = (key: keyof Wanted, placeholder: string, ariaLabel: string) => {
    const box = input({ type: "number", step: "any", placeholder, ariaLabel, value: listing.wanted.now[key] });
    box.oninput = () => set(key, box.value);
    return box;
  };
  const among = (key: keyof Wanted, name: string, options: Options) =>
    field(name, select(key, name, [["", "All"], ...options]));
  const plain = (values: string[]): Options => values.map((each) => [each, each]);

  const rows = listing.table.now?.rows ?? [];
  const tasks = [...new Set(rows.flatMap(({ task }) => task || []))].sort();
  const envs = [...new Set(rows.flatMap(({ env }) => env ?? []))].sort((a, b) => a - b).map(String);
  const flags = Object.entries(FLAGS).map(([flag, name]): Options[0] => {
    return [flag, `${name} (${rows.filter((row) => row.flags.includes(flag)).length.toLocaleString("en")})`];
  });
  const sorts = Object.entries({ ...SORTS, ...(envs.length ? { env: "Environment" } : {}), flag: "Flag" });
  const directions = Object.entries({ "": "Rising", yes: "Falling" });
  const done = button("Done", () => dialog.close(), { kind: "primary" });
  const dialog = openDialog(
    "Sort and filter",
    "filters",
    field("Sort by", select("sort", "Sort by", sorts), select("reverse", "Direction", directions)),
    among("flag", "Flag", [["any", "Any flag"], ["none", "No flag"], ...flags]),
    among("outcome", "Outcome", Object.entries({ true: "Success", false: "Failure", null: "No outcome" })),
    field("Return", bound("minReturn", "min", "Least return"), bound("maxReturn", "max", "Greatest return")),
    field("Seconds", bound("minDuration", "min", "Least seconds"), bound("maxDuration", "max", "Most seconds")),
    tasks.length > 0 && among("task", "Task", plain(tasks)),
    envs.length > 0 && among("env", "Environment", plain(envs)),
    h("div", "row", h("span", "grow"), done),
  );
}

/** Under the list: how many episodes pass the filter, what can be done to them all, and undoing that. */
export function filteredBar({ recording }: Studio, listing: Listing): HTMLElement {
  const bar = h("fieldset", { className: "filtered stack", ariaLabel: "Filtered episodes" });
  /** What has been done, the latest last. */
  const history = new Value<{ text: string; undo: () => Promise<void> }[]>([]);
  const isSaving = new Value(false);
  addEventListener("beforeunload", (event) => isSaving.now && event.preventDefault());

  const saving = async (work: () => Promise<void>) => {
    isSaving.set(true);
    await work().catch((error) => notify(`Not saved. ${messageOf(error)}`, "error"));
    isSaving.set(false);
  };
  const apply = async (past: string, fields: Fields) => {
    const [table, places] = [listing.table.now, listing.order.now];
    if (!table || !places) return;
    const send = (changes: Changes) =>
      table.source.post<{ undo: Changes }>("marks", { reading: table.reading, changes });
    const earlier = (await send(places.map((place) => [place, fields]))).undo;
    if (!earlier.length) return notify(`They are all ${past} already.`);
    const undo = async () => {
      await send(earlier);
      history.set(history.now.slice(0, -1));
    };
    history.set([...history.now, { text: `${count(earlier.length, "episode")} ${past}`, undo }]);
  };
  const action = ([label, past, fields]: (typeof ACTIONS)[0]) =>
    button(label, () => saving(() => apply(past, fields)), { title: `Every listed episode is ${past}` });

  // The buttons stay in the page, or a click would be lost whenever the list changed under it.
  const [reading, matching, done] = [0, 1, 2].map(() => h("span", { className: "grow", role: "status" }));
  const clear = button("Clear", () => listing.wanted.set(EVERYTHING), { kind: "quiet" });
  const undo = button("Undo", () => saving(async () => history.now.at(-1)?.undo()));
  const lines = [
    h("div", "row", reading),
    h("div", "row", matching, clear),
    h("div", "row actions", ...ACTIONS.map(action)),
    h("div", "row", done, undo),
  ];
  fill(bar, ...lines);
  watchAll([listing.order, listing.wanted, listing.progress, history, isSaving], () => {
    const [listed, read] = [listing.isFiltered ? listing.order.now?.length : undefined, listing.progress.now];
    const among = (part = 0) => [part, recording.now?.episodes ?? 0].map((n) => n.toLocaleString("en")).join(" of ");
    setText(reading, `Reading episodes: ${among(read ?? 0)}`);
    setText(matching, `${among(listed)} match`);
    setText(done, isSaving.now ? "Saving…" : (history.now.at(-1)?.text ?? ""));
    const shown = [read !== null, listed !== undefined, listed && recording.now?.markable, done.textContent];
    for (const [index, line] of lines.entries()) line.hidden = !shown[index];
    [bar.hidden, bar.disabled] = [!shown.some(Boolean), isSaving.now];
  });
  return bar;
}

/** Under the list: the chosen episode's flags in full. A click on a jump goes there. */
export function flagsLine(studio: Studio, listing: Listing): HTMLElement {
  const element = h("div", "flags stack");
  watchAll([studio.chosen, listing.parts], () => {
    const row = studio.chosen.now === null ? undefined : listing.rowAt(Number(studio.chosen.now));
    const show = ({ time, kind, name }: NonNullable<TableRow["jump"]>) => {
      studio.player.playing.set(false);
      studio.player.seek(time);
      if (kind === "body") studio.select(name);
    };
    const line = (flag: string) => {
      const [text, jump] = [row && flagText(flag, row), flag === "jump" && row?.jump];
      return h("div", "row", h("span", "grow warn path", text), jump && button("Show", () => show(jump)));
    };
    fill(element, ...(row?.flags.map(line) ?? []));
    element.hidden = !element.children.length;
  });
  return element;
}
