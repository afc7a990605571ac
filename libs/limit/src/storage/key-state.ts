/** Less than this is what rounding leaves of fractional costs. */
export const DUST = 1e-9;

/** One period of a calendar window, in epoch milliseconds. */
export interface Period {
  readonly startsAt: number;
  readonly endsAt: number;
}

/** The period that a key is counted in. */
export interface KeyPeriod extends Period {
  /** Of the key's latest reset, for as long as a late correction could be for a call before it. */
  readonly resetAt?: number | undefined;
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
  readonly period: KeyPeriod | undefined;
}

/** A key's state while a store works on it. */
export class KeyState implements StoredState {
  spent = 0;
  extra = 0;
  at = 0;
  blocked = 0;
  period: KeyPeriod | undefined = undefined;
  /** Whether it must be written back. The mere refilling of an allowance changes nothing. */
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

/** When a charge that left this state counts as made. A clock that steps back does not take it out of its count. */
export const chargeTimeOf = ({ at, period }: StoredState): number =>
  period ? Math.max(at, period.startsAt, period.resetAt ?? at) : at;

/** Which of a calendar window's counts holds a charge of that time: none, if it is too old or was reset. */
export function countOf(
  period: KeyPeriod,
  periodMs: number,
  chargedAt: number,
): 'spent' | 'extra' | undefined {
  const { startsAt, resetAt = -Infinity } = period;
  if (chargedAt >= startsAt) return chargedAt >= resetAt ? 'spent' : undefined;
  const wasReset = chargedAt < resetAt && resetAt < startsAt;
  return chargedAt >= startsAt - periodMs && !wasReset ? 'extra' : undefined;
}
