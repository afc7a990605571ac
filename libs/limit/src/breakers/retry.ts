import { show } from '../log.js';
import type { Outcome } from './outcome.js';
import { retryAfterMs } from './retry-after.js';
import type { CallSetup } from './work.js';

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

/** Pays for retry `number`, and gives the milliseconds until it is due. `undefined` if it would be in vain. */
export function planRetry(
  { breaker, partition, policy }: CallSetup,
  number: number,
  failure: unknown,
  deadlineAt: number,
): number | undefined {
  const { delay, maxDelay } = policy.retry!;
  const { circuit } = partition;
  // Read before the clock, so that a pause for the failure's own Retry-After is never the longer of the two.
  const openForMs = breaker.enforces && circuit.state === 'open' ? circuit.retryAfterMs()! : 0;
  const now = breaker.runtime.clock.now();
  const askedMs = retryAfterMs(failure, now);
  const ceilingMs = Math.min(delay * 2 ** Math.min(number - 1, 64), maxDelay);
  const delayMs = Math.max(askedMs, Math.random() * ceilingMs);
  if (askedMs > maxDelay || now + delayMs >= deadlineAt || openForMs > Math.ceil(delayMs)) return undefined;
  return breaker.trySpendRetry(partition) ? Math.max(delayMs, openForMs) : undefined;
}
