import { BulkheadFullException } from '../../exceptions.js';
import type { Slot } from '../../adaptive/adaptive-limit.js';
import { AdaptiveBulkhead } from './adaptive-bulkhead.js';
import type { Outcome } from '../call/outcome.js';
import { type Applicant, FREE, type Step, type Ticket } from './step.js';

/** Under `maxConcurrent: 'auto'`, takes a slot of the adaptive limit, or queues for one. */
export const adaptiveStep: Step = (applicant) => {
  const { breaker, partition } = applicant.call;
  const { maxConcurrent, maxQueued } = breaker.settings;
  if (maxConcurrent !== 'auto') return FREE;
  const bulkhead = (partition.adaptive ??= new AdaptiveBulkhead(breaker, breaker.runtime.clock));
  const slot = bulkhead.tryEnter();
  if (slot) return new AdaptiveTicket(bulkhead, slot);
  return bulkhead.queued < maxQueued
    ? queue(applicant, bulkhead)
    : breaker.refuse(new BulkheadFullException(breaker.name));
};

async function queue({ call: { breaker }, signal }: Applicant, bulkhead: AdaptiveBulkhead): Promise<Ticket> {
  let granted: Slot;
  breaker.trace('wait', { queued: bulkhead.queued });
  await breaker.runtime.waits.hold(breaker.name, signal, (resume) =>
    bulkhead.enqueue((slot) => {
      granted = slot;
      resume();
    }),
  );
  return new AdaptiveTicket(bulkhead, granted!);
}

/** The limit goes by latency, so a stream holds its slot only until its first value. */
class AdaptiveTicket implements Ticket {
  constructor(
    private readonly bulkhead: AdaptiveBulkhead,
    private slot: Slot | undefined,
  ) {}

  /** A wait for the pace must not look like a queue at the dependency. */
  confirm(): boolean {
    this.slot &&= this.bulkhead.restart(this.slot);
    return true;
  }

  onFirstValue(): void {
    this.free(true);
  }

  record(outcome: Outcome | undefined): void {
    this.free(outcome !== undefined && outcome.verdict.counts !== 'ignored');
  }

  private free(showsLatency: boolean): void {
    if (this.slot) this.bulkhead.release(this.slot, showsLatency);
    this.slot = undefined;
  }
}
