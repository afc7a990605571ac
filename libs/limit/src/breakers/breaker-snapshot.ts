import type { BreakerSettings } from '../config/breaker-schema.js';
import type { CallType, CircuitState } from '../events.js';
import type { Totals } from '../storage/fleet.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import type { BreakerStats } from './breaker.js';
import type { Force } from './circuit/permit.js';

/** All that health, metrics and the dashboard know of a breaker. What is costly to work out is a function. */
export interface BreakerSnapshot {
  readonly name: string;
  readonly settings: BreakerSettings;
  readonly override: ChangeInForce | undefined;
  readonly force: Force | undefined;
  /** Of the circuit without a key, like `probeInMs` and `window`. */
  readonly state: CircuitState;
  readonly probeInMs: number | undefined;
  readonly window: Totals;
  /** Since start-up, like `transitions`. */
  readonly calls: Record<CallType, number>;
  readonly transitions: Record<CircuitState, number>;
  /** Over all keys, like `queued`, the calls that wait for a slot. */
  readonly inFlight: number;
  readonly queued: number;
  /** What `maxConcurrent: 'auto'` has found for calls without a key. `undefined` while there is no limit. */
  readonly adaptiveLimit: number | undefined;
  /** How many keyed circuits are kept, and how many of them are not closed. */
  keyed(): { all: number; open: number };
  /** The keys of those that are not closed. */
  openKeys(): string[];
  /** Milliseconds. */
  latency(): BreakerStats['latency'];
}
