import { describe, expect, it } from '@jest/globals';
import {
  BadRequestException,
  Controller,
  Get,
  Inject,
  Query,
  UseGuards,
  UseInterceptors,
} from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { once } from 'node:events';
import { promisify } from 'node:util';
import { setImmediate } from 'node:timers/promises';
import {
  CircuitBreaker,
  CircuitBreakerInterceptor,
  CircuitBreakers,
  Deadline,
  type LimitOptions,
  Pace,
  RateLimit,
  Throttle,
} from 'nestjs-limit';
import { firstValueFrom, Observable, retry } from 'rxjs';
import { WebSocket } from 'ws';
import { eventually } from '../support/eventually.js';
import { freePort } from '../support/redis.js';
import { GLOBAL_GUARD, HOST, later, PLATFORMS, serve, type Setup } from './rig.js';

async function start(fields: LimitOptions = {}, setup: Setup = {}) {
  const seen = { runs: 0, work: Promise.resolve(), beforeRetry: async () => {} };
  const run = () => ({ event: 'ran', data: ++seen.runs });
  const [guard, breaker] = [Throttle.for('quota', 'rate'), CircuitBreakerInterceptor.for('stock')];

  @Controller()
  @UseGuards(guard)
  class Orders {
    constructor(@Inject(CircuitBreakers) readonly breakers: CircuitBreakers) {}

    @Get() @UseInterceptors(breaker) route() {
      return run();
    }
    @Get('decorated') @CircuitBreaker('stock') async decorated() {
      return run();
    }
    @Get('both') @UseInterceptors(CircuitBreakerInterceptor) @CircuitBreaker('stock') async both() {
      return run();
    }
    @Get('nested') @CircuitBreaker('other') async nested() {
      return this.breakers.get('stock').execute(async () => 'never');
    }
    @Get('retried')
    @UseInterceptors(
      { intercept: (_, next) => next.handle().pipe(retry({ count: 1, delay: () => seen.beforeRetry() })) },
      breaker,
    )
    retried(@Query('fail') fail) {
      run();
      if (fail) throw new BadRequestException();
    }
    @Get('queued') @UseInterceptors(CircuitBreakerInterceptor.for('narrow')) queued() {
      run();
      return seen.work;
    }
    @Get('paced') @Deadline('1s') @Pace('partner') async paced() {
      return run();
    }
    @Get('twice') @UseGuards(Throttle.for('once')) twice() {
      return run();
    }
    @MessagePattern('order') @UseInterceptors(breaker) message() {
      return run();
    }
  }
  @WebSocketGateway()
  @UseGuards(guard)
  class Chat {
    @SubscribeMessage('order') @UseInterceptors(breaker) message() {
      return run();
    }
  }
  const key = 'global' as const;
  const limits = {
    quota: { rate: '10/month', key, ...fields },
    rate: { rate: '10/h', key },
    once: { rate: '1/h' },
    partner: { maxConcurrent: 1, maxWait: '1h' },
  };
  const prepare = (app) => (app.useWebSocketAdapter(new WsAdapter(app)), setup.prepare?.(app));
  const app = await serve(
    { limits, breakers: { stock: {}, other: {}, narrow: { maxConcurrent: 1, maxQueued: 1 } } },
    { controllers: [Orders], providers: [Chat], ...setup, prepare },
  );
  const used = async (name = 'quota') => (await app.limiter(name).peek(key)).used;
  const open = () => app.app.get(CircuitBreakers).get('stock').force('open', '1h');
  return { ...app, seen, used, open };
}

