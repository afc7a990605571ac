import { jest } from '@jest/globals';
import { randomUUID } from 'node:crypto';
import { setImmediate } from 'node:timers/promises';
import { PostgresStorage } from 'nestjs-limit/postgres';
import { RedisStorage } from 'nestjs-limit/redis';
import { SharedStorage } from 'nestjs-limit/storage';
import { startPostgres } from '../../harness/postgres-server.js';
import { MemoryStorage } from '../../libs/limit/src/storage/memory-storage.js';
import { Clock } from '../../libs/limit/src/time/clock.js';
import { startRedis } from '../support/redis.js';
import { mapBackend } from './map-backend.js';

/** A clock that a test sets to any time, earlier ones too. It fires no timers. */
export class SetClock extends Clock {
  time = 0;

  override now() {
    return this.time;
  }

  protected override arm() {}
}

/** Gives the way to make a storage that runs on a test's clock, and is empty unless a namespace is given again. */
const maker =
  (make) =>
  (testClock, namespace: string = randomUUID()) =>
    Object.assign(make({ namespace, timeout: '20s' }), { testClock });

function useServer(start, Storage) {
  let server;
  beforeAll(async () => void (server = await start()));
  afterAll(() => server.stop());
  return maker((options) => new Storage(server.url, options));
}

export const useOnRedis = () => useServer(startRedis, RedisStorage);
export const useOnPostgres = () => useServer(startPostgres, PostgresStorage);

/** The makers of each kind of storage, with servers for the spec file. A slow one gets PostgreSQL alone. */
export function useStorages(): Record<string, (testClock, namespace?: string) => any> {
  // Some cases make thousands of round trips, which a busy machine makes slow.
  jest.setTimeout(120_000);
  if (expect.getState().testPath!.endsWith('.slow.spec.ts')) return { postgres: useOnPostgres() };
  const backend = mapBackend();
  return {
    memory: () => new MemoryStorage(),
    redis: useOnRedis(),
    backend: maker((options) => new SharedStorage(backend, options)),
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
