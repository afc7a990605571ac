import type { Duration, Flag, Numeric, Percentage } from './value-types.js';

/** The settings of a breaker that `override` can change while the app runs. */
export interface BreakerOverride {
  /** Opens at or above this share of failures. Default `'50%'`. */
  failureRate?: Percentage;
  /** Calls that the window must hold before a rate counts; in thinner traffic, failures in a row. Default 20. */
  minimumCalls?: Numeric;
  /** Length of the rolling window. Default `'10s'`. */
  window?: Duration;
  /** Steps in which the window rolls. Default 10. */
  buckets?: Numeric;
  /** Also opens after this many failures in a row, at any traffic. Default off. */
  consecutiveFailures?: Numeric | false;
  /** A call that takes longer than this is slow. Default off. */
  slowCall?: Duration | false;
  /** Also opens at or above this share of slow calls. Default `'50%'`. */
  slowCallRate?: Percentage;
  /** Time before the first probe. Default `'5s'`. */
  openFor?: Duration;
  /** The open time doubles after each failed probe, up to this. Default: `openFor`. */
  maxOpenFor?: Duration;
  /** A failure with a `Retry-After` opens the circuit on every replica for that long, up to this. Default off. */
  maxRetryAfter?: Duration | false;
  /** Calls let through when half-open, all of which must succeed. Default 1. */
  probes?: Numeric;
  /** For each attempt. Default `'30s'`; off under the interceptor. */
  timeout?: Duration | false;
  /** Calls that may run at once in each process, or `'auto'` for a limit that follows the dependency's latency. Default off. */
  maxConcurrent?: Numeric | false;
  /** Calls that may wait for one of those slots. Default 0. */
  maxQueued?: Numeric | false;
  /** Fallbacks that may run at once; beyond it the caller gets the original error. Default off. */
  maxConcurrentFallbacks?: Numeric | false;
  /** Retries and hedges in the window may not exceed 10 plus this share of first attempts. Default `'20%'`. */
  retryBudget?: Percentage | false;
  /** Window of the reported latency percentiles. Default `'60s'`. */
  latencyWindow?: Duration;
  /** Steps in which that window rolls. Default 6. */
  latencyBuckets?: Numeric;
  /** Replicas that must each see the rate before the fleet's circuit opens. Default `'majority'`. */
  quorum?: Numeric;
  /** The most keyed circuits that are kept. Default 10,000. */
  maxKeys?: Numeric;
}

/** Decides what counts against a dependency. */
export interface FailureRules {
  /** Whether an error is a failure. Default: all but the caller's own faults, such as a 404. */
  isFailure?(error: unknown): boolean | PromiseLike<boolean>;
  /** Whether a value is a failure, though it was not thrown. Default: a `fetch` response is, by its status. */
  isFailureResult?(value: unknown): boolean | PromiseLike<boolean>;
}

/** Everything that guards one dependency. */
export interface BreakerOptions extends BreakerOverride, FailureRules {
  /** On Redis, one circuit for all replicas. Default `true`. */
  shared?: Flag;
  /** On Redis, each key's circuit is one for all replicas too. Default `false`. */
  sharedKeys?: Flag;
  /** The dependency is one of your own services: its clients send the request's context, and pass its refusals on. Default `false`. */
  internal?: Flag;
}

/** How one method, or one `execute`, repeats a failed attempt. */
export interface RetryOptions {
  /** Attempts in all, the first included. Default 3. */
  attempts?: Numeric;
  /** The first delay, which then doubles, with full jitter. Default `'100ms'`. */
  delay?: Duration;
  /** The longest delay. A `Retry-After` beyond it ends the retries. Default `'10s'`. */
  maxDelay?: Duration;
  /** Narrows which failures are retried. It gets the error, or the value that failed. Default: all are. */
  onlyIf?(error: unknown): boolean | PromiseLike<boolean>;
}

/** How one method, or one `execute`, starts another attempt beside a slow one. */
export interface HedgeOptions {
  /** How long an attempt runs alone: a duration, or `'p95'` of the breaker's latest successes. */
  after: Duration;
  /** Attempts side by side, the first included. Default 2. */
  attempts?: Numeric;
}

/** How long a key's last good result may stand in for a failure. */
export interface LastGoodOptions {
  /** The greatest age of a result that is given. */
  for: Duration;
  /** The most results that each process keeps; the oldest goes first. Default 10,000. */
  maxKeys?: Numeric;
}

/** The options that a method and an `execute` have in common. */
export interface CallOptions {
  /** Repeats a failed attempt. Default off. */
  retry?: RetryOptions | false;
  /** Starts another attempt beside a slow one, and takes the first good answer. Default off. */
  hedge?: HedgeOptions | false;
  /** For the whole call, with its waits and retries; for a stream, until its first value. A function of the arguments may give it, and 0 or less has then passed. Default off. */
  deadline?: Duration | false | ((...args: never[]) => Duration | false | undefined);
  /** Calls with one `resultKey` that overlap share one call, and its result. Default `false`. */
  merge?: Flag;
  /** Gives the last good result of the `resultKey`, if it is no older than this, in place of a failure. Default off. */
  lastGood?: Duration | LastGoodOptions | false;
}