describe('a quota counts only the handlers that start', () => {
  it.each(PLATFORMS)('behind an open circuit on %s, where a rate stays spent', async (platform) => {
    const app = await start({}, { platform });
    await app.get();
    await app.open();
    expect(await app.statuses(2)).toEqual([503, 503]);
    expect([await app.used(), await app.used('rate')]).toEqual([1, 3]);
  });

  it.each([
    ['/decorated', 0],
    ['/both', 0],
    ['/nested', 1],
  ])('so the refusal of %s is billed %d times', async (path, billed) => {
    const app = await start();
    await app.open();
    expect([(await app.get(path)).status, await app.used()]).toEqual([503, billed]);
  });

  it("once, where the app's interceptor retries after a refusal or into one", async () => {
    const app = await start();
    app.seen.beforeRetry = app.open;
    expect([(await app.get('/retried?fail=1')).status, await app.used()]).toEqual([503, 1]);
    app.seen.beforeRetry = () => app.app.get(CircuitBreakers).get('stock').force('closed', '1h');
    expect([(await app.get('/retried')).status, await app.used(), app.seen.runs]).toEqual([200, 2, 2]);
  });

  it('behind a full bulkhead, and one whose queue the client leaves', async () => {
    const app = await start();
    let finish;
    app.seen.work = new Promise((resolve) => (finish = resolve));
    const [first, client] = [app.get('/queued'), new AbortController()];
    await eventually(() => app.seen.runs === 1);
    app.get('/queued', {}, client.signal).catch(() => {});
    await eventually(async () => (await app.used()) === 2);
    expect((await app.get('/queued')).body.code).toBe('BULKHEAD_FULL');
    client.abort();
    const connections = promisify((done) => app.app.getHttpServer().getConnections(done));
    await eventually(async () => (await connections()) === 1);
    finish();
    await first;
    await eventually(async () => (await app.used()) === 1);
    expect(app.seen.runs).toBe(1);
  });

  it('on a gateway and over TCP', async () => {
    const tcp = { transport: Transport.TCP as const, options: { host: HOST, port: await freePort() } };
    const app = await start({}, { prepare: (nest) => nest.connectMicroservice(tcp).listen() });
    const [socket, client] = [new WebSocket(`ws://${HOST}:${app.port}`), ClientProxyFactory.create(tcp)];
    later(() => (socket.terminate(), client.close()));
    await once(socket, 'open');
    async function order() {
      socket.send(JSON.stringify({ event: 'order' }));
      await Promise.allSettled([once(socket, 'message'), firstValueFrom(client.send('order', {}))]);
    }
    await order();
    await app.open();
    await order();
    expect([app.seen.runs, await app.used()]).toEqual([2, 2]);
  });

  it("when a deadline ends the wait for the handler's own @Pace", async () => {
    const app = await start();
    await app.limiter('partner').take('global');
    const reply = app.get('/paced');
    await eventually(async () => (await app.used()) === 1);
    await setImmediate();
    await app.clock.advance('1s');
    expect([(await reply).status, app.seen.runs, await app.used()]).toEqual([504, 0, 0]);
  });

  it('behind a later Throttle that refuses', async () => {
    const app = await start();
    expect([await app.statuses(2, '/twice'), await app.used()]).toEqual([[200, 429], 1]);
  });

  it('when a timeout answers while the guard awaits a lookup', async () => {
    let answer;
    const lookup = () => new Promise<undefined>((resolve) => (answer = resolve));
    const timeout = (_, response, next) => (
      next(),
      void eventually(() => !!answer).then(() => response.sendStatus(504))
    );
    const app = await start({ lookup }, { prepare: (nest) => nest.use(timeout) });
    expect((await app.get()).status).toBe(504);
    answer();
    await setImmediate();
    expect([app.seen.runs, await app.used(), app.errors]).toEqual([0, 0, []]);
  });
});

it('a quota whose lookup fails answers 503, and charges no limit', async () => {
  const app = await start({ lookup: () => Promise.reject(new Error('down')) });
  expect(await app.get()).toMatchObject({
    status: 503,
    headers: { 'retry-after': '1' },
    body: { code: 'LOOKUP_UNAVAILABLE' },
  });
  expect(await app.used('rate')).toBe(0);
});

it('a cost that can never fit is told so, and a suspended key is not', async () => {
  const costly = await (await start({ cost: 11 })).get();
  expect(costly).toMatchObject({
    status: 429,
    body: { code: 'COST_TOO_HIGH', message: expect.stringContaining('cost') },
  });
  expect(costly.headers['retry-after']).toBeUndefined();
  const suspended = await start({ lookup: () => ({ rate: '0/h' }) });
  expect((await suspended.get()).body.code).toBe('RATE_LIMITED');
  const limits = {
    default: { rate: '1/h', cost: 2 },
    plan: { rate: '1/h', always: true, lookup: () => ({ rate: '0/h' }) },
  };
  @Controller()
  class Reports {
    @Get() read() {}
  }
  const both = await serve({ limits }, { controllers: [Reports], providers: [GLOBAL_GUARD] });
  expect((await both.get()).body.code).toBe('RATE_LIMITED');
});

