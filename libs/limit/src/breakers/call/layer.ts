import type { Verdict } from '../failures/verdict.js';

/** Who gets what a call gives: values and then their end, or an error. A promise's call gives one value. */
export interface Receiver {
  next(value: unknown, verdict: Verdict): void;
  complete(): void;
  error(error: unknown, verdict: Verdict): void;
}

/** A call, or a wrapper around one. */
export interface Layer {
  /** Whether the protected work has been started. */
  readonly hasRun: boolean;
  start(receiver: Receiver): void;
  /** The receiver wants no more, and gets no more. */
  leave(reason: unknown): void;
}
