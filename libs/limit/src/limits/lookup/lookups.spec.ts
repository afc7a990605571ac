import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import { limiterWith } from '../../../../../test/support/limiters.js';
import { log } from '../../log.js';
import { MemoryStorage } from '../../storage/memory-storage.js';
import { ManualClock } from '../../testing/manual-clock.js';

let warn;
beforeEach(() => void (warn = jest.spyOn(log, 'warn').mockImplementation(() => {})));
afterEach(() => void jest.restoreAllMocks());

const never = () => new Promise<never>(() => {});

/** A limit whose lookup gives whatever `answer` does, on 10 January. */
function withLookup(answer, options: object = { rate: '10/month' }, storage = new MemoryStorage()) {
  const lookup = jest.fn<any>(answer);
  const app = limiterWith({ ...options, lookup }, { clock: new ManualClock(Date.UTC(2027, 0, 10)), storage });
  const change = (next) => (lookup.mockImplementation(next), app.limiter.refresh('a'));
  return { ...app, lookup, change, failures: () => app.registry.snapshots()[0].lookupFailures };
}

describe('what a lookup gives', () => {
  it.each([
    [{ rate: '3/month' }, { allowed: true, limit: 3, remaining: 2, used: 1 }],
    [
      { rate: ' 3 per Day ', anchor: null },
      { limit: 3, resetAfterMs: 86_400_000 },
    ],
    [undefined, { limit: 10 }],
    [null, { limit: 10 }],
    [{ rate: undefined }, { limit: 10 }],
    [false, { allowed: true, limit: Infinity, remaining: Infinity, used: 1 }],
    [{ rate: '0/h' }, { allowed: false, limit: 0, remaining: 0, retryAfterMs: Infinity }],
  ])('is laid over the limit: %j', async (answer, decision) => {
    const { limiter, lookup } = withLookup(async () => answer);
    expect(await limiter.take('a')).toMatchObject(decision);
    expect(lookup.mock.calls).toEqual([['a']]);
    expect(warn).not.toHaveBeenCalled();
  });

  it.each([{ rate: '1/h' }, { maxConcurrent: 1 }])(
    'lifts %j with false, but not a block',
    async (options) => {
      const { limiter } = withLookup(() => false, options);
      for (let i = 0; i < 3; i++) expect(await limiter.take('a')).toMatchObject({ allowed: true, used: 0 });
      await limiter.block('a', '1h');
      expect(await limiter.take('a')).toMatchObject({ allowed: false });
    },
  );

  it('can set the number of slots, to none too', async () => {
    const { limiter } = withLookup((key) => ({ maxConcurrent: key }), { maxConcurrent: 1 });
    expect([(await limiter.take(5)).limit, (await limiter.take(0)).allowed]).toEqual([5, false]);
  });

  it.each([
    [{ rate: '100/min' }, { rate: '0/month', anchor: '2026-01-15' }],
    [
      { rate: '100/min', burst: 5 },
      { rate: '0/month', burst: 0 },
    ],
    [{ maxConcurrent: 5 }, { rate: '0/h' }],
    [{ rate: '10/month' }, { rate: '0/month', timeZone: 'Mars/Olympus' }],
    [{ rate: '10/month' }, { rate: '0/h', anchor: 'soon', save() {} }],
  ])('suspends a key of %j with %j', async (options, answer) => {
    expect(await withLookup(() => answer, options).limiter.take('a')).toMatchObject({
      allowed: false,
      limit: 0,
    });
  });

  it('leaves the billing day alone while a key is suspended', async () => {
    const { limiter, change, clock } = withLookup(() => ({ anchor: '2026-05-08' }));
    await limiter.take('a', { cost: 8 });
    await change(() => ({ rate: '0/h' }));
    await limiter.take('a');
    await clock.advance('25d');
    await change(() => ({ anchor: '2026-05-08' }));
    expect(await limiter.take('a')).toMatchObject({ used: 9 });
  });

  it('keeps what the key has spent through changes of plan', async () => {
    const { limiter, change } = withLookup(() => undefined);
    await limiter.take('a', { cost: 8 });
    for (const [rate, remaining] of [
      ['5/month', 0],
      ['0/h', 0],
      ['12/month', 4],
    ]) {
      await change(() => ({ rate }));
      expect(await limiter.peek('a')).toMatchObject({ remaining, used: 8 });
    }
  });

  it('keeps the count until the next turn under another anchor, and starts afresh under another unit', async () => {
    const { limiter, change, clock } = withLookup(() => ({ anchor: '2026-05-05' }));
    await limiter.take('a', { cost: 8 });
    await change(() => ({ rate: '10/week' }));
    expect(await limiter.peek('a')).toMatchObject({ used: 0 });
    await change(() => ({ anchor: '2026-05-08' }));
    expect(await limiter.peek('a')).toMatchObject({ used: 8, resetAfterMs: 29 * 86_400_000 });
    await clock.advance('29d');
    expect([(await limiter.peek('a')).used, (await limiter.peek('a', { period: 'previous' })).used]).toEqual([
      0, 8,
    ]);
  });

  it.each([{ rate: '3/month', anchor: '2026-01-11' }, false])(
    'yields to a live override: %j',
    async (answer) => {
      const { limiter, lookup } = withLookup(() => answer);
      const before = await limiter.take('a');
      await limiter.override({ rate: '7/month' }, '1s');
      expect(await limiter.peek('a')).toMatchObject({ limit: 7, used: 1, resetAfterMs: before.resetAfterMs });
      await limiter.restore();
      expect((await limiter.peek('a')).limit).toBe(before.limit);
      expect(lookup).toHaveBeenCalledTimes(1);
    },
  );

  it('holds again when a live override ends', async () => {
    const options = { rate: '10/min', algorithm: 'sliding-window' };
    const { limiter, failures } = withLookup(() => ({ rate: '3/min' }), options);
    await limiter.override({ rate: '7/min' }, '1h');
    expect((await limiter.take('a')).limit).toBe(7);
    await limiter.restore();
    expect([(await limiter.take('a')).limit, failures()]).toEqual([3, 0]);
    expect(warn).not.toHaveBeenCalled();
  });
});

