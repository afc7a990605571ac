import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { AsyncLocalStorage } from 'node:async_hooks';
import { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { concat, firstValueFrom, lastValueFrom, map, of, Subject, throwError, toArray } from 'rxjs';
import {
  breakerRig,
  type Caller,
  DOWN,
  KINDS,
  NOT_FOUND,
  type Run,
  settled,
  TOUCHY,
} from '../../../../../test/breakers/rig.js';

const MERGED = { merge: true, resultKey: 'a' };
const KEPT = { lastGood: '1 min', resultKey: 'a' };
const spare = () => 'spare';

describe.each(KINDS)('merged calls (%s)', (kind) => {
  it('share one call, which counts once, and nothing is kept', async () => {
    const { call, breaker, types, core } = breakerRig(kind, TOUCHY);
    const callers = [call(MERGED), call({ ...MERGED, fallback: spare }), call(MERGED)];
    await callers[0].runs[0].fail(DOWN);
    expect(callers.map(({ result, runs }) => [result, runs.length])).toEqual([
      [DOWN, 1],
      ['spare', 0],
      [DOWN, 0],
    ]);
    expect([types(), breaker.stats().calls]).toEqual([['merged', 'merged', 'failure', 'fallback'], 1]);
    expect([core.results.running.size, call(MERGED).runs.length]).toEqual([0, 1]);
  });

  it('are kept apart by their result key and their circuit', () => {
    const { call } = breakerRig(kind);
    const others = [{}, { resultKey: 'b' }, { key: 'x' }, { resultKey: undefined }, { resultKey: undefined }];
    expect(others.map((own) => call({ ...MERGED, ...own }).runs.length)).toEqual([1, 1, 1, 1, 1]);
  });

  it('keep their own deadline and signal, and the last to leave aborts the work', async () => {
    const { call, clock, breaker } = breakerRig(kind);
    const [first, last] = [new AbortController(), new AbortController()];
    const callers = [{ signal: first.signal }, { deadline: 100 }, { signal: last.signal }].map((own) =>
      call({ ...MERGED, ...own }),
    );
    const { signal } = callers[0].runs[0];
    first.abort('enough');
    await clock.advance(100);
    expect([...callers.map(({ result }) => result), signal.aborted]).toEqual([
      'enough',
      'CALL_TIMEOUT',
      'pending',
      false,
    ]);
    last.abort('me too');
    expect([signal.reason, breaker.stats().inFlight, call(MERGED).runs.length]).toEqual(['me too', 0, 1]);
  });

  it('each read a response of their own', async () => {
    const { call } = breakerRig(kind);
    const callers = [call(MERGED), call(MERGED)];
    await callers[0].runs[0].succeed(new Response('rates', { status: 201, headers: { etag: 'x' } }));
    while (callers[1].result === 'pending') await settled();
    for (const { result } of callers)
      expect([result.status, result.headers.get('etag'), await result.text()]).toEqual([201, 'x', 'rates']);
  });

  it('each make a call of their own after all, if the result is a stream', async () => {
    const { call } = breakerRig(kind);
    const onRun = (run) => run.succeed({ body: Readable.from(['rows']) });
    const first = call(MERGED);
    const second = call({ ...MERGED, onRun });
    await onRun(first.runs[0]);
    expect([await text(first.result.body), await text(second.result.body)]).toEqual(['rows', 'rows']);
  });
});

describe.each(KINDS)('the last good result (%s)', (kind) => {
  it('answers failures, refusals and deadlines before the fallback does, until it is too old', async () => {
    const { succeed, fail, call, clock, types } = breakerRig(kind, { ...TOUCHY, failureRate: 70 });
    const options = { ...KEPT, fallback: spare };
    await succeed(1, options);
    const slow = call({ ...options, deadline: 10 });
    await clock.advance(10);
    expect([slow.result, ...(await fail(3, DOWN, options))]).toEqual(['ok', 'ok', 'ok', 'ok']);
    expect(types().slice(-4)).toEqual(['failure', 'stale', 'rejected', 'stale']);
    expect(await fail(1, DOWN, { ...options, resultKey: 'b' })).toEqual(['spare']);
    await clock.advance(59_990);
    expect(await fail(1, DOWN, options)).toEqual(['ok']);
    await clock.advance(1);
    expect([await fail(1, DOWN, options), await fail(1, DOWN, KEPT)]).toEqual([['spare'], ['CIRCUIT_OPEN']]);
  });

  it("is dropped by an error that blames the request, and is never a fallback's answer", async () => {
    const { succeed, fail } = breakerRig(kind);
    await succeed(1, KEPT);
    expect(await fail(1, NOT_FOUND, KEPT)).toEqual([NOT_FOUND]);
    await fail(1, DOWN, { ...KEPT, fallback: spare });
    expect(await fail(1, DOWN, KEPT)).toEqual([DOWN]);
  });

  it('is kept for maxKeys keys, and the oldest goes first', async () => {
    const { succeed, fail } = breakerRig(kind);
    const keyed = (resultKey) => ({ lastGood: { for: '1h', maxKeys: '2' }, resultKey });
    for (const key of ['a', 'b', 'a', 'c']) await succeed(1, keyed(key));
    const results: unknown[] = [];
    for (const key of ['a', 'b', 'c']) results.push(...(await fail(1, DOWN, keyed(key))));
    expect(results).toEqual(['ok', DOWN, 'ok']);
  });

  it.each([false, true])('stands in for a 5xx response, until a 404 (merged: %p)', async (merge) => {
    const { call } = breakerRig(kind);
    const seen: string[] = [];
    for (const status of [503, 200, 503, 500, 404, 503]) {
      const caller = call({
        ...KEPT,
        merge,
        onRun: (run) => run.succeed(new Response(`was ${status}`, { status })),
      });
      while (caller.result === 'pending') await settled();
      seen.push(await caller.result.text());
    }
    expect(seen).toEqual([503, 200, 200, 200, 404, 503].map((status) => `was ${status}`));
  });
});

describe('results of Observables', () => {
  const returns = 'observable';

  it("reach each merged subscriber whole, in that subscriber's async context", async () => {
    const { breaker } = breakerRig('observable');
    const [source, tenants] = [new Subject<number>(), new AsyncLocalStorage<string>()];
    const stream = breaker
      .execute(() => source, { ...MERGED, returns })
      .pipe(
        map((n) => `${tenants.getStore()} ${n}`),
        toArray(),
      );
    const all = ['ann', 'bob'].map((name) => tenants.run(name, () => lastValueFrom(stream)));
    source.next(1);
    source.next(2);
    source.complete();
    tenants.disable();
    expect(await Promise.all(all)).toEqual([
      ['ann 1', 'ann 2'],
      ['bob 1', 'bob 2'],
    ]);
  });

  it('are not kept if there are several values', async () => {
    const { breaker } = breakerRig('observable');
    const read = (source) => lastValueFrom(breaker.execute(() => source, { ...KEPT, returns }));
    await read(of(1, 2));
    await expect(read(throwError(() => DOWN))).rejects.toBe(DOWN);
  });

  it('are not kept while more may come, nor if the stream then fails', async () => {
    const { breaker } = breakerRig('observable');
    const read = (source) => lastValueFrom(breaker.execute(() => source, { ...KEPT, returns }));
    const [down, rest] = [throwError(() => DOWN), new Subject()];
    await read(of('whole'));
    const cut = read(concat(of('start'), rest));
    expect(await read(down)).toBe('whole');
    rest.error(DOWN);
    await expect(cut).rejects.toBe(DOWN);
    expect(await read(down)).toBe('whole');
  });

  it('are kept for a reader who wants only the first value', async () => {
    const { breaker } = breakerRig('observable');
    const read = (source) => firstValueFrom(breaker.execute(() => source, { ...KEPT, returns }));
    const source = new Subject();
    const first = read(source);
    source.next('only');
    expect([await first, await read(throwError(() => DOWN))]).toEqual(['only', 'only']);
  });
});

it.each(KINDS)(
  "no caller gets another key's result, each ends once, and nothing leaks (%s)",
  async (kind) => {
    const start = fc.record({
      resultKey: fc.constantFrom('a', 'b'),
      merge: fc.boolean(),
      lastGood: fc.constantFrom<number | false>(false, 200),
      deadline: fc.constantFrom(0, 60),
      retry: fc.constantFrom<object | false>(false, { delay: 0 }),
      hedge: fc.constantFrom<object | false>(false, { after: 30 }),
    });
    const end = fc.record({ end: fc.nat(3), error: fc.constantFrom(undefined, undefined, DOWN, NOT_FOUND) });
    const step = fc.oneof(
      start,
      start,
      end,
      fc.record({ abort: fc.nat(3) }),
      fc.record({ advance: fc.nat(70) }),
    );
    const property = fc.asyncProperty(
      fc.array<any>(step, { minLength: 30, maxLength: 40 }),
      async (steps) => {
        const { call, clock, core } = breakerRig(kind, {
          minimumCalls: 4,
          openFor: 100,
          timeout: 100,
          maxConcurrent: 2,
          maxQueued: 1,
        });
        const callers: { caller: Caller; key: string; controller: AbortController }[] = [];
        const running: [Run, string][] = [];
        for (const step of steps) {
          if ('resultKey' in step) {
            const [key, controller] = [step.resultKey, new AbortController()];
            const onRun = (run) => running.push([run, key]);
            callers.unshift({ key, controller, caller: call({ ...step, signal: controller.signal, onRun }) });
          }
          if ('abort' in step) callers[step.abort]?.controller.abort();
          for (const [run, key] of 'end' in step ? running.splice(step.end, 1) : [])
            await (step.error ? run.fail(step.error) : run.succeed(key));
          await clock.advance(step.advance ?? 0);
        }
        await clock.advance('1 min');
        for (const { caller, key } of callers)
          expect([[{ value: key }], [{ error: expect.anything() }]]).toContainEqual(caller.endings);
        expect([core.results.running.size, core.circuits.own.bulkhead.inFlight, clock.pendingTimers]).toEqual(
          [0, 0, 0],
        );
      },
    );
    await fc.assert(property, { seed: 27, numRuns: 25 });
  },
);
