import { describe, expect, it } from '@jest/globals';
import { applyDecorators, Controller, Get, Injectable, SetMetadata, UseGuards } from '@nestjs/common';
import { Reflector } from '@nestjs/core';
import { AsyncLocalStorage } from 'node:async_hooks';
import { defer, firstValueFrom, isObservable, NEVER, Observable, of, startWith, throwError } from 'rxjs';
import { CallSignal, CircuitBreaker, CircuitOpenException } from 'nestjs-limit';
import { appOf, DOWN, OPENING, resultOf, resultsOf, serverOf } from './app.js';

const NOT_FOUND = Object.assign(new Error('No such thing'), { status: 404 });
const hang = () => new Promise(() => {});
const fail = () => Promise.reject(DOWN);

describe.each(['promise', 'observable'])('a method that gives a %s', (kind) => {
  /** `call(work, extra, signal)` runs `work(signal)`, under a decorator with these arguments. */
  async function rigOf(use: any[], options?) {
    const decorator = CircuitBreaker(...(use as [string]));
    class Promising {
      @decorator
      async call(work, _extra?, @CallSignal() signal?: AbortSignal) {
        return work(signal);
      }

      spare(error, ...args) {
        return { self: this, error, args };
      }
    }
    class Observing {
      @decorator
      call(work, _extra?, @CallSignal() signal?: AbortSignal): Observable<unknown> {
        return defer(async () => work(signal));
      }

      spare(error, ...args) {
        return of({ self: this, error, args });
      }
    }
    const type = kind === 'promise' ? Promising : Observing;
    const rig = await appOf({ providers: [type] }, options);
    const service = rig.app.get<Promising | Observing>(type);
    const call = (work, ...rest) => resultOf(service.call(work, ...rest));
    return { ...rig, service, call, name: `${type.name}.call` };
  }

  it('opens, refuses in its own kind, and closes after a probe', async () => {
    const { service, call, clock, breakers, name } = await rigOf([]);
    expect(await resultsOf(() => call(fail))).toEqual(OPENING);
    const refusal = service.call(fail);
    expect([isObservable(refusal), await resultOf(refusal)]).toEqual([kind === 'observable', 'CIRCUIT_OPEN']);
    await clock.advance('10s');
    expect(await call(() => 'ok')).toBe('ok');
    expect(breakers.get(name).state).toBe('closed');
  });

  it('takes a deadline, a hedge and onlyIf, as execute does', async () => {
    const retry = { delay: 0, onlyIf: (error) => error === DOWN };
    const options = { deadline: '1s', hedge: { after: '600ms' }, retry };
    const { call, clock, breakers } = await rigOf([options], { breakers: { api: {}, default: {} } });
    const execute = (work) => resultOf(breakers.get('api').execute(work, options));
    for (const start of [call, execute]) {
      const [startedAt, other] = [clock.now(), new Error('Not to be retried')];
      expect(await start(() => Promise.reject(other))).toBe(other);
      const times: number[] = [];
      const result = start(() => (times.push(clock.now() - startedAt) === 1 ? fail() : hang()));
      await clock.advance('1s');
      expect([await result, times]).toEqual(['CALL_TIMEOUT', [0, 0, 600]]);
    }
  });

  it('shares a named circuit with execute', async () => {
    const { call, breakers } = await rigOf(['api'], { breakers: { api: {} } });
    await resultsOf(() => breakers.get('api').execute(fail), 2);
    expect(await resultsOf(() => call(fail), 2)).toEqual([DOWN, 'CIRCUIT_OPEN']);
  });

  it("calls a fallback by name with the same this, the error and the caller's own arguments", async () => {
    const { service, call } = await rigOf([{ fallback: 'spare' }]);
    const { self, ...rest } = await call(fail, 'order');
    expect(self).toBe(service);
    expect(rest).toEqual({ error: DOWN, args: [fail, 'order'] });
    expect((await resultsOf(() => call(fail), 3))[2]).toMatchObject({
      error: expect.any(CircuitOpenException),
    });
  });

  it('calls a fallback function likewise, but not for a 404', async () => {
    const { service, call } = await rigOf([
      {
        fallback(this: unknown) {
          return this;
        },
      },
    ]);
    expect(await resultsOf(() => call(() => Promise.reject(NOT_FOUND)), 10)).toEqual(
      Array(10).fill(NOT_FOUND),
    );
    expect(await call(fail)).toBe(service);
  });

  it.each([
    ['by default', [], {}, 30_000],
    ["from its breaker's", ['api'], { api: { timeout: '2s' } }, 2000],
    ["in place of its breaker's", ['api', { timeout: '1s' }], { api: { timeout: '2s' } }, 1000],
    ['in place of the inherited one', [{ timeout: '3s' }], { default: { timeout: '2s' } }, 3000],
  ])('has a timeout %s, which aborts its signal', async (_, use, breakers, timeoutMs) => {
    const { call, clock } = await rigOf(use, { breakers });
    let seen!: AbortSignal;
    const result = call((signal) => ((seen = signal), hang()));
    await clock.advance(timeoutMs - 1);
    expect(seen.aborted).toBe(false);
    await clock.advance(1);
    expect([await result, seen.aborted]).toEqual(['CALL_TIMEOUT', true]);
  });

  it("joins its signal with the caller's", async () => {
    const { call, types } = await rigOf([]);
    const controller = new AbortController();
    let seen!: AbortSignal;
    const result = call((signal) => ((seen = signal), hang()), 'order', controller.signal);
    controller.abort(DOWN);
    expect([await result, seen.reason, types]).toEqual([DOWN, DOWN, ['ignored']]);
  });

  it("retries with a new signal each time, in the caller's async context", async () => {
    const { call, clock } = await rigOf([{ retry: { attempts: 2 } }]);
    const [context, runs] = [new AsyncLocalStorage(), new Map()];
    const result = context.run('mine', () =>
      call((signal) => (runs.set(signal, context.getStore()), fail())),
    );
    await clock.advance('1s');
    expect([await result, ...runs.values()]).toEqual([DOWN, 'mine', 'mine']);
  });

  it('has a circuit for each key, and a bad key fails its one call, uncounted', async () => {
    const { call, breakers, name, types } = await rigOf([{ key: (_, host) => host.name }]);
    for (const host of [undefined, { name: {} }]) expect((await call(fail, host)).name).toBe('TypeError');
    expect(types).toEqual([]);
    expect(await resultsOf(() => call(fail, { name: 'a' }))).toEqual(OPENING);
    expect(await call(fail, { name: 'b' })).toBe(DOWN);
    expect(breakers.get(name, 'a').state).toBe('open');
  });

  it("lets the module's entry for its name outrank its own fields", async () => {
    const name = `${kind === 'promise' ? 'Promising' : 'Observing'}.call`;
    const { call } = await rigOf([{ minimumCalls: 9 }], { breakers: { [name]: { minimumCalls: 1 } } });
    expect(await resultsOf(() => call(fail), 2)).toEqual([DOWN, 'CIRCUIT_OPEN']);
  });
});

