import { CallTimeoutException, ShuttingDownException } from '../../exceptions.js';
import { show } from '../../log.js';
import { isRefusal, refusalWithin } from './failures.js';
import {
  FAILED_VALUE,
  FAILURE,
  IGNORED,
  REFUSED,
  REFUSED_WITHIN,
  SHUT_OUT,
  SUCCESS,
  type Verdict,
} from '../call/outcome.js';
import type { CallSetup } from '../call/work.js';

/** Stands for the first value of a stream that ends without one. */
export const NO_VALUE = Symbol('no value');

/** Whether an abort's reason is a breaker's timeout or deadline, or that of `AbortSignal.timeout()`. */
export const isTimeout = (reason: unknown): boolean =>
  reason instanceof CallTimeoutException || (reason as Error | undefined)?.name === 'TimeoutError';

export function judgeValue(call: CallSetup, value: unknown): Verdict | Promise<Verdict> {
  const rule = call.policy.isFailureResult ?? call.breaker.settings.isFailureResult;
  if (!rule || value === NO_VALUE) return SUCCESS;
  return ask(call, 'isFailureResult', rule, value, FAILED_VALUE, SUCCESS);
}

export function judgeError(call: CallSetup, error: unknown): Verdict | Promise<Verdict> {
  const { policy, breaker } = call;
  const ownRule = policy.isFailure ?? breaker.settings.isFailure;
  // Looking into an error is one of the default rules, which `isFailure` replaces.
  const refusal = ownRule ? error : refusalWithin(error);
  if (isRefusal(refusal)) return refusal instanceof ShuttingDownException ? IGNORED : REFUSED_WITHIN;
  return ask(call, 'isFailure', ownRule ?? policy.defaultIsFailure, error, FAILURE, IGNORED);
}

/** For the error that kept an attempt from starting, which may also be that of a bad key or cost. */
export function judgeRefusal(error: unknown): Verdict {
  if (error instanceof ShuttingDownException) return SHUT_OUT;
  return isRefusal(error) ? REFUSED : IGNORED;
}

/** Asks a user's rule, which may be async. One that throws has said yes. */
function ask(
  { breaker }: CallSetup,
  name: string,
  rule: (result: unknown) => unknown,
  result: unknown,
  yes: Verdict,
  no: Verdict,
): Verdict | Promise<Verdict> {
  const choose = (answer: unknown): Verdict => (answer ? yes : no);
  const warn = (): Verdict => {
    breaker.runtime.warnings.once(`The ${name} of ${show(breaker.name)} threw; such calls are failures`);
    return yes;
  };
  try {
    const answer = rule(result) as Partial<PromiseLike<unknown>> | undefined;
    return typeof answer?.then === 'function' ? Promise.resolve(answer).then(choose, warn) : choose(answer);
  } catch {
    return warn();
  }
}
