import type { BreakerCore } from '../breaker-core.js';
import { DirectAttempt, rejectSoon } from './direct-attempt.js';
import type { Partition } from '../circuit/partition.js';
import { PromiseCall } from './promise-call.js';
import type { CallPolicy, ReleaseSlots, RunningAttempt, Work } from './work.js';

/** Makes a protected call that gives a promise, with no more parts than it needs. */
export function callForPromise(
  breaker: BreakerCore,
  partition: Partition,
  policy: CallPolicy,
  work: Work,
): Promise<unknown> {
  if (breaker.passive && !work.signal && !work.fallback) return paceAndRun(work);
  const { settings } = breaker;
  const mayWait = work.pace || settings.maxConcurrent === 'auto' || !partition.bulkhead.hasRoom;
  const mayBeCutShort = work.signal || work.watchResponse || policy.hedge || policy.deadline > 0;
  const judgesValue = policy.isFailureResult || settings.isFailureResult;
  return mayWait || mayBeCutShort || judgesValue || !breaker.enforces
    ? new PromiseCall(breaker, partition, policy, work).start()
    : new DirectAttempt(breaker, partition, policy, work).start();
}

const NO_SIGNAL = { signal: undefined };
const NEVER_ABORTED: RunningAttempt = {
  number: 1,
  // A new one each time, or it would collect the listeners of all calls.
  get signal() {
    return new AbortController().signal;
  },
};

/** Under `@Pace` alone there is nothing to count, and nothing can end the call but its work. */
function paceAndRun(work: Work): Promise<unknown> {
  try {
    const slots = work.pace!(NO_SIGNAL);
    return slots ? runHolding(slots, work) : Promise.resolve(work.run(NEVER_ABORTED));
  } catch (error) {
    return rejectSoon(error);
  }
}

async function runHolding(slots: ReleaseSlots | Promise<ReleaseSlots>, work: Work): Promise<unknown> {
  const release = slots instanceof Promise ? await slots : slots;
  try {
    return await work.run(NEVER_ABORTED);
  } finally {
    release?.();
  }
}
