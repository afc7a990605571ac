import type { Clock } from '../time/clock.js';
import { AdaptiveLimit, type Slot, type Workload } from '../adaptive/adaptive-limit.js';
import { AdmissionQueue, type QueueOwner, type Waiter } from './admission-queue.js';

export interface GroupWaiter extends Waiter {
  readonly workload: Workload;
  start(slot: Slot): void;
}

/** Handlers that share a dependency: their adaptive limit, and the requests that wait for it. */
export class LoadGroup {
  readonly limit: AdaptiveLimit;
  readonly queue: AdmissionQueue<GroupWaiter>;
  private drained = 0;

  constructor(
    readonly name: string,
    clock: Clock,
    private readonly owner: QueueOwner,
    private readonly gate: { readonly isGivingWay: boolean },
  ) {
    this.limit = new AdaptiveLimit(clock);
    this.queue = new AdmissionQueue(clock, owner);
  }

  /** Gives a slot if a request may start at once. If not, it must `wait`. */
  tryEnter(workload: Workload): Slot | undefined {
    const { limit } = this;
    const wouldJumpQueue = this.queue.size > 0 && limit.hasRoom && limit.isLimited(workload);
    return wouldJumpQueue ? undefined : limit.tryEnter(workload);
  }

  wait(waiter: GroupWaiter): void {
    const { workload, priority } = waiter;
    if (!workload.isStalled) {
      this.queue.add(waiter);
      this.startWaiters();
    } else if (priority === 'critical') {
      waiter.start(this.limit.enter(workload));
    } else {
      waiter.dismiss('refused');
      this.owner.onRefusal(priority);
    }
  }

  leave(slot: Slot, wasAnswered = true): void {
    const { limit, queue } = this;
    if (wasAnswered) limit.leave(slot);
    else limit.cancel(slot);
    if (queue.size === 0) return;
    // The calls above a lowered limit may take longer to end than a request can wait,
    // so critical requests may have two of every three slots that they give up.
    const isSpare = !limit.hasRoom && limit.isLimited(slot.workload) && ++this.drained % 3 !== 0;
    const waiter = isSpare ? queue.take('critical') : undefined;
    waiter?.start(limit.enter(waiter.workload));
    this.startWaiters();
  }

  /** Hands the free slots to the queue. The gate calls it again once it has stopped giving way. */
  startWaiters(): void {
    const { limit, queue } = this;
    while (queue.size > 0 && limit.hasRoom && !this.gate.isGivingWay) {
      const waiter = queue.take();
      waiter?.start(limit.enter(waiter.workload));
    }
  }
}
