import { BulkheadFullException } from '../../exceptions.js';
import type { BreakerCore } from '../breaker-core.js';
import { rankOf } from './adaptive-capacity.js';
import type { Applicant, Step } from './step.js';
import type { Ticket } from './ticket.js';

/** Takes a slot of the bulkhead, or queues for one. Only `'auto'` ranks its callers. */
export const bulkheadStep: Step = (applicant) => {
  const { breaker, partition, request } = applicant.call;
  const { bulkhead } = partition;
  const rank = breaker.settings.maxConcurrent === 'auto' ? rankOf(request, breaker.name) : 0;
  return bulkhead.tryEnter(rank) ?? (bulkhead.makeRoom(rank) ? queue(applicant, rank) : refusal(breaker));
};

const refusal = (breaker: BreakerCore): BulkheadFullException =>
  breaker.refuse(new BulkheadFullException(breaker.name));

async function queue({ call: { breaker, partition }, signal }: Applicant, rank: number): Promise<Ticket> {
  const { bulkhead } = partition;
  let slot: Ticket | undefined;
  breaker.trace('wait', { queued: bulkhead.queued });
  await breaker.runtime.waits.hold(breaker.name, signal, (resume) =>
    bulkhead.enqueue(rank, (given) => {
      slot = given;
      resume();
    }),
  );
  if (!slot) throw refusal(breaker);
  return slot;
}