describe('an override of a quota', () => {
  it('that makes it a dry run still counts every call, of a blocked key too', async () => {
    const { limiter } = withLookup(() => ({ anchor: '2026-05-08' }));
    await limiter.override({ dryRun: true }, '1h');
    for (let i = 0; i < 35; i++) expect(await limiter.tryAcquire('a')).toBe(true);
    await (await limiter.take('a', { cost: 50 })).settle(2);
    await limiter.block('a', '1 min');
    await limiter.take('a');
    await limiter.restore();
    expect(await limiter.peek('a')).toMatchObject({ allowed: false, used: 38 });
  });

  it.each(['100/day', '100/min', '100/31d'])('to %s is refused', async (rate) => {
    await expect(withLookup(() => undefined).limiter.override({ rate }, '1h')).rejects.toThrow('per month');
  });

  it.each([
    ['10/month', '50/month'],
    ['10/s', '50/s'],
  ])('of %s to %s leaves a yearly plan its own period', async (declared, rate) => {
    const { limiter } = withLookup(() => ({ rate: '3/year' }), { rate: declared });
    await limiter.override({ rate }, '1h');
    await limiter.take('a');
    await limiter.restore();
    expect(await limiter.peek('a')).toMatchObject({ limit: 3, used: 1 });
  });

  it.each([{ dryRun: true }, { rate: '99/month' }])(
    'by %j leaves a suspended key suspended',
    async (fields) => {
      const { limiter } = withLookup(() => ({ rate: '0/h' }));
      await limiter.override(fields, '1h');
      await expect(limiter.acquire('a')).rejects.toMatchObject({ code: 'RATE_LIMITED' });
    },
  );
});

