import { describe, expect, it, jest } from '@jest/globals';
import { limiterWith } from '../../../../../test/support/limiters.js';
import { undecided } from '../../storage/decide.js';
import { revised } from '../../storage/outcome.js';
import { MemoryStorage } from '../../storage/memory-storage.js';
import { ManualClock } from '../../testing/manual-clock.js';

/** A clock on which the event loop can stall: time passes, and the timers fire late. */
class StallingClock extends ManualClock {
  private stalledMs = 0;

  override now() {
    return super.now() + this.stalledMs;
  }

  stall(milliseconds) {
    this.stalledMs += milliseconds;
  }

  async run(milliseconds) {
    for (let ms = 0; ms < milliseconds; ms++) {
      for (let timer = this.timers.first; timer && timer.dueAt <= this.now(); timer = this.timers.first) {
        this.timers.remove(timer);
        timer.callback();
      }
      for (let i = 0; i < 20; i++) await Promise.resolve();
      this.stall(1);
    }
  }
}

const gapsOf = (times: number[]) => times.slice(1).map((time, i) => time - times[i]);

describe('callers who give up', () => {
  /** Offers each replica in turn a call every 50 ms, for 30 s. Gives the permits that went in the last 20. */
  async function offer(replicaCount, costOf) {
    const [clock, storage] = [new ManualClock(), new MemoryStorage()];
    const limit = { algorithm: 'leaky-bucket', rate: '10/s', maxWait: '5s' } as const;
    const replicas = Array.from(
      { length: replicaCount },
      () => limiterWith(limit, { clock, storage }).limiter,
    );
    let permits = 0;
    for (let i = 0; i < 600; i++) {
      const [caller, cost] = [new AbortController(), costOf(i)];
      clock.setTimer(clock.now() + 2000, () => caller.abort());
      replicas[i % replicaCount].take('a', { cost, signal: caller.signal }).then(
        ({ allowed }) => allowed && clock.now() > 10_000 && (permits += cost),
        () => {},
      );
      await clock.advance(50);
    }
    return permits;
  }

  it.each([
    ['one replica', 1, () => 1],
    ['three replicas', 3, () => 1],
    ['calls of different costs', 1, (i) => [0.5, 1, 3][i % 3]],
  ])('leave the whole rate to those who still wait, with %s', async (_, replicas, costOf) => {
    const permits = await offer(replicas, costOf);
    expect(permits).toBeGreaterThanOrEqual(195);
    expect(permits).toBeLessThanOrEqual(203);
  });
});

describe('a costly caller who leaves, with a cheap one behind it', () => {
  it.each([
    ['token-bucket', 1000, 10_000],
    ['leaky-bucket', 20, 20_000],
  ] as const)('gives its permits back to a %s', async (algorithm, first, goesAt) => {
    const { limiter, clock } = limiterWith({ algorithm, rate: '1000/1000s', maxWait: '1h' });
    await limiter.take('a', { cost: first });
    const costly = new AbortController();
    const left = limiter.take('a', { cost: 900, signal: costly.signal }).catch(() => {});
    const cheap = limiter.acquire('a', { cost: 10 });

    costly.abort();
    await left;

    expect((await limiter.peek('a')).used).toBe(first + 10);
    await clock.advance('1h');
    expect(await cheap).toBeCloseTo(goesAt);
  });
});

