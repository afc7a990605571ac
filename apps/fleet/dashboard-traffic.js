// Measures what leaves Redis while one dashboard is open on thirty replicas with 200 busy breakers each.
// The replicas are apps of this process, each with connections of its own. Needs `npm run build`.
import 'reflect-metadata';
import { once } from 'node:events';
import { get } from 'node:http';
import { createInterface } from 'node:readline';
import { setTimeout as sleep } from 'node:timers/promises';
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { CircuitBreakers, LimitModule } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { RedisStorage } from 'nestjs-limit/redis';
import { startRedis } from '../../harness/redis-server.js';

const [REPLICAS, BREAKERS] = [30, 200];
const [WARM_UP_VIEWS, MEASURED_VIEWS] = [3, 6];

const names = Array.from(
  { length: BREAKERS },
  (_, index) => `Service${index}Controller.${crypto.randomUUID().slice(0, 8)}`,
);
const redis = await startRedis();

async function startReplica() {
  class AppModule {}
  const imports = [
    LimitModule.forRoot({
      storage: new RedisStorage(redis.url, { namespace: 'shop', timeout: '30s' }),
      breakers: Object.fromEntries(names.map((name) => [name, {}])),
    }),
    LimitDashboardModule.register({ path: 'limits', unprotected: true }),
  ];
  Module({ imports })(AppModule);
  const app = await NestFactory.create(AppModule, { logger: false });
  await app.listen(0, '127.0.0.1');
  return app;
}

/** Rates and latencies differ everywhere, since equal figures would flatter the compression of reports. */
async function keepBusy(app) {
  const breakers = names.map((name) => app.get(CircuitBreakers).get(name));
  for (;;) {
    for (const breaker of breakers) {
      const calls = Math.ceil(3 * Math.random());
      for (let i = 0; i < calls; i++) void breaker.execute(() => sleep(200 * Math.random()));
    }
    await sleep(900 + 200 * Math.random());
  }
}

/** The stream ends every 50 seconds, and a page then opens another. */
async function* viewsOf(app) {
  for (;;) {
    const [stream] = await once(get(`${await app.getUrl()}/limits/events`), 'response');
    for await (const line of createInterface(stream))
      if (line.startsWith('data: {')) yield JSON.parse(line.slice('data: '.length));
  }
}

const bytesSent = async () =>
  Number(/total_net_output_bytes:(\d+)/.exec(await redis.call('INFO', 'stats'))[1]);

const apps = await Promise.all(Array.from({ length: REPLICAS }, startReplica));
for (const app of apps) void keepBusy(app);

const readings = [];
for await (const view of viewsOf(apps[0])) {
  if (view.replicas < REPLICAS) continue;
  readings.push({ bytes: await bytesSent(), at: performance.now() });
  if (readings.length > WARM_UP_VIEWS + MEASURED_VIEWS) break;
}

// A view is due each second. On a busy machine they come later, so the bytes for each view are the fair figure.
const [first, last] = [readings[WARM_UP_VIEWS], readings.at(-1)];
const megabytes = (last.bytes - first.bytes) / 1e6;
const seconds = (last.at - first.at) / 1000;
console.log(
  `${(megabytes / MEASURED_VIEWS).toFixed(2)} MB for each view, ${(megabytes / seconds).toFixed(2)} MB/s`,
);
await redis.stop();
process.exit();
