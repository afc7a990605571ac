import { filter, take } from 'rxjs';
import { isUnset } from '../config/literal.js';
import { parse } from '../config/problems.js';
import type { Duration } from '../config/value-types.js';
import { fields, flag, positiveDuration } from '../config/values.js';
import { log } from '../log.js';
import { LayeredStore } from '../storage/layers/layered-store.js';
import { LimitStorage } from '../storage/limit-storage.js';
import type { LimitStore } from '../storage/limit-store.js';
import { namespaceField, prefixOf } from '../storage/stored-key.js';
import type { Clock } from '../time/clock.js';
import { ClusterConnection } from './connection/cluster-connection.js';
import type { Connection } from './connection/connection.js';
import { loadIoredis } from './connection/ioredis.js';
import { readSettings, type RedisConnection } from './connection/settings.js';
import { SingleConnection } from './connection/single-connection.js';
import { RedisCircuits } from './fleet/redis-circuits.js';
import { SharedChanges } from './fleet/shared-changes.js';
import { ScriptDecider } from './limits/script-decider.js';
import { RedisBus } from './redis-bus.js';
import { checkAccess, checkEviction } from './set-up.js';

/** The options of `RedisStorage`. */
export interface RedisStorageOptions {
  /** The service's name, such as `'orders'`. Apps with the same one share their limits and circuits. */
  namespace: string;
  /** How long Redis may owe an answer in silence before that is an outage. Default `'250ms'`. */
  timeout?: Duration;
  /** Set `false` for a Redis that is billed by the command: an idle replica then sends nothing. Default `true`. */
  heartbeat?: boolean;
  /** Lets calendar windows live on a Redis that may evict their counts. Default `false`. */
  allowEviction?: boolean;
}

const START_UP_MS = 2000;

const optionsSchema = fields({
  namespace: namespaceField,
  timeout: positiveDuration.default(250),
  heartbeat: flag.default(true),
  allowEviction: flag.default(false),
});

/** Shares limits and circuits among replicas, through connections of its own to Redis or Valkey. */
export class RedisStorage extends LimitStorage {
  /** Always `'redis'`. */
  readonly kind = 'redis';

  /** @internal */
  override readonly fleet = Object.assign(new RedisCircuits('breakers'), {
    byKey: new RedisCircuits('keys'),
  });
  /** @internal */
  readonly changes = new SharedChanges();
  /** @internal */
  readonly bus = new RedisBus();

  /** @internal Takes the place of Redis's time, so that tests can run one table on both storages. */
  testClock: Clock | undefined;

  // These are private in earnest, so that logging the storage shows no password.
  readonly #target: RedisConnection | undefined;
  readonly #options: { namespace: string; timeout: number; heartbeat: boolean; allowEviction: boolean };
  #connecting!: Promise<Connection>;
  #limits!: LayeredStore;

  /** Connects only when an app starts with it. A missing `connection` is an error then. */
  constructor(connection: RedisConnection | undefined, options: RedisStorageOptions) {
    super();
    this.#target = connection;
    this.#options = parse(optionsSchema, options ?? {}, 'RedisStorage');
  }

  /** @internal */
  get limits(): LimitStore {
    return this.#limits;
  }

  /** @internal */
  override get hasServer(): boolean {
    const { host, path, sentinels, options } = Object(this.#target);
    const url = typeof this.#target === 'string' ? this.#target : undefined;
    return ![url, host, path, sentinels, options].every(isUnset);
  }

  /** @internal */
  async open(clock: Clock): Promise<void> {
    const connection = await (this.#connecting = this.#connect(clock));
    const { fleet, changes, bus } = this;
    // Changes go first: a force closes the record behind it, and that must not show as a closing.
    const state = fleet.open(connection, (...news) => changes.update(...news))!;
    fleet.byKey.open(connection);
    changes.open(state);
    bus.open(state);
    await connection.ready(START_UP_MS);
    await Promise.all([fleet.read(), fleet.byKey.read(), checkAccess(connection)]);
    // A Redis that comes within the wait was never down.
    if (connection.isClosed) return;
    const trouble$ = connection.trouble$();
    trouble$.subscribe((error) => this.status.outage$.next(error));
    if (!connection.outage) return;
    const arrival$ = trouble$.pipe(
      filter((error) => !error),
      take(1),
    );
    arrival$.subscribe(() => void checkAccess(connection).catch((error: Error) => log.error(error.message)));
  }

  /** @internal */
  override async checkRetention(limit: string): Promise<void> {
    if (!this.#options.allowEviction) await checkEviction(await this.#connecting, limit);
  }

  /** @internal */
  async close(): Promise<void> {
    const connection = await this.#connecting.catch(() => undefined);
    if (!connection) return;
    for (const part of [this.bus, this.fleet, this.fleet.byKey]) part.close();
    await this.#limits.close();
    await connection.close();
  }

  async #connect(clock: Clock): Promise<Connection> {
    await loadIoredis();
    const settings = readSettings(this.#target);
    const { namespace, timeout, heartbeat } = this.#options;
    const Topology = settings.cluster ? ClusterConnection : SingleConnection;
    const connection = new Topology(settings, settings.keyPrefix + prefixOf(namespace), timeout, heartbeat);
    const decider = new ScriptDecider(connection, this.testClock);
    this.#limits = new LayeredStore(decider, this.status, clock, this.testClock);
    connection.failed$.subscribe(() => this.status.errors++);
    return connection;
  }
}
