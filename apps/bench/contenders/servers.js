// One route behind each guard. Both limiters send their three X-RateLimit headers, as they do by default.
import assert from 'node:assert/strict';
import { Controller, Get, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { BODY } from '../http-traffic.js';
import { decorateMethod, LimitModule, moduleOf, quiet, redisStorage, Throttle } from '../library.js';
import { allowance, HOUR } from './limiter.js';
import { client } from './redis.js';

// @nestjs/throttler's memory store walks all of a key's hits on each request, so it only races over many keys.
const apiKey = (request) => request.headers['x-api-key'];

const guards = {
  async 'nestjs-limit'({ limit, byAddress, onRedis, redisUrl }) {
    const limits = { default: { ...allowance(limit), key: byAddress ? 'ip' : apiKey } };
    const storage = onRedis ? await redisStorage(redisUrl) : undefined;
    return {
      guard: Throttle,
      imports: [LimitModule.forRoot({ limits, storage, trustProxy: 0 })],
      counts: true,
    };
  },

  async '@nestjs/throttler'(load) {
    const { ThrottlerGuard, ThrottlerModule } = await import('@nestjs/throttler');
    const { ThrottlerStorageRedisService } = await import('@nest-lab/throttler-storage-redis');
    const options = {
      throttlers: [{ ttl: HOUR, limit: load.limit }],
      getTracker: apiKey,
      storage: load.onRedis ? new ThrottlerStorageRedisService(client(load)) : undefined,
    };
    return { guard: ThrottlerGuard, imports: [ThrottlerModule.forRoot(options)], counts: true };
  },

  'a guard that returns true': () => ({ guard: { canActivate: () => true }, imports: [], counts: false }),
};

export async function start(name, load) {
  const { guard, imports, counts } = await guards[name](load);
  let served = 0;

  class Route {
    serve() {
      served++;
      return BODY;
    }
  }
  decorateMethod(Route, 'serve', Get());
  Reflect.decorate([Controller(), UseGuards(guard)], Route);

  const app = await NestFactory.create(
    moduleOf({ imports, controllers: [Route] }),
    new FastifyAdapter(),
    quiet,
  );
  await app.listen(0, '127.0.0.1');
  const { port } = app.getHttpServer().address();

  // The load has seen a 200 for each request; a limiter must also have counted them.
  async function check() {
    const left = load.limit - Math.ceil(served / load.keys) - 1;
    const { headers } = await fetch(`http://127.0.0.1:${port}`, { headers: { 'x-api-key': 'key-0' } });
    assert.equal(headers.get('x-ratelimit-remaining'), counts ? String(left) : null, 'balance of a key');
  }

  return { port, check };
}
