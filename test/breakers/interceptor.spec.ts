import { describe, expect, it } from '@jest/globals';
import { Controller, Get, HttpException, Param, Scope, Sse, UseInterceptors } from '@nestjs/common';
import { APP_INTERCEPTOR } from '@nestjs/core';
import { NEVER, retry, startWith } from 'rxjs';
import { CircuitBreaker, CircuitBreakerInterceptor } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { DOWN, serverOf } from './app.js';

const BARE = CircuitBreakerInterceptor;
const NAMED = CircuitBreakerInterceptor.for('api');
const times = (count: number, path: string): string[] => Array(count).fill(path);

describe.each(['Express', 'Fastify'])('the interceptor on %s', (platform) => {
  /** Binds interceptors at each level. `/hold/:id` answers when the test calls `held.get(id)`. */
  async function rigOf({ global = [], onClass = [], onMethod = [], scope = Scope.DEFAULT }: any, api = {}) {
    const held = new Map<string, () => void>();
    @Controller({ scope })
    @UseInterceptors(...onClass)
    class Orders {
      @Get('status/:status')
      @UseInterceptors(...onMethod)
      status(@Param('status') status: string) {
        if (status !== '200') throw new HttpException('As asked', Number(status));
      }

      @Get('relay')
      relay() {
        throw Object.assign(new Error('The dependency says to slow down'), { response: { status: 429 } });
      }

      @Get('hold/:id')
      hold(@Param('id') id: string) {
        return new Promise<void>((resolve) => held.set(id, resolve));
      }

      @Get('decorated')
      @CircuitBreaker()
      async decorated() {
        throw DOWN;
      }

      @Sse('events')
      events() {
        return NEVER.pipe(startWith({ data: 'first' }));
      }
    }
    const providers = global.map((useClass) => ({ provide: APP_INTERCEPTOR, useClass }));
    return {
      held,
      ...(await serverOf(platform, { controllers: [Orders], providers }, { breakers: { api } })),
    };
  }

  it('opens for one handler, answers 503 with Retry-After, and closes after a probe', async () => {
    const { get, statuses, clock, breakers } = await rigOf({ onClass: [BARE] });
    expect(breakers.get('Orders.status').state).toBe('closed');
    expect(await statuses(...times(4, '/status/404'), ...times(3, '/status/500'))).toEqual([
      404, 404, 404, 404, 500, 500, 500,
    ]);
    await clock.advance(2500);
    const refusal = await get('/status/200');
    expect([refusal.status, refusal.headers.get('retry-after'), await refusal.json()]).toEqual([
      503,
      '8',
      { statusCode: 503, code: 'CIRCUIT_OPEN', message: expect.any(String), retryAfter: 8 },
    ]);
    expect(breakers.get('Orders.hold').state).toBe('closed');
    await clock.advance(7500);
    expect(await statuses('/status/200', '/status/200')).toEqual([200, 200]);
  });

  it.each([
    [
      'globally, on the class and on the method',
      { global: [BARE], onClass: [BARE], onMethod: [BARE] },
      'Orders.status',
    ],
    ['twice under one name', { global: [NAMED], onMethod: [BARE.for('api')] }, 'api'],
    ['globally, and by name on the method', { global: [BARE], onMethod: [NAMED] }, 'api'],
    ['on a request-scoped controller', { onClass: [BARE], scope: Scope.REQUEST }, 'Orders.status'],
  ])('counts a request once when it is bound %s', async (_, bindings, name) => {
    const { statuses, types, breakers } = await rigOf(bindings);
    expect(await statuses(...times(4, '/status/500'))).toEqual([500, 500, 500, 503]);
    expect([types, breakers.get(name).state]).toEqual([
      ['failure', 'failure', 'failure', 'rejected'],
      'open',
    ]);
  });

  it("does not count a handler's own 429, but does count a dependency's", async () => {
    const { statuses } = await rigOf({ onClass: [BARE] });
    expect(await statuses(...times(4, '/status/429'), '/status/200')).toEqual([429, 429, 429, 429, 200]);
    expect(await statuses(...times(4, '/relay'))).toEqual([500, 500, 500, 503]);
  });

  it('lists its breakers, with those of the module and of decorators, before any request', async () => {
    const { breakers } = await rigOf({ onMethod: [BARE] });
    const names = breakers.list().map(({ name }) => name);
    expect(names.sort()).toEqual(['Orders.decorated', 'Orders.status', 'api']);
  });

  it('leaves a handler that has @CircuitBreaker to it, and adds Retry-After', async () => {
    const { statuses, get, types } = await rigOf({ global: [BARE] });
    expect(await statuses(...times(3, '/decorated'))).toEqual([500, 500, 500]);
    expect((await get('/decorated')).headers.get('retry-after')).toBe('10');
    expect(types).toEqual(['failure', 'failure', 'failure', 'rejected']);
  });

  it('guards each try of an interceptor further out that retries', async () => {
    const retrying = { intercept: (_, next) => next.handle().pipe(retry(5)) };
    const { get, types } = await rigOf({ onMethod: [retrying, BARE] });
    expect((await get('/status/500')).headers.get('retry-after')).toBe('10');
    expect(types).toEqual([...times(3, 'failure'), ...times(3, 'rejected')]);
  });

  it.each([
    [{}, 200],
    [{ timeout: '2s' }, 504],
  ])('with %j answers a request that takes an hour with %i', async (api, status) => {
    const { get, held, clock } = await rigOf({ onClass: [NAMED] }, api);
    const response = get('/hold/a');
    await eventually(() => expect(held.size).toBe(1));
    await clock.advance('1h');
    held.get('a')!();
    expect((await response).status).toBe(status);
  });

  it('caps the requests in flight, however clients leave, and skips one that left the queue', async () => {
    const { get, held, server, types } = await rigOf(
      { onClass: [NAMED] },
      { maxConcurrent: 1, maxQueued: 2 },
    );
    const responses: any[] = [];
    server.getHttpServer().on('request', (_, response) => responses.push(response));
    const leaving = new AbortController();
    const pending: Promise<unknown>[] = [];
    for (const id of ['a', 'b', 'c']) {
      const request = get(`/hold/${id}`, id === 'c' ? {} : { signal: leaving.signal });
      pending.push(
        request.then(
          ({ status }) => status,
          () => 'left',
        ),
      );
      await eventually(() => expect(responses).toHaveLength(pending.length));
    }
    leaving.abort();
    await eventually(() => expect(responses.filter(({ destroyed }) => destroyed)).toHaveLength(2));
    expect(await (await get('/hold/d')).json()).toMatchObject({ statusCode: 503, code: 'BULKHEAD_FULL' });

    held.get('a')!();
    await eventually(() => expect([...held.keys()]).toEqual(['a', 'c']));
    held.get('c')!();
    expect(await Promise.all(pending)).toEqual(['left', 'left', 200]);
    expect(types).toEqual(['rejected', 'success', 'ignored', 'success']);
  });

  it("holds an event stream's slot until its client leaves", async () => {
    const { get, statuses, types } = await rigOf({ onClass: [NAMED] }, { maxConcurrent: 1 });
    const leaving = new AbortController();
    const stream = await get('/events', { signal: leaving.signal });
    expect([stream.status, ...(await statuses('/status/200'))]).toEqual([200, 503]);
    leaving.abort();
    await eventually(() => expect(types).toEqual(['rejected', 'success']));
    expect(await statuses('/status/200')).toEqual([200]);
  });
});
