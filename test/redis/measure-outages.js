// Prints the table of outages in docs/redis.md. Build the package first.
import { setTimeout as sleep } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { LimitEvents, LimitModule, RateLimiters } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { eventually } from '../../harness/eventually.js';
import { freePort } from '../../harness/free-port.js';
import { startRedis } from '../../harness/redis-server.js';

const ROUNDS = 5;
const OUTAGE_MS = 3000;
const CALL_EVERY_MS = 2;

const maxmemory = (bytes) => (redis) => redis.call('CONFIG', 'SET', 'maxmemory', bytes);
const OUTAGES = {
  frozen: [(redis) => redis.freeze(), (redis) => redis.thaw()],
  killed: [(redis) => redis.kill(), (redis) => redis.restart()],
  full: [maxmemory(1), maxmemory(0)],
  demoted: [
    async (redis) => redis.call('REPLICAOF', redis.host, await freePort()),
    (redis) => redis.call('REPLICAOF', 'NO', 'ONE'),
  ],
};

async function measure([begin, end]) {
  const redis = await startRedis();
  const storage = new RedisStorage(redis.url, { namespace: 'outages' });
  const imports = [LimitModule.forRoot({ storage, limits: { limit: { rate: '1000/s' } } })];
  const root = Reflect.decorate([Module({ imports })], class AppModule {});
  const app = await NestFactory.createApplicationContext(root, { logger: false });
  const limiter = app.get(RateLimiters).get('limit');
  const heardAt = {};
  app.get(LimitEvents).storage$.subscribe(({ status }) => (heardAt[status] = performance.now()));

  const figures = { longestCall: 0, longestOnceKnown: 0 };
  const traffic = setInterval(async () => {
    const figure = heardAt.down && !heardAt.up ? 'longestOnceKnown' : 'longestCall';
    const startedAt = performance.now();
    await limiter.take('key');
    figures[figure] = Math.max(figures[figure], performance.now() - startedAt);
  }, CALL_EVERY_MS);

  await sleep(200);
  await begin(redis);
  await sleep(OUTAGE_MS);
  await end(redis);
  const endedAt = performance.now();
  await eventually(() => 'up' in heardAt);
  clearInterval(traffic);
  await app.close();
  await redis.stop();
  return { ...figures, untilUp: Math.max(0, heardAt.up - endedAt) };
}

const table = {};
for (const [name, outage] of Object.entries(OUTAGES)) {
  const rounds = [];
  while (rounds.length < ROUNDS) rounds.push(await measure(outage));
  const summary = (figure) => {
    const sorted = rounds.map((round) => round[figure].toFixed(1)).sort((a, b) => a - b);
    return [figure, `${sorted[ROUNDS >> 1]} (${sorted.at(-1)})`];
  };
  table[name] = Object.fromEntries(Object.keys(rounds[0]).map(summary));
}
console.log(`Milliseconds: the median of ${ROUNDS} rounds, and the worst.`);
console.table(table);
