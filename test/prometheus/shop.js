import { Controller, Get, Header } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Registry } from 'prom-client';
import {
  CircuitBreakers,
  LimitModule,
  LoadShedding,
  RateLimiters,
  SkipLoadShedding,
} from '../../dist/esm/index.js';
import { LimitPrometheusModule } from '../../dist/esm/prometheus/index.js';
import { RedisStorage } from '../../dist/esm/redis/index.js';
import { eventually } from '../../harness/eventually.js';

const repeat = (times, call) => Promise.allSettled(Array.from({ length: times }, (_, index) => call(index)));
const down = () => Promise.reject(new Error('down'));
const never = () => new Promise(() => {});

/** A replica that uses every feature that has a metric. */
export async function startShop(redisUrl) {
  const registry = new Registry();
  class Shop {
    metrics() {
      return registry.metrics();
    }

    work() {
      for (const until = performance.now() + 15; performance.now() < until;);
    }
  }
  const decorate = (name, ...decorators) =>
    Reflect.decorate(decorators, Shop.prototype, name, Object.getOwnPropertyDescriptor(Shop.prototype, name));
  decorate('metrics', Get('metrics'), Header('content-type', registry.contentType), SkipLoadShedding());
  decorate('work', Get('work'));
  Controller()(Shop);

  const limitModule = LimitModule.forRoot({
    storage: new RedisStorage(redisUrl, { namespace: 'shop', timeout: '10s' }),
    loadShedding: { maxWait: '10s' },
    limits: {
      login: { rate: '5/h' },
      trial: { rate: '1/h', dryRun: true },
      streams: { maxConcurrent: 10 },
      quota: { rate: '1000/month', lookup: (key) => (key === 'alice' ? undefined : down()) },
    },
    breakers: {
      payments: { minimumCalls: 3, openFor: '1h' },
      search: { maxConcurrent: 1, maxQueued: 5, timeout: false },
      webhooks: { minimumCalls: 3, openFor: '1h', maxConcurrent: 'auto' },
    },
  });
  const root = {
    module: class App {},
    imports: [limitModule, LimitPrometheusModule.register({ registry })],
    controllers: [Shop],
  };
  const app = await NestFactory.create(root, { logger: false, abortOnError: false });
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const take = (name, key) => app.get(RateLimiters).get(name).take(key);
  const execute = (name, work, key) => app.get(CircuitBreakers).get(name, key).execute(work);

  return {
    target: new URL(url).host,
    close: () => app.close(),

    async serveWell() {
      await Promise.all(['login', 'quota'].map((name) => take(name, 'alice')));
      await execute('search', () => 'found');
      await fetch(`${url}/work`);
    },

    async getIntoTrouble() {
      await repeat(1000, () => take('login', 'mallory'));
      await repeat(3, () => take('trial', 'mallory'));
      await repeat(2, () => take('streams', 'alice'));
      await take('quota', 'bob');
      await repeat(5, () => execute('payments', down));
      await repeat(5, () => execute('webhooks', down, 'dead.example'));
      void repeat(3, () => execute('search', never));
      const shedding = app.get(LoadShedding);
      await shedding.override({ maxWait: '20ms' }, '1h');
      await eventually(async () => {
        await repeat(20, () => fetch(`${url}/work`));
        return shedding.stats().refused.normal > 0;
      });
    },
  };
}
