import type { MaybePromise } from '../../maybe-async.js';
import type { Call } from '../call/call.js';
import { ask, isTimeout } from '../failures/judge.js';
import type { Outcome } from '../failures/verdict.js';
import { retryAfterMs } from './retry-after.js';

/** The fleet's pause ends a round trip later than the delay that brought it about, and other calls lengthen it. */
const PAUSE_SLACK_MS = 500;

/** When a retry is made. */
export interface RetrySchedule {
  readonly delayMs: number;
  /** Until when it may be put off, should its circuit open meanwhile. */
  readonly latestAt: number;
}

/** Whether the method's `retry` asks for retry `number`, counted from 1, after this outcome. */
export function mayRetry(call: Call, number: number, { verdict, result }: Outcome): MaybePromise<boolean> {
  const { retry } = call.policy;
  if (!retry || !verdict.isRetried || number >= retry.attempts) return false;
  // Work that timed out has been told to stop, and may not have.
  if (call.work.canRepeat?.(isTimeout(result)) === false) return false;
  return retry.onlyIf ? ask(call, 'retry.onlyIf', retry.onlyIf, result) : true;
}

/** Pays for retry `number`, and says when it is due. `undefined` if it would be in vain. */
export function scheduleRetry(call: Call, number: number, failure: Outcome): RetrySchedule | undefined {
  const { breaker, partition, policy, clock, givesUpAt } = call;
  const { delay, maxDelay } = policy.retry!;
  // Read before the clock, so that a pause for the failure's own Retry-After is never the longer of the two.
  const openForMs = timeToProbe(call);
  const now = clock.now();
  const askedMs = retryAfterMs(failure.result, now);
  const ceilingMs = Math.min(delay * 2 ** Math.min(number - 1, 64), maxDelay);
  const wantedMs = Math.max(askedMs, Math.random() * ceilingMs);
  if (askedMs > maxDelay || now + wantedMs >= givesUpAt || openForMs > Math.ceil(wantedMs)) return undefined;
  if (!breaker.retryBudget.trySpend(partition, now)) return undefined;
  const delayMs = Math.max(wantedMs, openForMs);
  return { delayMs, latestAt: Math.min(now + delayMs + (askedMs > 0 ? PAUSE_SLACK_MS : 0), givesUpAt) };
}

/** Waits until a retry is due, or until its circuit has opened for so long that it can only be refused. */
export function waitForRetry(call: Call, schedule: RetrySchedule, signal: AbortSignal): Promise<void> {
  const { breaker, partition, clock } = call;
  const dueAt = clock.now() + schedule.delayMs;

  function enlist(resume: () => void): () => void {
    let timer = clock.setTimer(dueAt, review, true);
    const stopListening = partition.circuit.onOpen(review);

    function review(): void {
      const [openForMs, now] = [timeToProbe(call), clock.now()];
      const startsAt = Math.max(dueAt, now + openForMs);
      clock.clearTimer(timer);
      if (startsAt > now && openForMs <= Math.ceil(schedule.latestAt - now)) {
        timer = clock.setTimer(startsAt, review, true);
      } else {
        stopListening();
        resume();
      }
    }

    return () => {
      clock.clearTimer(timer);
      stopListening();
    };
  }

  return breaker.runtime.waits.hold(breaker.name, signal, enlist, schedule.delayMs);
}

const timeToProbe = ({ breaker, partition: { circuit } }: Call): number =>
  breaker.enforces && circuit.state === 'open' ? circuit.retryAfterMs()! : 0;
