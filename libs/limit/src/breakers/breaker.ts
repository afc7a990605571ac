import type { Observable } from 'rxjs';
import type { BreakerOverride, CallOptions } from '../config/breaker-options.js';
import type { Duration } from '../config/value-types.js';
import type { CircuitState } from '../events.js';

/** What `execute` tells the function that it runs. */
export interface AttemptContext {
  /** Aborts when the attempt is given up, as at a timeout, or with the caller's signal. Made only if it is read. */
  readonly signal: AbortSignal;
  /** 1 for the first attempt. */
  readonly attempt: number;
}

/** A value, or a promise or an Observable of one. */
export type Eventually<T> = Observable<T> | PromiseLike<Observable<T> | T> | T;

/** The options of one `execute`. */
export interface ExecuteOptions<Fallback = never> extends CallOptions {
  /** Answers in place of a failure or a refusal. */
  fallback?: (error: unknown) => Eventually<Fallback>;
  /** Cancels the call, which then rejects with the signal's reason. */
  signal?: AbortSignal;
  /** For the whole call, with its waits and retries. What a function gives has passed if it is 0 or less. Default off. */
  deadline?: Duration | false | (() => Duration | false | undefined);
  /** Names the result for `merge` and `lastGood`. It must hold all that the result depends on, such as the tenant. */
  resultKey?: string | number;
  /** `'observable'` gives every value of the work's Observable, and each subscription is a call. Default `'promise'`. */
  returns?: 'promise' | 'observable';
}

/** One process's view of a breaker. The counts are those of the rolling window. */
export interface BreakerStats {
  state: CircuitState;
  calls: number;
  failures: number;
  slowCalls: number;
  inFlight: number;
  /** Calls that wait for a slot under `maxConcurrent`. */
  queued: number;
  /** Milliseconds, over `latencyWindow` and all keys; 0 when there were no calls. */
  latency: { p50: number; p95: number; p99: number };
}

/** The counts of the rolling window, summed over the replicas. */
export interface FleetStats {
  calls: number;
  failures: number;
  slowCalls: number;
  /** This replica, and the others with calls in their window. 1 on memory, and while Redis is unavailable. */
  replicas: number;
}

/** Everything that guards one dependency, or one key of it. */
export interface Breaker {
  readonly name: string;
  /** The state in force in this process. */
  readonly state: CircuitState;
  /** Protects a stream, as a method's is. Nothing runs until it is subscribed to. */
  execute<T, Fallback = never>(
    work: (context: AttemptContext) => Eventually<T>,
    options: ExecuteOptions<Fallback> & { returns: 'observable' },
  ): Observable<T | Fallback>;
  /** Runs one protected call. An Observable is subscribed to, and gives its last value. */
  execute<T, Fallback = never>(
    work: (context: AttemptContext) => Eventually<T>,
    options?: ExecuteOptions<Fallback>,
  ): Promise<T | Fallback>;
  /** What this process has seen. */
  stats(): BreakerStats;
  /** What all replicas have seen. */
  fleetStats(): Promise<FleetStats>;
  /** The keys whose circuits are not closed in this process, whether the fleet or this replica opened them. */
  openKeys(): Promise<string[]>;
  /** Holds a state for `duration` and then starts afresh, on every replica. For one key, that takes `sharedKeys`. */
  force(state: 'open' | 'closed', duration: Duration): Promise<void>;
  /** Ends any forced state, closes, and empties the window. It reaches as far as `force` does. */
  reset(): Promise<void>;
  /** Changes settings on every replica for `duration`, in place of any earlier override. */
  override(fields: BreakerOverride, duration: Duration): Promise<void>;
  /** Ends an override early. */
  restore(): Promise<void>;
}

/** The breakers of the app. */
export abstract class CircuitBreakers {
  /** Gives the breaker of that name, or its circuit for `key`. An unknown name throws, and lists the known ones. */
  abstract get(name: string, key?: string | number): Breaker;
  /** Gives every breaker: those of the module, of decorators and of interceptors. */
  abstract list(): Breaker[];
}
