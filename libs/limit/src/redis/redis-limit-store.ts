import type { LimitStore } from '../storage/limit-store.js';
import type { Operation } from '../storage/operation.js';
import type { Clock } from '../time/clock.js';
import type { Connection } from './connection/connection.js';
import { Dispatcher } from './dispatcher.js';

/** Keeps limits in Redis. */
export class RedisLimitStore implements LimitStore {
  readonly dispatcher: Dispatcher;

  constructor(connection: Connection, _appClock: Clock, testClock: Clock | undefined) {
    this.dispatcher = new Dispatcher(connection, testClock);
  }

  run(operations: readonly Operation[]): Promise<void> | undefined {
    return this.dispatcher.run(operations);
  }

  close(): void {
    this.dispatcher.flush();
  }
}
