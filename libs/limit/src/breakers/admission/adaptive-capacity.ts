import { AdaptiveLimit, type Ending, type Slot, type Workload } from '../../adaptive/adaptive-limit.js';
import type { RequestContext } from '../../context/request-context.js';
import type { Clock } from '../../time/clock.js';
import type { Outcome } from '../failures/verdict.js';
import type { Ticket } from './ticket.js';

/** Far enough apart that a limit which falls at a stroke still leaves room for the higher priority. */
const RANKS = { low: 0, normal: 6, critical: 12 };
/** The share of the limit by which each rank may go further than the one below it. */
const HEADROOM = 0.25;
/** A rank that has not called for this long leaves the limit to those above it. */
const ABSENT_MS = 2000;

/** By priority. Within one, a request's later calls come first, since to refuse them wastes its earlier ones. */
export const rankOf = (request: RequestContext | undefined, breaker: string): number =>
  RANKS[request?.priority ?? 'normal'] + (request?.continues(breaker) ? 1 : 0);

function endingOf({ verdict: { event, counts } }: Outcome): Ending | undefined {
  if (counts === 'ignored') return undefined;
  return event === 'timeout' ? 'late' : counts === 'failure' ? 'failed' : 'answered';
}

/** Who is told when a slot is free, and when its attempt is over. */
interface Owner {
  fill(): void;
  release(): void;
}

/**
 * The capacity of `maxConcurrent: 'auto'`. The lowest rank that calls is held to the limit. Higher ones may go a little
 * beyond it, and what they take keeps the lower ones out, so that no queue is needed to put them first.
 */
export class AdaptiveCapacity {
  private readonly slots: AdaptiveLimit;
  private readonly workload: Workload;
  /** When each rank last asked. */
  private readonly seenAt: number[] = [];

  constructor(
    private readonly clock: Clock,
    private readonly owner: Owner,
  ) {
    this.slots = new AdaptiveLimit(clock);
    this.workload = this.slots.addWorkload();
  }

  /** `Infinity` while the dependency keeps up. */
  get limit(): number {
    return this.slots.limit;
  }

  take(rank: number): Ticket | undefined {
    const { slots, workload } = this;
    this.seenAt[rank] = this.clock.now();
    const slot = slots.tryEnter(workload) ?? (this.hasHeadroom(rank) ? slots.enter(workload) : undefined);
    return slot && new AdaptiveTicket(slots, workload, slot, this.owner);
  }

  private hasHeadroom(rank: number): boolean {
    const { limit, inFlight } = this.slots;
    const steps = rank - this.seenAt.findIndex((at) => at > this.seenAt[rank] - ABSENT_MS);
    return steps > 0 && limit < Infinity && inFlight < limit + steps * Math.max(HEADROOM * limit, 2);
  }
}

/** The limit goes by latency, so a stream holds its slot only until its first value. */
class AdaptiveTicket implements Ticket {
  constructor(
    private readonly slots: AdaptiveLimit,
    private readonly workload: Workload,
    private slot: Slot | undefined,
    private readonly owner: Owner,
  ) {}

  /** The slot is timed anew, as a wait for the pace must not look like a queue at the dependency. */
  confirm(): boolean {
    this.slots.cancel(this.slot!);
    this.slot = this.slots.enter(this.workload);
    return true;
  }

  onFirstValue(): void {
    this.free('answered');
  }

  record(outcome: Outcome | undefined): void {
    this.free(outcome && endingOf(outcome));
  }

  release(): void {
    this.owner.release();
  }

  private free(ending: Ending | undefined): void {
    const { slot } = this;
    if (!slot) return;
    this.slot = undefined;
    if (ending) this.slots.leave(slot, ending);
    else this.slots.cancel(slot);
    this.owner.fill();
  }
}
