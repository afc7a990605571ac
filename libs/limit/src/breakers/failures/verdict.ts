import type { CallType } from '../../events.js';
import type { CountsAs } from '../circuit/permit.js';

/** One of the ways in which an attempt can go, and all that follows from it. */
export interface Verdict {
  readonly event: CallType;
  /** For the circuit. */
  readonly counts: CountsAs;
  /** What the caller gets if no other attempt follows. A fallback that is missing leaves the error. */
  readonly gives: 'value' | 'fallback' | 'error';
  readonly isRetried: boolean;
}

/** How one attempt went. */
export interface Outcome {
  readonly verdict: Verdict;
  /** The value or the error. */
  readonly result: unknown;
  /** Epoch milliseconds. */
  readonly at: number;
  /** Until the first value. `undefined` if the attempt never ran. */
  readonly durationMs: number | undefined;
}

const verdict = (event: CallType, counts: CountsAs, gives: Verdict['gives']): Verdict => ({
  event,
  counts,
  gives,
  isRetried: counts === 'failure',
});

export const SUCCESS = verdict('success', 'success', 'value');
/** Such as a response with status 503. */
export const FAILED_VALUE = verdict('failure', 'failure', 'value');
export const FAILURE = verdict('failure', 'failure', 'fallback');
export const TIMEOUT = verdict('timeout', 'failure', 'fallback');
/** Its caller's deadline ended it, and other attempts have yet to show whether the dependency hangs. */
export const SUSPECTED = verdict('timeout', 'ignored', 'fallback');
/** By the circuit, the bulkhead or the pace of this attempt. */
export const REFUSED = verdict('rejected', 'ignored', 'fallback');
/** Neither the dependency nor the request is at fault: a refusal within the work, or a bug in a handler. */
export const EXCUSED = verdict('ignored', 'ignored', 'fallback');
/** The app closed while the attempt waited. */
export const SHUT_OUT = verdict('rejected', 'ignored', 'error');
/** The request was at fault, or the attempt was given up. */
export const IGNORED = verdict('ignored', 'ignored', 'error');
/** The work failed only because its caller left, which says nothing of the request either. */
export const LEFT_EARLY = verdict('ignored', 'ignored', 'error');
/** The same, after it had begun to answer. */
export const LEFT_MIDWAY = verdict('success', 'success', 'error');
/** No attempt's own: the value of a fallback, or a last good result. */
export const SUBSTITUTE = verdict('fallback', 'ignored', 'value');

/** The same for the caller, and nothing to the circuit. */
export const uncounted = (failure: Verdict): Verdict => ({ ...failure, event: 'ignored', counts: 'ignored' });
