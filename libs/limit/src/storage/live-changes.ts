import type { Subscription } from 'rxjs';
import { log, show } from '../log.js';
import type { Clock } from '../time/clock.js';
import type { Timer } from '../time/timer-heap.js';
import type { ChangeStore, LiveChange } from './change-store.js';

/** A live change as its reader sees it. */
export interface ChangeInForce {
  readonly value: unknown;
  /** Epoch milliseconds, on the app's clock. */
  readonly endsAt: number;
}

/** Takes a change, or its end. Throws, having changed nothing, if it cannot read the value. */
type ChangeReader = (change: ChangeInForce | undefined) => void;

interface Watch {
  readonly read: ChangeReader;
  stamp?: string;
  /** Set while a change is in force. */
  expiry?: Timer;
}

/** Hands each live change in the storage to its reader, once, and tells the reader when it ends. */
export class LiveChanges {
  private readonly watches = new Map<string, Watch>();
  private readonly subscription: Subscription;

  constructor(
    private readonly store: ChangeStore,
    private readonly clock: Clock,
  ) {
    this.subscription = store.inForce$.subscribe(() =>
      this.watches.forEach((watch, id) => this.update(id, watch)),
    );
  }

  watch(id: string, read: ChangeReader): void {
    const watch = { read };
    this.watches.set(id, watch);
    this.update(id, watch);
  }

  stop(): void {
    this.subscription.unsubscribe();
    for (const { expiry } of this.watches.values()) this.clock.clearTimer(expiry);
  }

  private update(id: string, watch: Watch): void {
    const change = this.store.inForce$.value.get(id);
    if (change?.stamp === watch.stamp) return;
    watch.stamp = change?.stamp;
    if (!change || change.remainingMs() <= 0 || !this.begin(id, watch, change)) this.end(watch);
  }

  private begin(id: string, watch: Watch, change: LiveChange): boolean {
    const endsAt = this.clock.now() + change.remainingMs();
    // The timer comes first, because a subscriber of the reader's events may publish the next change at once.
    this.clock.clearTimer(watch.expiry);
    watch.expiry = this.clock.setTimer(endsAt, () => this.end(watch));
    try {
      watch.read({ value: change.value, endsAt });
      return true;
    } catch (error) {
      log.warn(
        `Ignoring the live change ${show(id)}, which this version cannot read. ${(error as Error).message}`,
      );
      return false;
    }
  }

  private end(watch: Watch): void {
    if (!watch.expiry) return;
    this.clock.clearTimer(watch.expiry);
    watch.expiry = undefined;
    watch.read(undefined);
  }
}
