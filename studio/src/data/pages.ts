/** Numbered parts of something large. They are loaded when wanted, and the least recently used are let go. */

const AT_ONCE = 3;

export class Pages<Page> {
  private readonly loaded = new Map<number, Page>();
  private readonly loading = new Map<number, Promise<Page>>();
  private readonly failed = new Set<number>();

  /** `onChange` is called when a page has come, and should `want` again whatever is still missing. */
  constructor(
    private readonly read: (index: number) => Promise<Page>,
    private readonly capacity: number,
    private readonly onChange: () => void,
    private readonly onError: (error: unknown) => void,
  ) {}

  /** The page if it is here. Else it is asked for, unless enough are on their way: a scrub passes most of them by. */
  want(index: number): Page | undefined {
    const page = this.loaded.get(index);
    if (page !== undefined) {
      this.loaded.delete(index);
      this.loaded.set(index, page);
    } else if (this.loading.size < AT_ONCE && !this.loading.has(index) && !this.failed.has(index)) {
      this.load(index).catch(this.onError);
    }
    return page;
  }

  load(index: number): Promise<Page> {
    const page = this.loaded.get(index);
    if (page !== undefined) return Promise.resolve(page);
    const promise = this.loading.get(index) ?? this.fetch(index);
    this.loading.set(index, promise);
    return promise;
  }

  hasFailed(index: number): boolean {
    return this.failed.has(index);
  }

  private async fetch(index: number): Promise<Page> {
    try {
      const page = await this.read(index);
      this.loaded.set(index, page);
      for (const oldest of this.loaded.keys()) {
        if (this.loaded.size <= this.capacity) break;
        this.loaded.delete(oldest);
      }
      return page;
    } catch (error) {
      this.failed.add(index);
      throw error;
    } finally {
      this.loading.delete(index);
      this.onChange();
    }
  }
}

/** Seconds within which two times are one: a simulator's clock is a long sum of steps, each rounded. */
export const SAME_TIME = 1e-9;

/** The last of some sorted values that is at most `wanted`; -1 if there is none. */
export function lastAtOrBefore(values: ArrayLike<number>, wanted: number): number {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if (values[middle] <= wanted) low = middle + 1;
    else high = middle;
  }
  return low - 1;
}
