import { describe, expect, it } from '@jest/globals';
import { limiterWith } from '../../../../test/support/limiters.js';
import { RateLimitException } from '../exceptions.js';
import { MemoryStorage } from '../storage/memory-storage.js';
import { LimiterRegistry } from './limiter-registry.js';

const left = async (limiter, key = 'a') => (await limiter.peek(key)).remaining;

describe('RateLimiters', () => {
  it('lists the known names when asked for another', () => {
    const { registry, runtime } = limiterWith({ rate: '1/s' });
    expect(() => registry.get('toString')).toThrow(
      "'toString': no such limit is declared; the limits are 'api'",
    );
    expect(() => new LimiterRegistry(runtime, 'local').get('api')).toThrow("add it to the module's limits");
  });
});

describe('a decision', () => {
  it('is plain data that tells the balance and the times', async () => {
    const { limiter, clock } = limiterWith({ rate: '1/s', burst: 3 });
    const common = { name: 'api', key: '7', limit: 3, waitedMs: 0, degraded: false };
    const data = async (cost) => JSON.parse(JSON.stringify(await limiter.take(7, { cost })));

    expect(await data(2)).toEqual({
      ...common,
      allowed: true,
      remaining: 1,
      used: 2,
      retryAfterMs: 0,
      resetAfterMs: 2000,
    });
    await clock.advance(250.5);
    expect(await data(2)).toEqual({
      ...common,
      allowed: false,
      remaining: 1,
      used: 1.7495,
      retryAfterMs: 750,
      resetAfterMs: 1750,
    });
  });

  it.each([
    [{ rate: '20/min' }, 20],
    [{ rate: '0.5/s' }, 1],
    [{ rate: '20/min', algorithm: 'leaky-bucket', queue: 5 }, 1],
    [{ rate: '20/min', algorithm: 'fixed-window' }, 20],
    [{ rate: '20/min', algorithm: 'sliding-window' }, 20],
  ] as const)('for an idle key of %j has %d permits', async (options, limit) => {
    const decision = await limiterWith(options).limiter.peek('a');
    expect(decision).toMatchObject({ allowed: true, limit, remaining: limit, resetAfterMs: 0 });
  });
});

describe('take', () => {
  it('keeps keys apart, and takes a number and its text for one key', async () => {
    const { limiter } = limiterWith({ rate: '1/min' });
    const answers = await Promise.all([0, '0', 'a', 'A', ' a'].map((key) => limiter.tryAcquire(key)));
    expect(answers).toEqual([true, false, true, true, true]);
  });

  it.each(['token-bucket', 'fixed-window', 'sliding-window'] as const)(
    'counts thirty tenths as three in a %s, where a cost of 0 is free and one above the limit is hopeless',
    async (algorithm) => {
      const { limiter } = limiterWith({ algorithm, rate: '3/min' });
      for (let i = 0; i < 30; i++) expect(await limiter.tryAcquire('a', { cost: 0.1 })).toBe(true);
      expect(await limiter.tryAcquire('a', { cost: 0.001 })).toBe(false);
      expect(await limiter.tryAcquire('a', { cost: 0 })).toBe(true);
      await expect(limiter.acquire('b', { cost: 4 })).rejects.toMatchObject({ retryAfterMs: Infinity });
    },
  );

  it.each([[undefined], [null], [''], [NaN], [{}], [['a']], [true]])(
    'rejects the key %p, as every method does',
    async (key) => {
      const { limiter } = limiterWith({ rate: '1/s' });
      for (const method of ['take', 'tryAcquire', 'acquire', 'peek', 'reset']) {
        await expect(limiter[method](key)).rejects.toThrow(TypeError);
      }
      await expect(limiter.block(key as never, '1s')).rejects.toThrow(TypeError);
    },
  );

  it.each([
    { cost: -1 },
    { cost: NaN },
    { cost: Infinity },
    { cost: null },
    { maxWait: NaN },
    { maxWait: 'soon' },
  ])('rejects %p, and spends nothing', async (options) => {
    const { limiter } = limiterWith({ rate: '5/s' });
    await expect(limiter.take('a', options as never)).rejects.toThrow(RangeError);
    expect(await left(limiter)).toBe(5);
  });
});

