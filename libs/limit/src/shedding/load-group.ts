import { AdaptiveLimit, type Ending, type Slot, type Workload } from '../adaptive/adaptive-limit.js';
import type { Clock } from '../time/clock.js';
import { type QueueOwner, RequestQueue, type Standing, type Waiter } from './request-queue.js';

export interface GroupWaiter extends Waiter {
  readonly workload: Workload;
  start(slot: Slot): void;
}

/** A route that has not been seen in the queue may be outside it. Only an answer can tell, so it goes a step ahead. */
const weighed = <S extends Standing>(standing: S, workload: Workload): S =>
  workload.isDelayed ? standing : { ...standing, weight: Math.max(0, standing.weight - 1) };

/** Handlers that share a dependency: their adaptive limit, and the requests that wait for it. */
export class LoadGroup {
  readonly limit: AdaptiveLimit;
  readonly queue: RequestQueue<GroupWaiter>;
  private mayPassLimit = false;

  constructor(
    readonly name: string,
    clock: Clock,
    private readonly owner: QueueOwner,
    private readonly gate: { readonly isGivingWay: boolean },
  ) {
    this.limit = new AdaptiveLimit(clock);
    // The limit may write off calls that hang, which makes room although no call has ended.
    this.queue = new RequestQueue(clock, owner, () => this.startWaiters());
  }

  /** Gives a slot if a request may start at once. If not, it must `wait`. */
  tryEnter(workload: Workload): Slot | undefined {
    const { limit } = this;
    return this.queue.size > 0 && limit.mustQueue(workload) ? undefined : limit.tryEnter(workload);
  }

  wait(waiter: GroupWaiter): void {
    if (this.limit.isSwamped(waiter.workload)) {
      this.owner.onRefusal(waiter.priority);
      return waiter.dismiss('refused');
    }
    this.queue.add(weighed(waiter, waiter.workload));
    this.startWaiters();
  }

  /** Refuses, and gives true, if the request would only be surplus in the queue. */
  turnsAway(standing: Standing, workload: Workload): boolean {
    return this.limit.mustQueue(workload) && this.queue.turnsAway(weighed(standing, workload));
  }

  /** A request with no `ending` tells nothing of latency. */
  leave(slot: Slot, ending?: Ending): void {
    if (ending) this.limit.leave(slot, ending);
    else this.limit.cancel(slot);
    // A backlog may take longer to drain than a request can wait, so critical ones may have every other slot that it frees.
    if (this.queue.size > 0 && this.limit.isDraining && (this.mayPassLimit = !this.mayPassLimit)) {
      const waiter = this.queue.take('critical');
      waiter?.start(this.limit.enter(waiter.workload));
    }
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
