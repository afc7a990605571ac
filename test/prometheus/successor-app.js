// A Node cluster of two apps on @prometheus-io/client. Prints what one worker exposes, and the aggregate of both.
import cluster from 'node:cluster';
import { once } from 'node:events';
import { NestFactory } from '@nestjs/core';
import { ClusterRegistry, register } from '@prometheus-io/client';
import { CircuitBreakers, LimitModule, RateLimiters } from 'nestjs-limit';
import { LimitPrometheusModule } from 'nestjs-limit/prometheus';
import { ManualClock } from 'nestjs-limit/testing';

const clusterRegistry = new ClusterRegistry();

function start(options, clock) {
  const limits = LimitModule.forRoot({ clock, limits: { login: { rate: '2/h' } }, breakers: { search: {} } });
  const root = { module: class App {}, imports: [limits, LimitPrometheusModule.register(options)] };
  return NestFactory.createApplicationContext(root, { logger: false, abortOnError: false });
}

if (cluster.isPrimary) {
  const workers = ['1s', '3s'].map((LATENCY) => cluster.fork({ LATENCY }));
  const [own] = await Promise.all(
    workers.map((worker) => new Promise((resolve) => worker.on('message', ({ own }) => own && resolve(own)))),
  );
  const aggregate = await clusterRegistry.clusterMetrics();
  await Promise.all(workers.map((worker) => once(worker.process.kill() && worker, 'exit')));

  const app = await start({ registry: register });
  await app.close();
  const afterClose = register.getMetricsAsArray();
  const withoutRegistry = await start({}).catch((error) => error.message);
  console.log(JSON.stringify({ own, aggregate, afterClose, withoutRegistry }));
} else {
  const clock = new ManualClock();
  const app = await start({ registry: register }, clock);
  const search = app.get(CircuitBreakers).get('search');
  for (let i = 0; i < 5; i++) await app.get(RateLimiters).get('login').take('alice');
  await search.execute(() => clock.advance(process.env.LATENCY));
  void search.execute(() => new Promise(() => {}));
  process.send({ own: await register.metrics() });
}
