/** Marks on their way to the disk. One that could not be saved is kept, until it is retried or discarded. */

import type { Source } from "../data/source";
import type { EpisodeRow } from "../data/types";
import { messageOf } from "../ui/notices";
import { Value } from "../ui/value";

export type Change = Pick<EpisodeRow, "success"> | Pick<EpisodeRow, "dropped">;

interface Mark {
  source: Source;
  row: EpisodeRow;
  change: Change;
  /** Why it could not be saved. Without one it is being saved. */
  failure?: string;
}

export class Marks {
  /** Oldest first. */
  readonly unsaved = new Value<readonly Mark[]>([]);
  private sending: Promise<void> = Promise.resolve();

  /** `onSaved` gets the episode's row as it is on the disk. */
  constructor(private readonly onSaved: (row: Partial<EpisodeRow>) => void) {
    addEventListener("beforeunload", (event) => this.unsaved.now.length && event.preventDefault());
  }

  get failed(): Mark[] {
    return this.unsaved.now.filter(({ failure }) => failure !== undefined);
  }

  of({ key }: EpisodeRow): Mark[] {
    return this.unsaved.now.filter(({ row }) => row.key === key);
  }

  /** A row as it will be once its marks are saved. */
  applied(row: EpisodeRow): EpisodeRow {
    return Object.assign({}, row, ...this.of(row).map(({ change }) => change));
  }

  /** Marks are sent one at a time, and each says only what it changes, so that nobody else's edit is undone. */
  add(source: Source, row: EpisodeRow, change: Change): void {
    const mark = { source, row, change };
    this.forget((each) => each.failure !== undefined && isSameField(each, mark));
    this.unsaved.set([...this.unsaved.now, mark]);
    this.sending = this.sending.then(() => this.send(mark));
  }

  retry(): void {
    for (const { source, row, change } of this.failed) this.add(source, row, change);
  }

  discard(): void {
    this.forget(({ failure }) => failure !== undefined);
  }

  private async send(mark: Mark): Promise<void> {
    const { source, row, change } = mark;
    const edit = "dropped" in change ? change : { outcome: outcomeOf(change.success) };
    try {
      this.onSaved(await source.post("mark", { take: String(row.place), key: row.key, ...edit }));
      this.forget((each) => each === mark);
    } catch (error) {
      mark.failure = messageOf(error);
      const isOvertaken = this.unsaved.now.findLast((each) => isSameField(each, mark)) !== mark;
      this.forget((each) => isOvertaken && each === mark);
    }
  }

  private forget(isDone: (mark: Mark) => boolean): void {
    this.unsaved.set(this.unsaved.now.filter((mark) => !isDone(mark)));
  }
}

const isSameField = (a: Mark, b: Mark): boolean =>
  a.row.key === b.row.key && "dropped" in a.change === "dropped" in b.change;

const outcomeOf = (success?: boolean | null): string =>
  success ? "success" : success === false ? "failure" : "unknown";
