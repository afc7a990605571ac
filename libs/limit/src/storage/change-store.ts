import { randomUUID } from 'node:crypto';
import { BehaviorSubject } from 'rxjs';
import type { Clock } from '../time/clock.js';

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

/** A change is in force by the time `publish` returns. */
export class MemoryChangeStore implements ChangeStore {
  readonly inForce$ = new BehaviorSubject<ReadonlyMap<string, LiveChange>>(new Map());
  private clock!: Clock;

  open(clock: Clock): void {
    this.clock = clock;
  }

  publish(id: string, value: unknown, durationMs: number): undefined {
    const { clock } = this;
    const endsAt = clock.now() + durationMs;
    const changes = new Map(this.inForce$.value);
    changes.set(id, { stamp: randomUUID(), value, durationMs, remainingMs: () => endsAt - clock.now() });
    this.inForce$.next(new Map([...changes].filter(([, change]) => change.remainingMs() > 0)));
  }
}
