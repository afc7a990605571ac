// Prints by how many bytes the heap grows for each key, where every key is a slice of 95 kB of a client's text.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { setImmediate } from 'node:timers/promises';
import { LimitEvents, LimitModule, MemoryStorage, RateLimiters } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';

const KEYS = 500;
const [url] = process.argv.slice(2);
const limits = {
  refused: { rate: '1/h', blockFor: '1h', trackKeys: true },
  quota: { rate: '1/month', lookup: async () => ({ rate: '1/year' }) },
  slots: { maxConcurrent: 1 },
  abandoned: { algorithm: 'leaky-bucket', rate: '1/h', maxWait: '1 day' },
};
const storage = url
  ? new RedisStorage(url, { namespace: `heap-${process.pid}`, timeout: '20s' })
  : new MemoryStorage();
class AppModule {}
Module({ imports: [LimitModule.forRoot({ storage, limits })] })(AppModule);
const app = await NestFactory.createApplicationContext(AppModule, { logger: false });
const events = [];
app.get(LimitEvents).refusals$.subscribe((event) => events.push(event));

async function visit(limiter, number) {
  const key = JSON.parse(`"customer-${number}@example.com${' '.repeat(95_000)}"`).trim();
  await limiter.take(key);
  const caller = new AbortController();
  const second = limiter.take(key, { signal: caller.signal }).catch(() => {});
  await limiter.peek(key);
  caller.abort();
  await second;
  if (number % 2 === 0) await limiter.block(key, '1h');
}

async function heapUsed() {
  await setImmediate();
  globalThis.gc();
  return process.memoryUsage().heapUsed;
}

const growth = {};
for (const limiter of app.get(RateLimiters).list()) {
  const before = await heapUsed();
  await Promise.all(Array.from({ length: KEYS }, (_, number) => visit(limiter, number)));
  growth[limiter.name] = ((await heapUsed()) - before) / KEYS;
}
console.log(JSON.stringify(growth));
await app.close();
