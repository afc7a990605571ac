import { parse } from '../config/problems.js';
import type { Duration } from '../config/value-types.js';
import { fields, flag, isUnset, positiveDuration, value } from '../config/values.js';
import { LayeredStore } from '../storage/layers/layered-store.js';
import { LimitStorage } from '../storage/limit-storage.js';
import type { LimitStore } from '../storage/limit-store.js';
import type { Clock } from '../time/clock.js';
import { ClusterConnection } from './connection/cluster-connection.js';
import type { Connection } from './connection/connection.js';
import { readSettings, type RedisConnection } from './connection/settings.js';
import { SingleConnection } from './connection/single-connection.js';
import { RedisFleet } from './fleet/redis-fleet.js';
import { prefixOf } from './keys.js';
import { ScriptDecider } from './limits/script-decider.js';

/** The options of `RedisStorage`. */
export interface RedisStorageOptions {
  /** The service's name, such as `'orders'`. Apps with the same one share their limits and circuits. */
  namespace: string;
  /** How long Redis may owe an answer in silence before that is an outage. Default `'250ms'`. */
  timeout?: Duration;
  /** Set `false` for a Redis that is billed by the command: an idle replica then sends nothing. Default `true`. */
  heartbeat?: boolean;
}

const START_UP_MS = 2000;

const optionsSchema = fields({
  namespace: value(
    "the service's name, as in new RedisStorage(url, { namespace: 'orders' }); apps with the same one share their limits",
    (input) => (typeof input === 'string' ? input.trim() : undefined),
  ),
  timeout: positiveDuration.default(250),
  heartbeat: flag.default(true),
});

/** Shares limits and circuits among replicas, through connections of its own to Redis or Valkey. */
export class RedisStorage extends LimitStorage {
  /** Always `'redis'`. */
  readonly kind = 'redis';

  /** @internal */
  override readonly fleet: RedisFleet = new RedisFleet();
  /** @internal */
  readonly changes = this.fleet.changes;
  /** @internal */
  readonly bus = this.fleet.bus;

  /** @internal Takes the place of Redis's time, so that tests can run one table on both storages. */
  testClock: Clock | undefined;

  // These are private in earnest, so that logging the storage shows no password.
  readonly #target: RedisConnection | undefined;
  readonly #options: { namespace: string; timeout: number; heartbeat: boolean };
  #connection!: Connection;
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
  open(clock: Clock): Promise<void> {
    const settings = readSettings(this.#target);
    const { namespace, timeout, heartbeat } = this.#options;
    const options = { prefix: prefixOf(settings.keyPrefix, namespace), timeoutMs: timeout, heartbeat };
    const connection = settings.isCluster
      ? new ClusterConnection(settings, options)
      : new SingleConnection(settings, options);
    this.#connection = connection;
    this.#limits = new LayeredStore(
      new ScriptDecider(connection, this.testClock),
      this.status,
      clock,
      this.testClock,
    );
    connection.failed$.subscribe(() => this.status.errors++);
    return this.fleet.open(connection, this.#reportOutages(connection));
  }

  /** @internal */
  async close(): Promise<void> {
    const connection = this.#connection;
    this.fleet.close();
    await this.#limits.close();
    await connection.close();
  }

  /** A Redis that comes within the wait at start-up was never down. */
  async #reportOutages(connection: Connection): Promise<void> {
    await connection.ready(START_UP_MS);
    if (connection.isClosed) return;
    connection.trouble$().subscribe((error) => this.status.outage$.next(error));
  }
}
