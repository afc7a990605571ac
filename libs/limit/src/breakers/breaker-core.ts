import {
  BREAKER_DEFAULTS,
  type BreakerFields,
  breakerOverrideSchema,
  type BreakerSettings,
} from '../config/breaker-schema.js';
import { parse } from '../config/problems.js';
import type { CallType } from '../events.js';
import { LiveOverride } from '../live-override.js';
import type { Runtime } from '../runtime.js';
import { BreakerCircuits } from './breaker-circuits.js';
import type { BreakerSnapshot } from './breaker-snapshot.js';
import { Latency } from './latency.js';
import { Partition } from './partition.js';
import { RetryBudget } from './retry.js';

/** What all the calls under one breaker's name have in common: its settings, its circuits and its counters. */
export class BreakerCore {
  settings: BreakerSettings;
  readonly override: LiveOverride<BreakerSettings>;
  readonly circuits: BreakerCircuits<Partition>;
  readonly retryBudget = new RetryBudget(this);
  readonly latency = new Latency();
  readonly calls: Record<CallType, number> = {
    success: 0,
    failure: 0,
    timeout: 0,
    ignored: 0,
    rejected: 0,
    retry: 0,
    hedge: 0,
    fallback: 0,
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
    private readonly passive = false,
  ) {
    this.settings = { ...BREAKER_DEFAULTS, ...fields };
    this.enforces = runtime.enabled && !passive;
    this.override = new LiveOverride(runtime, 'breaker', this);
    this.circuits = new BreakerCircuits(
      this,
      runtime,
      (key, circuit) => new Partition(key, circuit, this),
      passive,
    );
    if (!passive) this.override.follow();
  }

  get lane(): Partition {
    return this.circuits.own;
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
    const { lane, circuits, latency, runtime, settings } = this;
    return {
      name: this.name,
      settings,
      override: this.override.current,
      force: circuits.forced,
      state: lane.circuit.state,
      probeInMs: lane.circuit.state === 'open' ? lane.circuit.retryAfterMs() : undefined,
      window: lane.circuit.totals(),
      calls: { ...this.calls },
      transitions: { ...circuits.transitions },
      inFlight: this.inFlight,
      keyed: () => ({ all: circuits.keyCount, open: circuits.openKeys().length }),
      openKeys: () => circuits.openKeys(),
      latency: () => latency.percentiles(runtime.clock.now(), settings),
    };
  }

  laneFor(key: string | undefined): Partition {
    return this.circuits.get(key);
  }

  /** Counts what happened to a call, and tells those who listen. */
  note(
    lane: Partition,
    type: CallType,
    now: number | undefined,
    durationMs: number | undefined,
    error: unknown,
  ): void {
    if (this.passive) return;
    this.calls[type]++;
    if (durationMs !== undefined && type !== 'ignored') this.latency.record(now!, durationMs, this.settings);
    const { events, clock } = this.runtime;
    if (!events.calls.observed) return;
    events.calls.next({
      at: now ?? clock.now(),
      name: this.name,
      ...(lane.key !== undefined && { key: lane.key }),
      type,
      ...(durationMs !== undefined && { durationMs }),
      ...(error !== undefined && { error }),
    });
  }
}
