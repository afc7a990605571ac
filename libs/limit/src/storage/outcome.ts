import type { StoredState } from './key-state.js';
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
export interface Outcome extends StoredState {
  readonly verdict: Ruling;
  readonly source: Source;
  /** The operation's own, or the local fallback's share of it. */
  readonly rule: Rule;
  /** The wait that was reserved or, when refused, the time until the same call would be accepted. */
  readonly delayMs: number;
  /** The time until the key is idle and unblocked. */
  readonly idleInMs: number;
}

export const isRefusal = ({ verdict }: Outcome): boolean => verdict === 'refused';

/** The same outcome, with some of it told otherwise. */
export const revised = (outcome: Outcome, changes: Partial<Outcome>): Outcome => ({ ...outcome, ...changes });