describe('after the event loop stalls', () => {
  it.each([
    [{ algorithm: 'leaky-bucket' }, 1],
    [{ burst: 1 }, 1],
    [{ burst: 5 }, 5],
  ] as const)('the callers of %j go on at the pace, %d at most at once', async (fields, burst) => {
    const clock = new StallingClock();
    const { limiter } = limiterWith({ rate: '20/s', maxWait: '5s', ...fields }, { clock });
    const left: number[] = [];
    const call = () => void limiter.acquire('a').then(() => left.push(clock.now()));
    for (let i = 0; i < 30; i++) call();
    await clock.run(120);
    clock.stall(1000);
    await clock.run(600);
    call();
    await clock.run(2000);

    expect(left).toHaveLength(31);
    const spans = left.slice(burst).map((time, i) => time - left[i]);
    expect(Math.min(...spans)).toBeGreaterThanOrEqual(burst > 1 ? 25 : 48);
    expect(left.at(-1)).toBeLessThan(2700);
  });

  it("callers whose turns cannot be reserved again are denied under 'deny'", async () => {
    const clock = new StallingClock();
    const limit = { algorithm: 'leaky-bucket', rate: '20/s', maxWait: '5s', onStorageError: 'deny' } as const;
    const { limiter, runtime } = limiterWith(limit, { clock });
    const calls = Array.from({ length: 10 }, () =>
      limiter.acquire('a').then(
        () => 'went',
        ({ code }) => code,
      ),
    );
    await clock.run(1);
    const { limits } = runtime.session;
    jest
      .spyOn(limits, 'run')
      .mockImplementation(([operation], next) =>
        next([revised(undecided(operation, clock.now()), { verdict: 'unavailable' })]),
      );
    clock.stall(1000);
    await clock.run(1000);

    expect(await Promise.all(calls)).toEqual(['went', 'went', ...Array(8).fill('STORAGE_UNAVAILABLE')]);
  });
});

describe('a leaky bucket in a stack', () => {
  it.each([
    ['a token bucket', { rate: '1/s', maxWait: '5s' }],
    ['another leaky bucket', { algorithm: 'leaky-bucket', rate: '1/s', maxWait: '5s' }],
  ] as const)('spaces the calls as they leave, though %s holds them first', async (_, perUser) => {
    const { registry, clock } = limiterWith({ algorithm: 'leaky-bucket', rate: '10/s', maxWait: '5s' });
    registry.add('user', perUser);
    const users = ['a', 'b', 'c', 'd', 'e'];
    for (const user of users) await registry.get('user').take(user);
    const pacer = registry.pacer(['user', 'api']);

    const left = users.map(async (user) => (await pacer.take([user, 'global'], [1, 1], {}), clock.now()));
    await clock.advance('10s');

    expect(await Promise.all(left)).toEqual([1000, 1100, 1200, 1300, 1400]);
  });

  it('keeps its turn if that is the later one', async () => {
    const { registry, clock } = limiterWith({ algorithm: 'leaky-bucket', rate: '1/s', maxWait: '5s' });
    registry.add('tokens', { rate: '100/s', maxWait: '5s' });
    const pacer = registry.pacer(['tokens', 'api']);

    const left = [100, 50, 50].map(
      async (cost) => (await pacer.take(['a', 'a'], [cost, 1], {}), clock.now()),
    );
    await clock.advance('10s');

    expect(gapsOf(await Promise.all(left))).toEqual([1000, 1000]);
  });
});

describe('a block', () => {
  it('refuses those who wait on the key at once, and charges them nothing', async () => {
    const { limiter } = limiterWith({ rate: '1/s', maxWait: '1 min' });
    await limiter.take('a');
    const waiting = [limiter.take('a'), limiter.take('a')];

    await limiter.block('a', '1h');

    expect(await Promise.all(waiting)).toMatchObject(
      waiting.map(() => ({ allowed: false, retryAfterMs: 3_600_000 })),
    );
    expect(await limiter.peek('a')).toMatchObject({ used: 1 });
  });

  it('refuses a caller who waits on another of its limits, and hands back both charges', async () => {
    const { limiter, registry } = limiterWith({ algorithm: 'leaky-bucket', rate: '1/s', maxWait: '1 min' });
    registry.add('user', { rate: '5/h' });
    await limiter.take('global');
    const waiting = registry.pacer(['user', 'api']).take(['ann', 'global'], [1, 1], {});

    await registry.get('user').block('ann', '1h');

    await expect(waiting).rejects.toMatchObject({ code: 'PACE_EXCEEDED', policy: 'user' });
    expect([(await limiter.peek('global')).used, (await registry.get('user').peek('ann')).used]).toEqual([
      1, 0,
    ]);
  });

  it('that blockFor begins spares those who already have a place', async () => {
    const { limiter, clock } = limiterWith({ rate: '1/s', queue: 1, blockFor: '1h' });
    const calls = [1, 2, 3].map(() => limiter.tryAcquire('a'));
    await clock.advance('1s');
    expect(await Promise.all(calls)).toEqual([true, true, false]);
  });
});
