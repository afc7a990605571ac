import {
  BehaviorSubject,
  combineLatest,
  filter,
  firstValueFrom,
  map,
  type Observable,
  startWith,
  Subject,
} from 'rxjs';
import { Warnings } from '../../log.js';
import type { Partition } from '../../storage/layers/batch.js';
import type { Timer } from '../../time/timer-heap.js';
import { type Purpose, ReconnectingSocket } from './reconnecting-socket.js';
import type { RedisError } from './redis-error.js';
import type { RedisSocket } from './redis-socket.js';
import { Script, type ScriptCall } from './script.js';
import type { Endpoint, Server, Settings } from './settings.js';
import { Subscriber } from './subscriber.js';
import { SocketClock, type Timing } from './timing.js';

/** It writes, so that a full or read-only server stays down, and uses each command that a decision needs. */
export const PROBE = new Script(`
  redis.call('TIME')
  redis.call('MGET', KEYS[1])
  redis.call('SET', KEYS[1], '', 'PX', 1000)
  redis.call('PEXPIRE', KEYS[1], 1000)
  return redis.call('DEL', KEYS[1])`);
/** Touches nothing, but Redis still checks the ACL and the slot of the key that it is given. */
const NAME_KEY = new Script('return 1');
/** Decisions that pass and decisions that are rejected can alternate, and that must be one outage. */
const QUIET_MS = 3000;

/** The way to Redis, from one start of a storage to its stop. */
export abstract class Connection implements Timing {
  readonly clock = new SocketClock();
  readonly warnings = new Warnings();
  /** Some master may have gone down or come up. */
  readonly changed$ = new Subject<void>();
  /** A command or an attempt to connect failed. */
  readonly failed$ = new Subject<void>();
  /** Decisions are being sent, so the replica is not idle. */
  readonly used$ = new Subject<void>();
  /** Its troubles are no outage of the storage. */
  readonly pubSub: Subscriber = new Subscriber({ label: 'pub/sub', locate: () => this.anyMaster() }, this);
  isClosed = false;
  /** Why Redis rejects decisions though it passes the test write, as under an ACL that covers only some keys. */
  private readonly rejection$ = new BehaviorSubject<RedisError | undefined>(undefined);
  private retesting?: Timer;
  /** Whether the keys of one script must have the same `slotOf`. */
  abstract readonly isCluster: boolean;
  /** Why some master is down, if any is. */
  abstract readonly outage: RedisError | undefined;

  constructor(
    protected readonly settings: Settings,
    /** Begins every key and channel: the user's `keyPrefix`, the namespace and the format version. */
    readonly prefix: string,
    readonly timeoutMs: number,
    readonly heartbeat: boolean,
  ) {}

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
    if (!this.heartbeat) this.used$.next();
    return this.run(call, deadline).catch((error: RedisError) => {
      const [key] = call.keys;
      const willBeSplit = call.isSplittable && error.isAboutSlots;
      if (error.reply && !willBeSplit && this.isUp(key)) this.noteRejection(error, key);
      throw error;
    });
  }

  /** Why some decisions are not made in Redis, or `undefined` while all are: now, and whenever that may have changed. */
  trouble$(): Observable<RedisError | undefined> {
    const changed$ = this.changed$.pipe(startWith(undefined));
    return combineLatest([this.rejection$, changed$]).pipe(map(([rejection]) => this.outage ?? rejection));
  }

  /** Resolves once every master is connected, or one has found a mistake, or after `withinMs`, or at `close`. */
  ready(withinMs: number): Promise<void> {
    const isReady = (): boolean => this.outage?.isMistake ?? this.masters().every(({ isUp }) => isUp);
    const ready = firstValueFrom(this.changed$.pipe(filter(isReady)), { defaultValue: undefined });
    return this.clock.awaitUntil(this.clock.now() + withinMs, ready);
  }

  /** Whether the master that owns `key` can be asked now. */
  isUp(key: string): boolean {
    return this.isSlotUp(this.slotOf(key));
  }

  /** Calls that were sent get their answers first. */
  async close(): Promise<void> {
    this.isClosed = true;
    this.changed$.complete();
    this.rejection$.complete();
    this.pubSub.close();
    await Promise.all(this.masters().map((master) => master.close()));
    this.clock.stop();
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
        if (last && master.socket && master.socket !== last) this.pubSub.line?.verify();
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

  /** It ends by itself once Redis accepts the key, since a replica that reports an outage may get no more traffic. */
  private noteRejection(error: RedisError, key: string): void {
    this.clock.clearTimer(this.retesting);
    const timer = (this.retesting = this.clock.setTimer(this.clock.now() + QUIET_MS, async () => {
      const isRejected = await this.run({ script: NAME_KEY, keys: [key] }).then(
        () => false,
        // With no reply the connection is down, and that is an outage of its own.
        ({ reply }: RedisError) => reply !== undefined,
      );
      if (this.retesting !== timer) return;
      if (isRejected) this.noteRejection(error, key);
      else this.rejection$.next(undefined);
    }));
    this.rejection$.next(error);
  }
}
