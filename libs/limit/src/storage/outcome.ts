import type { KeyPeriod, StoredState } from './key-state.js';
import type { Rule } from './rule.js';

/**
 * - `charged`: a take spent its amount, or a correction was made.
 * - `passed`: nothing spoke against it, but nothing was spent.
 * - `unavailable`: the storage was, and the limit's policy is `'deny'`.
 */
export type Ruling = 'charged' | 'passed' | 'refused' | 'unavailable';

/** Who decided: the storage, or in an outage the local fallback or `onStorageError` alone. `none` is a disabled module. */
export type Source = 'storage' | 'fallback' | 'policy' | 'none';

/** What became of an operation, and the state in which it left its key. */
export class Outcome implements StoredState {
  declare readonly spent: number;
  declare readonly extra: number;
  declare readonly at: number;
  declare readonly blocked: number;
  declare readonly period: KeyPeriod | undefined;

  constructor(
    readonly verdict: Ruling,
    readonly source: Source,
    /** The operation's own, or the local fallback's share of it. */
    readonly rule: Rule,
    state: StoredState,
    /** The wait that was reserved or, when refused, the time until the same call would be accepted. */
    readonly delayMs: number,
    /** The time until the key is idle and unblocked. */
    readonly idleInMs: number,
  ) {
    this.spent = state.spent;
    this.extra = state.extra;
    this.at = state.at;
    this.blocked = state.blocked;
    this.period = state.period;
  }
}

export const isRefusal = ({ verdict }: Outcome): boolean => verdict === 'refused';

/** The same outcome, with some of it told otherwise. */
export function revised(outcome: Outcome, changes: Partial<Outcome>): Outcome {
  const { verdict, source, rule, delayMs, idleInMs } = outcome;
  return Object.assign(new Outcome(verdict, source, rule, outcome, delayMs, idleInMs), changes);
}
