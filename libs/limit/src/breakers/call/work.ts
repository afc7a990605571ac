import {
  type BreakerFields,
  DEFAULT_TIMEOUT_MS,
  type HedgeSettings,
  type LastGoodSettings,
  type RetrySettings,
} from '../../config/breaker-schema.js';
import type { Verdict } from '../failures/verdict.js';
import type { Results } from '../wrappers/results.js';

/** What a call gives its caller. Under `'last-value'` that is a promise, and an Observable is read to its end for it. */
export type CallKind = 'promise' | 'last-value' | 'observable' | 'async-iterable';

/** What is the same for every call of one method. A breaker's field that is set here takes the place of the breaker's. */
export interface CallPolicy extends Pick<BreakerFields, 'timeout' | 'isFailure' | 'isFailureResult'> {
  readonly kind: CallKind;
  readonly retry?: RetrySettings;
  readonly hedge?: HedgeSettings;
  readonly merge: boolean;
  readonly lastGood?: LastGoodSettings;
  /** Where those two keep their state. Default: the breaker's own. */
  readonly results?: Results;
  /** Applies where neither the method nor the breaker has a timeout. 0 is off. */
  readonly defaultTimeoutMs: number;
  /** Whether the work is the app's own answer to a client, and so not all that it throws is a dependency's. */
  readonly isHandler: boolean;
}

/** Fills in the defaults, and gives all policies one shape, so that reading them stays fast. */
export const policyOf = (given: Partial<CallPolicy>): CallPolicy => ({
  kind: given.kind ?? 'promise',
  timeout: given.timeout,
  isFailure: given.isFailure,
  isFailureResult: given.isFailureResult,
  retry: given.retry,
  hedge: given.hedge,
  merge: given.merge ?? false,
  lastGood: given.lastGood,
  results: given.results,
  defaultTimeoutMs: given.defaultTimeoutMs ?? DEFAULT_TIMEOUT_MS,
  isHandler: given.isHandler ?? false,
});

/** A stream's work may give this to say that it has begun to answer by other means. The caller never sees it. */
export const BEGUN = Symbol('begun');

/** What the work knows of the attempt that runs it. */
export interface RunningAttempt {
  /** 1 for a call's first attempt. */
  readonly number: number;
  /** Made when it is first read. It follows the caller and the request beyond the attempt, as a body may still be read. */
  readonly signal: AbortSignal;
  /** Whether it had to wait before it could start. */
  readonly hasWaited: boolean;
  /** Until its timeout, the call's deadline or the request's, whichever comes first. */
  readonly remainingMs: number;
  /** Keeps the attempt, and its slots, after its result has been delivered. Gives the way to end it, well or with an error. */
  extend(): (error?: unknown) => void;
  /** Tells that more has come of what it was extended for. */
  onProgress(): void;
}

/** Frees the concurrency slots that a pace gave, if it gave any. */
export type ReleaseSlots = (() => void) | undefined;

/** What is particular to one call. Its keys and its deadline are read once, as the call starts, and may throw. */
export interface Work {
  run(attempt: RunningAttempt): unknown;
  /** Of the circuit, as `readCircuitKey` gives it. */
  readonly key?: string;
  /** The caller's own. */
  readonly signal?: AbortSignal;
  /** For the whole call. 0 or less has passed. */
  readonly deadlineMs?: number;
  /** As the user gave it. Without one, `merge` and `lastGood` leave the call alone. */
  readonly resultKey?: unknown;
  readonly fallback?: (error: unknown) => unknown;
  /** Charges one attempt to the method's limits. Gives a promise only if it must wait. */
  readonly pace?: (waiter: {
    readonly signal: AbortSignal | undefined;
  }) => ReleaseSlots | Promise<ReleaseSlots>;
  /** Whether it may run again. `mayOverlap` says that an earlier attempt could still be at work. */
  canRepeat?(mayOverlap: boolean): boolean;
  canFallBack?(error: unknown): boolean;
  /** Whether its Observable stands for a promise, which goes on though it is unsubscribed from. */
  isUnstoppable?(): boolean;
  /** Overrules the breaker's rules, for an error or a timeout whose cause only the work knows. */
  verdictOn?(error: unknown): Verdict | undefined;
  /** Frees a value that no caller will get. */
  discard?(value: unknown): void;
  /** The HTTP status of a value that is no `fetch` response. */
  readonly statusOf?: (value: unknown) => number;
  /** Gives a caller of `merge` or `lastGood` a value of its own. */
  readonly copy?: (value: unknown) => unknown;
}
