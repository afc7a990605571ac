import { randomUUID } from 'node:crypto';
import { Backlog } from './backlog/backlog.js';
import { parse } from './config/problems.js';
import type { Duration } from './config/value-types.js';
import { positiveDuration } from './config/values.js';
import { EventHub } from './events.js';
import { Warnings } from './log.js';
import type { MaybePromise } from './maybe-async.js';
import type { LimitStorage } from './storage/limit-storage.js';
import { LiveChanges } from './storage/live-changes.js';
import { MemoryStorage } from './storage/memory-storage.js';
import { StorageSession } from './storage/storage-session.js';
import type { Clock } from './time/clock.js';
import { Waits } from './time/waits.js';

const LONGEST_FINISH_MS = 5000;

interface Pacer {
  take(keys: string[], costs: number[], waiter: object): MaybePromise<(() => void) | undefined>;
}

/** What the limits and breakers of one app have in common. */
export class Runtime {
  /** This app's name among the replicas. */
  readonly replica = randomUUID();
  readonly events = new EventHub();
  readonly requests = this.events.requests;
  readonly warnings = new Warnings();
  readonly waits: Waits;
  readonly backlog: Backlog;
  readonly session: StorageSession;
  readonly changes: LiveChanges;
  /** For the pace of a protected client, which is given nothing but a breaker. Set once the limits are made. */
  limits!: { pacer(names: readonly string[]): Pacer };
  private readonly cleanUps: (() => void)[] = [];

  constructor(
    readonly enabled: boolean,
    readonly clock: Clock,
    storage: LimitStorage,
  ) {
    this.waits = new Waits(clock);
    this.backlog = new Backlog(clock, this.events);
    // A disabled app leaves its storage alone, but its overrides still need a home.
    this.session = new StorageSession(enabled ? storage : new MemoryStorage(), clock, this.events);
    this.changes = new LiveChanges(this.session.storage.changes, clock);
  }

  /** Sets a live change on every replica. */
  change(policy: string, id: string, value: unknown, duration: Duration): Promise<void> {
    return this.session.publish(policy, id, value, parse(positiveDuration, duration, 'duration'));
  }

  endChange(policy: string, id: string): Promise<void> {
    return this.session.publish(policy, id, null, 0);
  }

  onStop(cleanUp: () => void): void {
    this.cleanUps.push(cleanUp);
  }

  /** Gives the app what the storage will not get, while the app's own connections are still open. */
  async handOver(): Promise<void> {
    await this.finish();
    await this.session.flush();
    await this.finish();
  }

  async stop(): Promise<void> {
    this.waits.close();
    await this.finish();
    for (const cleanUp of this.cleanUps.splice(0)) cleanUp();
    this.changes.stop();
    await this.backlog.stop();
    await this.session.stop();
    await this.finish();
    this.requests.stop();
    this.clock.release();
    this.events.complete();
  }

  private async finish(): Promise<void> {
    const { clock, events } = this;
    const unfinished = [...events.unfinished];
    events.unfinished.clear();
    if (unfinished.length > 0)
      await clock.awaitUntil(clock.now() + LONGEST_FINISH_MS, Promise.all(unfinished));
  }
}
