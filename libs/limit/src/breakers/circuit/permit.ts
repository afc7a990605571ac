import type { CircuitState } from '../../events.js';
import type { Totals } from '../../storage/fleet.js';
import type { FleetStats } from '../breaker.js';

/** Permission to make one attempt. It is good only in the state that gave it. */
export interface Permit {
  readonly isProbe: boolean;
}

/** How an attempt counts. An ignored one decides nothing, but frees its probe's slot. */
export type CountsAs = 'success' | 'failure' | 'ignored';

/** A state that an operator holds. */
export interface Force {
  readonly state: 'open' | 'closed';
  readonly endsAt: number;
}

/** A circuit as calls see it, whether it is this process's own or the fleet's. */
export interface PermitSource {
  readonly state: CircuitState;
  /** The cause of a refusal: what last failed here. A keyed circuit keeps a bounded copy. */
  readonly lastFailure: unknown;
  /** Gives a permit, or `undefined` to refuse. A probe holds its slot for at most `leaseMs`. */
  admit(leaseMs: number): Permit | undefined | Promise<Permit | undefined>;
  honours(permit: Permit): boolean;
  /** Lets a probe that is still honoured hold its slot for `leaseMs` from now. */
  renew(permit: Permit, leaseMs: number): void;
  /** Hands a permit back. With a failure comes its error, or the value that `isFailureResult` rejected. */
  record(permit: Permit, outcome: CountsAs, isSlow: boolean, now: number, failure?: unknown): void;
  /** Takes the latest failures out of the window. */
  forgive(failures: number): void;
  /** When open, milliseconds until a call may probe. When half-open, one second. */
  retryAfterMs(): number | undefined;
  /** Calls back each time that it opens, or is opened anew. Gives the way to stop. */
  onOpen(listener: () => void): () => void;
  totals(): Totals;
  fleetStats(): Promise<FleetStats>;
}
