import type { BreakerSettings } from '../../config/breaker-schema.js';
import { AdaptiveLimit, type Slot, type Workload } from '../../adaptive/adaptive-limit.js';
import type { Clock } from '../../time/clock.js';
import type { Timer } from '../../time/timer-heap.js';

/** The limit may write off calls that hang, which frees their slots although no call has ended. */
const LOOK_AGAIN_MS = 250;

/** The bulkhead of `maxConcurrent: 'auto'`: a limit that is found from latency, and a queue in order of arrival. */
export class AdaptiveBulkhead {
  private readonly slots: AdaptiveLimit;
  private readonly workload: Workload;
  private readonly queue = new Set<(slot: Slot) => void>();
  private timer: Timer | undefined;

  constructor(
    private readonly breaker: { readonly settings: BreakerSettings },
    private readonly clock: Clock,
  ) {
    this.slots = new AdaptiveLimit(clock);
    this.workload = this.slots.addWorkload();
  }

  /** `Infinity` while the dependency keeps up. */
  get limit(): number {
    return this.slots.limit;
  }

  get queued(): number {
    return this.queue.size;
  }

  tryEnter(): Slot | undefined {
    this.fill();
    return this.queue.size === 0 ? this.slots.tryEnter(this.workload) : undefined;
  }

  /** Calls `onEntered` once a slot is the caller's. Gives the way to leave the queue before that. */
  enqueue(onEntered: (slot: Slot) => void): () => void {
    this.queue.add(onEntered);
    this.lookAgainLater();
    return () => {
      this.queue.delete(onEntered);
      this.lookAgainLater();
    };
  }

  /** Exchanges a slot for one that is timed from now. */
  restart(slot: Slot): Slot {
    this.slots.cancel(slot);
    return this.slots.enter(this.workload);
  }

  /** The limit learns only from a slot whose time `showsLatency`. */
  release(slot: Slot, showsLatency: boolean): void {
    if (showsLatency) this.slots.leave(slot);
    else this.slots.cancel(slot);
    this.fill();
  }

  /** Hands free slots to the queue. After an override has ended `'auto'`, all are free. */
  fill(): void {
    if (this.queue.size === 0) return;
    const { slots, workload } = this;
    for (const onEntered of this.queue) {
      const slot =
        this.breaker.settings.maxConcurrent === 'auto' ? slots.tryEnter(workload) : slots.enter(workload);
      if (!slot) break;
      this.queue.delete(onEntered);
      onEntered(slot);
    }
    this.lookAgainLater();
  }

  private lookAgainLater(): void {
    const { clock } = this;
    if (this.queue.size > 0) {
      this.timer ??= clock.setTimer(clock.now() + LOOK_AGAIN_MS, () => {
        this.timer = undefined;
        this.fill();
      });
    } else {
      clock.clearTimer(this.timer);
      this.timer = undefined;
    }
  }
}
