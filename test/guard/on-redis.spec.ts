import { afterAll, beforeAll, expect, it } from '@jest/globals';
import { Controller, Get } from '@nestjs/common';
import { randomUUID } from 'node:crypto';
import { type LimitOptions, Pace } from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';
import { GLOBAL_GUARD, later, serve } from './rig.js';

let redis;
beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis.stop());

async function start(limits: Record<string, LimitOptions>, setup = {}) {
  const link = await startProxy(redis);
  later(() => link.stop());
  const storage = new RedisStorage(link.url, { namespace: randomUUID(), timeout: '10s' });
  return { link, ...(await serve({ storage, clock: undefined, limits }, setup)) };
}

it('a read whose client leaves while the guard awaits Redis gets no handler and no charge', async () => {
  const seen = { runs: 0 };
  @Controller()
  class Reports {
    @Get() read() {
      seen.runs++;
    }
  }
  const client = new AbortController();
  // The socket is destroyed once the guard has asked, and before any reply can be read.
  const key = ({ socket }) => (queueMicrotask(() => (socket.destroy(), client.abort())), 'ann');
  const app = await start(
    {
      default: { maxConcurrent: 3, key },
      rate: { rate: '5/h', always: true, key },
      quota: { rate: '5/month', always: true, key },
    },
    { controllers: [Reports], providers: [GLOBAL_GUARD] },
  );
  app.link.delayReplies(100);
  app.link.takeSent();

  await expect(app.get('/', {}, client.signal)).rejects.toThrow();
  await eventually(() => app.link.takeSent().includes('quota'));

  const used = () =>
    Promise.all(['default', 'rate', 'quota'].map(async (name) => (await app.limiter(name).peek('ann')).used));
  await eventually(async () => expect(await used()).toEqual([0, 0, 0]));
  expect(seen.runs).toBe(0);
});

it('a quota that is made a dry run counts every call, through an outage too', async () => {
  const app = await start({ quota: { rate: '10/month' } });
  const quota = app.limiter('quota');
  const call = (times) => Promise.all(Array.from({ length: times }, () => quota.tryAcquire('ann')));
  await call(12);
  await quota.override({ dryRun: true }, '1h');
  const served = [...(await call(20)), ...(await call(1))];
  app.link.cut();
  served.push(...(await call(5)), ...(await call(4)));
  app.link.restore();

  expect(served).not.toContain(false);
  await eventually(async () => expect(await quota.peek('ann')).toMatchObject({ used: 40, degraded: false }));
});

it('a costly waiter that leaves gives its permits back, with a cheap one behind it', async () => {
  const app = await start({ tokens: { rate: '1000/1000h', maxWait: Infinity } });
  const tokens = app.limiter('tokens');
  const used = (amount) => eventually(async () => Math.round((await tokens.peek('ann')).used) === amount);
  await tokens.take('ann', { cost: 1000 });
  const [costly, cheap] = [900, 10].map((cost) => {
    const caller = new AbortController();
    tokens.take('ann', { cost, signal: caller.signal }).catch(() => {});
    return caller;
  });
  await used(1910);
  costly.abort();
  await used(1010);
  cheap.abort();
  await used(1000);
});

it('a holder that stalls past its lease is told', async () => {
  const app = await start({ jobs: { maxConcurrent: 2, lease: '100ms' } });
  const [early, late] = [await app.limiter('jobs').take('ann'), await app.limiter('jobs').take('ann')];
  const { signal } = early;
  Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 250);
  await eventually(() => signal.aborted);
  expect([late.signal.aborted, app.warnings]).toEqual([
    true,
    expect.arrayContaining([expect.stringContaining('lease')]),
  ]);
});

it('@Pace and acquire tell of a cost that can never fit', async () => {
  class Model {
    @Pace('tokens', { cost: 11 }) async ask() {}
  }
  const { app, limiter } = await start({ tokens: { rate: '10/s', maxWait: '1s' } }, { providers: [Model] });
  await expect(app.get(Model).ask()).rejects.toMatchObject({ code: 'COST_TOO_HIGH', status: 503 });
  await expect(limiter('tokens').acquire('ann', { cost: 11 })).rejects.toMatchObject({
    code: 'COST_TOO_HIGH',
  });
});
