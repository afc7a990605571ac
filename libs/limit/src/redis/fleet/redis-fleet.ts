import { BehaviorSubject } from 'rxjs';
import { Warnings } from '../../log.js';
import type { ChangeStore, LiveChange } from '../../storage/live-changes.js';
import type { Fleet } from '../../storage/fleet.js';
import type { Connection } from '../connection/connection.js';
import { RedisBus } from '../redis-bus.js';
import { CHANGE } from './entries.js';
import { CircuitsByKey, PlainCircuits } from './redis-circuits.js';
import { SharedChanges } from './shared-changes.js';
import { SharedState, type StateListener, type StateNames } from './shared-state.js';

/** The hashes and their channels. One hash tag keeps every key of a script on one master. */
const MAIN = { key: '{board}', channel: 'board' };
/** Apart from the rest, so that an app with no shared keys reads none. */
const KEYS = { key: '{board}:keys', channel: 'keys' };

/** All that replicas tell each other through Redis: circuits, live changes and messages. */
export class RedisFleet extends PlainCircuits implements Fleet {
  readonly byKey: CircuitsByKey = new CircuitsByKey(() => this.openKeys());
  readonly bus = new RedisBus();
  readonly changes: ChangeStore = {
    inForce$: new BehaviorSubject<ReadonlyMap<string, LiveChange>>(new Map()),
    publish: (id, value, durationMs) => this.#changes.publish(id, value, durationMs),
  };

  private readonly warnings = new Warnings();
  // Private in earnest, so that logging the storage shows no password.
  #connection?: Connection;
  readonly #states = new Map<StateNames, SharedState>();
  #changes!: SharedChanges;

  /** Resolves once the wait for Redis is over and the shared state has been read, or has failed to be. */
  async open(connection: Connection, ready: Promise<void>): Promise<void> {
    this.#connection = connection;
    const main = this.openState(connection, MAIN, (fields, isAfterOutage) => {
      // Changes go first: a force closes the record behind it, and that must not show as a closing.
      const changed = fields.filter((field) => field.startsWith(CHANGE));
      if (changed.length > 0 || isAfterOutage)
        this.changes.inForce$.next(this.#changes.update(changed, isAfterOutage));
      this.announce(fields, isAfterOutage);
    });
    this.use(main);
    this.#changes = new SharedChanges(main);
    this.openKeys();
    this.bus.open(connection, (script, args) => main.run(script, [], args));
    await ready;
    await Promise.all([...[...this.#states.values()].map(({ reads }) => reads.now()), this.bus.ready()]);
  }

  close(): void {
    this.bus.close();
    this.use(undefined);
    this.byKey.use(undefined);
    for (const state of this.#states.values()) state.close();
    this.#states.clear();
    this.#connection = undefined;
  }

  /** An app with no shared keys never reads their hash, nor listens to their channel. */
  private openKeys(): void {
    const connection = this.#connection;
    if (!connection || !this.byKey.isWatched || this.#states.has(KEYS)) return;
    this.byKey.use(this.openState(connection, KEYS, (...news) => this.byKey.announce(...news)));
  }

  private openState(connection: Connection, names: StateNames, listener: StateListener): SharedState {
    const state = new SharedState(connection, names, this.warnings, listener);
    this.#states.set(names, state);
    return state;
  }
}