describe('the answers', () => {
  it('are fetched once for a crowd, and then add no promise', async () => {
    const { limiter, lookup } = withLookup(async () => ({ rate: '50/month' }));
    const crowd = await Promise.all(Array.from({ length: 100 }, () => limiter.tryAcquire('a')));
    expect([crowd.filter(Boolean).length, lookup.mock.calls.length]).toEqual([50, 1]);
    expect(limiter.limit.claim('take', 'a', 1)).not.toBeInstanceOf(Promise);
  });

  it('are used past lookupTtl while their successors are fetched', async () => {
    const { limiter, lookup, clock } = withLookup(async () => ({ rate: '3/month' }), {
      rate: '1/month',
      lookupTtl: '10s',
    });
    await limiter.peek('a');
    let answer;
    lookup.mockImplementation(() => new Promise((resolve) => (answer = resolve)));
    await clock.advance(9999);
    await limiter.peek('a');
    expect(lookup).toHaveBeenCalledTimes(1);
    await clock.advance(1);
    expect([(await limiter.peek('a')).limit, (await limiter.peek('a')).limit]).toEqual([3, 3]);
    answer({ rate: '4/month' });
    await clock.advance(0);
    expect([(await limiter.peek('a')).limit, lookup.mock.calls.length]).toEqual([4, 2]);
  });

  it('are dropped by refresh on every app of the storage, with one that was on its way', async () => {
    const storage = new MemoryStorage();
    let answer;
    const here = withLookup(() => undefined, undefined, storage);
    const there = withLookup(() => new Promise((resolve) => (answer = resolve)), undefined, storage);
    const early = there.limiter.peek('a');
    there.lookup.mockImplementation(async () => ({ rate: '2/month' }));

    await here.limiter.refresh('a');
    answer({ rate: '1/month' });

    expect([(await early).limit, (await there.limiter.peek('a')).limit]).toEqual([1, 2]);
  });

  it('are fetched anew after an outage, but not after each one while the link flaps', async () => {
    const { limiter, lookup, clock, runtime } = withLookup(async () => undefined);
    for (let i = 0; i < 10; i++) {
      await limiter.peek('a');
      runtime.events.storage.next({ at: clock.now(), status: 'up' });
      await clock.advance('5s');
    }
    expect(lookup).toHaveBeenCalledTimes(2);
  });

  it('are kept for a bounded number of keys, and longest where they name a plan', async () => {
    const { limiter, lookup } = withLookup((key) => (key === 'paying' ? { rate: '5/month' } : undefined));
    const ask = (key) => void limiter.limit.claim('peek', key, 1);
    ask('paying');
    for (let i = 0; i <= 100_000; i++) ask(i % 10_000 === 0 ? 'regular' : `visitor ${i}`);
    for (let i = 0; i < 100; i++) ask(`late ${i}`);
    lookup.mockClear();
    ['paying', 'regular', 'visitor 1'].forEach(ask);
    expect(lookup.mock.calls).toEqual([['visitor 1']]);
  });
});

