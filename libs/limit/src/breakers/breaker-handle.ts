import type { BreakerOverride } from '../config/breaker-options.js';
import { DEFAULT_TIMEOUT_MS, retrySchema } from '../config/breaker-schema.js';
import { parse } from '../config/problems.js';
import type { Duration } from '../config/value-types.js';
import { choice, positiveDuration } from '../config/values.js';
import type { CircuitState } from '../events.js';
import { StorageUnavailableException } from '../exceptions.js';
import { show } from '../log.js';
import type { Attempt } from './attempt.js';
import type { AttemptContext, Breaker, BreakerStats, ExecuteOptions, FleetStats } from './breaker.js';
import type { BreakerCore } from './breaker-core.js';
import { Call, type CallPolicy, Work } from './call.js';
import type { Lane } from './lanes.js';
import { SharedCircuit } from './shared-circuit.js';

const forcedState = choice('open', 'closed');
const WITHOUT_RETRY: CallPolicy = { defaultTimeoutMs: DEFAULT_TIMEOUT_MS };
const NO_OPTIONS: ExecuteOptions = {};
/** How long a reset stays in the storage, for a replica that is slow to hear of it. */
const RESET_LINGERS_MS = 10_000;

/** By hand, since a schema would cost several times the rest of a call. */
function checkOptions(options: ExecuteOptions<unknown>): void {
  const { fallback, signal } = options;
  if (fallback && typeof fallback !== 'function')
    throw new TypeError(`The fallback of execute must be a function, but is ${show(fallback)}`);
  if (signal && typeof signal.addEventListener !== 'function')
    throw new TypeError(`The signal of execute must be an AbortSignal, but is ${show(signal)}`);
  for (const field in options) {
    if (field !== 'fallback' && field !== 'retry' && field !== 'signal')
      throw new TypeError(`execute has no option ${show(field)}; its options are fallback, retry and signal`);
  }
}

class Context implements AttemptContext {
  readonly attempt: number;
  readonly #source: Attempt;

  constructor(source: Attempt) {
    this.attempt = source.number;
    this.#source = source;
  }

  get signal(): AbortSignal {
    return this.#source.signal;
  }
}

/** A breaker, or one key of it, as users hold it. It looks its lane up each time, since idle lanes are dropped. */
export class BreakerHandle implements Breaker {
  readonly name: string;

  constructor(
    private readonly core: BreakerCore,
    private readonly key: string | undefined,
  ) {
    this.name = core.name;
  }

  get state(): CircuitState {
    return this.laneToRead().circuit.state;
  }

  execute<T, Fallback = never>(
    work: (context: AttemptContext) => T | PromiseLike<T>,
    options?: ExecuteOptions<Fallback>,
  ): Promise<T | Fallback> {
    try {
      if (typeof work !== 'function') throw new TypeError('execute takes a function that starts the call');
      if (options) checkOptions(options);
      const { fallback, retry, signal } = options ?? NO_OPTIONS;
      const policy = retry ? { retry: parse(retrySchema, retry, 'retry'), ...WITHOUT_RETRY } : WITHOUT_RETRY;
      const run = (attempt: Attempt): unknown => work(new Context(attempt));
      const call = new Call(this.core, this.core.laneFor(this.key), policy, new Work(run, signal, fallback));
      return call.start() as Promise<T | Fallback>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  stats(): BreakerStats {
    const { core } = this;
    const { circuit, bulkhead } = this.laneToRead();
    return {
      state: circuit.state,
      ...circuit.totals(),
      inFlight: this.key === undefined ? core.inFlight : bulkhead.inFlight,
      latency: core.latency.percentiles(core.runtime.clock.now(), core.settings),
    };
  }

  fleetStats(): Promise<FleetStats> {
    return this.laneToRead().circuit.fleetStats();
  }

  async force(state: 'open' | 'closed', duration: Duration): Promise<void> {
    const { core, key } = this;
    state = parse(forcedState, state, 'state');
    if (key !== undefined) return this.forceKey(key, state, parse(positiveDuration, duration, 'duration'));
    await core.runtime.change(this.name, core.commandId, state, duration);
    await this.closeFleetRecord('forced');
  }

  async reset(): Promise<void> {
    const { core, key } = this;
    if (key !== undefined) return core.keyed.lanes.get(key)?.circuit.reset();
    const closing = this.closeFleetRecord('reset');
    if (closing) await closing;
    await core.runtime.change(this.name, core.commandId, 'reset', RESET_LINGERS_MS);
  }

  override(fields: BreakerOverride, duration: Duration): Promise<void> {
    return this.core.override.set(fields, duration);
  }

  restore(): Promise<void> {
    return this.core.override.restore();
  }

  /** Merely looking at a key must not push another one out. */
  private laneToRead(): Lane {
    const { core, key } = this;
    return key === undefined ? core.lane : (core.keyed.lanes.get(key) ?? core.keyed.create(key));
  }

  private forceKey(key: string, state: 'open' | 'closed', durationMs: number): void {
    const { core } = this;
    const { circuit } = core.keyed.get(key);
    const force = { state, endsAt: core.runtime.clock.now() + durationMs };
    core.runtime.clock.setTimer(force.endsAt, () => circuit.forced === force && circuit.force(core.force));
    circuit.force(force);
  }

  private closeFleetRecord(reason: 'forced' | 'reset'): Promise<void> | undefined {
    const { circuit } = this.core.lane;
    if (!(circuit instanceof SharedCircuit)) return undefined;
    return circuit.closeRecord(reason).then((isClosed) => {
      if (!isClosed) throw new StorageUnavailableException(this.name);
    });
  }
}
