import { describe, expect, it } from '@jest/globals';
import fc from 'fast-check';
import { limiterWith } from '../../../../test/support/limiters.js';

const limits = fc.constantFrom<any>(
  { rate: '10/s', burst: 3 },
  { rate: '10/s', burst: 3, blockFor: 250 },
  { rate: '10/s', burst: 2, maxWait: 300 },
  { rate: '10/s', algorithm: 'leaky-bucket', queue: 2, warmUp: 500 },
  { rate: '4/s', algorithm: 'fixed-window' },
  { rate: '4/s', algorithm: 'sliding-window', blockFor: 100 },
  { rate: '9/day', timeZone: 'Asia/Kolkata' },
  { rate: '9/month', lookupTtl: 200, lookup: (key) => ({ rate: key === 'a' ? '5/month' : '0/h' }) },
);
const calls = fc.array(
  fc.record({
    pauseMs: fc.constantFrom(0, 0, 0, 7, 100, 450),
    key: fc.constantFrom('a', 'a', 'b'),
    cost: fc.constantFrom(1, 1, 1, 0, 0.3, 2, 50),
    settled: fc.constantFrom(undefined, undefined, 0, 3),
  }),
  { minLength: 10, maxLength: 25 },
);

async function play(options, script, take) {
  const { limiter, registry, clock, runtime } = limiterWith(options);
  const [answers, refusals]: unknown[][] = [[], []];
  runtime.events.refusals$.subscribe((event) => refusals.push(event));
  await runtime.session.start();
  for (const [index, { pauseMs, key, cost, settled }] of script.entries()) {
    await clock.advance(pauseMs);
    void take(limiter, registry.admission, key, cost).then((decision) => {
      answers[index] = { ...decision, at: clock.now() };
      return settled === undefined || decision.settle(settled);
    });
  }
  await clock.advance('1s');
  return { answers, refusals, counted: registry.snapshots()[0].decisions };
}

describe('the short way for one limit', () => {
  it('gives the same decisions, times, events and counts as the general one', async () => {
    const seen = { allowed: 0, delayed: 0, refused: 0 };
    const property = fc.asyncProperty(limits, calls, async (options, script) => {
      const short = await play(options, script, (limiter, _, key, cost) => limiter.take(key, { cost }));
      const general = await play(options, script, async ({ limit }, admission, key, cost) => {
        const [receipt] = await admission.admit([limit.claim('take', key, cost)], {});
        return receipt;
      });
      expect(short).toEqual(general);
      for (const kind of Object.keys(seen)) seen[kind] += short.counted[kind];
    });
    await fc.assert(property, { seed: 12, numRuns: 100 });
    expect(Math.min(...Object.values(seen))).toBeGreaterThan(50);
  });
});

describe('a block on a window', () => {
  const options = { rate: '2/min', algorithm: 'fixed-window', blockFor: '1h' } as const;

  it('stands through an override of another period, while the count starts afresh', async () => {
    const { limiter } = limiterWith(options);
    await limiter.block('blocked', '1h');
    await limiter.take('spent', { cost: 2 });
    await limiter.override({ rate: '100/h' }, '10 min');

    expect(await limiter.take('blocked')).toMatchObject({
      allowed: false,
      remaining: 0,
      retryAfterMs: 3_600_000,
    });
    expect(await limiter.take('spent')).toMatchObject({ remaining: 99 });
    await limiter.unblock('blocked');
    expect(await limiter.take('blocked')).toMatchObject({ allowed: true, remaining: 99 });
  });

  it('that began under such an override outlasts it', async () => {
    const { limiter } = limiterWith(options);
    await limiter.override({ rate: '1/h' }, '10 min');
    await limiter.block('blocked', '1h');
    for (let i = 0; i < 2; i++) await limiter.take('greedy');
    await limiter.restore();

    expect([await limiter.tryAcquire('blocked'), await limiter.tryAcquire('greedy')]).toEqual([false, false]);
  });
});
