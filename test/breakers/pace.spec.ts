import { describe, expect, it } from '@jest/globals';
import { defer, NEVER, Observable, startWith } from 'rxjs';
import { CallSignal, CircuitBreaker, Pace, PaceExceededException, RateLimiters } from 'nestjs-limit';
import { appOf, DOWN, resultOf, resultsOf } from './app.js';

const CARRIER = { algorithm: 'leaky-bucket', rate: '10/s', queue: 4 } as const;
const fail = () => Promise.reject(DOWN);

describe.each(['promise', 'observable'])('a paced method that gives a %s', (kind) => {
  /** `send(parcel, signal)` runs `parcel.work`, or else gives the time at which it started. */
  async function rigOf([outer, inner = () => {}]: any[], limit = {}, options = {}) {
    const run = async (parcel) => (parcel.work ? parcel.work() : rig.clock.now());
    class Promising {
      @outer
      @inner
      async send(parcel, @CallSignal() _signal?: AbortSignal) {
        return run(parcel);
      }
    }
    class Observing {
      @outer
      @inner
      send(parcel, @CallSignal() _signal?: AbortSignal): Observable<unknown> {
        return defer(() => run(parcel));
      }
    }
    const type = kind === 'promise' ? Promising : Observing;
    const rig = await appOf(
      { providers: [type] },
      { limits: { carrier: { ...CARRIER, ...limit } }, ...options },
    );
    await rig.app.init();
    const send = (parcel = {}, signal?) =>
      resultOf(rig.app.get<Promising | Observing>(type).send(parcel, signal));

    /** Sends them all at once. */
    async function sendAll(parcels: number | object[]) {
      const results = Array.from(typeof parcels === 'number' ? Array(parcels) : parcels, (it) => send(it));
      await rig.clock.advance('1s');
      return Promise.all(results);
    }

    return { ...rig, send, sendAll };
  }

  it('spaces its calls, refuses those beyond the queue, and is no breaker', async () => {
    const { sendAll, send, clock, types } = await rigOf([Pace('carrier')]);
    expect(await sendAll(6)).toEqual([0, 100, 200, 300, 400, 'PACE_EXCEEDED']);
    expect(await sendAll(Array(5).fill({ work: fail }))).toEqual(Array(5).fill(DOWN));
    const slow = send({ work: () => new Promise(() => {}) });
    await clock.advance('1h');
    expect([await Promise.race([slow, Promise.resolve('pending')]), types]).toEqual(['pending', []]);
  });

  it('degrades to its fallback, which learns when to try again', async () => {
    const { sendAll } = await rigOf([Pace('carrier', { fallback: (error, parcel) => [error, parcel] })], {
      queue: 1,
    });
    const [error, parcel] = (await sendAll([{}, {}, { id: 3 }]))[2];
    expect(error).toBeInstanceOf(PaceExceededException);
    expect([error.getStatus(), error.policy, error.retryAfterMs, parcel]).toEqual([
      503,
      'carrier',
      100,
      { id: 3 },
    ]);
  });

  it('takes its key and cost from the arguments', async () => {
    const { sendAll } = await rigOf([Pace('carrier', { key: ({ to }) => to, cost: ({ kg }) => kg })]);
    expect(
      await sendAll([
        { to: 'a', kg: 3 },
        { to: 'b', kg: 1 },
        { to: 'a', kg: 1 },
      ]),
    ).toEqual([0, 0, 300]);
  });

  it("spends the allowance that RateLimiters knows as 'global'", async () => {
    const { app, sendAll } = await rigOf([Pace('carrier', { cost: 2 })]);
    await app.get(RateLimiters).get('carrier').take('global');
    expect(await sendAll(2)).toEqual([100, 300]);
  });

  it('fails the one call whose key or cost is bad, with no fallback and nothing spent', async () => {
    const pace = Pace('carrier', {
      key: ({ to }: any) => to.name,
      cost: ({ kg }) => kg,
      fallback: () => 'later',
    });
    const { sendAll } = await rigOf([pace]);
    const to = { name: 'a' };
    const results = await sendAll([{ kg: 1 }, { to: {}, kg: 1 }, { to, kg: -1 }, { to }, { to, kg: 1 }]);
    expect(results.map((it: any) => it.name ?? it)).toEqual([
      'TypeError',
      'TypeError',
      'RangeError',
      'RangeError',
      0,
    ]);
  });

  it('never runs a call that is aborted while it waits, and gives up its place in the queue', async () => {
    const { send, sendAll, clock } = await rigOf([Pace('carrier')]);
    const controller = new AbortController();
    const results = Promise.all([send(), send({}, controller.signal)]);
    await clock.advance(10);
    controller.abort('changed my mind');
    expect(await results).toEqual([0, 'changed my mind']);
    expect(await sendAll(1)).toEqual([100]);
  });

  it('rejects its waiting callers at shutdown, whatever fallback it has', async () => {
    const { app, send, clock } = await rigOf([Pace('carrier', { fallback: () => 'later' })]);
    const results = Promise.all([send(), send()]);
    await clock.advance(0);
    await app.close();
    expect(await results).toEqual([0, 'SHUTTING_DOWN']);
  });

  it('holds nothing when the module is disabled', async () => {
    const { sendAll } = await rigOf([Pace('carrier')], {}, { enabled: false });
    expect(await sendAll(6)).toEqual(Array(6).fill(0));
  });

  describe('under a limit on concurrency', () => {
    const limits = { carrier: { maxConcurrent: 1, maxWait: '5s' } };
    const taking = (clock, ms: number, then: () => unknown = () => clock.now()) => ({
      work: () => new Promise((resolve) => clock.setTimer(clock.now() + ms, resolve)).then(then),
    });

    it('holds a slot until the call ends, however it ends', async () => {
      const { sendAll, clock } = await rigOf([Pace('carrier')], {}, { limits });
      expect(await sendAll([taking(clock, 100), taking(clock, 100, fail), {}])).toEqual([100, DOWN, 200]);
    });

    it('refuses at once if the limit has no maxWait', async () => {
      const { sendAll, clock } = await rigOf(
        [Pace('carrier')],
        {},
        { limits: { carrier: { maxConcurrent: 1 } } },
      );
      expect(await sendAll([taking(clock, 100), {}])).toEqual([100, 'PACE_EXCEEDED']);
    });

    it('frees the slot at a timeout, and takes one anew for the retry', async () => {
      const breaker = CircuitBreaker({ minimumCalls: 9, timeout: 100, retry: { attempts: 2, delay: 0 } });
      const { sendAll, clock } = await rigOf([breaker, Pace('carrier')], {}, { limits });
      const results = await sendAll([{ work: () => new Promise(() => {}) }, taking(clock, 50)]);
      expect([results, await sendAll(1)]).toEqual([['CALL_TIMEOUT', 150], [1000]]);
    });

    it('leaks no slot to a call that gave up waiting, or that the circuit then refused', async () => {
      const breaker = CircuitBreaker({ minimumCalls: 1, openFor: 500 });
      const { send, sendAll, clock } = await rigOf([breaker, Pace('carrier')], {}, { limits });
      const controller = new AbortController();
      const results = Promise.all([send(taking(clock, 100, fail)), send({}, controller.signal), send()]);
      await clock.advance(50);
      controller.abort('enough');
      await clock.advance(950);
      expect([await results, await sendAll(1)]).toEqual([[DOWN, 'enough', 'CIRCUIT_OPEN'], [1000]]);
    });
  });

  describe('with a second @Pace', () => {
    const paces = (fallback?) => [Pace('carrier'), Pace('weight', { cost: ({ kg }) => kg, fallback })];
    const limits = { carrier: CARRIER, weight: { rate: '10/s', burst: 10, maxWait: '500ms' } };

    it('waits for the slower of the two', async () => {
      const { sendAll } = await rigOf(paces(), {}, { limits });
      expect(await sendAll([{ kg: 1 }, { kg: 1 }, { kg: 10 }, { kg: 3 }])).toEqual([0, 100, 200, 500]);
    });

    it('charges neither if one refuses, and names that one', async () => {
      const { sendAll } = await rigOf(
        paces(({ policy }) => policy),
        {},
        { limits },
      );
      expect(await sendAll([{ kg: 10 }, { kg: 10 }, { kg: 0 }])).toEqual([0, 'weight', 100]);
    });
  });

  describe.each(['above', 'below'])('with @CircuitBreaker %s it', (place) => {
    const both = (breaker = {}, pace = {}) => {
      const stack = [CircuitBreaker(breaker), Pace('carrier', pace)];
      return place === 'above' ? stack : stack.reverse();
    };

    it('counts neither the wait towards the timeout nor a refusal as a failure', async () => {
      const { sendAll, types } = await rigOf(both({ timeout: 50 }), { queue: 1 });
      expect(await sendAll(6)).toEqual([0, 100, ...Array(4).fill('PACE_EXCEEDED')]);
      expect(types.sort()).toEqual([...Array(4).fill('rejected'), 'success', 'success']);
    });

    it('paces each retry', async () => {
      const { sendAll, clock } = await rigOf(both({ retry: { delay: 0 } }));
      const times: number[] = [];
      await sendAll([{ work: () => (times.push(clock.now()), fail()) }]);
      expect(times).toEqual([0, 100, 200]);
    });

    it('refuses those who waited once the circuit opens, and then spends nothing', async () => {
      const { app, sendAll, send } = await rigOf(both());
      expect(await sendAll(Array(4).fill({ work: fail }))).toEqual([DOWN, DOWN, DOWN, 'CIRCUIT_OPEN']);
      await resultsOf(send);
      expect(await app.get(RateLimiters).get('carrier').tryAcquire('global', { maxWait: 0 })).toBe(true);
    });

    it('lets each fallback answer for its own', async () => {
      const { sendAll } = await rigOf(both({ fallback: () => 'broken' }, { fallback: () => 'outpaced' }), {
        queue: 1,
      });
      const deeper = () => Promise.reject(new PaceExceededException('another'));
      expect(await sendAll([{ work: fail }, { work: deeper }, {}])).toEqual(['broken', 'broken', 'outpaced']);
    });
  });
});

it('a paced Observable holds its slot beyond its first value, until it is unsubscribed', async () => {
  class Prices {
    @Pace('feed')
    watch(): Observable<string> {
      return NEVER.pipe(startWith('first'));
    }
  }
  const { app, clock } = await appOf(
    { providers: [Prices] },
    { limits: { feed: { maxConcurrent: 1, maxWait: '1h' } } },
  );
  await app.init();
  const seen: string[] = [];
  const watch = (name: string) =>
    app
      .get(Prices)
      .watch()
      .subscribe(() => seen.push(name));
  const [a, b] = [watch('a'), watch('b')];
  await clock.advance('1 min');
  expect(seen).toEqual(['a']);
  a.unsubscribe();
  await clock.advance(0);
  expect(seen).toEqual(['a', 'b']);
  b.unsubscribe();
});
