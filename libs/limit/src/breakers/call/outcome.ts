import type { CallType } from '../../events.js';
import type { CountsAs } from '../circuit/permit.js';

/** One of the ways in which an attempt can go, and all that follows from it. */
export interface Verdict {
  readonly event: CallType;
  /** For the circuit. A failure may also be retried. */
  readonly counts: CountsAs;
  /** What the caller gets if no other attempt follows. A fallback that is missing leaves the error. */
  readonly gives: 'value' | 'fallback' | 'error';
}

export const SUCCESS: Verdict = { event: 'success', counts: 'success', gives: 'value' };
/** A value that `isFailureResult` rejects. */
export const FAILED_VALUE: Verdict = { event: 'failure', counts: 'failure', gives: 'value' };
export const FAILURE: Verdict = { event: 'failure', counts: 'failure', gives: 'fallback' };
export const TIMEOUT: Verdict = { event: 'timeout', counts: 'failure', gives: 'fallback' };
/** By a step of this attempt's admission. */
export const REFUSED: Verdict = { event: 'rejected', counts: 'ignored', gives: 'fallback' };
/** By a limit or a breaker within the work. */
export const REFUSED_WITHIN: Verdict = { event: 'ignored', counts: 'ignored', gives: 'fallback' };
/** The app closed while the attempt waited. */
export const SHUT_OUT: Verdict = { event: 'rejected', counts: 'ignored', gives: 'error' };
/** The request was at fault, or the attempt was given up. */
export const IGNORED: Verdict = { event: 'ignored', counts: 'ignored', gives: 'error' };

/** How one attempt went. */
export class Outcome {
  constructor(
    readonly verdict: Verdict,
    /** The value or the error. */
    readonly result: unknown,
    /** Epoch milliseconds. */
    readonly at: number,
    /** Until the first value. `undefined` if the attempt never ran, or was not in the timed sample. */
    readonly durationMs: number | undefined,
    /** How many attempts that duration stands for. */
    readonly weight: number,
  ) {}
}
