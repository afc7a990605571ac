import { AdaptiveLimit, type Ending, type Slot, type Workload } from '../adaptive/adaptive-limit.js';
import { TUNING } from '../adaptive/tuning.js';
import type { PriorityLevel } from '../context/request-context.js';
import type { SheddingReason } from '../events.js';
import { OverloadedException } from '../exceptions.js';
import type { EventLoopGate } from './event-loop-gate.js';
import { type QueueOwner, RequestQueue, type Waiter } from './request-queue.js';

export const overloaded = (group: string): OverloadedException =>
  new OverloadedException(group, TUNING.overloadMs);

/** Handlers that share a dependency: their adaptive limit, and the requests that wait for it. */
export class LoadGroup {
  readonly limit: AdaptiveLimit;
  readonly queue: RequestQueue;
  private mayPassLimit = false;

  constructor(
    readonly name: string,
    private readonly owner: QueueOwner,
    private readonly gate: EventLoopGate,
  ) {
    this.limit = new AdaptiveLimit(owner.runtime.clock);
    // The limit may write off calls that hang, which makes room although no call has ended.
    this.queue = new RequestQueue(owner, 'latency', () => this.startWaiters());
  }

  /** Gives a slot if a request may start at once. If not, it must `wait`. */
  tryEnter(workload: Workload): Slot | undefined {
    return this.queue.size > 0 && this.limit.mustQueue(workload) ? undefined : this.limit.tryEnter(workload);
  }

  wait(waiter: Waiter): void {
    if (this.limit.isSwamped(waiter.workload)) {
      this.owner.refusals.add(waiter.priority, 'latency');
      return waiter.resume('refused');
    }
    this.queue.add(waiter);
    this.startWaiters();
  }

  /** A request with no `ending` tells nothing of latency. */
  leave(slot: Slot, ending?: Ending): void {
    this.limit.leave(slot, ending);
    // A backlog may take longer to drain than a request can wait, so critical ones may have every other slot that it frees.
    if (this.queue.size > 0 && this.limit.isDraining) {
      this.mayPassLimit = !this.mayPassLimit;
      if (this.mayPassLimit && this.queue.sizeOf('critical') > 0) this.startNext();
    }
    this.startWaiters();
  }

  /** Hands the free slots to the queue. The gate calls it again once it has stopped giving way. */
  startWaiters(): void {
    while (this.queue.size > 0 && this.limit.hasRoom && !this.gate.isGivingWay) this.startNext();
  }

  trace(
    type: 'shed' | 'wait',
    attributes: { priority: PriorityLevel; reason: SheddingReason; waitMs: number },
  ): void {
    const { traces } = this.owner.runtime.events;
    if (traces.observed) traces.next({ type, policy: this.name, attributes });
  }

  private startNext(): void {
    const waiter = this.queue.take();
    waiter?.resume('admitted', this.limit.enter(waiter.workload));
  }
}
