import { distinctUntilChanged, map, merge, type Observable, startWith, Subject } from 'rxjs';
import type { Partition } from '../../storage/layers/batch.js';
import { Warnings } from '../../log.js';
import { Clock } from '../../time/clock.js';
import { FreezeDetector } from './freeze-detector.js';
import { type Purpose, ReconnectingSocket } from './reconnecting-socket.js';
import type { RedisError } from './redis-error.js';
import type { RedisSocket } from './redis-socket.js';
import { Rejections } from './rejections.js';
import { Script, type ScriptCall } from './script.js';
import type { Endpoint, Server } from './settings.js';
import { type Listener, Subscriber } from './subscriber.js';
import type { Timing } from './timing.js';

/** It writes, so that a full or read-only server stays down, and uses each command that a decision needs. */
const PROBE = new Script(`
  redis.call('TIME')
  redis.call('MGET', KEYS[1])
  redis.call('SET', KEYS[1], '', 'PX', 1000)
  redis.call('PEXPIRE', KEYS[1], 1000)
  return redis.call('DEL', KEYS[1])`);

const USED_MS = 1000;

export interface ConnectionOptions {
  /** Begins every key and channel: the user's `keyPrefix`, the namespace and the format version. */
  readonly prefix: string;
  readonly timeoutMs: number;
  readonly heartbeat: boolean;
}

/** The way to Redis, from one start of a storage to its stop. */
export abstract class Connection implements Timing {
  /** Real time, whatever the app's clock. */
  readonly clock = new Clock();
  /** Some master may have gone down or come up. */
  readonly changed$ = new Subject<void>();
  /** A command or an attempt to connect failed. */
  readonly failed$ = new Subject<void>();
  /** Without a heartbeat: decisions are being sent, so the replica is not idle. At most once a second. */
  readonly used$ = new Subject<void>();
  readonly freezes = new FreezeDetector(this.clock);
  readonly prefix: string;
  readonly timeoutMs: number;
  readonly heartbeat: boolean;
  /** Whether the keys of one script must have the same `slotOf`. */
  abstract readonly isCluster: boolean;
  isClosed = false;
  private readonly warnings = new Warnings();
  protected readonly subscriber = new Subscriber(
    { label: 'pub/sub', locate: () => this.anyMaster() },
    this,
    ({ reply }) =>
      this.warnings.once(
        `Redis takes no subscriptions (${reply ?? 'it hangs up on SUBSCRIBE'}). Without pub/sub, refresh(), top keys and ` +
          "the dashboard cover only their own replica, and other replicas' circuits and live changes take up to a second",
      ),
  );
  private readonly rejected$ = new Subject<void>();
  private readonly rejections = new Rejections(
    this.clock,
    (call) => this.run(call),
    () => this.rejected$.next(),
  );
  private usedAt = -Infinity;

  constructor({ prefix, timeoutMs, heartbeat }: ConnectionOptions) {
    this.prefix = prefix;
    this.timeoutMs = timeoutMs;
    this.heartbeat = heartbeat;
  }

  /** Why some master is down, if any is. */
  abstract get outage(): RedisError | undefined;

  get pubSubOutage(): RedisError | undefined {
    return this.subscriber.outage;
  }

  /** Keys with the same one can go into one script call. */
  abstract slotOf(key: string): Partition;

  /** Keys for tests, of which each server owns at least one. */
  abstract keysOnAllServers(): string[];

  /** Whether the master that owns a slot can be asked now. */
  abstract isSlotUp(slot: Partition): boolean;

  /** Runs a script, at most once, on the master of its keys. Rejects with a `RedisError`: at once in an outage. */
  abstract run(call: ScriptCall, deadline?: number): Promise<unknown>;

  /** `run`, for a script that decides limits. If Redis rejects it, the storage reports an outage. */
  decide(call: ScriptCall, deadline: number): Promise<unknown> {
    if (!this.heartbeat) this.noteUse();
    return this.run(call, deadline).catch((error: RedisError) => {
      const [key] = call.keys;
      const willBeSplit = call.isSplittable && error.isAboutSlots;
      if (error.reply && !willBeSplit && this.isUp(key)) this.rejections.add(error, key);
      throw error;
    });
  }

  /** Why some decisions are not made in Redis, or `undefined` while all are: now, and whenever that may have changed. */
  trouble$(): Observable<RedisError | undefined> {
    return merge(this.changed$, this.rejected$).pipe(
      startWith(undefined),
      map(() => this.outage ?? this.rejections.error),
    );
  }

  /** Resolves once every master is connected, or one has found a mistake, or after `withinMs`, or at `close`. */
  ready(withinMs: number): Promise<void> {
    return new Promise((resolve) => {
      const finish = (): void => {
        this.clock.clearTimer(timer);
        subscription.unsubscribe();
        resolve();
      };
      const timer = this.clock.setTimer(this.clock.now() + withinMs, finish, true);
      const next = (): unknown =>
        (this.outage?.isMistake ?? this.masters().every(({ isUp }) => isUp)) && finish();
      const subscription = this.changed$.subscribe({ next, complete: finish });
    });
  }

  /** Whether the master that owns `key` can be asked now. */
  isUp(key: string): boolean {
    return this.isSlotUp(this.slotOf(key));
  }

  /** `isUp(key)` now, and at each change. */
  up$(key: string): Observable<boolean> {
    return this.changed$.pipe(
      startWith(undefined),
      map(() => this.isUp(key)),
      distinctUntilChanged(),
    );
  }

  /** Listens until the result is called, on a socket for pub/sub. Its troubles are no outage of the storage. */
  subscribe(channels: readonly string[], listener: Listener): () => void {
    return this.isClosed ? () => {} : this.subscriber.subscribe(channels, listener);
  }

  /** Resolves once every subscription stands, or is known not to. */
  subscribed(): Promise<void> {
    return this.subscriber.settled();
  }

  /** Calls that were sent get their answers first. */
  async close(): Promise<void> {
    this.isClosed = true;
    this.changed$.complete();
    this.rejected$.complete();
    this.rejections.stop();
    this.subscriber.close();
    await Promise.all(this.masters().map((master) => master.close()));
    this.freezes.stop();
    this.clock.release();
  }

  protected abstract masters(): ReconnectingSocket[];

  protected abstract anyMaster(): Endpoint | Promise<Endpoint>;

  protected connectTo(server: Server, check: Purpose['check']): ReconnectingSocket {
    let last: RedisSocket | undefined;
    const master: ReconnectingSocket = new ReconnectingSocket(server, this, {
      isOnDemand: true,
      check,
      changed: () => {
        // What ended one socket may have ended the other, without a word.
        if (last && master.socket && master.socket !== last) this.subscriber.verify();
        last = master.socket ?? last;
        this.changed$.next();
      },
      failed: () => this.failed$.next(),
    });
    return master;
  }

  protected probeKey(name: number | string): string {
    return `${this.prefix}probe:${name}`;
  }

  protected probe(socket: RedisSocket, key: string): Promise<unknown> {
    return socket.probe({ script: PROBE, keys: [key] });
  }

  private noteUse(): void {
    const now = this.clock.now();
    if (now - this.usedAt < USED_MS) return;
    this.usedAt = now;
    this.used$.next();
  }
}
