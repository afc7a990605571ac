import { describe, expect, it } from '@jest/globals';
import { Controller, Get, UseGuards } from '@nestjs/common';
import { type LimitModuleOptions, type LimitOptions, RateLimit, Throttle } from 'nestjs-limit';
import { PLATFORMS, type Reply, serve } from './rig.js';

const limitHeaders = ({ headers }: Reply) =>
  Object.fromEntries(Object.entries(headers).filter(([name]) => /ratelimit|retry/.test(name)));

describe.each(PLATFORMS)('the headers on %s', (platform) => {
  function start(limits: Record<string, LimitOptions>, headers?: LimitModuleOptions['headers']) {
    @Controller()
    class Routes {
      @Get() @UseGuards(Throttle) @RateLimit(...Object.keys(limits)) get() {}
    }
    return serve({ limits, headers }, { platform, controllers: [Routes] });
  }

  it('tell the balance of admitted and refused requests', async () => {
    const app = await start({ login: { rate: '1/min', burst: 2 } });
    const [first, , refused] = [await app.get(), await app.get(), await app.get()];

    expect(limitHeaders(first)).toEqual({
      'x-ratelimit-limit': '2',
      'x-ratelimit-remaining': '1',
      'x-ratelimit-reset': '60',
    });
    expect(limitHeaders(refused)).toEqual({
      'x-ratelimit-limit': '2',
      'x-ratelimit-remaining': '0',
      'x-ratelimit-reset': '120',
      'retry-after': '60',
    });
    expect(refused.body).toEqual({
      statusCode: 429,
      code: 'RATE_LIMITED',
      message: 'Too many requests',
      retryAfter: 60,
    });
  });

  it('describe the limit with the least left', async () => {
    const app = await start({ wide: { rate: '9/s' }, narrow: { rate: '3/min' }, middle: { rate: '5/s' } });

    expect((await app.get()).headers).toMatchObject({ 'x-ratelimit-limit': '3', 'x-ratelimit-reset': '20' });
  });

  it('give the longest wait of the limits that refuse, after which a retry passes', async () => {
    const app = await start({ short: { rate: '1/1.2s' }, long: { rate: '1/29.1s' } });
    await app.get();

    expect((await app.get()).headers['retry-after']).toBe('30');
    await app.clock.advance('30s');
    expect((await app.get()).status).toBe(200);
  });

  it('have no Retry-After for a request that can never pass', async () => {
    const app = await start({ small: { rate: '5/min', cost: 6 } }, ['x-ratelimit', 'draft-10']);
    const reply = await app.get();

    expect(reply).toMatchObject({ status: 429, headers: { 'x-ratelimit-remaining': '5' } });
    expect(reply.headers).not.toHaveProperty('retry-after');
    expect(reply.headers.ratelimit).toBe('"small";r=5;t=60');
    expect(reply.body).not.toHaveProperty('retryAfter');
  });

  it("list each limit in the IETF draft's fields", async () => {
    const app = await start(
      {
        login: { rate: '5/min' },
        quota: { rate: '1000/day', algorithm: 'fixed-window' },
        slow: { rate: '0.5/s' },
        fast: { rate: '5/100ms' },
        trial: { rate: '1/min', dryRun: true },
      },
      ['draft-10'],
    );

    expect(limitHeaders(await app.get())).toEqual({
      'ratelimit-policy': '"login";q=5;w=60, "quota";q=1000;w=86400, "slow";q=1;w=2, "fast";q=50;w=1',
      ratelimit: '"login";r=4;t=48, "quota";r=999;t=86400, "slow";r=0;t=2, "fast";r=4;t=1',
    });
    expect((await app.get()).headers).toMatchObject({
      ratelimit: expect.stringContaining('"login";r=4;t=48, "quota";r=999;t=86400, "slow";r=0;t=2'),
      'retry-after': '2',
    });
  });

  it("cannot be broken by a limit's name", async () => {
    const app = await start({ 'a"b\\c,\r\nSet-Cookie: é😀': { rate: '1/min' } }, ['draft-10']);
    const { status, headers } = await app.get();

    expect(status).toBe(200);
    expect(headers.ratelimit).toBe('"a\\"b\\\\c,%0d%0aSet-Cookie: %c3%a9%f0%9f%98%80";r=0;t=60');
    expect(headers).not.toHaveProperty('set-cookie');
  });

  it('are whole numbers, however large or fractional the limit', async () => {
    const app = await start({ huge: { rate: '9e15/ms', cost: 0.5 } }, ['x-ratelimit', 'draft-10']);

    for (const value of Object.values(limitHeaders(await app.get()))) {
      expect(value).toMatch(/^(\d{1,15}|"huge"(;\w=\d{1,15}){2})$/);
    }
  });

  it('can be switched off, all but Retry-After', async () => {
    const app = await start({ login: { rate: '1/min' } }, false);

    expect(limitHeaders(await app.get())).toEqual({});
    expect(limitHeaders(await app.get())).toEqual({ 'retry-after': '60' });
  });

  it('cover the limits of all the guards of a request', async () => {
    @Controller()
    class Routes {
      @Get() @UseGuards(Throttle.for('narrow'), Throttle.for('wide')) get() {}
    }
    const limits = { narrow: { rate: '2/min' }, wide: { rate: '60/min' } };
    const app = await serve({ limits, headers: 'x-ratelimit,draft-10' }, { platform, controllers: [Routes] });

    expect((await app.get()).headers).toMatchObject({
      'x-ratelimit-remaining': '1',
      ratelimit: '"narrow";r=1;t=30, "wide";r=59;t=59',
    });
  });
});