describe('peek, acquire and reset', () => {
  it('peek spends nothing, starts no block and reports no refusal', async () => {
    const { limiter } = limiterWith({ rate: '1/s', blockFor: '1h' });
    await limiter.peek('a');
    expect(await limiter.tryAcquire('a')).toBe(true);
    await limiter.peek('a');
    expect(await limiter.peek('a')).toMatchObject({ allowed: false, remaining: 0, retryAfterMs: 1000 });
    expect(limiter.limit.counters.decisions).toMatchObject({ allowed: 1, refused: 0 });
  });

  it('acquire rejects with the limit and the time to retry', async () => {
    const { limiter } = limiterWith({ rate: '1/s', maxWait: 0 });
    expect(await limiter.acquire('a')).toBe(0);
    const error = await limiter.acquire('a').catch((reason) => reason);
    expect(error).toBeInstanceOf(RateLimitException);
    expect(error).toMatchObject({ policy: 'api', retryAfterMs: 1000 });
  });

  it('reset rests one key and ends its block', async () => {
    const { limiter } = limiterWith({ rate: '5/min' });
    await Promise.all([limiter.take('a'), limiter.take('b'), limiter.block('a', '1h')]);
    await limiter.reset('a');
    expect([await left(limiter, 'a'), await left(limiter, 'b')]).toEqual([5, 4]);
  });
});

describe('settle', () => {
  it.each([
    [0, 10],
    [1.5, 8],
    [4, 6],
    [9, 1],
  ])('corrects a charge of 4 to %d, once', async (cost, remaining) => {
    const { limiter } = limiterWith({ rate: '10/min' });
    const decision = await limiter.take('a', { cost: 4 });
    await decision.settle(cost);
    await decision.settle(2);
    expect(await left(limiter)).toBe(remaining);
  });

  it('may leave a debt, which is paid off first', async () => {
    const { limiter } = limiterWith({ rate: '10/s' });
    await (await limiter.take('a')).settle(30);
    expect(await limiter.take('a')).toMatchObject({ allowed: false, remaining: 0, retryAfterMs: 2100 });
  });

  it('never fills a bucket above its burst', async () => {
    const { limiter, clock } = limiterWith({ rate: '10/s' });
    const decision = await limiter.take('a', { cost: 10 });
    await clock.advance(900);
    await decision.settle(0);
    expect(await left(limiter)).toBe(10);
  });

  it.each([
    ['10s', 7],
    ['20s', 7],
  ])('refunds a sliding window only where the charge lies, %s later', async (later, remaining) => {
    const { limiter, clock } = limiterWith({ algorithm: 'sliding-window', rate: '10/10s' });
    const decision = await limiter.take('a', { cost: 6 });
    await clock.advance(later);
    await limiter.take('a', { cost: 3 });
    await decision.settle(0);
    expect(await left(limiter)).toBe(remaining);
  });

  it('does nothing for a refusal or a peek', async () => {
    const { limiter } = limiterWith({ rate: '10/min' });
    await limiter.take('a', { cost: 8 });
    await (await limiter.take('a', { cost: 5 })).settle(0);
    await (await limiter.peek('a')).settle(0);
    expect(await left(limiter)).toBe(2);
  });

  it('rejects a bad cost, and can still be given a good one', async () => {
    const { limiter } = limiterWith({ rate: '10/min' });
    const decision = await limiter.take('a');
    await expect(decision.settle(undefined as never)).rejects.toThrow(RangeError);
    await decision.settle(3);
    expect(await left(limiter)).toBe(7);
  });
});

