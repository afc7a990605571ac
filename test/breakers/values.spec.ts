import { describe, expect, it } from '@jest/globals';
import { AsyncLocalStorage } from 'node:async_hooks';
import { PassThrough, Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { setTimeout } from 'node:timers/promises';
import {
  concat,
  defer,
  lastValueFrom,
  NEVER,
  type Observable,
  of,
  retry,
  Subject,
  throwError,
  toArray,
} from 'rxjs';
import { CallSignal, CircuitBreaker, CircuitOpenException } from 'nestjs-limit';
import { appOf, DOWN, OPENING, resultOf, resultsOf } from './app.js';
import { breakerRig, settled } from './rig.js';

const hang = () => new Promise<never>(() => {});

/** `run(work, ...args)` calls `work(...args)` under these options. */
async function rigOf(options, api = {}) {
  class Client {
    @CircuitBreaker('api', options)
    async run(work, ...args): Promise<any> {
      return work(...args);
    }

    @CircuitBreaker('api', options)
    async other(work, ...args): Promise<any> {
      return work(...args);
    }
  }
  const rig = await appOf({ providers: [Client] }, { breakers: { api } });
  const client = rig.app.get(Client);
  return { ...rig, client, run: (work, ...args) => resultOf(client.run(work, ...args)) };
}

describe('an Observable through execute', () => {
  it.each([
    () => throwError(() => DOWN),
    async () =>
      concat(
        of(1),
        throwError(() => DOWN),
      ),
  ])('is subscribed to, and judged (%#)', async (work) => {
    const { breaker } = breakerRig('promise', { minimumCalls: 3 });
    expect(await resultsOf(() => breaker.execute<number>(work))).toEqual(OPENING);
  });

  it('is a stream too if it comes from an async function, as is that of its fallback', async () => {
    const { breaker, types } = breakerRig('promise');
    const work = async () =>
      concat(
        of(1, 2),
        throwError(() => DOWN),
      );
    const stream: Observable<number> = breaker.execute(work, {
      returns: 'observable',
      fallback: async () => of(3, 4),
    });
    expect(await lastValueFrom(stream.pipe(toArray()))).toEqual([1, 2, 3, 4]);
    expect(types()).toEqual(['failure', 'fallback']);
  });

  it("gives its last value, as a fallback's does, and is unsubscribed from at the timeout", async () => {
    const { breaker, clock } = breakerRig('promise', { timeout: 100 });
    const source = new Subject();
    const answer = breaker.execute(() => source, { fallback: () => of('spare') });
    await clock.advance(100);
    expect([await answer, source.observed, await breaker.execute(() => of(1, 2))]).toEqual([
      'spare',
      false,
      2,
    ]);
  });

  it("is a stream under returns: 'observable'", async () => {
    const { breaker, types } = breakerRig('promise');
    const stream = breaker.execute(() => of(1, 2), { returns: 'observable' });
    expect(types()).toEqual([]);
    expect([await lastValueFrom(stream.pipe(toArray())), types()]).toEqual([[1, 2], ['success']]);
  });

  it("times out in its subscriber's async context", async () => {
    const { breaker, clock } = breakerRig('promise', { timeout: 100 });
    const tenants = new AsyncLocalStorage<string>();
    const seen: unknown[] = [];
    const stream = breaker.execute(() => defer(() => (seen.push(tenants.getStore()), NEVER)), {
      returns: 'observable',
    });
    const ended = tenants.run('ann', () => resultOf(stream.pipe(retry(1))));
    await clock.advance(200);
    tenants.disable();
    expect([await ended, seen]).toEqual(['CALL_TIMEOUT', ['ann', 'ann']]);
  });
});

describe('a fetch response', () => {
  it.each([
    [200, 'success'],
    [404, 'success'],
    [408, 'failure'],
    [429, 'failure'],
    [503, 'failure'],
  ])('of %i is a %s, and its caller can read it', async (status, type) => {
    const { run, types } = await rigOf({ fallback: () => 'spare' });
    const response = await run(() => new Response('body', { status }));
    expect([response.status, await response.text(), types]).toEqual([status, 'body', [type]]);
  });

  it('is retried, and the bodies that nobody gets are cancelled', async () => {
    const { run } = await rigOf({ retry: { delay: 0 } }, { minimumCalls: 20 });
    const made: Response[] = [];
    const last = await run(() => made[made.push(new Response('busy', { status: 503 })) - 1]);
    expect([made.map(({ bodyUsed }) => bodyUsed), await last.text()]).toEqual([[true, true, false], 'busy']);
  });

  it('is judged by isFailureResult alone, where there is one', async () => {
    const { run, types } = await rigOf({ isFailureResult: () => false });
    await run(() => new Response('', { status: 503 }));
    expect(types).toEqual(['success']);
  });
});

describe('a stream among the arguments', () => {
  const RETRY = { retry: { attempts: 2, delay: 0 } };
  const file = () => Readable.from(['rows']);

  it.each<[string, () => unknown, (given) => unknown]>([
    ["Node's", file, text],
    ['piped', file, (body) => body.pipe(new PassThrough())],
    ["the web's", () => new Blob(['rows']).stream(), text],
    [
      'a generator',
      async function* () {
        yield 'rows';
      },
      text,
    ],
    [
      'in a request',
      () => new Request('http://store', { method: 'PUT', body: 'rows' }),
      (given) => given.text(),
    ],
    ['deep within', () => ({ files: [{ body: file() }] }), ({ files }) => text(files[0].body)],
    [
      'in an instance',
      () =>
        new (class {
          body = file();
        })(),
      ({ body }) => text(body),
    ],
  ])('is not sent again once it has been read: %s', async (_, make, read) => {
    const { run, types } = await rigOf(RETRY);
    const result = await run(async (given) => Promise.reject((await read(given), DOWN)), make());
    expect([result, types]).toEqual([DOWN, ['failure']]);
  });

  it.each<[string, () => unknown]>([
    ["Node's", file],
    ["the web's", () => new Blob(['rows']).stream()],
  ])('reaches a fallback whole, or fails it when it is read: %s', async (_, make) => {
    const fallback = (_error, _work, { body }) => (body.isIgnored ? 'spare' : text(body));
    const { run } = await rigOf({ fallback });
    const readAndFail = async ({ body }) => Promise.reject((await text(body), DOWN));

    expect(await run(() => Promise.reject(DOWN), { body: make() })).toBe('rows');
    expect(await run(readAndFail, { body: make() })).toBe(DOWN);
    expect(await run(readAndFail, { body: Object.assign(make()!, { isIgnored: true }) })).toBe('spare');
  });

  it('is sent again if nothing has touched it', async () => {
    const { run } = await rigOf(RETRY);
    const works = [() => Promise.reject(DOWN), text];
    expect(await run((body) => works.shift()!(body), file())).toBe('rows');
  });

  it('is not sent again if it was touched during the delay', async () => {
    const { run, clock } = await rigOf({ retry: {} });
    const [body, busy] = [file(), Object.assign(new Error('Busy'), { retryAfterMs: 500 })];
    const works = [() => Promise.reject(busy), text];
    const result = run(() => works.shift()!(body), body);
    await settled();
    await text(body);
    await clock.advance(500);
    expect(await result).toBe(busy);
  });

  it('is never given to an attempt beside one that may yet read it', async () => {
    const { run, clock, types } = await rigOf({ ...RETRY, hedge: { after: 10 }, timeout: 100 });
    const result = run(hang, file());
    await clock.advance(100);
    expect([await result, types]).toEqual(['CALL_TIMEOUT', ['timeout']]);
  });
});

describe("a method's options", () => {
  it('end a call whose onlyIf never settles, with its own error', async () => {
    const { run, clock } = await rigOf({ retry: { onlyIf: hang }, timeout: false });
    const result = run(() => Promise.reject(DOWN));
    await settled();
    await clock.advance('30s');
    expect(await result).toBe(DOWN);
  });

  it.each([
    [100, 'CALL_TIMEOUT', 1],
    ['0.1s', 'CALL_TIMEOUT', 1],
    [0, 'CALL_TIMEOUT', 0],
    [-5, 'CALL_TIMEOUT', 0],
    [undefined, 'late', 1],
    [Infinity, 'late', 1],
    [NaN, expect.objectContaining({ message: 'A deadline must be a duration, but is NaN' }), 0],
  ])('take %p from a deadline that is a function of the arguments', async (left, expected, runs) => {
    const { run, clock } = await rigOf({ deadline: (_, ms) => ms });
    let made = 0;
    const result = run(
      () => new Promise((resolve) => (made++, clock.setTimer(200, () => resolve('late')))),
      left,
    );
    await clock.advance(200);
    expect([await result, made]).toEqual([expected, runs]);
  });

  it('do not count an abort that the caller passed in as a plain argument', async () => {
    const { run, types } = await rigOf({ retry: {} });
    await run((signal) => setTimeout(60_000, 0, { signal }), AbortSignal.abort());
    expect(types).toEqual(['ignored']);
  });

  it('keep the last good result through such an abort', async () => {
    const { client } = await rigOf({ lastGood: '1h', resultKey: () => 'a' });
    await client.run(() => 'good');
    await resultOf(client.run((signal) => setTimeout(60_000, 0, { signal }), AbortSignal.abort()));
    expect(await resultOf(client.run(() => Promise.reject(DOWN)))).toBe('good');
  });

  it('judge a merged call by itself, though its first caller has aborted', async () => {
    class Files {
      @CircuitBreaker({ merge: true, resultKey: () => 'a', fallback: () => 'spare' })
      async read(source: Readable, @CallSignal() _signal?: AbortSignal): Promise<string> {
        return text(source);
      }
    }
    const files = (await appOf({ providers: [Files] }, {})).app.get(Files);
    const [source, first] = [new PassThrough(), new AbortController()];
    const calls = [files.read(source, first.signal), files.read(source)].map(resultOf);
    first.abort('left');
    source.destroy();
    expect(await Promise.all(calls)).toEqual(['left', 'spare']);
  });

  it("keep each method's results its own, under one breaker", async () => {
    const { client } = await rigOf({ merge: true, lastGood: '1h', resultKey: (_, id) => id });
    const all = [
      client.run(() => 'first', 7),
      client.run(() => 'second', 7),
      client.other(() => Promise.reject(DOWN), 7),
    ];
    expect(await Promise.all(all.map(resultOf))).toEqual(['first', 'first', DOWN]);
    expect(await client.run(() => Promise.reject(DOWN), 7)).toBe('first');
    await expect(client.run(() => 'any', { id: 7 })).rejects.toThrow(
      'A resultKey must be a string or a number',
    );
  });

  it.each([
    [{ merge: true }, /Client.run.*merge.*needs a resultKey/s],
    [{ lastGood: '1h' }, /Client.run.*lastGood.*needs a resultKey/s],
    [{ lastGood: true, resultKey: String }, /lastGood.*expected a duration/s],
    [{ merge: true, resultKey: 'id' }, /resultKey.*expected a function/s],
  ])('stop start-up for %j', async (options, message) => {
    await expect(rigOf(options)).rejects.toThrow(message);
  });
});

describe('neverRan', () => {
  const neverRan = (call: Promise<unknown>) => call.catch((error) => [error.code, error.neverRan]);

  it('is true for a refusal and for a deadline in the queue, and false for a timeout', async () => {
    const { breaker, clock } = breakerRig('promise', {
      maxConcurrent: 1,
      maxQueued: 1,
      timeout: 100,
      minimumCalls: 1,
    });
    const calls = [{}, { deadline: 50 }, {}].map((options) => neverRan(breaker.execute(hang, options)));
    await clock.advance(100);
    calls.push(neverRan(breaker.execute(hang)));
    expect(await Promise.all(calls)).toEqual([
      ['CALL_TIMEOUT', false],
      ['CALL_TIMEOUT', true],
      ['BULKHEAD_FULL', true],
      ['CIRCUIT_OPEN', true],
    ]);
  });

  it('is false for the refusal of a retry, and for one from within the work', async () => {
    const { breaker, clock } = breakerRig('promise', { maxConcurrent: 1 });
    const within = breaker.execute(() => Promise.reject(new CircuitOpenException('deeper')));
    expect(await neverRan(within)).toEqual(['CIRCUIT_OPEN', false]);
    const retried = neverRan(breaker.execute(() => Promise.reject({ retryAfterMs: 500 }), { retry: {} }));
    await settled();
    void breaker.execute(hang);
    await clock.advance(500);
    expect(await retried).toEqual(['BULKHEAD_FULL', false]);
  });

  it.each([{}, { merge: true, resultKey: 'a' }])(
    'goes by the work if the fallback is refused: %j',
    async (own) => {
      const { breaker } = breakerRig('promise', { minimumCalls: 1 });
      const options = { ...own, fallback: () => Promise.reject(new CircuitOpenException('spare')) };
      const fail = () => neverRan(breaker.execute(() => Promise.reject(DOWN), options));
      expect([await fail(), await fail()]).toEqual([
        ['CIRCUIT_OPEN', false],
        ['CIRCUIT_OPEN', true],
      ]);
    },
  );
});
