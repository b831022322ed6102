/** Which episodes are listed, and in what order. */

import type { Source } from "../data/source";
import type { Table, TableRow } from "../data/types";
import { report } from "../ui/notices";
import { Value } from "../ui/value";
import type { Recording } from "./studio";

/** As the controls hold it. An empty text asks for nothing. */
export const EVERYTHING = {
  sort: "",
  reverse: "",
  flag: "",
  outcome: "",
  minReturn: "",
  maxReturn: "",
  minDuration: "",
  maxDuration: "",
  task: "",
  env: "",
};
export type Wanted = typeof EVERYTHING;

/** Durations and returns are long sums, so a bound is met within this. */
const ROUNDING = 1e-9;

export class Listing {
  readonly table = new Value<(Table & { source: Source }) | null>(null);
  /** How many episodes have been read, while the table takes long. */
  readonly progress = new Value<number | null>(null);
  readonly wanted = new Value(EVERYTHING);
  /** The places of the listed episodes. Null for all of them, as stored. */
  readonly order = new Value<number[] | null>(null);
  private isLoading = false;

  constructor(private readonly recording: Value<Recording | null>) {
    recording.onChange((now) => {
      if (now?.source.revision !== this.table.now?.source.revision) this.table.set(null);
      this.load().catch(report);
    });
    for (const value of [this.table, this.wanted]) value.onChange(() => this.order.set(this.ordered()));
  }

  get isFiltered(): boolean {
    const { sort, reverse, ...filters } = this.wanted.now;
    return Object.values(filters).some(Boolean);
  }

  /** One request at a time, until the table is that of the latest recording. */
  private async load(): Promise<void> {
    if (this.isLoading) return;
    this.isLoading = true;
    try {
      for (let loaded = null; this.recording.now !== loaded; ) {
        const asked: Recording | null = this.recording.now;
        if (!asked || asked.layouts) return;
        const answer = await asked.source.json<Table | { done: number }>("table");
        this.progress.set("done" in answer ? answer.done : null);
        if ("done" in answer) continue;
        this.table.set({ ...answer, source: asked.source });
        loaded = asked;
      }
    } finally {
      this.isLoading = false;
    }
  }

  private ordered(): number[] | null {
    const [rows, wanted] = [this.table.now?.rows, this.wanted.now];
    if (!rows || !Object.values(wanted).some(Boolean)) return null;
    const places = [...rows.keys()].filter((place) => passes(rows[place], wanted));
    const values = rows.map((row, place) => sortValue(row, wanted.sort, place));
    const sign = wanted.reverse ? -1 : 1;
    return places.sort((a, b) => {
      const [x, y] = [values[a], values[b]];
      if (x === null || y === null) return Number(x === null) - Number(y === null);
      return x < y ? -sign : x > y ? sign : 0;
    });
  }
}

function sortValue(row: TableRow, key: string, place: number) {
  if (key === "flag") return row.flags.join() || null;
  return key ? row[key as "return" | "duration" | "success" | "task" | "env"] : place;
}

function passes(row: TableRow, wanted: Wanted): boolean {
  const within = (value: number | null, least: string, most: string) =>
    (!least || (value !== null && value >= Number(least) - ROUNDING)) &&
    (!most || (value !== null && value <= Number(most) + ROUNDING));
  return (
    within(row.return, wanted.minReturn, wanted.maxReturn) &&
    within(row.duration, wanted.minDuration, wanted.maxDuration) &&
    (!wanted.flag || [...row.flags, row.flags.length ? "any" : "none"].includes(wanted.flag)) &&
    (!wanted.outcome || String(row.success) === wanted.outcome) &&
    (!wanted.task || row.task === wanted.task) &&
    (!wanted.env || String(row.env) === wanted.env)
  );
}
