import { describe, expect, it } from '@jest/globals';
import { Controller, Get, Query, UnauthorizedException, UseGuards } from '@nestjs/common';
import { FastifyAdapter } from '@nestjs/platform-fastify';
import { once } from 'node:events';
import { connect, constants } from 'node:http2';
import { type LimitOptions, RateLimitDecision, RateLimiters, Throttle } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { HOST, later, PLATFORMS, serve, type Setup } from './rig.js';

/** A login whose handlers are held until `release`. */
async function start(setup: Setup, fields?: LimitOptions) {
  const seen = { handled: 0, closed: 0 };
  let release!: () => void;
  const released = new Promise<void>((resolve) => (release = resolve));
  @Controller()
  class Login {
    @Get()
    @UseGuards(Throttle)
    async login(@Query('password') password: string) {
      seen.handled++;
      await released;
      if (password !== 'right') throw new UnauthorizedException();
    }
  }
  const prepare = (app) =>
    app.getHttpServer().on('request', (_, response) => response.on('close', () => seen.closed++));
  const login = { rate: '5/min', refundIf: ({ statusCode }) => statusCode < 400, ...fields };
  const app = await serve({ limits: { default: login } }, { controllers: [Login], prepare, ...setup });
  return { ...app, seen, release };
}

describe.each(PLATFORMS)('refundIf on %s', (platform) => {
  it('gives back the cost of the responses that it picks', async () => {
    const app = await start({ platform });
    app.release();

    expect(await app.statuses(7, '/?password=right')).not.toContain(429);
    expect(await app.statuses(6)).toEqual([401, 401, 401, 401, 401, 429]);
  });

  it.each([0.5, 3])('gives back a cost that the handler has settled at %s', async (cost) => {
    @Controller()
    class Reports {
      @Get()
      @UseGuards(Throttle)
      async report(@RateLimitDecision() decision, @Query('fail') fail) {
        await decision.settle(cost);
        if (fail) throw new UnauthorizedException();
      }
    }
    const quota = {
      rate: '100/month',
      key: 'global' as const,
      refundIf: ({ statusCode }) => statusCode >= 400,
    };
    const { app, get } = await serve({ limits: { default: quota } }, { controllers: [Reports], platform });
    await get();
    await get('/?fail=1');

    const limiter = app.get(RateLimiters).get('default');
    await eventually(async () => expect((await limiter.peek('global')).used).toBe(cost));
  });

  it('lets no more wrong logins through at once than the limit', async () => {
    const app = await start({ platform });
    const replies = Array.from({ length: 50 }, () => app.get());
    await eventually(() => app.seen.closed === 45);
    app.release();
    await Promise.all(replies);

    expect(app.seen.handled).toBe(5);
  });

  it('gives nothing back to a client that hangs up before the answer', async () => {
    const app = await start({ platform }, { refundIf: () => true });
    const client = new AbortController();
    app.get('/', {}, client.signal).catch(() => {});
    await eventually(() => app.seen.handled === 1);
    client.abort();
    await eventually(() => app.seen.closed === 1);
    app.release();
    await app.get();

    await eventually(() => app.seen.closed === 2);
    expect(await app.remaining('default')).toBe(4);
  });

  it('refunds nothing if it throws, with one warning', async () => {
    const app = await start({ platform }, { refundIf: () => JSON.parse('{') });
    app.release();

    expect(await app.statuses(6, '/?password=right')).toEqual([200, 200, 200, 200, 200, 429]);
    expect(app.warnings).toEqual([expect.stringMatching(/refundIf of the limit 'default' threw/)]);
  });
});

describe('over HTTP/2', () => {
  async function startHttp2(fields?: LimitOptions) {
    const app = await start({ adapter: new FastifyAdapter({ http2: true }) }, fields);
    const session = connect(`http://${HOST}:${app.port}`);
    later(() => session.destroy());
    return { ...app, open: (path = '/') => session.request({ ':path': path }).resume() };
  }

  it('refundIf gives back for an answer, and nothing for a cancelled stream', async () => {
    const app = await startHttp2();
    const stream = app.open();
    await eventually(() => app.seen.handled === 1);
    stream.close(constants.NGHTTP2_CANCEL);
    await eventually(() => app.seen.closed === 1);
    app.release();
    await once(app.open('/?password=right'), 'close');

    await eventually(() => app.seen.closed === 2);
    expect(await app.remaining('default')).toBe(4);
  });

  it('a request that is cancelled before its wait begins is not handled', async () => {
    let asked = 0;
    let giveKey!: () => void;
    const key = async () => {
      if (++asked === 2) await new Promise((resolve) => (giveKey = () => resolve(null)));
      return HOST;
    };
    const app = await startHttp2({ rate: '1/s', maxWait: '1s', key, refundIf: undefined });
    app.release();
    await once(app.open(), 'close');
    const stream = app.open();
    await eventually(() => asked === 2);
    stream.close(constants.NGHTTP2_CANCEL);
    await eventually(() => app.seen.closed === 2);
    giveKey();
    await app.clock.advance('1s');

    expect(app.seen.handled).toBe(1);
  });
});
