import { onAbort } from '../../time/abort.js';
import type { Receiver } from '../call/layer.js';
import { isTimeout } from '../failures/judge.js';
import { markImpatience } from '../failures/silence.js';
import { IGNORED, SUCCESS, type Verdict } from '../failures/verdict.js';
import { Wrapper } from './wrapper.js';

/** Ends the call, and its fallback, when the caller's signal aborts or its request is given up. */
export class Cancellation extends Wrapper {
  private stopFollowingSignal: (() => void) | undefined = undefined;
  private stopFollowingRequest: (() => void) | undefined = undefined;

  override start(receiver: Receiver): void {
    const { signal, request } = this.call;
    const abortion = signal?.aborted ? signal : request?.abortReason && { reason: request.abortReason };
    if (!abortion) {
      this.stopFollowingSignal = signal && onAbort(signal, () => this.cancel(signal.reason));
      this.stopFollowingRequest = request?.onAbort((reason) => this.cancel(reason));
    }
    // A call that was given up beforehand starts no work, but is still reported.
    super.start(receiver);
    if (abortion) this.cancel(abortion.reason);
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
