import type { BreakerOverride } from '../config/breaker-options.js';
import { DEFAULT_TIMEOUT_MS, retrySchema } from '../config/breaker-schema.js';
import { parse } from '../config/problems.js';
import type { Duration } from '../config/value-types.js';
import type { CircuitState } from '../events.js';
import { show } from '../log.js';
import type { Attempt } from './attempt.js';
import type { AttemptContext, Breaker, BreakerStats, ExecuteOptions, FleetStats } from './breaker.js';
import type { BreakerCore } from './breaker-core.js';
import { Call, type CallPolicy, Work } from './call.js';

const WITHOUT_RETRY: CallPolicy = { defaultTimeoutMs: DEFAULT_TIMEOUT_MS };
const NO_OPTIONS: ExecuteOptions = {};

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

/** A breaker, or one key of it, as users hold it. It looks its partition up each time, since idle ones are dropped. */
export class BreakerHandle implements Breaker {
  readonly name: string;

  constructor(
    private readonly core: BreakerCore,
    private readonly key: string | undefined,
  ) {
    this.name = core.name;
  }

  get state(): CircuitState {
    return this.core.circuits.peek(this.key).circuit.state;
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
      const call = new Call(
        this.core,
        this.core.circuits.get(this.key),
        policy,
        new Work(run, signal, fallback),
      );
      return call.start() as Promise<T | Fallback>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  stats(): BreakerStats {
    const { core } = this;
    const { circuit, bulkhead } = this.core.circuits.peek(this.key);
    return {
      state: circuit.state,
      ...circuit.totals(),
      inFlight: this.key === undefined ? core.inFlight : bulkhead.inFlight,
      latency: core.latency.percentiles(core.runtime.clock.now(), core.settings),
    };
  }

  fleetStats(): Promise<FleetStats> {
    return this.core.circuits.peek(this.key).circuit.fleetStats();
  }

  async openKeys(): Promise<string[]> {
    await this.core.runtime.session.start();
    return this.core.circuits.openKeys();
  }

  force(state: 'open' | 'closed', duration: Duration): Promise<void> {
    return this.core.circuits.force(this.key, state, duration);
  }

  reset(): Promise<void> {
    return this.core.circuits.reset(this.key);
  }

  override(fields: BreakerOverride, duration: Duration): Promise<void> {
    return this.core.override.set(fields, duration);
  }

  restore(): Promise<void> {
    return this.core.override.restore();
  }
}
