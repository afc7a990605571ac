import { AdaptiveLimit, type Ending, type Workload } from '../../adaptive/adaptive-limit.js';
import type { RequestContext } from '../../context/request-context.js';
import type { Clock } from '../../time/clock.js';
import type { Verdict } from '../failures/verdict.js';

/** Far enough apart that a limit which falls at a stroke still leaves room for the higher priority. */
const RANKS = { low: 0, normal: 6, critical: 12 };
/** The share of the limit by which each rank may go further than the one below it. */
const HEADROOM = 0.25;
/** A rank that has not called for this long leaves the limit to those above it. */
const ABSENT_MS = 2000;

/** By priority. Within one, a request's later calls come first, since to refuse them wastes its earlier ones. */
export const rankOf = (request: RequestContext | undefined, breaker: string): number =>
  RANKS[request?.priority ?? 'normal'] + (request?.continues(breaker) ? 1 : 0);

function endingOf({ event, counts, gives }: Verdict): Ending | undefined {
  if (gives === 'value' || counts === 'success') return 'answered';
  if (counts === 'ignored') return undefined;
  return event === 'timeout' ? 'late' : 'failed';
}

/** An attempt's place in a bulkhead. */
export interface Slot {
  /** The attempt has waited since it got the slot, which must not look like a queue at the dependency. */
  restart?(): void;
  /** The work has given its first value, or has ended without one. */
  settle?(verdict: Verdict): void;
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
    private readonly bulkhead: { fill(): void; release(): void },
  ) {
    this.slots = new AdaptiveLimit(clock);
    this.workload = this.slots.addWorkload();
  }

  /** `Infinity` while the dependency keeps up. */
  get limit(): number {
    return this.slots.limit;
  }

  /** The limit goes by latency, so a stream counts against it only until its first value. */
  take(rank: number): Slot | undefined {
    const { slots, workload, bulkhead } = this;
    this.seenAt[rank] = this.clock.now();
    let taken = slots.tryEnter(workload) ?? (this.hasHeadroom(rank) ? slots.enter(workload) : undefined);
    if (!taken) return undefined;

    function free(ending?: Ending): void {
      if (taken) slots.leave(taken, ending);
      taken = undefined;
    }

    return {
      restart() {
        free();
        taken = slots.enter(workload);
      },
      settle(verdict) {
        free(endingOf(verdict));
        bulkhead.fill();
      },
      release() {
        free();
        bulkhead.release();
      },
    };
  }

  private hasHeadroom(rank: number): boolean {
    const { limit, inFlight } = this.slots;
    const steps = rank - this.seenAt.findIndex((at) => at > this.seenAt[rank] - ABSENT_MS);
    return steps > 0 && limit < Infinity && inFlight < limit + steps * Math.max(HEADROOM * limit, 2);
  }
}
