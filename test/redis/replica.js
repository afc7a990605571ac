// One replica of an app, on the built package. It runs the commands that its parent sends.
import { Module } from '@nestjs/common';
import { NestFactory } from '@nestjs/core';
import { Redis } from 'ioredis';

const { url, namespace, limits, skewMs = 0 } = JSON.parse(process.argv[2]);

// As on a machine whose clock is wrong. It must be so before the library loads.
const [realNow, { timeOrigin }] = [Date.now, performance];
Date.now = () => realNow() + skewMs;
Object.defineProperty(performance, 'timeOrigin', { value: timeOrigin + skewMs });
const { CircuitBreakers, Clock, LimitModule, RateLimiters } = await import('nestjs-limit');
const { RedisStorage } = await import('nestjs-limit/redis');

const client = new Redis(url);
const storage = new RedisStorage(client, { namespace, timeout: '20s' });
const options = {
  storage,
  limits,
  breakers: { payments: { minimumCalls: 1, openFor: '1h' } },
  onStorageError: 'deny',
};
class AppModule {}
Module({ imports: [LimitModule.forRoot(options)] })(AppModule);
const app = await NestFactory.createApplicationContext(AppModule, { logger: ['error'] });
const limiter = (name) => app.get(RateLimiters).get(name);
const times = (count, call) => Promise.all(Array.from({ length: count }, call));

const commands = {
  now: () => app.get(Clock).now(),

  async passes(name, count) {
    return (await times(count, () => limiter(name).tryAcquire('key'))).filter(Boolean).length;
  },

  /** When the calls were asked for and went, on the machine's one clock, and how far ahead they left the key reserved. */
  async pace(name, count) {
    const now = () => Number(process.hrtime.bigint()) / 1e6;
    const askedAt = now();
    const departures = times(count, () => limiter(name).acquire('key').then(now));
    const { resetAfterMs } = await limiter(name).peek('key');
    return { askedAt, reservedMs: resetAfterMs, wentAt: await departures };
  },

  async closeWhileBusy(name) {
    const breaker = app.get(CircuitBreakers).get('payments');
    await breaker.execute(() => Promise.reject(new Error('down'))).catch(() => {});
    const { state } = breaker;
    await limiter(name).acquire('key');
    const waiters = times(3, () =>
      limiter(name)
        .acquire('key')
        .catch((error) => error.getStatus()),
    );
    await limiter(name).peek('key');
    await app.close();
    const outcome = { state, waiters: await waiters, pong: await client.ping() };
    await client.quit();
    return outcome;
  },
};

process.on('message', async ([command, ...args]) => process.send(await commands[command](...args)));
process.send('ready');
