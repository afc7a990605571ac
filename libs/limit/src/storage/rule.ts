import type { StorageErrorPolicy } from '../config/limit-options.js';
import type { KeyState, Period, StoredState } from './key-state.js';

/** The arithmetic of a limit. It knows neither storage nor clock. */
export interface Algorithm {
  /** It knows when a caller's turn will come, and lets the caller reserve it: a bucket. */
  readonly reservesTurns?: true;
  /** Its permits are held, under a lease, until they are released: slots. */
  readonly isHeld?: true;
  /** Its count goes on an invoice, so it must be exact and survive an outage: a calendar window. */
  readonly isBilled?: true;
  /** Tells this algorithm's stored keys from all others. */
  tag(periodMs: number): string;
  /** Updates the state for the time from `state.at` to `now`. */
  advance(state: KeyState, rule: Rule, now: number): void;
  /** Milliseconds until a call of this cost can go: 0 for now, `Infinity` for never. */
  delay(state: StoredState, rule: Rule, cost: number): number;
  /** Spends `amount`, or, if it is negative, gives back that much of what was spent at `chargedAt`: `Infinity` for a take. */
  charge(state: KeyState, rule: Rule, amount: number, chargedAt: number): void;
  /** Permits that count against the limit now. */
  used(state: StoredState, rule: Rule): number;
  /** Milliseconds until the state equals an idle one, and can be forgotten. */
  idleIn(state: StoredState, rule: Rule): number;
  /** What a client is told in place of `idleIn`. */
  resetIn?(state: StoredState): number;
  /** Restores the allowance, where that is not to zero `spent` and `extra`. */
  reset?(state: KeyState): void;
  /** A Lua chunk that returns twins of `advance`, `delay`, `charge`, `idleIn` and `reset`, step for step. */
  readonly lua: string;
}

/** A period, and the start of the one before it. */
export interface CalendarPeriod extends Period {
  readonly priorStartsAt: number;
}

/** Finds the periods of a calendar window. */
export interface Periods {
  at(instant: number): CalendarPeriod;
}

/** The numbers of one limit, for one key or for all. */
export interface Rule {
  /** The algorithm's tag and the limit's name: rules with one id share their keys. */
  readonly id: string;
  readonly algorithm: Algorithm;
  readonly count: number;
  /** For a calendar window, the longest that a period can be. For slots, the lease. */
  readonly periodMs: number;
  /** The burst, the window's count or the number of slots. 0 refuses everything. */
  readonly limit: number;
  /** Permits by which a comparison forgives rounding, so that ten tenths are one. */
  readonly tolerance: number;
  readonly warmUpMs: number;
  readonly blockForMs: number;
  readonly periods: Periods | undefined;
  /** These may not be the key's own periods, as when a suspension names no anchor, and must not move its next turn. */
  readonly isProvisional: boolean;
  /** These apply only from now on, so a period that has ended stays ended. */
  readonly isJustSet: boolean;
  readonly onStorageError: StorageErrorPolicy;
  /** The part of the limit that one replica enforces during an outage, above 0 and up to 1. */
  readonly localShare: number;
}

/** Works something out once for each rule. */
export function perRule<T>(workOut: (rule: Rule) => T): (rule: Rule) => T {
  const known = new WeakMap<Rule, T>();
  return (rule) => known.get(rule) ?? known.set(rule, workOut(rule)).get(rule)!;
}

export const limitNameOf = ({ id }: Rule): string => decodeURIComponent(id.slice(id.indexOf(':') + 1));
