import type { BreakerOverride } from '../config/breaker-options.js';
import type { Duration } from '../config/value-types.js';
import type { CircuitState } from '../events.js';
import type { AttemptContext, Breaker, BreakerStats, ExecuteOptions, FleetStats } from './breaker.js';
import type { BreakerCore } from './breaker-core.js';
import { callForPromise } from './call/call-for-promise.js';
import { policyFor } from './call/execute-options.js';
import type { RunningAttempt, Work } from './call/work.js';

class Context implements AttemptContext {
  readonly attempt: number;
  readonly #source: RunningAttempt;

  constructor(source: RunningAttempt) {
    this.attempt = source.number;
    this.#source = source;
  }

  get signal(): AbortSignal {
    return this.#source.signal;
  }
}

/** A class for the same reason as `Timer`: some calls are long, and most are short. */
class FunctionWork implements Work {
  constructor(
    private readonly work: (context: AttemptContext) => unknown,
    readonly signal: Work['signal'],
    readonly fallback: Work['fallback'],
  ) {}

  run(attempt: RunningAttempt): unknown {
    const { work } = this;
    return work(new Context(attempt));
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
      const { core } = this;
      const policy = policyFor(options);
      const given = new FunctionWork(work, options?.signal || undefined, options?.fallback || undefined);
      return callForPromise(core, core.circuits.get(this.key), policy, given) as Promise<T | Fallback>;
    } catch (error) {
      return Promise.reject(error);
    }
  }

  stats(): BreakerStats {
    const { core } = this;
    const { circuit, bulkhead, queued } = core.circuits.peek(this.key);
    return {
      state: circuit.state,
      ...circuit.totals(),
      inFlight: this.key === undefined ? core.inFlight : bulkhead.inFlight,
      queued: this.key === undefined ? core.queued : queued,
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