describe('a lookup that fails', () => {
  const FAILURES = [
    ['throws', () => JSON.parse('{'), 'SyntaxError'],
    ['rejects', () => Promise.reject(new Error('no\ndatabase')), 'limit: Error'],
    ['rejects with no error', () => Promise.reject({ message: ['bad id'] }), 'limit: Error'],
    ['gives a bad rate', () => ({ rate: 'undefined/month' }), 'lookup.rate: expected'],
    ['gives an unknown field', () => ({ calls: 5 }), 'no such field'],
    ['gives fields that do not fit', () => ({ burst: 5 }), 'has no burst'],
    ['gives a number', () => 5, 'expected an object'],
    ['takes over a second', never, 'over a second'],
  ] as const;

  const WINDOW = { rate: '10/h', algorithm: 'fixed-window' };
  const UNAVAILABLE = { code: 'LOOKUP_UNAVAILABLE', status: 503, retryAfterMs: 1000 };
  const after = (clock, milliseconds, answer) => () =>
    new Promise((resolve) => clock.setTimer(clock.now() + milliseconds, () => resolve(answer)));

  it.each(FAILURES)(
    'because it %s yields the last good answer, else the declared limit',
    async (_, fail, cause) => {
      const { limiter, clock, change, failures, lookup } = withLookup(() => ({ rate: '3/h' }), WINDOW);
      await limiter.take('a');
      await change(fail);

      const decisions = Promise.all([limiter.take('a'), limiter.take('b')]);
      await clock.advance('1s');

      expect(await decisions).toMatchObject([
        { limit: 3, used: 2, degraded: false },
        { limit: 10, degraded: true },
      ]);
      for (let i = 0; i < 5; i++) expect((await limiter.take('b')).degraded).toBe(true);
      expect([failures(), lookup.mock.calls.length]).toEqual([2, 3]);
      expect(warn.mock.calls).toEqual([[expect.stringContaining(cause)]]);
    },
  );

  it.each(FAILURES)('because it %s fails the calls of a quota, and charges nothing', async (_, fail) => {
    const { limiter, clock, lookup } = withLookup(fail);
    const calls = Promise.allSettled([limiter.take('a'), limiter.peek('a'), limiter.reset('a')]);
    await clock.advance('1s');
    expect(await calls).toMatchObject(Array(3).fill({ reason: UNAVAILABLE }));

    lookup.mockImplementation(async () => ({ rate: '3/year' }));
    await clock.advance('1s');
    expect(await limiter.take('a')).toMatchObject({ limit: 3, used: 1, degraded: false });
  });

  it('leaves a quota its last good answer, lets its dry run pass uncounted, and lets a key be blocked', async () => {
    const fail = () => Promise.reject(new Error('down'));
    const { limiter, change, clock } = withLookup(() => ({ rate: '3/month' }));
    await limiter.take('a');
    await change(fail);
    expect(await limiter.take('a')).toMatchObject({ limit: 3, used: 2 });
    await limiter.block('b', '1h');
    await change(() => ({ rate: '3/year' }));
    await clock.advance('1s');
    expect(await limiter.tryAcquire('b')).toBe(false);

    const dryRun = withLookup(fail, { rate: '10/month', dryRun: true });
    expect(await dryRun.limiter.take('a')).toMatchObject({ allowed: true, used: 0, degraded: true });
  });

  it('is tried again after five seconds, and an answer that comes late is still used', async () => {
    const { limiter, clock, lookup } = withLookup(() => Promise.reject(new Error('down')), WINDOW);
    await limiter.peek('a');
    lookup.mockImplementation(after(clock, 1500, { rate: '3/h' }));
    await clock.advance('5s');
    expect((await limiter.peek('a')).limit).toBe(10);
    await clock.advance(1500);
    expect((await limiter.peek('a')).limit).toBe(3);
  });

  it('has its answer kept though later lookups have failed meanwhile', async () => {
    const { limiter, clock, lookup } = withLookup(never);
    lookup.mockImplementationOnce(after(clock, 3500, { rate: '3/month' }));
    for (let i = 0; i < 2; i++) {
      limiter.take('a').catch(() => {});
      await clock.advance('2s');
    }
    expect(await limiter.take('a')).toMatchObject({ limit: 3, used: 1 });
  });

  it('holds nobody for over a second, runs at most 256 times at once, and then holds up no other', async () => {
    const { limiter, clock, lookup } = withLookup(never, WINDOW);
    const decisions = Promise.all(Array.from({ length: 1000 }, (_, i) => limiter.tryAcquire(i)));
    await clock.advance('1s');
    expect(await decisions).not.toContain(false);
    expect(lookup).toHaveBeenCalledTimes(256);

    lookup.mockImplementation(async () => ({ rate: '3/h' }));
    expect((await limiter.take('next')).limit).toBe(3);
  });

  it('is not what happens to the callers beyond those 256, if the lookups are quick', async () => {
    const { limiter } = withLookup(async () => ({ rate: '3/month' }));
    const decisions = await Promise.all(Array.from({ length: 1000 }, (_, i) => limiter.take(i)));
    expect(new Set(decisions.map(({ limit }) => limit))).toEqual(new Set([3]));
  });
});
