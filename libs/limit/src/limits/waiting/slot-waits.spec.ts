import { describe, expect, it } from '@jest/globals';
import { limiterWith } from '../../../../../test/support/limiters.js';

describe('a limit with maxConcurrent', () => {
  it('admits that many holders for each key, and another when one releases', async () => {
    const { limiter, registry } = limiterWith({ maxConcurrent: '2' });
    const [{ release }, second] = [await limiter.take('a'), await limiter.take('a')];

    expect(second).toMatchObject({ allowed: true, limit: 2, remaining: 0, used: 2 });
    expect(await limiter.take('a')).toMatchObject({ allowed: false, retryAfterMs: 1000 });
    expect(await limiter.take('b')).toMatchObject({ allowed: true });
    await release();
    await release();
    await second.settle(0);
    expect(await limiter.peek('a')).toMatchObject({ allowed: true, used: 1 });
    expect(registry.snapshots()[0].slotsInUse).toBe(2);
  });

  it('keeps its holders through a reset, any length of time and a lower override', async () => {
    const { limiter, clock } = limiterWith({ maxConcurrent: 3 });
    const held = await limiter.take('a', { cost: 2 });
    await limiter.reset('a');
    await clock.advance('30d');
    await limiter.override({ maxConcurrent: 1 }, '1h');
    expect(await limiter.take('a')).toMatchObject({ allowed: false, limit: 1, used: 2 });
    await held.release();
    expect(await limiter.take('a')).toMatchObject({ allowed: true });
  });

  it('never admits a cost above it, and does not hold that caller', async () => {
    const { limiter } = limiterWith({ maxConcurrent: 2, maxWait: '1h' });
    expect(await limiter.take('a', { cost: 3 })).toMatchObject({ allowed: false, retryAfterMs: Infinity });
  });

  it('has no acquire or tryAcquire, and a rate has nothing to release', async () => {
    const { limiter } = limiterWith({ maxConcurrent: 1 });
    for (const method of ['acquire', 'tryAcquire']) {
      await expect(limiter[method]('a')).rejects.toThrow(
        expect.objectContaining({ name: 'TypeError', message: expect.stringContaining('use take()') }),
      );
    }
    const { limiter: rated } = limiterWith({ rate: '1/h' });
    await (await rated.take('a')).release();
    expect(await rated.tryAcquire('a')).toBe(false);
  });

  it.each([
    [{ maxConcurrent: 1, rate: '1/s' }, 'declare two limits and stack them'],
    [{ maxConcurrent: 0 }, 'a whole number of at least 1'],
    [{ maxConcurrent: 1, queue: 5 }, 'use maxWait'],
    [{ maxConcurrent: 1, algorithm: 'fixed-window' }, 'has no algorithm'],
    [{ rate: '1/s', lease: '5s' }, 'use maxConcurrent'],
  ] as const)('cannot be declared as %j', (options, advice) => {
    expect(() => limiterWith(options)).toThrow(advice);
  });

  it('is charged together with a rate, or not at all', async () => {
    const { limiter, registry } = limiterWith({ maxConcurrent: 1 });
    registry.add('rate', { rate: '2/h' });
    const take = () => registry.pacer(['api', 'rate']).take(['a', 'a'], [1, 1], {}) as () => void;

    const release = take();
    expect(take).toThrow('Too many calls');
    release();
    take()();
    expect(take).toThrow('Too many calls');
    expect(await limiter.peek('a')).toMatchObject({ used: 0 });
  });
});

