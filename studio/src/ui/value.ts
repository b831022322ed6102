/** A value that tells its listeners when it changes. */
export class Value<Held> {
  private readonly listeners: ((value: Held) => void)[] = [];

  constructor(private held: Held) {}

  get now(): Held {
    return this.held;
  }

  set(value: Held): void {
    if (value === this.held) return;
    this.held = value;
    for (const listener of this.listeners) listener(value);
  }

  onChange(listener: (value: Held) => void): void {
    this.listeners.push(listener);
  }

  /** Calls `listener` now, and at each change. */
  watch(listener: (value: Held) => void): void {
    this.onChange(listener);
    listener(this.held);
  }
}

/** Calls `listener` now, and whenever any of the values changes. */
export function watchAll(values: { onChange(listener: () => void): void }[], listener: () => void): void {
  for (const value of values) value.onChange(listener);
  listener();
}

export const toggle = (value: Value<boolean>): void => value.set(!value.now);
