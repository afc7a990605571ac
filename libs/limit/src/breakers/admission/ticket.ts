import type { Outcome } from '../failures/verdict.js';

/** What an attempt holds of one step. `record` and `release` are each called exactly once, in either order. */
export interface Ticket {
  /** Whether the attempt decides the state of a half-open circuit. */
  readonly isProbe?: boolean;
  /** Asked after each wait. A ticket that is no longer good is handed back, and its step is taken again. */
  confirm?(): boolean;
  /** A stream has given its first value. */
  onFirstValue?(): void;
  /** Learns how the attempt counts. A stream may run on. `undefined` if the attempt never had the use of it. */
  record?(outcome: Outcome | undefined): void;
  /** The attempt is over. */
  release?(): void;
}
