// A call takes a slot and releases it. Each key has more slots than there are callers, so none has to wait.
import assert from 'node:assert/strict';
import { redisStorage, startLimiter } from '../library.js';
import { addresses, traffic } from '../traffic.js';
import { allowance } from './limiter.js';
import { client } from './redis.js';

const SLOTS = 1000;

const storageOf = ({ onRedis, redisUrl }) => (onRedis ? redisStorage(redisUrl) : undefined);

const contenders = {
  async 'nestjs-limit'(load) {
    const limiter = await startLimiter({ maxConcurrent: SLOTS }, await storageOf(load));
    return {
      async call(key) {
        const { allowed, release } = await limiter.take(key);
        await release();
        return allowed;
      },
      held: async (key) => (await limiter.peek(key)).used,
    };
  },

  async 'a rate decision'(load) {
    const limiter = await startLimiter(allowance(1e9), await storageOf(load));
    return { call: async (key) => (await limiter.take(key)).allowed, held: () => 0 };
  },

  async 'redis-semaphore'(load) {
    const { Semaphore } = await import('redis-semaphore');
    const redis = client(load);
    return {
      async call(key) {
        const semaphore = new Semaphore(redis, key, SLOTS, { acquireAttemptsLimit: 1 });
        const isTaken = await semaphore.tryAcquire();
        await semaphore.release();
        return isTaken;
      },
      held: (key) => redis.zcard(`semaphore:${key}`),
    };
  },

  async bottleneck(load) {
    const { default: Bottleneck } = await import('bottleneck');
    const { Redis } = await import('ioredis');
    const connection = new Bottleneck.IORedisConnection({ Redis, client: client(load) });
    const group = new Bottleneck.Group({ maxConcurrent: SLOTS, connection, id: `bench-${process.pid}` });
    return {
      call: (key) => group.key(key).schedule(async () => true),
      held: (key) => group.key(key).running(),
    };
  },
};

export async function start(name, load) {
  const { call, held } = await contenders[name](load);
  const keys = addresses(load.keys);
  const { turn, counts } = traffic({ call, passed: Boolean }, keys, load);
  async function check() {
    assert.equal(counts.passes, counts.calls, 'calls admitted');
    assert.equal(await held(keys[0]), 0, 'slots still held');
  }
  return { turn, check };
}
