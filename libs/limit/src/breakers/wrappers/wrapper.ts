import type { Call, Layer, Receiver } from '../call/call.js';
import type { Verdict } from '../failures/verdict.js';

/** A layer that passes everything on. Each wrapper overrides what it changes. */
export abstract class Wrapper implements Layer, Receiver {
  protected receiver!: Receiver;

  constructor(
    protected readonly call: Call,
    protected readonly inner: Layer,
  ) {}

  start(receiver: Receiver): void {
    this.receiver = receiver;
    this.inner.start(this);
  }

  leave(reason: unknown): void {
    this.tidy();
    this.inner.leave(reason);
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
