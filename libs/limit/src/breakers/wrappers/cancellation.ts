import { CallTimeoutException } from '../../exceptions.js';
import { onAbort } from '../../time/abort.js';
import type { Timer } from '../../time/timer-heap.js';
import type { Receiver } from '../call/call.js';
import { isTimeout, markImpatience } from '../failures/judge.js';
import { IGNORED, SUCCESS, TIMEOUT, type Verdict } from '../failures/verdict.js';
import { Wrapper } from './wrapper.js';

/** Ends the call, and its fallback, when the caller's signal aborts or its request is given up. */
export class Cancellation extends Wrapper {
  private stopFollowingSignal: (() => void) | undefined = undefined;
  private stopFollowingRequest: (() => void) | undefined = undefined;

  override start(receiver: Receiver): void {
    const { signal, request, isCancelled } = this.call;
    if (!isCancelled) {
      this.stopFollowingSignal = signal && onAbort(signal, () => this.cancel(signal.reason));
      this.stopFollowingRequest = request?.onAbort((reason) => this.cancel(reason));
    }
    // A call that was given up beforehand starts no work, but is still reported.
    super.start(receiver);
    if (isCancelled) this.cancel(signal?.aborted ? signal.reason : request!.abortReason);
  }

  override next(value: unknown, verdict: Verdict): void {
    if (verdict === SUCCESS) this.call.request?.noteAnswer(this.call.breaker.name);
    super.next(value, verdict);
  }

  protected override tidy(): void {
    this.stopFollowingSignal?.();
    this.stopFollowingRequest?.();
  }

  private cancel(reason: unknown): void {
    if (isTimeout(reason)) markImpatience(reason as object);
    this.leave(reason);
    this.receiver.error(reason, IGNORED);
  }
}

/** Bounds the wait for a call's first value, with its queues and retries. Its fallback may still answer. */
export class Deadline extends Wrapper {
  private timer: Timer | undefined = undefined;

  override start(receiver: Receiver): void {
    const { clock, deadlineAt } = this.call;
    this.timer = clock.setTimeLimit(deadlineAt!, () => this.expire());
    const hasPassed = deadlineAt! <= clock.now();
    super.start(receiver);
    if (hasPassed && !this.timer.isCleared) this.expire();
  }

  override next(value: unknown, verdict: Verdict): void {
    this.tidy();
    super.next(value, verdict);
  }

  protected override tidy(): void {
    this.call.clock.clearTimer(this.timer);
  }

  private expire(): void {
    const { breaker, servedBy } = this.call;
    const error = Object.assign(new CallTimeoutException(breaker.name), { neverRan: !servedBy.hasRun });
    markImpatience(error);
    this.leave(error);
    this.receiver.error(error, TIMEOUT);
  }
}
