import type { BreakerSettings } from '../../config/breaker-schema.js';
import { type Listed, OrderedList } from '../../ordered-list.js';
import type { Runtime } from '../../runtime.js';
import { Wakeup } from '../../time/wakeup.js';
import { AdaptiveCapacity, type Slot } from './adaptive-capacity.js';

/** The adaptive limit may write off calls that hang, which frees their slots although no call has ended. */
const LOOK_AGAIN_MS = 250;

interface Waiter extends Listed<Waiter> {
  readonly rank: number;
  /** With no slot if a call of a higher rank has taken its place in the queue. */
  readonly resume: (slot: Slot | undefined) => void;
}

/** A queue over a capacity, which is `maxConcurrent` or is found from latency. A fixed slot is the bulkhead itself. */
export class Bulkhead implements Slot {
  inFlight = 0;
  /** Made by the first call under `maxConcurrent: 'auto'`. */
  private adaptive: { readonly capacity: AdaptiveCapacity; readonly wakeup: Wakeup } | undefined = undefined;
  /** By rank, and then in order of arrival. */
  private readonly queue = new OrderedList<Waiter>();

  constructor(private readonly breaker: { readonly settings: BreakerSettings; readonly runtime: Runtime }) {}

  get queued(): number {
    return this.queue.size;
  }

  /** What `'auto'` has found. `undefined` while there is no such limit. */
  get adaptiveLimit(): number | undefined {
    const limit = this.adaptive?.capacity.limit ?? Infinity;
    return this.breaker.settings.maxConcurrent === 'auto' && limit < Infinity ? limit : undefined;
  }

  tryEnter(rank: number): Slot | undefined {
    this.fill();
    const { first } = this.queue;
    return first && first.rank >= rank ? undefined : this.take(rank);
  }

  /** Gives whether the queue has a place for a call of this rank, if need be that of a lower one. */
  makeRoom(rank: number): boolean {
    const { size, last } = this.queue;
    if (size < this.breaker.settings.maxQueued) return true;
    if (!last || last.rank >= rank) return false;
    this.dequeue(last);
    last.resume(undefined);
    return true;
  }

  /** Gives the way to leave the queue. */
  enqueue(rank: number, resume: Waiter['resume']): () => void {
    const waiter = { at: -rank, rank, resume };
    this.queue.add(waiter);
    this.adaptive?.wakeup.within(LOOK_AGAIN_MS);
    return () => this.dequeue(waiter);
  }

  release(): void {
    this.inFlight--;
    this.fill();
  }

  /** Hands free slots to the queue. */
  fill(): void {
    for (let waiter = this.queue.first; waiter; waiter = this.queue.first) {
      const slot = this.take(waiter.rank);
      if (!slot) return this.adaptive?.wakeup.within(LOOK_AGAIN_MS);
      this.dequeue(waiter);
      waiter.resume(slot);
    }
  }

  private take(rank: number): Slot | undefined {
    const { maxConcurrent } = this.breaker.settings;
    let slot: Slot | undefined;
    if (maxConcurrent === 'auto') slot = (this.adaptive ??= this.adapt()).capacity.take(rank);
    else if (this.inFlight < maxConcurrent) slot = this as Slot;
    if (slot) this.inFlight++;
    return slot;
  }

  private adapt(): NonNullable<Bulkhead['adaptive']> {
    const { clock } = this.breaker.runtime;
    return { capacity: new AdaptiveCapacity(clock, this), wakeup: new Wakeup(clock, () => this.fill()) };
  }

  private dequeue(waiter: Waiter): void {
    this.queue.remove(waiter);
    if (this.queue.size === 0) this.adaptive?.wakeup.cancel();
  }
}
