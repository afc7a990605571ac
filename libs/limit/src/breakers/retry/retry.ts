import { show } from '../../log.js';
import type { Outcome } from '../call/outcome.js';
import { retryAfterMs } from './retry-after.js';
import type { CallSetup } from '../call/work.js';

/** The fleet's pause ends a round trip later than the delay that brought it about, and other calls lengthen it. */
const PAUSE_SLACK_MS = 500;

/** When a retry is made. */
export interface RetryPlan {
  readonly delayMs: number;
  /** Until when it may be put off, should its circuit open meanwhile. */
  readonly latestAt: number;
}

/** Whether the method's `retry` asks for retry `number`, counted from 1, after this outcome. */
export function mayRetry(call: CallSetup, number: number, outcome: Outcome): boolean | Promise<boolean> {
  const { retry } = call.policy;
  if (!retry || outcome.verdict.counts !== 'failure' || number >= retry.attempts) return false;
  return retry.onlyIf ? askOnlyIf(call, retry.onlyIf, outcome.result) : true;
}

async function askOnlyIf(
  { breaker }: CallSetup,
  onlyIf: (failure: unknown) => unknown,
  failure: unknown,
): Promise<boolean> {
  try {
    return Boolean(await onlyIf(failure));
  } catch {
    breaker.runtime.warnings.once(
      `A retry.onlyIf of ${show(breaker.name)} threw; such failures are not retried`,
    );
    return false;
  }
}

/** Pays for retry `number`, and says when it is due. `undefined` if it would be in vain. */
export function planRetry(
  call: CallSetup,
  number: number,
  failure: unknown,
  deadlineAt: number,
): RetryPlan | undefined {
  const { breaker, partition, policy } = call;
  const { delay, maxDelay } = policy.retry!;
  // Read before the clock, so that a pause for the failure's own Retry-After is never the longer of the two.
  const openForMs = timeToProbe(call);
  const now = breaker.runtime.clock.now();
  const askedMs = retryAfterMs(failure, now);
  const ceilingMs = Math.min(delay * 2 ** Math.min(number - 1, 64), maxDelay);
  const wantedMs = Math.max(askedMs, Math.random() * ceilingMs);
  if (askedMs > maxDelay || now + wantedMs >= deadlineAt || openForMs > Math.ceil(wantedMs)) return undefined;
  if (!breaker.trySpendRetry(partition)) return undefined;
  const delayMs = Math.max(wantedMs, openForMs);
  return { delayMs, latestAt: Math.min(now + delayMs + (askedMs > 0 ? PAUSE_SLACK_MS : 0), deadlineAt) };
}

/** Waits until a retry is due, or until its circuit has opened for so long that it can only be refused. */
export function waitForRetry(call: CallSetup, plan: RetryPlan, signal: AbortSignal): Promise<void> {
  const { breaker, partition } = call;
  const { clock, waits } = breaker.runtime;
  const dueAt = clock.now() + plan.delayMs;

  function enlist(resume: () => void): () => void {
    let timer = clock.setTimer(dueAt, review, true);
    const stopListening = partition.circuit.onOpen(review);

    function review(): void {
      const [openForMs, now] = [timeToProbe(call), clock.now()];
      const startsAt = Math.max(dueAt, now + openForMs);
      clock.clearTimer(timer);
      if (startsAt > now && openForMs <= Math.ceil(plan.latestAt - now)) {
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

  return waits.hold(breaker.name, signal, enlist, plan.delayMs);
}

const timeToProbe = ({ breaker, partition: { circuit } }: CallSetup): number =>
  breaker.enforces && circuit.state === 'open' ? circuit.retryAfterMs()! : 0;
