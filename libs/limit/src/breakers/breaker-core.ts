import {
  BREAKER_DEFAULTS,
  type BreakerFields,
  breakerOverrideSchema,
  type BreakerSettings,
} from '../config/breaker-schema.js';
import { parse } from '../config/problems.js';
import { choice } from '../config/values.js';
import type { CallType, CircuitState } from '../events.js';
import { LiveOverride } from '../live-override.js';
import { log, show } from '../log.js';
import type { Runtime } from '../runtime.js';
import type { ChangeInForce } from '../storage/live-changes.js';
import type { BreakerSnapshot } from './breaker-snapshot.js';
import { Bulkhead } from './bulkhead.js';
import { Circuit, type Transition } from './circuit.js';
import type { Force } from './gate.js';
import { KeyedLanes, type Lane } from './lanes.js';
import { Latency } from './latency.js';
import { RetryBudget } from './retry.js';
import { SharedCircuit } from './shared-circuit.js';

const command = choice('open', 'closed', 'reset');

/** What all the calls under one breaker's name have in common: its settings, its lanes and its counters. */
export class BreakerCore {
  settings: BreakerSettings;
  readonly override: LiveOverride<BreakerSettings>;
  force?: Force;
  /** The lane of calls without a key. */
  readonly lane: Lane;
  readonly keyed: KeyedLanes;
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
  readonly transitions: Record<CircuitState, number> = { closed: 0, open: 0, 'half-open': 0 };
  inFlight = 0;
  fallbacksInFlight = 0;
  /** Whether the circuit and the bulkhead refuse anything. */
  readonly enforces: boolean;
  readonly commandId: string;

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
    this.commandId = `force:${name}`;
    this.keyed = new KeyedLanes(this, (key) => this.newLane(key));

    const lane = this.newLane(undefined);
    const { fleet } = runtime.session.storage;
    const isShared = fleet && this.settings.shared && !passive;
    this.lane = isShared ? { ...lane, circuit: new SharedCircuit(lane.circuit, this, fleet, runtime) } : lane;
    if (passive) return;
    this.override.follow();
    runtime.changes.watch(this.commandId, (change) => this.applyCommand(change));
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
    for (const { bulkhead } of this.lanes) bulkhead.fill();
  }

  snapshot(): BreakerSnapshot {
    const { lane, keyed, latency, runtime, settings } = this;
    return {
      name: this.name,
      settings,
      override: this.override.current,
      force: this.force,
      state: lane.circuit.state,
      probeInMs: lane.circuit.retryAfterMs(),
      window: lane.circuit.totals(),
      calls: { ...this.calls },
      transitions: { ...this.transitions },
      inFlight: this.inFlight,
      keyed: () => ({
        all: keyed.lanes.size,
        open: [...keyed.lanes.values()].filter(({ circuit }) => circuit.state !== 'closed').length,
      }),
      latency: () => latency.percentiles(runtime.clock.now(), settings),
    };
  }

  laneFor(key: string | undefined): Lane {
    return key === undefined ? this.lane : this.keyed.get(key);
  }

  /** Counts what happened to a call, and tells those who listen. */
  note(
    lane: Lane,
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

  private get lanes(): Lane[] {
    return [this.lane, ...this.keyed.lanes.values()];
  }

  private newLane(key: string | undefined): Lane<Circuit> {
    let isNew = true;
    const circuit = new Circuit(
      this,
      this.runtime.clock,
      (transition) => isNew || this.announce(key, transition),
    );
    // A key first seen under a forced state starts in it, which is no transition.
    circuit.force(this.force);
    isNew = false;
    return { key, circuit, bulkhead: new Bulkhead(this) };
  }

  private announce(key: string | undefined, transition: Transition): void {
    const { name, runtime } = this;
    const { from, to, reason, scope } = transition;
    this.transitions[to]++;
    const circuit = key === undefined ? show(name) : `${show(name)} for ${show(key)}`;
    log[to === 'open' ? 'warn' : 'log'](
      `Circuit ${circuit} went from ${from} to ${to} (${reason}, ${scope})`,
    );
    if (!runtime.events.breakers.observed) return;
    runtime.events.breakers.next({
      at: runtime.clock.now(),
      name,
      ...(key !== undefined && { key }),
      ...transition,
    });
  }

  private applyCommand(change: ChangeInForce | undefined): void {
    const state = change && parse(command, change.value, this.name);
    // A reset lapses too, and that must not end a force that was put on one key since.
    if (!change && !this.force) return;
    this.force = state === 'open' || state === 'closed' ? { state, endsAt: change!.endsAt } : undefined;
    for (const { circuit } of this.lanes) {
      if (state === 'reset') circuit.reset();
      else circuit.force(this.force);
    }
  }
}