describe('callers who wait for a slot', () => {
  it('get it in order of arrival, and a costly one is not overtaken', async () => {
    const { limiter, clock } = limiterWith({ maxConcurrent: 2, maxWait: '1 min' });
    const hold = async (cost) => {
      const { waitedMs, release } = await limiter.take('a', { cost });
      clock.setTimer(clock.now() + 100, () => void release());
      return waitedMs;
    };
    const calls = [1, 2, 1, 1, 1].map(hold);
    await clock.advance('1s');
    expect(await Promise.all(calls)).toEqual([0, 100, 200, 200, 300]);
    expect(await limiter.peek('a')).toMatchObject({ used: 0 });
  });

  it('are refused at maxWait, which is when blockFor begins', async () => {
    const { limiter, clock } = limiterWith({ maxConcurrent: 1, maxWait: '2s', blockFor: '1 min' });
    await limiter.take('a');
    const waiting = limiter.take('a');
    await clock.advance('1s');
    expect(await limiter.inspect('a')).toMatchObject({ blockedForMs: 0 });
    await clock.advance('1s');
    expect(await waiting).toMatchObject({ allowed: false, waitedMs: 2000, retryAfterMs: 60_000 });
  });

  it('leave no trace if they abort, are blocked or the app closes', async () => {
    const { limiter, runtime, clock } = limiterWith({ maxConcurrent: 1, maxWait: '1h' });
    const held = [await limiter.take('a'), await limiter.take('b'), await limiter.take('c')];
    const caller = new AbortController();
    const waiting = Promise.allSettled([
      limiter.take('a', { signal: caller.signal }),
      limiter.take('b'),
      limiter.take('c'),
    ]);
    await clock.advance(1);

    caller.abort('gone');
    await limiter.block('b', 10);
    await clock.advance(1);
    runtime.waits.close();

    expect(await waiting).toMatchObject([
      { reason: 'gone' },
      { value: { allowed: false } },
      { reason: { code: 'SHUTTING_DOWN' } },
    ]);
    for (const { release } of held) await release();
    await clock.advance('2s');
    expect(clock.pendingTimers).toBe(0);
  });

  it('hold none of their other slots meanwhile, so two stacks cannot deadlock', async () => {
    const { registry, clock } = limiterWith({ maxConcurrent: 1, maxWait: '1 min' });
    registry.add('other', { maxConcurrent: 1, maxWait: '1 min' });
    const stacks = [['api'], ['other'], ['api', 'other'], ['other', 'api'], ['other']];
    const calls = stacks.map(async (names, i) => {
      await new Promise<void>((arrive) => clock.setTimer(i, arrive));
      const release = await registry.pacer(names).take(['a', 'a'], [1, 1], {});
      clock.setTimer(clock.now() + 100 * (i + 1), release!);
      return clock.now();
    });
    await clock.advance('1 min');
    expect(await Promise.all(calls)).toEqual([0, 1, 201, 501, 901]);
  });

  it('get the slots that an override adds', async () => {
    const { limiter, clock } = limiterWith({ maxConcurrent: 1, maxWait: '1h' });
    const calls = [1, 2, 3].map(() => limiter.take('a'));
    await clock.advance(1);
    await limiter.override({ maxConcurrent: 3 }, '1h');
    expect((await Promise.all(calls)).map(({ used }) => used)).toEqual([1, 2, 3]);
  });

  it('hold a slot only if they are told so, whenever a block meets a release', async () => {
    for (let ticks = 0; ticks < 15; ticks++) {
      const { limiter, clock } = limiterWith({ maxConcurrent: 1, maxWait: '1h' });
      const [holder, waiting] = [await limiter.take('a'), limiter.take('a')];
      await clock.advance(1);
      void holder.release();
      for (let i = 0; i < ticks; i++) await Promise.resolve();
      await limiter.block('a', '1h');
      const { allowed } = await waiting;
      expect((await limiter.peek('a')).used).toBe(Number(allowed));
    }
  });

  it('are at most 10,000 for a key', async () => {
    const { limiter, runtime } = limiterWith({ maxConcurrent: 1, maxWait: '1h' });
    const calls = Array.from({ length: 10_002 }, () => limiter.take('a').catch(() => {}));
    expect(await calls.at(-1)).toMatchObject({ allowed: false, waitedMs: 0 });
    runtime.waits.close();
    expect((await Promise.all(calls)).filter(Boolean)).toHaveLength(2);
  });
});
