import { type BehaviorSubject, Subject, type Subscription } from 'rxjs';
import { log, show } from '../log.js';
import type { Clock } from '../time/clock.js';
import type { Timer } from '../time/timer-heap.js';

/** A setting that is changed for a while, on every replica. */
export interface LiveChange {
  /** Tells one publication from the next, even of the same value. */
  readonly stamp: string;
  /** As JSON carries it; the reader checks it. */
  readonly value: unknown;
  /** From its start to its end. */
  readonly durationMs?: number;
  remainingMs(): number;
}

/** Holds the live changes of all replicas. */
export interface ChangeStore {
  /** By id. */
  readonly inForce$: BehaviorSubject<ReadonlyMap<string, LiveChange>>;
  /** Sets a live change, or ends it if `durationMs` is 0. Rejects during an outage. */
  publish(id: string, value: unknown, durationMs: number): Promise<void> | undefined;
}

/** A live change as its reader sees it. */
export interface ChangeInForce {
  readonly value: unknown;
  /** Epoch milliseconds, on the app's clock. */
  readonly endsAt: number;
}

/** Takes a change, or its end. Throws, having changed nothing, if it cannot read the value. */
type ChangeReader = (change: ChangeInForce | undefined) => void;

/** A live change came into force here, was ended early, or ran out. */
export interface LiveChangeEvent {
  readonly id: string;
  readonly type: 'began' | 'ended' | 'expired';
  readonly change: LiveChange;
}

interface Watch {
  readonly read: ChangeReader;
  /** Of the latest change in the storage, whether or not it could be read. */
  stamp?: string;
  applied?: { readonly change: LiveChange; readonly expiry: Timer };
}

/** Hands each live change in the storage to its reader, once, and tells the reader when it ends. */
export class LiveChanges {
  readonly events$ = new Subject<LiveChangeEvent>();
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

  inForce(id: string): LiveChange | undefined {
    return this.watches.get(id)?.applied?.change;
  }

  stop(): void {
    this.subscription.unsubscribe();
    for (const { applied } of this.watches.values()) this.clock.clearTimer(applied?.expiry);
  }

  private update(id: string, watch: Watch): void {
    const change = this.store.inForce$.value.get(id);
    if (change?.stamp === watch.stamp) return;
    watch.stamp = change?.stamp;
    if (change && change.remainingMs() > 0) this.begin(id, watch, change);
    else this.end(id, watch, (watch.applied?.change.remainingMs() ?? 0) > 0 ? 'ended' : 'expired');
  }

  private begin(id: string, watch: Watch, change: LiveChange): void {
    const endsAt = this.clock.now() + change.remainingMs();
    // The timer comes first, because a subscriber of the reader's events may publish the next change at once.
    this.clock.clearTimer(watch.applied?.expiry);
    watch.applied = { change, expiry: this.clock.setTimer(endsAt, () => this.end(id, watch, 'expired')) };
    try {
      watch.read({ value: change.value, endsAt });
      this.events$.next({ id, type: 'began', change });
    } catch (error) {
      log.warn(
        `Ignoring the live change ${show(id)}, which this version cannot read. ${(error as Error).message}`,
      );
      this.withdraw(watch);
    }
  }

  private end(id: string, watch: Watch, type: 'ended' | 'expired'): void {
    if (!watch.applied) return;
    this.events$.next({ id, type, change: watch.applied.change });
    this.withdraw(watch);
  }

  private withdraw(watch: Watch): void {
    this.clock.clearTimer(watch.applied?.expiry);
    watch.applied = undefined;
    watch.read(undefined);
  }
}
