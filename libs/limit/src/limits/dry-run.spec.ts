import { describe, expect, it } from '@jest/globals';
import { limiterWith } from '../../../../test/support/limiters.js';

describe('a dry run', () => {
  it('leaves no block behind', async () => {
    const { limiter, clock } = limiterWith({ rate: '1/s', blockFor: '1h', dryRun: true });
    await Promise.all([limiter.take('a'), limiter.take('a')]);
    await limiter.override({ dryRun: false }, '1h');
    await clock.advance('1s');
    expect(await limiter.tryAcquire('a')).toBe(true);
  });

  it('leaves no debt of callers who would have waited without end', async () => {
    const { limiter, clock, registry } = limiterWith({ rate: '1/s', dryRun: true });
    for (let i = 0; i < 100; i++) expect(await limiter.acquire('a')).toBe(0);
    await limiter.override({ dryRun: false }, '1h');
    await clock.advance('1s');
    expect(await limiter.tryAcquire('a')).toBe(true);
    expect(registry.snapshots()[0].decisions).toMatchObject({ allowed: 101, dry_run_refused: 0 });
  });

  it('of slots holds nobody, and counts those who hold one', async () => {
    const { limiter, registry } = limiterWith({ maxConcurrent: 1, maxWait: '1h', dryRun: true });
    const [first, second] = [await limiter.take('a'), await limiter.take('a')];
    await second.release();
    expect([second.allowed, (await limiter.peek('a')).used]).toEqual([true, 1]);
    await first.release();
    expect((await limiter.peek('a')).used).toBe(0);
    expect(registry.snapshots()[0].decisions).toMatchObject({ allowed: 1, dry_run_refused: 1 });
  });

  it('is not charged for a call that an enforced limit refuses', async () => {
    const { limiter, registry } = limiterWith({ rate: '10/h', dryRun: true });
    registry.add('real', { rate: '1/h' });
    const take = () => registry.pacer(['api', 'real']).take(['a', 'a'], [1, 1], {});
    await take();
    expect(take).toThrow('Too many calls');
    expect((await limiter.peek('a')).used).toBe(1);
  });
});
