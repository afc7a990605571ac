import { throwError } from 'rxjs';
import type { BreakerOverride } from '../config/breaker-options.js';
import { asLiteral } from '../config/literal.js';
import type { Duration } from '../config/value-types.js';
import type { CircuitState } from '../events.js';
import type { AttemptContext, Breaker, BreakerStats, ExecuteOptions, FleetStats } from './breaker.js';
import type { BreakerCore } from './breaker-core.js';
import { protect } from './call/protect.js';
import type { RunningAttempt, Work } from './call/work.js';
import { policyFor, readDeadline } from './execute-options.js';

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
  readonly signal: Work['signal'];
  readonly fallback: Work['fallback'];

  constructor(
    private readonly work: (context: AttemptContext) => unknown,
    readonly key: string | undefined,
    private readonly options: ExecuteOptions<unknown> | undefined,
  ) {
    this.signal = options?.signal || undefined;
    this.fallback = options?.fallback ? options.fallback.bind(options) : undefined;
  }

  get deadlineMs(): number | undefined {
    const deadline = this.options?.deadline;
    return deadline === undefined ? undefined : readDeadline(deadline, this.options);
  }

  get resultKey(): unknown {
    return this.options?.resultKey;
  }

  run(attempt: RunningAttempt): unknown {
    const { work } = this;
    return work(new Context(attempt));
  }
}

/** A breaker, or one key of it, as users hold it. It looks its partition up each time, since idle ones are dropped. */
export class BreakerHandle implements Breaker {
  readonly name: string;

  constructor(
    readonly core: BreakerCore,
    readonly key: string | undefined,
  ) {
    this.name = core.name;
  }

  get state(): CircuitState {
    return this.core.circuits.peek(this.key).circuit.state;
  }

  execute(work: (context: AttemptContext) => unknown, given?: ExecuteOptions<unknown>): never {
    try {
      if (typeof work !== 'function') throw new TypeError('execute takes a function that starts the call');
      const options = !given || given.constructor === Object ? given : asLiteral(given);
      return protect(this.core, policyFor(options), new FunctionWork(work, this.key, options)) as never;
    } catch (error) {
      return (given?.returns === 'observable' ? throwError(() => error) : Promise.reject(error)) as never;
    }
  }

  stats(): BreakerStats {
    const { core } = this;
    const { circuit, bulkhead } = core.circuits.peek(this.key);
    return {
      state: circuit.state,
      ...circuit.totals(),
      inFlight: this.key === undefined ? core.inFlight : bulkhead.inFlight,
      queued: this.key === undefined ? core.queued : bulkhead.queued,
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

/** What is behind a user's breaker. */
export function coreOf(breaker: Breaker): { core: BreakerCore; key: string | undefined } {
  if (breaker instanceof BreakerHandle) return breaker;
  throw new TypeError('Expected a breaker, as CircuitBreakers.get(name) gives it');
}
