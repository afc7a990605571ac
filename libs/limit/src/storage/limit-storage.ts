import { BehaviorSubject, Subject } from 'rxjs';
import type { UnsentUsage } from '../events.js';
import type { Clock } from '../time/clock.js';
import type { Fleet } from './fleet.js';
import type { LimitStore } from './limit-store.js';
import type { ChangeStore } from './live-changes.js';
import type { MessageBus } from './message-bus.js';

/** @internal How a storage is doing. */
export class StorageStatus {
  /** The cause of the present outage, or `undefined` while all is well. */
  readonly outage$ = new BehaviorSubject<Error | undefined>(undefined);
  /** Usage that the storage will never get. */
  readonly unsent$ = new Subject<UnsentUsage[]>();
  /** Commands that failed so far. */
  errors = 0;
}

/** Where limits and live changes are kept: a `MemoryStorage`, a `RedisStorage` or a `SharedStorage`. Also its injection token. */
export abstract class LimitStorage {
  /** Such as `'memory'`, `'redis'` or `'postgres'`. */
  abstract readonly kind: string;

  /** @internal Only to be used while the storage is open. */
  abstract readonly limits: LimitStore;
  /** @internal */
  abstract readonly changes: ChangeStore;
  /** @internal */
  abstract readonly bus: MessageBus;
  /** @internal Shared circuits, on a storage that other processes can reach. */
  readonly fleet?: Fleet;
  /** @internal */
  readonly status = new StorageStatus();

  /** @internal Whether it has been given a server's address, which may be missing where it goes unused. */
  get hasServer(): boolean {
    return false;
  }

  /** @internal Throws or rejects on a mistake in its settings or its server's, but not because a server is unavailable. */
  abstract open(clock: Clock): Promise<void> | undefined;

  /** @internal Rejects if the server is known to drop keys before their time, which would lose that limit's counts. */
  checkRetention?(limit: string): Promise<void>;

  /** @internal It can be opened again. */
  abstract close(): Promise<void> | undefined;
}
