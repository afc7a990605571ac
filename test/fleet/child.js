// One replica in a process of its own, which runs the methods that processes.js asks for.
// The rollout test runs a copy of this file on version 1.1.
import { setTimeout as sleep } from 'node:timers/promises';
import { NestFactory } from '@nestjs/core';
import { CircuitBreakers, LimitEvents, LimitModule, LimitStorage, RateLimiters } from 'nestjs-limit';
import { LimitDashboardModule } from 'nestjs-limit/dashboard';
import { RedisStorage } from 'nestjs-limit/redis';
import { ManualClock } from 'nestjs-limit/testing';

let app, breaker, changedAt;
/** The calls that the dependency has yet to answer. */
const held = [];
const taken = [];
const warnings = [];
const logger = { log() {}, error() {}, warn: (text) => text.startsWith('Circuit ') || warnings.push(text) };

const down = (fields) => Promise.reject(Object.assign(new Error('down'), fields));
const limiter = (name) => app.get(RateLimiters).get(name);

const methods = {
  /** Replaces the app with a new one. The storage's timeout is long, so that a busy machine is no outage. */
  async start(url, namespace, payments, { isStill, limits, key } = {}) {
    await app?.close();
    held.length = taken.length = warnings.length = 0;
    const storage = new RedisStorage(url, { namespace, timeout: '10s' });
    const module = LimitModule.forRoot({
      storage,
      clock: isStill ? new ManualClock() : undefined,
      limits,
      breakers: { payments },
    });
    app = await NestFactory.createApplicationContext(module, { logger, abortOnError: false });
    breaker = app.get(CircuitBreakers).get('payments', key);
    app.get(LimitEvents).breakers$.subscribe(() => (changedAt = methods.now()));
  },

  /** Replaces the app with one that serves a dashboard, and gives that page's address. */
  async serveDashboard(url, namespace) {
    await app?.close();
    warnings.length = 0;
    const imports = [
      LimitModule.forRoot({
        storage: new RedisStorage(url, { namespace, timeout: '10s' }),
        breakers: { payments: {} },
      }),
      LimitDashboardModule.register({ path: 'limits', unprotected: true }),
    ];
    app = await NestFactory.create({ module: class App {}, imports }, { logger, abortOnError: false });
    await app.listen(0, '127.0.0.1');
    breaker = app.get(CircuitBreakers).get('payments');
    return app.getUrl();
  },

  /** Makes a call that fails, with an error that has these fields. Gives whether it reached the dependency. */
  fail: (fields) => breaker.execute(() => down(fields)).catch((error) => error.code !== 'CIRCUIT_OPEN'),

  /** Makes calls at once. Gives how many reached the dependency, which holds them until `answer`. */
  async hold(calls) {
    const reaches = (decided) => {
      const work = () => new Promise((resolve) => decided(held.push(resolve)));
      breaker.execute(work).catch(() => decided(false));
    };
    return (await Promise.all(Array.from({ length: calls }, () => new Promise(reaches)))).filter(Boolean)
      .length;
  },

  answer: (isGood) => held.splice(0).forEach((resolve) => resolve(isGood ? 'fine' : down())),

  /** Calls for a while, `everyMs` apart on average. Gives the calls, and how many of them were refused. */
  async callFor(ms, everyMs, isGood) {
    const counts = { calls: 0, refused: 0 };
    for (const endsAt = methods.now() + ms; methods.now() < endsAt; counts.calls++) {
      const error = await breaker.execute(() => (isGood ? undefined : down())).catch((error) => error);
      if (error?.code === 'CIRCUIT_OPEN') counts.refused++;
      await sleep(2 * Math.random() * everyMs);
    }
    return counts;
  },

  /** One call on each of so many keys. */
  async callKeys(name, count, isGood) {
    for (let index = 0; index < count; index++) {
      const keyed = app.get(CircuitBreakers).get('payments', `${name}-${index}.example`);
      await keyed.execute(() => (isGood ? undefined : down())).catch(() => {});
      if (index % 100 === 0) await sleep(1);
    }
  },

  /** Asks a limit for permits at once. Gives how many it got, and keeps them until `release`. */
  async take(name, key, calls) {
    const decisions = await Promise.all(Array.from({ length: calls }, () => limiter(name).take(key)));
    const admitted = decisions.filter(({ allowed }) => allowed);
    taken.push(...admitted);
    return admitted.length;
  },

  release: () => Promise.all(taken.splice(0).map((decision) => decision.release())),

  onLimiter: (name, method, ...args) => limiter(name)[method](...args),
  onBreaker: (method, ...args) => breaker[method](...args),
  isConnected: () => app.get(LimitStorage).fleet.reachable,
  loadedFrom: () => import.meta.resolve('nestjs-limit'),
  warnings: () => warnings,
  force: (state) => breaker.force(state, '1h'),
  fleetStats: () => breaker.fleetStats(),
  state: () => breaker.state,
  /** Milliseconds on a clock that all processes of one machine share. */
  now: () => Number(process.hrtime.bigint()) / 1e6,
  changedAt: () => changedAt,
};

process.on('message', async ({ id, method, args }) => {
  try {
    process.send({ id, result: await methods[method](...args) });
  } catch (error) {
    process.send({ id, error: error.stack });
  }
});
