import { CallTimeoutException } from '../../exceptions.js';
import type { Timer } from '../../time/timer-heap.js';
import type { Receiver } from '../call/layer.js';
import { markImpatience } from '../failures/silence.js';
import { TIMEOUT, type Verdict } from '../failures/verdict.js';
import { Wrapper } from './wrapper.js';

/** Bounds the wait for a call's first value, with its queues and retries. */
export class Deadline extends Wrapper {
  private timer: Timer | undefined = undefined;

  override start(receiver: Receiver): void {
    const { breaker, deadlineAt } = this.call;
    this.timer = breaker.runtime.clock.setTimeLimit(deadlineAt, () => this.expire());
    const hasPassed = deadlineAt <= breaker.runtime.clock.now();
    super.start(receiver);
    if (hasPassed && !this.timer.isCleared) this.expire();
  }

  override next(value: unknown, verdict: Verdict): void {
    this.tidy();
    super.next(value, verdict);
  }

  protected override tidy(): void {
    this.call.breaker.runtime.clock.clearTimer(this.timer);
  }

  private expire(): void {
    const error = Object.assign(new CallTimeoutException(this.call.breaker.name), { neverRan: !this.hasRun });
    markImpatience(error);
    this.leave(error);
    this.receiver.error(error, TIMEOUT);
  }
}
