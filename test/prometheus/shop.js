import { Controller, Get, Header, UseGuards } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { ClientProxyFactory, EventPattern, Transport } from '@nestjs/microservices';
import { PrometheusExporter } from '@opentelemetry/exporter-prometheus';
import { MeterProvider } from '@opentelemetry/sdk-metrics';
import { Registry } from 'prom-client';
import {
  CircuitBreakers,
  LimitModule,
  LoadShedding,
  RateLimit,
  RateLimiters,
  SkipLoadShedding,
  Throttle,
} from '../../dist/esm/index.js';
import { LimitOtelModule } from '../../dist/esm/otel/index.js';
import { LimitPrometheusModule } from '../../dist/esm/prometheus/index.js';
import { RedisStorage } from '../../dist/esm/redis/index.js';
import { eventually } from '../../harness/eventually.js';
import { freePort } from '../../harness/free-port.js';

const repeat = (times, call) => Promise.allSettled(Array.from({ length: times }, (_, index) => call(index)));
const down = () => Promise.reject(new Error('down'));
const never = () => new Promise(() => {});

/** A replica that uses every feature that has a metric, and serves them by prom-client and by OpenTelemetry. */
export async function startShop(redisUrl) {
  const registry = new Registry();
  class Shop {
    metrics() {
      return registry.metrics();
    }

    signIn() {}

    work() {
      for (const until = performance.now() + 15; performance.now() < until;);
    }
  }
  const decorate = (name, ...decorators) =>
    Reflect.decorate(decorators, Shop.prototype, name, Object.getOwnPropertyDescriptor(Shop.prototype, name));
  decorate('metrics', Get('metrics'), Header('content-type', registry.contentType), SkipLoadShedding());
  decorate('work', Get('work'));
  decorate('signIn', EventPattern('sign-in'), UseGuards(Throttle), RateLimit('login'));
  Controller()(Shop);
  const [host, otelPort, eventsPort] = ['127.0.0.1', await freePort(), await freePort()];
  const meterProvider = new MeterProvider({ readers: [new PrometheusExporter({ host, port: otelPort })] });
  const tcp = { transport: Transport.TCP, options: { host, port: eventsPort } };
  const events = ClientProxyFactory.create(tcp);

  const limitModule = LimitModule.forRoot({
    storage: new RedisStorage(redisUrl, { namespace: 'shop', timeout: '10s' }),
    loadShedding: { maxWait: '10s' },
    limits: {
      login: { rate: '5/h', key: 'global' },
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
    imports: [
      limitModule,
      LimitPrometheusModule.register({ registry }),
      LimitOtelModule.register({ meterProvider }),
    ],
    controllers: [Shop],
  };
  const app = await NestFactory.create(root, { logger: false, abortOnError: false });
  app.connectMicroservice(tcp);
  await app.startAllMicroservices();
  await app.listen(0, '127.0.0.1');
  const url = await app.getUrl();
  const take = (name, key) => app.get(RateLimiters).get(name).take(key);
  const execute = (name, work, key) => app.get(CircuitBreakers).get(name, key).execute(work);

  return {
    target: new URL(url).host,
    otelTarget: `${host}:${otelPort}`,
    close: () => Promise.all([Promise.resolve(events.close()), app.close(), meterProvider.shutdown()]),

    async serveWell() {
      await Promise.all(['login', 'quota'].map((name) => take(name, 'alice')));
      await execute('search', () => 'found');
      await fetch(`${url}/work`);
      events.emit('sign-in', {});
    },

    async getIntoTrouble() {
      await repeat(1000, () => take('login', 'mallory'));
      await repeat(9, () => events.emit('sign-in', {}));
      await repeat(3, () => take('trial', 'mallory'));
      await repeat(2, () => take('streams', 'alice'));
      await repeat(1, () => take('quota', 'bob'));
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
