import { DEFAULT_TIMEOUT_MS } from '../../config/breaker-schema.js';
import { isRelayed } from '../../context/relayed.js';
import { isStrangers } from '../../context/request-context.js';
import { CallTimeoutException, ShuttingDownException } from '../../exceptions.js';
import { show } from '../../log.js';
import { after, isThenable, type MaybePromise } from '../../maybe-async.js';
import type { Call } from '../call/call.js';
import { isFailedResponse } from '../call/responses.js';
import { BEGUN } from '../call/work.js';
import { isDependencyFault, isHandlerFault, isRefusal, isSteering, refusalWithin } from './failures.js';
import { isOwnFault } from './own-faults.js';
import {
  EXCUSED,
  FAILED_VALUE,
  FAILURE,
  IGNORED,
  REFUSED,
  SHUT_OUT,
  SUCCESS,
  TIMEOUT,
  type Verdict,
} from './verdict.js';

/** A dependency that was told the caller's deadline reports it about this much earlier, at most. */
const ECHO_MS = 5;
const impatience = new WeakSet<object>();

/** Marks the error of a caller's own deadline, so that a breaker further out knows it for what it is. */
export const markImpatience = (error: object): void => void impatience.add(error);

/** Whether an abort's reason is a breaker's timeout or deadline, or that of `AbortSignal.timeout()`. */
export const isTimeout = (reason: unknown): boolean =>
  reason instanceof CallTimeoutException || (reason as Error | undefined)?.name === 'TimeoutError';

const ofValue = (hasFailed: boolean): Verdict => (hasFailed ? FAILED_VALUE : SUCCESS);
const ofError = (isFailure: boolean): Verdict => (isFailure ? FAILURE : IGNORED);

export function judgeValue(call: Call, value: unknown): MaybePromise<Verdict> {
  const rule = call.policy.isFailureResult ?? call.breaker.settings.isFailureResult;
  if (!rule || value === BEGUN) return ofValue(isFailedResponse(value));
  return after(ask(call, 'isFailureResult', rule, value), ofValue);
}

export function judgeError(call: Call, error: unknown): MaybePromise<Verdict> {
  const { policy, breaker, work } = call;
  const known = isSteering(error) ? IGNORED : work.verdictOn?.(error);
  if (known) return known;
  const ownRule = policy.isFailure ?? breaker.settings.isFailure;
  // Looking into an error is one of the default rules, which `isFailure` replaces.
  const refusal = ownRule ? error : refusalWithin(error);
  // That an inner service is shutting down is no reason to go without a fallback here.
  if (isRefusal(refusal))
    return refusal instanceof ShuttingDownException && !isRelayed(refusal) ? IGNORED : EXCUSED;
  const rule = ownRule ?? (policy.isHandler ? isHandlerFault : isDependencyFault);
  const verdict = after(ask(call, 'isFailure', rule, error), ofError);
  return verdict === FAILURE && rule === isHandlerFault && isOwnFault(error) ? EXCUSED : verdict;
}

/** For the error that kept an attempt from starting, which may also be that of a bad key or cost. */
export function judgeRefusal(error: unknown): Verdict {
  if (error instanceof ShuttingDownException) return SHUT_OUT;
  return isRefusal(error) ? REFUSED : IGNORED;
}

/** A client that leaves has run out of patience too, but a handler may keep it waiting on purpose, as a long poll does. */
const isOutOfPatience = ({ policy }: Call, reason: unknown): boolean =>
  isTimeout(reason) || (isStrangers(reason) && !policy.isHandler);

export function judgeGiveUp(call: Call, startedAt: number, reason: unknown): Verdict {
  if (!isOutOfPatience(call, reason)) return IGNORED;
  return (
    call.work.verdictOn?.(reason) ?? call.partition.silence.onGivenUp(startedAt, isStrangers(reason), reason)
  );
}

/** For what goes on after a value, as a body does. `rest` gives its error, which is thrown unless its caller has given up. */
export async function judgeRest(call: Call, rest: Promise<unknown>): Promise<[Verdict, error: unknown]> {
  const [silence, startedAt] = [call.partition.bodySilence, call.clock.now()];
  silence.awaited++;
  try {
    const error = await rest;
    if (error === undefined) silence.onAnswer(call.clock.now());
    else if (!call.isCancelled) throw error;
    const hasStalled = isOutOfPatience(call, error);
    return [hasStalled ? silence.onGivenUp(startedAt, isStrangers(error), error) : SUCCESS, error];
  } finally {
    silence.awaited--;
  }
}

/** Whether a failure is only a caller's deadline, which a call within the work or the dependency itself has met. */
export function isCutShort(call: Call, startedAt: number, failure: unknown): boolean {
  const isDue = call.givesUpAt - call.clock.now() < ECHO_MS;
  if (!isDue && !impatience.has(failure as object)) return false;
  const isByStranger = isStrangers(failure) || (isDue && call.request?.deadline.isStrangers === true);
  return call.partition.silence.onGivenUp(startedAt, isByStranger, failure) !== TIMEOUT;
}

/** Asks a user's rule, which may be async. If it throws or outlasts a timeout, the failure stands, with no retry. */
export function ask(
  call: Call,
  name: 'isFailure' | 'isFailureResult' | 'retry.onlyIf',
  rule: (result: unknown) => unknown,
  result: unknown,
): MaybePromise<boolean> {
  const { breaker, clock } = call;
  function assume(trouble: string): boolean {
    const isFailure = name !== 'retry.onlyIf';
    const outcome = isFailure ? 'are failures' : 'are not retried';
    breaker.runtime.warnings.once(`The ${name} of ${show(breaker.name)} ${trouble}; such calls ${outcome}`);
    return isFailure;
  }
  try {
    const answer = rule(result);
    if (!isThenable(answer)) return Boolean(answer);
    const dueAt = clock.now() + (call.timeoutMs || DEFAULT_TIMEOUT_MS);
    return clock.awaitUntil(dueAt, Promise.resolve(answer).then(Boolean)).then(
      (known) => known ?? assume('did not answer in time'),
      () => assume('threw'),
    );
  } catch {
    return assume('threw');
  }
}
