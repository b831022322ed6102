/** Which episodes are listed, and in what order. */

import { Pages } from "../data/pages";
import { isOffline } from "../data/server";
import type { Query, Source } from "../data/source";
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
const KEPT_PAGES = 20;

export class Listing {
  readonly table = new Value<(Table & { source: Source }) | null>(null);
  /** How many episodes have been read, while the table takes long. */
  readonly progress = new Value<number | null>(null);
  readonly wanted = new Value(EVERYTHING);
  /** The places of the listed episodes. Null for all of them, as stored. */
  readonly order = new Value<number[] | null>(null);
  /** Counts the arrivals of parts of the table. */
  readonly parts = new Value(0);
  /** Where the whole table means reading many episodes, only what is in sight is read, until `whole` is called. */
  private pages?: Pages<Partial<Table>>;
  private readonly known = new Map<number, TableRow[] | undefined>();
  private wantsAll = false;
  private loading?: Promise<void>;

  constructor(private readonly recording: Value<Recording | null>) {
    let revision: number | undefined;
    recording.onChange((now) => {
      if (revision !== now?.source.revision) {
        [revision, this.pages] = [now?.source.revision, undefined];
        this.known.clear();
        this.table.set(null);
      }
      this.load();
    });
    for (const value of [this.table, this.wanted]) value.onChange(() => this.order.set(this.ordered()));
  }

  get isFiltered(): boolean {
    const { sort, reverse, ...filters } = this.wanted.now;
    return Object.values(filters).some(Boolean);
  }

  /** Undefined until it has come. */
  rowAt(place: number): TableRow | undefined {
    if (this.table.now || !Number.isInteger(place)) return this.table.now?.rows[place];
    const size = this.recording.now?.episodePage ?? 1;
    const page = Math.floor(place / size);
    this.known.set(page, this.pages?.want(page)?.rows ?? this.known.get(page));
    return this.known.get(page)?.[place % size];
  }

  /** Reads every episode that it has to, and says whether the table is there. */
  async whole(): Promise<boolean> {
    if (!this.table.now) await this.loading;
    this.wantsAll ||= !this.table.now;
    if (!this.table.now) await this.load();
    return this.table.now !== null;
  }

  private load(): Promise<void> {
    this.loading ??= this.catchUp()
      .catch(report)
      .finally(() => {
        this.loading = undefined;
        this.progress.set(null);
      });
    return this.loading;
  }

  /** One request at a time, until the table is that of the latest recording. */
  private async catchUp(): Promise<void> {
    for (let loaded = null; this.recording.now !== loaded; ) {
      const asked: Recording | null = this.recording.now;
      if (!asked || asked.layouts) return;
      const { source } = asked;
      const query: Query = this.wantsAll || (this.table.now && !isOffline) ? { all: 1 } : {};
      const answer = await source.json<Table | { done: number } | null>("table", query);
      const arrived = () => this.parts.set(this.parts.now + 1);
      if (answer && "done" in answer) {
        this.progress.set(answer.done);
        continue;
      }
      if (answer) this.table.set({ ...answer, source });
      else this.pages = new Pages((page) => source.json("table", { page }), KEPT_PAGES, arrived, report);
      arrived();
      loaded = asked;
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