describe('a block', () => {
  it('follows a refusal for blockFor, and further refusals do not extend it', async () => {
    const { limiter, clock } = limiterWith({ rate: '1/s', blockFor: '10s' });
    await limiter.take('a');
    expect(await limiter.take('a')).toMatchObject({ retryAfterMs: 10_000, resetAfterMs: 10_000 });
    await clock.advance(9999);
    expect(await limiter.take('a')).toMatchObject({ allowed: false, remaining: 0, retryAfterMs: 1 });
    await clock.advance(1);
    expect(await limiter.tryAcquire('a')).toBe(true);
  });

  it("does not hide the limit's own, longer wait", async () => {
    const { limiter } = limiterWith({ rate: '1/min', blockFor: '10s' });
    await limiter.take('a');
    expect((await limiter.take('a')).retryAfterMs).toBe(60_000);
  });

  it('ends with the later of two, and is not waited out', async () => {
    const { limiter } = limiterWith({ rate: '1/s' });
    for (const duration of ['1 min', '1h', '5 min', 0]) await limiter.block('a', duration);
    await expect(limiter.acquire('a')).rejects.toMatchObject({ retryAfterMs: 3_600_000 });
  });

  it.each([undefined, -1, 'for ever'])('cannot last %p', async (duration) => {
    const { limiter } = limiterWith({ rate: '1/s' });
    await expect(limiter.block('a', duration as never)).rejects.toThrow(/duration is .*: expected/);
  });
});

describe('refusals', () => {
  it.each([false, true])('are reported after the state has changed, with dryRun %p', async (dryRun) => {
    const { limiter, clock, runtime, registry } = limiterWith({ rate: '1/s', dryRun });
    const seen: unknown[] = [];
    runtime.events.refusals$.subscribe((event) => seen.push(event, registry.snapshots()[0].decisions));
    await limiter.take('a');
    await clock.advance(400);

    expect(await limiter.take('a')).toMatchObject({ allowed: dryRun, retryAfterMs: dryRun ? 0 : 600 });
    expect(seen).toEqual([
      { at: 400, name: 'api', key: 'a', retryAfterMs: 600, dryRun },
      { allowed: 1, delayed: 0, refused: Number(!dryRun), dry_run_refused: Number(dryRun) },
    ]);
  });

  it('and waits do not happen in a disabled app, which stores nothing', async () => {
    const storage = new MemoryStorage();
    const { limiter } = limiterWith({ rate: '1/min' }, { storage, enabled: false });
    await limiter.block('a', '1h');
    expect([await limiter.acquire('a'), await limiter.acquire('a'), storage.size]).toEqual([0, 0, 0]);
    await expect(limiter.take('')).rejects.toThrow(TypeError);
  });
});

describe('changed settings', () => {
  it('keep what a key has spent, and refill it at the new rate', async () => {
    const { limiter, clock } = limiterWith({ rate: '10/min' });
    await limiter.take('a', { cost: 8 });
    await limiter.override({ rate: '1/s', burst: 20 }, '1h');
    expect(await left(limiter)).toBe(12);
    await clock.advance('3s');
    expect(await left(limiter)).toBe(15);
  });

  it('leave a debt when the burst shrinks below what was spent', async () => {
    const { limiter } = limiterWith({ rate: '1/s', burst: 10 });
    await limiter.take('a', { cost: 8 });
    await limiter.override({ burst: 2 }, '1h');
    expect(await limiter.take('a')).toMatchObject({ allowed: false, remaining: 0, retryAfterMs: 7000 });
  });

  it.each([
    [{ algorithm: 'fixed-window', rate: '20/min' }, 12],
    [{ algorithm: 'fixed-window', rate: '20/h' }, 20],
    [{ algorithm: 'sliding-window', rate: '20/min' }, 20],
    [{ algorithm: 'token-bucket', rate: '20/min' }, 20],
  ] as const)('in a rollout to %j leave %d, and the old replicas their count', async (options, remaining) => {
    const storage = new MemoryStorage();
    const { limiter: old, clock } = limiterWith({ algorithm: 'fixed-window', rate: '10/min' }, { storage });
    await old.take('a', { cost: 8 });
    expect(await left(limiterWith(options, { storage, clock }).limiter)).toBe(remaining);
    expect(await left(old)).toBe(2);
  });
});
