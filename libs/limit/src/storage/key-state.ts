/** One period of a calendar window, in epoch milliseconds. */
export interface Period {
  readonly startsAt: number;
  readonly endsAt: number;
}

/** What is stored for one key. All zero is an idle key, which need not be stored at all. */
export interface StoredState {
  /** Permits spent as of `at`. An amount and a time, unlike a "next free" instant, survive a change of rate. */
  readonly spent: number;
  /** The algorithm's second number, if it needs one. */
  readonly extra: number;
  /** Epoch milliseconds, on the storage's time. */
  readonly at: number;
  /** Milliseconds of a block that were left at `at`. */
  readonly blocked: number;
  /** The period that a calendar window's `spent` belongs to. */
  readonly period: Period | undefined;
}

/** A key's state while a store works on it. */
export class KeyState implements StoredState {
  spent = 0;
  extra = 0;
  at = 0;
  blocked = 0;
  period: Period | undefined = undefined;
  /** Whether it must be written back. The mere passing of time changes nothing. */
  changed = false;

  load(from: StoredState): this {
    this.spent = from.spent;
    this.extra = from.extra;
    this.at = from.at;
    this.blocked = from.blocked;
    this.period = from.period;
    this.changed = false;
    return this;
  }
}

export const IDLE: StoredState = new KeyState();
