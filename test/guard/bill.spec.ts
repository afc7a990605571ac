import { describe, expect, it } from '@jest/globals';
import { Controller, Get, UseGuards, UseInterceptors } from '@nestjs/common';
import { ClientProxyFactory, MessagePattern, Transport } from '@nestjs/microservices';
import { WsAdapter } from '@nestjs/platform-ws';
import { SubscribeMessage, WebSocketGateway } from '@nestjs/websockets';
import { once } from 'node:events';
import { setImmediate } from 'node:timers/promises';
import { CircuitBreakerInterceptor, CircuitBreakers, type LimitOptions, Throttle } from 'nestjs-limit';
import { firstValueFrom } from 'rxjs';
import { WebSocket } from 'ws';
import { eventually } from '../support/eventually.js';
import { freePort } from '../support/redis.js';
import { HOST, later, PLATFORMS, serve, type Setup } from './rig.js';

async function start(fields: LimitOptions = {}, setup: Setup = {}) {
  const seen = { runs: 0 };
  const run = () => ({ event: 'ran', data: ++seen.runs });
  const [guard, breaker] = [Throttle.for('quota', 'rate'), CircuitBreakerInterceptor.for('stock')];

  @Controller()
  @UseGuards(guard)
  class Orders {
    @Get() @UseInterceptors(breaker) route() {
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
  };
  const prepare = (app) => (app.useWebSocketAdapter(new WsAdapter(app)), setup.prepare?.(app));
  const app = await serve(
    { limits, breakers: { stock: {} } },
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