const globalInterceptor = { provide: APP_INTERCEPTOR, useValue: { intercept: (_, next) => next.handle() } };

it.each([
  ['alone', {}, [], 'plain'],
  ['under propagation, as it may be a write', { propagation: true }, [], 'plain'],
  ['under load shedding', { loadShedding: true }, [], 'plain'],
  ['behind a breaker', {}, [], 'guarded'],
  ['behind a global interceptor', {}, [globalInterceptor], 'plain'],
  ['with a slot', { propagation: true }, [], 'narrow'],
])('a message whose socket closes while the guard waits runs %s', async (_, options, providers, event) => {
  const seen = { runs: 0, streams: 0, hasLeft: false };
  const silence = () => {
    seen.runs++;
    return new Observable(() => (seen.streams++, () => seen.streams--));
  };
  @WebSocketGateway()
  @UseGuards(Throttle)
  class Chat {
    handleDisconnect() {
      seen.hasLeft = true;
    }
    @SubscribeMessage('plain') plain() {
      return silence();
    }
    @SubscribeMessage('guarded') @UseInterceptors(CircuitBreakerInterceptor) guarded() {
      return silence();
    }
    @SubscribeMessage('narrow') @RateLimit('default') @RateLimit('slots') narrow() {
      return silence();
    }
  }
  let answer;
  const limits = {
    default: { rate: '9/month', lookup: () => new Promise<undefined>((done) => (answer = done)) },
    slots: { maxConcurrent: 1 },
  };
  const prepare = (nest) => nest.useWebSocketAdapter(new WsAdapter(nest));
  const app = await serve({ limits, ...options }, { providers: [Chat, ...providers], prepare });
  const socket = new WebSocket(`ws://${HOST}:${app.port}`);
  await once(socket, 'open');
  socket.send(JSON.stringify({ event }));
  await eventually(() => !!answer);
  socket.close();
  await eventually(() => seen.hasLeft);
  answer();
  await setImmediate();
  expect(seen.runs).toBe(1);
  await eventually(async () => seen.streams === 0 && (await app.remaining('slots')) === 1);
  expect([await app.remaining('default'), app.errors]).toEqual([8, []]);
});

it('a message that is held leaves at its deadline, uncharged', async () => {
  @WebSocketGateway()
  @UseGuards(Throttle)
  class Chat {
    @SubscribeMessage('say') @Deadline('1s') say() {
      return { event: 'said' };
    }
  }
  const limits = { default: { rate: '1/min', maxWait: '1h', key: 'global' as const } };
  const prepare = (nest) => nest.useWebSocketAdapter(new WsAdapter(nest));
  const app = await serve({ limits }, { providers: [Chat], prepare });
  await app.limiter('default').take('global');
  const socket = new WebSocket(`ws://${HOST}:${app.port}`);
  later(() => socket.terminate());
  await once(socket, 'open');
  const answer = once(socket, 'message');
  socket.send('{"event":"say"}');
  await app.reserved('default', 120_000, 'global');
  await app.clock.advance('1s');
  expect(JSON.parse((await answer)[0]).data.code).toBe('CALL_TIMEOUT');
  expect((await app.limiter('default').peek('global')).resetAfterMs).toBe(59_000);
});

it('an async refundIf is seen out when the app closes', async () => {
  let decide;
  const app = await start({ refundIf: (() => new Promise((resolve) => (decide = resolve))) as any });
  await app.get();
  await eventually(() => !!decide);
  let isClosed = false;
  const closed = app.close().then(() => (isClosed = true));
  await eventually(() => !app.app.getHttpServer().listening);
  for (let i = 0; i < 10; i++) await setImmediate();
  expect(isClosed).toBe(false);
  decide(true);
  await closed;
  expect(await app.used()).toBe(0);
});
