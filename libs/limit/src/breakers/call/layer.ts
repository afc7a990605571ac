import type { Verdict } from '../failures/verdict.js';
import type { CallSetup } from './work.js';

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
  /** The receiver wants no more, and gets no more. `isStrangers` marks the deadline of a caller outside `trust`. */
  leave(reason: unknown, isStrangers?: boolean): void;
}

/** A layer that passes everything on. Each wrapper overrides what it changes. */
export abstract class Wrapper implements Layer, Receiver {
  protected receiver!: Receiver;

  constructor(
    protected readonly call: CallSetup,
    protected readonly inner: Layer,
  ) {}

  get hasRun(): boolean {
    return this.inner.hasRun;
  }

  start(receiver: Receiver): void {
    this.receiver = receiver;
    this.inner.start(this);
  }

  leave(reason: unknown, isStrangers?: boolean): void {
    this.tidy();
    this.inner.leave(reason, isStrangers);
  }

  next(value: unknown, verdict: Verdict): void {
    this.receiver.next(value, verdict);
  }

  complete(): void {
    this.tidy();
    this.receiver.complete();
  }

  error(error: unknown, verdict: Verdict): void {
    this.tidy();
    this.receiver.error(error, verdict);
  }

  /** The call is over, in whichever way. */
  protected tidy(): void {}
}
