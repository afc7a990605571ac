import {
  type BreakerFields,
  DEFAULT_TIMEOUT_MS,
  type HedgeSettings,
  type RetrySettings,
} from '../../config/breaker-schema.js';
import type { BreakerCore } from '../breaker-core.js';
import { isDependencyFault } from '../failures/failures.js';
import type { Partition } from '../circuit/partition.js';

/** What is the same for every call of one method. A breaker's field that is set here takes the place of the breaker's. */
export interface CallPolicy extends Pick<BreakerFields, 'timeout' | 'isFailure' | 'isFailureResult'> {
  readonly retry?: RetrySettings;
  readonly hedge?: HedgeSettings;
  /** Milliseconds for the whole call. 0 is off. */
  readonly deadline: number;
  /** These two apply where neither the method nor the breaker has its own. A timeout of 0 is off. */
  readonly defaultTimeoutMs: number;
  readonly defaultIsFailure: (error: unknown) => boolean;
}

/** Fills in the defaults, and gives all policies one shape, so that reading them stays fast. */
export const policyOf = (given: Partial<CallPolicy>): CallPolicy => ({
  timeout: given.timeout,
  isFailure: given.isFailure,
  isFailureResult: given.isFailureResult,
  retry: given.retry,
  hedge: given.hedge,
  deadline: given.deadline ?? 0,
  defaultTimeoutMs: given.defaultTimeoutMs ?? DEFAULT_TIMEOUT_MS,
  defaultIsFailure: given.defaultIsFailure ?? isDependencyFault,
});

/** What the work knows of the attempt that runs it. */
export interface RunningAttempt {
  /** 1 for a call's first attempt. */
  readonly number: number;
  readonly signal: AbortSignal;
}

/** Frees the concurrency slots that a pace gave, if it gave any. */
export type ReleaseSlots = (() => void) | undefined;

/** Hears whether the answer that has begun is a good one. What it gives is called if the client leaves midway. */
export type OnResponseBegun = (isGood: boolean) => (() => void) | undefined;

/** What is particular to one call. */
export interface Work {
  run(attempt: RunningAttempt): unknown;
  /** The caller's own. */
  readonly signal?: AbortSignal;
  readonly fallback?: (error: unknown) => unknown;
  /** Charges one attempt to the method's limits. Gives a promise only if it must wait. */
  readonly pace?: (waiter: {
    readonly signal: AbortSignal | undefined;
  }) => ReleaseSlots | Promise<ReleaseSlots>;
  /** For work that answers a client by itself: calls back when it begins to. */
  readonly watchResponse?: (onBegun: OnResponseBegun) => void;
}

/** A call, as its parts see it. */
export interface CallSetup {
  readonly breaker: BreakerCore;
  readonly partition: Partition;
  readonly policy: CallPolicy;
  readonly work: Work;
}

/** Read for each attempt, since an override may change it. 0 is off. */
export const timeoutOf = ({ policy, breaker }: CallSetup): number =>
  policy.timeout ?? breaker.settings.timeout ?? policy.defaultTimeoutMs;
