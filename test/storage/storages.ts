import { jest } from '@jest/globals';
import { randomUUID } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { RedisStorage } from 'nestjs-limit/redis';
import { MemoryStorage } from '../../libs/limit/src/storage/memory-storage.js';
import { Clock } from '../../libs/limit/src/time/clock.js';
import { startRedis } from '../support/redis.js';

/** A clock that a test sets to any time, earlier ones too. It fires no timers. */
export class SetClock extends Clock {
  time = 0;

  override now() {
    return this.time;
  }

  protected override arm() {}
}

/** Ways to make an empty storage of each kind that runs on a test's clock. Starts a Redis for the spec file. */
export function useStorages() {
  // Some cases make thousands of round trips, which a busy machine makes slow.
  jest.setTimeout(120_000);
  let server;
  beforeAll(async () => void (server = await startRedis()));
  afterAll(() => server.stop());
  return {
    memory: (_clock) => new MemoryStorage(),
    redis: (testClock) => {
      const storage = new RedisStorage(server.url, { namespace: randomUUID(), timeout: '20s' });
      return Object.assign(storage, { testClock });
    },
  };
}

/** Gives a way to wait until an open storage has answered all that it was asked, and all that followed from that. */
export function answersOf(storage) {
  const { limits } = storage;
  const run = limits.run.bind(limits);
  let unanswered = 0;
  limits.run = (operations, next) => (
    unanswered++,
    run(operations, (outcomes) => (unanswered--, next(outcomes)))
  );
  return async () => {
    do await setImmediate();
    while (unanswered > 0);
  };
}
