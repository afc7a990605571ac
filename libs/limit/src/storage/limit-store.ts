import type { KeyRef, Operation } from './operation.js';
import type { Outcome } from './outcome.js';
import type { Rule } from './rule.js';

/** What lets this process hold slots in a shared storage. */
export interface Lease {
  /** Aborts if the lease runs out, so that others may have been given the slots. It is made when first read. */
  readonly signal: AbortSignal;
}

/** Holds the state of limits' keys. Trouble with a server shows in the outcomes, and never as an error. */
export interface LimitStore {
  /** Whether other processes can change its keys. */
  readonly isShared: boolean;
  /**
   * Decides the operations as one step, and gives what `next` makes of their outcomes. That takes no promise if the
   * store can answer at once, and only one otherwise.
   */
  run<T>(operations: readonly Operation[], next: (outcomes: Outcome[]) => T | Promise<T>): T | Promise<T>;
  /**
   * The short way for a lone take from a rate. Gives `undefined`, having done nothing, if that needs `run`. The outcome
   * holds only until the next call. `now` spares a second reading of the app's clock.
   */
  takeNow(rule: Rule, key: string, amount: number, mayWait: boolean, now?: number): Outcome | undefined;
  /** Calls back whenever a slot of that key may have come free. Gives the way to stop. */
  watchSlots(ref: KeyRef, onFreed: () => void): () => void;
  /** The lease of the slots that this process holds of a key now. A store in memory needs none. */
  leaseOf?(ref: KeyRef): Lease | undefined;
  /** Sends what a shared storage has missed, waiting for one that is away, and hands the app the usage that is left. */
  flush?(): Promise<void>;
}
