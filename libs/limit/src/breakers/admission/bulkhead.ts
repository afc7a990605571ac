import type { BreakerSettings } from '../../config/breaker-schema.js';

/** Counts the calls in flight, and queues those beyond `maxConcurrent` in order of arrival. */
export class Bulkhead {
  inFlight = 0;
  private readonly queue = new Set<() => void>();

  constructor(private readonly breaker: { readonly settings: BreakerSettings }) {}

  get queued(): number {
    return this.queue.size;
  }

  get canQueue(): boolean {
    return this.queue.size < this.breaker.settings.maxQueued;
  }

  get hasRoom(): boolean {
    const { maxConcurrent } = this.breaker.settings;
    return typeof maxConcurrent !== 'number' || this.inFlight < maxConcurrent;
  }

  tryEnter(): boolean {
    if (!this.hasRoom) return false;
    this.inFlight++;
    return true;
  }

  /** Calls `onEntered` once a slot is the caller's. Gives the way to leave the queue before that. */
  enqueue(onEntered: () => void): () => void {
    this.queue.add(onEntered);
    return () => this.queue.delete(onEntered);
  }

  release(): void {
    this.inFlight--;
    if (this.queue.size > 0) this.fill();
  }

  /** Hands free slots to the queue. */
  fill(): void {
    for (const onEntered of this.queue) {
      if (!this.tryEnter()) return;
      this.queue.delete(onEntered);
      onEntered();
    }
  }
}
