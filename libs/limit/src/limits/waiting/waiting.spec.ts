import { describe, expect, it } from '@jest/globals';
import { limiterWith } from '../../../../../test/support/limiters.js';

/** The instants at which `count` calls, made at once, get their answers. */
async function startsOf({ limiter, clock }, count, options = {}) {
  const call = async () => ((await limiter.tryAcquire('a', options)) ? clock.now() : `no at ${clock.now()}`);
  const calls = Array.from({ length: count }, call);
  await clock.advance('1h');
  return Promise.all(calls);
}

describe('a caller that may wait', () => {
  it.each([
    [{}, {}, [0, 'no at 0', 'no at 0']],
    [{ maxWait: '100ms' }, {}, [0, 100, 'no at 0']],
    [{ maxWait: 99 }, {}, [0, 'no at 0', 'no at 0']],
    [{ queue: 2 }, {}, [0, 100, 200]],
    [{ maxWait: '100ms' }, { maxWait: '1s' }, [0, 100, 200]],
    [{ maxWait: '1s' }, { maxWait: 0 }, [0, 'no at 0', 'no at 0']],
    [{ maxWait: '1s' }, { maxWait: -5 }, [0, 'no at 0', 'no at 0']],
    [{ maxWait: Infinity }, {}, [0, 100, 200]],
    [{ maxWait: '100ms', dryRun: true }, {}, [0, 0, 0]],
  ])('with %p on the limit and %p on the call is answered at %j', async (fields, options, starts) => {
    expect(await startsOf(limiterWith({ rate: '10/s', burst: 1, ...fields }), 3, options)).toEqual(starts);
  });

  it('learns how long it waited, or when the queue will have room', async () => {
    const { limiter, clock } = limiterWith({ rate: '10/s', burst: 1, maxWait: 150 });
    const calls = [limiter.take('a'), limiter.take('a'), limiter.take('a')];
    await clock.advance(100);
    expect(await Promise.all(calls)).toMatchObject([
      { allowed: true, waitedMs: 0, resetAfterMs: 100 },
      { allowed: true, waitedMs: 100, resetAfterMs: 100 },
      { allowed: false, waitedMs: 0, retryAfterMs: 50 },
    ]);
    expect(limiter.limit.counters.decisions).toMatchObject({ allowed: 1, delayed: 1, refused: 1 });
  });

  it('waits in acquire for as long as it takes when no maxWait is set', async () => {
    const { limiter, clock } = limiterWith({ rate: '1/day' });
    const calls = [limiter.acquire('a'), limiter.acquire('a'), limiter.acquire('a')];
    await clock.advance('2d');
    expect(await Promise.all(calls)).toEqual([0, 86_400_000, 172_800_000]);
  });

  it.each(['fixed-window', 'sliding-window'] as const)('is never held by a %s', async (algorithm) => {
    const { limiter } = limiterWith({ algorithm, rate: '1/s' });
    await limiter.acquire('a');
    expect(await limiter.tryAcquire('a', { maxWait: '1h' })).toBe(false);
    await expect(limiter.acquire('a')).rejects.toMatchObject({ code: 'RATE_LIMITED' });
  });

  it.each([
    ['token-bucket', [0, 500, 600]],
    ['leaky-bucket', [0, 100, 600]],
  ] as const)('in a %s goes at %j for costs of 5, 5 and 1', async (algorithm, waits) => {
    const { limiter, clock } = limiterWith({ algorithm, rate: '10/s', burst: 5, maxWait: '1s' });
    const calls = [5, 5, 1].map((cost) => limiter.acquire('a', { cost }));
    await clock.advance('1s');
    expect(await Promise.all(calls)).toEqual(waits);
  });
});

describe('a caller that leaves', () => {
  it('spends nothing if its signal was aborted before', async () => {
    const { limiter } = limiterWith({ rate: '1/s' });
    await expect(limiter.take('a', { signal: AbortSignal.abort('gone') })).rejects.toBe('gone');
    expect(await limiter.tryAcquire('a')).toBe(true);
  });

  it('keeps its charge if it leaves after its turn', async () => {
    const { limiter, clock } = limiterWith({ rate: '1/s' });
    const controller = new AbortController();
    const calls = [limiter.acquire('a'), limiter.acquire('a', { signal: controller.signal })];
    await clock.advance('1s');
    controller.abort();
    await Promise.all(calls);
    expect((await limiter.peek('a')).retryAfterMs).toBe(1000);
  });

  it.each([
    { rate: '1/s', burst: 1 },
    { rate: '1/s', algorithm: 'leaky-bucket' },
    { rate: '1/s', algorithm: 'leaky-bucket', warmUp: '1s' },
    { rate: '2/s', algorithm: 'leaky-bucket', warmUp: '4s' },
  ] as const)('with all others on its signal leaves %j as if they had never come', async (options) => {
    const [abandoned, untouched] = [1, 2].map(() => limiterWith({ ...options, maxWait: '1 min' }));
    const controller = new AbortController();
    await Promise.all([abandoned.limiter.take('a'), untouched.limiter.take('a')]);
    const waiters = Array.from({ length: 20 }, () =>
      abandoned.limiter.take('a', { signal: controller.signal }),
    );

    controller.abort('gone');
    expect(await Promise.allSettled(waiters)).toEqual(
      waiters.map(() => ({ status: 'rejected', reason: 'gone' })),
    );
    expect(await startsOf(abandoned, 5)).toEqual(await startsOf(untouched, 5));
  });

  it('at shutdown is rejected, and hands its turn back', async () => {
    const { limiter, runtime } = limiterWith({ rate: '1/s' });
    await limiter.acquire('a');
    const waiters = [1, 2, 3].map(() => limiter.acquire('a').catch(({ code }) => code));
    runtime.waits.close();
    expect(await Promise.all(waiters)).toEqual(waiters.map(() => 'SHUTTING_DOWN'));
    expect((await limiter.peek('a')).retryAfterMs).toBe(1000);
  });
});