it('runs an Observable method only for a subscriber, and not while the circuit is open', async () => {
  let runs = 0;
  class Prices {
    @CircuitBreaker()
    watch(source: Observable<unknown>): Observable<unknown> {
      runs++;
      return source;
    }
  }
  const { app, clock, breakers } = await appOf({ providers: [Prices] });
  const failing = app.get(Prices).watch(throwError(() => DOWN));
  expect(runs).toBe(0);
  expect([await resultsOf(() => failing), runs]).toEqual([OPENING, 3]);
  await clock.advance('10s');
  expect(await firstValueFrom(app.get(Prices).watch(NEVER.pipe(startWith(7))))).toBe(7);
  expect(breakers.get('Prices.watch').state).toBe('closed');
});

it('knows the kind from async, an annotation or returns, and takes a throw for a rejection', async () => {
  const explode = (): any => {
    throw DOWN;
  };
  class Kinds {
    @CircuitBreaker()
    annotated(): Promise<void> {
      return explode();
    }

    @CircuitBreaker({ returns: 'promise' })
    told() {
      return explode();
    }

    @CircuitBreaker({ returns: 'observable' })
    stream() {
      return explode();
    }

    async bare() {
      explode();
    }
  }
  // As in plain JavaScript, where no types are emitted.
  const bare = Object.getOwnPropertyDescriptor(Kinds.prototype, 'bare')!;
  CircuitBreaker()(Kinds.prototype, 'bare', bare);
  Object.defineProperty(Kinds.prototype, 'bare', bare);
  const kinds = (await appOf({ providers: [Kinds] })).app.get(Kinds);
  for (const method of ['annotated', 'told', 'stream', 'bare'])
    expect(await resultsOf(() => kinds[method]())).toEqual(OPENING);
});

describe('beside @Get and a roles decorator', () => {
  @Injectable()
  class RolesGuard {
    constructor(private readonly reflector: Reflector) {}

    canActivate(context) {
      const role = this.reflector.get('role', context.getHandler());
      return !role || context.switchToHttp().getRequest().query.role === role;
    }
  }

  const ORDERS = ['bgr', 'brg', 'gbr', 'grb', 'rbg', 'rgb'];
  const stackOf = (order: string, path: string) =>
    order
      .split('')
      .map((letter) => ({ b: CircuitBreaker(), g: Get(path), r: SetMetadata('role', 'admin') })[letter]!);

  function controllerOf(path: string, [first, second, third]: any[]) {
    const nothing = () => {};
    @Controller()
    @UseGuards(RolesGuard)
    class Orders {
      @first
      @(second ?? nothing)
      @(third ?? nothing)
      async list(_page?: number, _size?: number) {
        throw DOWN;
      }
    }
    return { path, type: Orders };
  }

  it('keeps the route, its guard and its breaker in every order, stacked or composed', async () => {
    const routes = ORDERS.flatMap((order) => [
      controllerOf(`/${order}`, stackOf(order, order)),
      controllerOf(`/composed/${order}`, [applyDecorators(...stackOf(order, `composed/${order}`))]),
    ]);
    const { statuses } = await serverOf('Express', { controllers: routes.map(({ type }) => type) });
    for (const { path, type } of routes) {
      const seen = await statuses(path, ...Array(4).fill(`${path}?role=admin`));
      expect([path, ...seen]).toEqual([path, 403, 500, 500, 500, 503]);
      expect([type.prototype.list.name, type.prototype.list.length]).toEqual(['list', 2]);
    }
  });
});
