import { CallTimeoutException, LimitException } from '../../exceptions.js';
import { DRIVER_RULES, RULES_BEFORE_STATUS } from './driver-rules.js';
import { errorChain, type Fields, fieldsOf, isError, isObject, neverThrowing } from './error-chain.js';
import type { Blame, FailureRule } from './failure-rule.js';
import { CODE_RULES, isAnswer, statusRule } from './protocol-rules.js';

/** BullMQ's ways to put a job off or give it up, and Temporal's to leave an activity open or end it as cancelled. */
const STEERING_CLASSES =
  /^((Delayed|Waiting|WaitingChildren|Unrecoverable|CompleteAsync)Error|CancelledFailure)$/;
/** BullMQ knows this one by its message too. Its class has the name of many SDKs' errors for a 429. */
const BULLMQ_RATE_LIMITED = 'bullmq:rateLimitExceeded';

const steeringRule: FailureRule = (error) => (isSteering(error) ? 'request' : undefined);

const RULES = [steeringRule, ...RULES_BEFORE_STATUS, statusRule, ...DRIVER_RULES, ...CODE_RULES];

/** The default for `isFailure`: every error, except one that blames the request and not the dependency. */
export const isDependencyFault = (error: unknown): boolean => isFault(error, false);

/** The default under the interceptor, where a 429 that the handler made itself is its answer to one client. */
export const isHandlerFault = (error: unknown): boolean => isFault(error, true);

/** Whether the app threw this to steer its own work. It must reach whoever runs that work as it is. */
export const isSteering = neverThrowing(false, (error: unknown): boolean => {
  const { name, message, status } = fieldsOf(error);
  if (message === BULLMQ_RATE_LIMITED || STEERING_CLASSES.test(String(name))) return true;
  // An exception filter turns this into a redirect, say.
  if (isHttpException(fieldsOf(error))) return Number(status) < 400;
  for (let kind = error; isObject(kind); kind = Object.getPrototypeOf(kind))
    if (STEERING_CLASSES.test(kind.constructor?.name)) return true;
  return false;
});

/** Whether a limit or a breaker kept a call from running, which says nothing of the dependency. */
export const isRefusal = (error: unknown): boolean =>
  error instanceof LimitException && !(error instanceof CallTimeoutException);

/** The refusal that an error is or wraps, unless a rule knows an error further out. */
export const refusalWithin = neverThrowing(undefined, (error: unknown): unknown => {
  const chain = errorChain(error);
  const depth = chain.findIndex(isRefusal);
  return depth === -1 || chain.slice(0, depth).some(blameFor) ? undefined : chain[depth];
});

/** The outermost error that a rule knows decides. Where there is none, all but a deliberate answer is a failure. */
function isFault(error: unknown, isFromHandler: boolean): boolean {
  let isDeliberate = false;
  let isOwnRefusal = false;
  for (const link of errorChain(error)) {
    // An answer's payload is part of the answer, but an error that it wraps is not.
    isDeliberate = isAnswer(link) || (isDeliberate && !isError(link));
    if (isFromHandler && isFailedValidation(link)) return false;
    const blame = blameFor(link);
    if (blame === 'throttling' && isFromHandler && isOwn(link, isDeliberate)) isOwnRefusal = true;
    else if (blame) return blame !== 'request';
  }
  return !isDeliberate && !isOwnRefusal;
}

const isHttpException = ({ getStatus, getResponse }: Fields): boolean =>
  typeof getStatus === 'function' && typeof getResponse === 'function';

/** By zod or Joi. What a handler validates is its client's input, while a method may as well validate an answer. */
const isFailedValidation = ({ name, isJoi }: Fields): boolean => name === 'ZodError' || isJoi === true;

/** An answer with `status: 'error'` came from a `ClientProxy`, and so is another service's. */
const isOwn = (link: Fields, isDeliberate: boolean): boolean =>
  isHttpException(link) || (isDeliberate && link.status !== 'error');

function blameFor(error: Fields): Blame | undefined {
  for (const rule of RULES) {
    const blame = rule(error);
    if (blame) return blame;
  }
  return undefined;
}
