import { BulkheadFullException } from '../../exceptions.js';
import type { Applicant, Step, Ticket } from './step.js';

/** Takes a slot of the bulkhead, or queues for one. Slots are all alike, so the bulkhead itself is the ticket. */
export const bulkheadStep: Step = (applicant) => {
  const { breaker, partition } = applicant.call;
  const { bulkhead } = partition;
  if (bulkhead.tryEnter()) return bulkhead;
  return bulkhead.canQueue ? queue(applicant) : breaker.refuse(new BulkheadFullException(breaker.name));
};

async function queue({ call: { breaker, partition }, signal }: Applicant): Promise<Ticket> {
  const { bulkhead } = partition;
  breaker.trace('wait', { queued: bulkhead.queued });
  await breaker.runtime.waits.hold(breaker.name, signal, (resume) => bulkhead.enqueue(resume));
  return bulkhead;
}
