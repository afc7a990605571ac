import { afterAll, beforeAll, describe, expect, it } from '@jest/globals';
import { Controller, Get, Query, UseGuards } from '@nestjs/common';
import {
  Clock,
  type Decision,
  type LimitModuleOptions,
  RateLimit,
  RateLimitDecision,
  Throttle,
} from 'nestjs-limit';
import { RedisStorage } from 'nestjs-limit/redis';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';
import { later, PLATFORMS, serve, type Setup } from './rig.js';

let redis: Awaited<ReturnType<typeof startRedis>>;
beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis.stop());

describe.each(PLATFORMS)('a request on %s', (platform) => {
  async function start(options: LimitModuleOptions, setup?: Setup) {
    const handled: string[] = [];
    @Controller()
    class Routes {
      @Get()
      @UseGuards(Throttle)
      @RateLimit(...Object.keys(options.limits!))
      get(@Query('id') id: string, @RateLimitDecision() { waitedMs }: Decision) {
        handled.push(id);
        return { waitedMs };
      }
    }
    return { ...(await serve(options, { platform, controllers: [Routes], ...setup })), handled };
  }
  const paced = { algorithm: 'leaky-bucket', rate: '1/s', queue: 2 } as const;

  it('waits for its turn, and is refused at once if the queue is full', async () => {
    const app = await start({ limits: { paced } });
    await app.get('/?id=a');
    const second = app.get('/?id=b');
    await app.reserved('paced', 2000);
    const third = app.get('/?id=c');
    await app.reserved('paced', 3000);

    expect(await app.get('/?id=d')).toMatchObject({ status: 429, headers: { 'retry-after': '1' } });
    await app.clock.advance(999);
    expect(app.handled).toEqual(['a']);
    await app.clock.advance(1001);
    expect((await second).body).toEqual({ waitedMs: 1000 });
    expect(await third).toMatchObject({ body: { waitedMs: 2000 }, headers: { 'x-ratelimit-reset': '1' } });
    expect(app.handled).toEqual(['a', 'b', 'c']);
  });

  it('waits for the slowest of its limits', async () => {
    const app = await start({ limits: { paced, slow: { rate: '1/5s', maxWait: '5s' } } });
    await app.get();
    const reply = app.get();
    await app.reserved('slow', 10_000);
    await app.clock.advance('5s');

    expect((await reply).body).toEqual({ waitedMs: 5000 });
  });

  it('is not handled if its client leaves, and its turn goes to the next or is handed back', async () => {
    let left = 0;
    const prepare = (app) =>
      app.getHttpServer().on('request', (_, response) => response.on('close', () => left++));
    const app = await start({ limits: { paced } }, { prepare });
    await app.get('/?id=a');
    const leave = async (id: string, reservedMs: number) => {
      const client = new AbortController();
      app.get(`/?id=${id}`, {}, client.signal).catch(() => {});
      await app.reserved('paced', reservedMs);
      return () => client.abort();
    };
    const [leaveB, leaveC] = [await leave('b', 2000), await leave('c', 3000)];

    leaveB();
    await eventually(() => left === 2);
    await app.reserved('paced', 2000);
    leaveC();
    await app.reserved('paced', 1000);
    await app.clock.advance('1 min');
    expect(app.handled).toEqual(['a']);
    expect(app.errors).toEqual([]);
  });

  it('gets a 503 if the app closes while it waits', async () => {
    const app = await start({ limits: { paced } });
    await app.get();
    const reply = app.get();
    await app.reserved('paced', 2000);
    await app.close();

    expect(await reply).toMatchObject({ status: 503, body: { code: 'SHUTTING_DOWN' } });
  });

  it('is left alone if middleware answers it before Redis does', async () => {
    const proxy = await startProxy(redis);
    later(() => proxy.stop());
    const storage = new RedisStorage(proxy.url, { namespace: platform, timeout: '10s' });
    let giveUp: (() => void) | undefined;
    const prepare = (app) =>
      app.use((_, response, next) => {
        giveUp = () => response.writeHead(504).end();
        next();
      });
    // The key is read just before Redis is asked, so the middleware is sure to come between question and answer.
    const key = () => (setImmediate(giveUp!), 'key');
    const app = await start(
      { storage, clock: new Clock(), limits: { one: { rate: '1/h', key } } },
      { prepare },
    );
    proxy.delayReplies(100);

    // The first would have been admitted, and the second refused.
    expect(await app.statuses(2)).toEqual([504, 504]);
    expect(await app.remaining('one', 'key')).toBe(0);
    await app.clock.advance(0);
    expect([...app.handled, ...app.errors]).toEqual([]);
  });
});

it("the guard follows each limit's policy while Redis is unavailable", async () => {
  const limit = (onStorageError) => RateLimit({ rate: '1/h', onStorageError });
  @Controller()
  @UseGuards(Throttle)
  class Routes {
    @Get('local') @limit('local') local() {}
    @Get('allow') @limit('allow') allow() {}
    @Get('deny') @limit('deny') deny() {}
  }
  const proxy = await startProxy(redis);
  const storage = new RedisStorage(proxy.url, { namespace: 'away' });
  const app = await serve({ storage, clock: new Clock() }, { controllers: [Routes] });
  await proxy.stop();

  expect((await app.get('/local')).headers['x-ratelimit-remaining']).toBe('0');
  expect(await app.statuses(1, '/local')).toEqual([429]);
  expect(await app.statuses(2, '/allow')).toEqual([200, 200]);
  expect((await app.get('/allow')).headers).not.toHaveProperty('x-ratelimit-remaining');
  expect(await app.get('/deny')).toMatchObject({ status: 503, body: { code: 'STORAGE_UNAVAILABLE' } });
});
