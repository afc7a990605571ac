import {
  BREAKER_DEFAULTS,
  type BreakerFields,
  breakerOverrideSchema,
  type BreakerSettings,
} from '../config/breaker-schema.js';
import { parse } from '../config/problems.js';
import type { CallType, CircuitState } from '../events.js';
import { LiveOverride } from '../live-override.js';
import type { Runtime } from '../runtime.js';
import type { Totals } from '../storage/fleet.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import type { BreakerStats } from './breaker.js';
import { BreakerCircuits } from './circuit/breaker-circuits.js';
import type { Force } from './circuit/permit.js';
import { Latency } from './latency/latency.js';
import { RetryBudget } from './retry/retry-budget.js';
import { Results } from './wrappers/results.js';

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

/** What all the calls under one breaker's name have in common: its settings, its circuits and its counters. */
export class BreakerCore {
  settings: BreakerSettings;
  readonly override: LiveOverride<BreakerSettings>;
  readonly circuits: BreakerCircuits;
  readonly retryBudget = new RetryBudget(this);
  readonly latency = new Latency();
  /** Of `execute`. A method or a client has its own. */
  readonly results = new Results();
  readonly calls: Record<CallType, number> = {
    success: 0,
    failure: 0,
    timeout: 0,
    ignored: 0,
    rejected: 0,
    retry: 0,
    hedge: 0,
    fallback: 0,
    merged: 0,
    stale: 0,
  };
  inFlight = 0;
  fallbacksInFlight = 0;
  /** Whether the circuit and the bulkhead refuse anything. */
  readonly enforces: boolean;

  /** A `passive` breaker only carries calls, for a method with `@Pace` alone: it refuses and reports nothing. */
  constructor(
    readonly name: string,
    private fields: BreakerFields,
    readonly runtime: Runtime,
    readonly passive = false,
  ) {
    this.settings = { ...BREAKER_DEFAULTS, ...fields };
    this.enforces = runtime.enabled && !passive;
    this.override = new LiveOverride(runtime, 'breaker', this);
    this.circuits = new BreakerCircuits(this);
    if (!passive) this.override.follow();
  }

  /** The calls that wait for a slot, over all keys. */
  get queued(): number {
    let queued = 0;
    for (const partition of this.circuits.partitions()) queued += partition.bulkhead.queued;
    return queued;
  }

  /** The settings that these override fields would give. Throws if they are bad. */
  settingsWith(override: unknown): BreakerSettings {
    return { ...BREAKER_DEFAULTS, ...this.fields, ...parse(breakerOverrideSchema, override, this.name) };
  }

  /** Replaces the fields, under any override. Whether the circuit is shared stays as it was. */
  redefine(fields: BreakerFields): void {
    this.fields = fields;
    this.override.reapply();
  }

  use(settings: BreakerSettings): void {
    this.settings = settings;
    for (const { bulkhead } of this.circuits.partitions()) bulkhead.fill();
  }

  snapshot(): BreakerSnapshot {
    const { circuits, latency, runtime, settings } = this;
    const { circuit, bulkhead } = circuits.own;
    return {
      name: this.name,
      settings,
      override: this.override.current,
      force: circuits.forced,
      state: circuit.state,
      probeInMs: circuit.state === 'open' ? circuit.retryAfterMs() : undefined,
      window: circuit.totals(),
      calls: { ...this.calls },
      transitions: { ...circuits.transitions },
      inFlight: this.inFlight,
      queued: this.queued,
      adaptiveLimit: bulkhead.adaptiveLimit,
      keyed: () => ({ all: circuits.keyCount, open: circuits.openKeys().length }),
      openKeys: () => circuits.openKeys(),
      latency: () => latency.percentiles(runtime.clock.now(), settings),
    };
  }
}
