import { afterEach, beforeEach, describe, expect, it, jest } from '@jest/globals';
import fc from 'fast-check';
import { limiterWith } from '../../../../test/support/limiters.js';
import { log } from '../log.js';
import { MemoryStorage } from './memory-storage.js';
import { storedKey } from './stored-key.js';

let warn;
beforeEach(() => void (warn = jest.spyOn(log, 'warn').mockImplementation(() => {})));
afterEach(() => void jest.restoreAllMocks());

function stored(options, maxKeys?) {
  const storage = new MemoryStorage({ maxKeys });
  const { limiter, ...rest } = limiterWith(options, { storage });
  let visitors = 0;
  const flood = (count) => {
    for (let i = 0; i < count; i++) void limiter.take(`visitor ${visitors++}`);
  };
  return { storage, limiter, flood, ...rest };
}

describe('idle keys', () => {
  it('are all removed, by one timer however many there are', async () => {
    const { storage, clock, flood } = stored({ rate: '1/s' });
    flood(1);
    expect(clock.pendingTimers).toBe(1);
    flood(99_999);
    expect([storage.size, clock.pendingTimers]).toEqual([100_000, 1]);

    await clock.advance('1s');
    expect(storage.size).toBeGreaterThan(90_000);
    await clock.advance('1s');
    expect([storage.size, clock.pendingTimers]).toEqual([0, 0]);
  });

  it('go in their own time, and a blocked key only after its block', async () => {
    const { storage, limiter, clock } = stored({ rate: '1/min', burst: 10 });
    await limiter.block('blocked', '1h');
    await limiter.take('heavy', { cost: 10 });
    await limiter.take('light');
    const sizes: number[] = [];
    for (const duration of ['59s', '2s', '9 min', '50 min']) {
      await clock.advance(duration);
      sizes.push(storage.size);
    }
    expect(sizes).toEqual([3, 2, 1, 0]);
  });

  it('are found even if keys come and go in the middle of a sweep', async () => {
    const { storage, limiter, clock, flood } = stored({ rate: '1/s', burst: 5 });
    flood(10_000);
    await clock.advance('1s');
    await limiter.take('visitor 0', { cost: 5 });
    for (let i = 1; i < 5000; i++) void limiter.reset(`visitor ${i}`);
    flood(100);
    await clock.advance('3s');
    expect([storage.size, (await limiter.peek('visitor 0')).remaining]).toEqual([1, 3]);
    await clock.advance('3s');
    expect(storage.size).toBe(0);
  });

  it('are not stored by a call that spends nothing', async () => {
    const { storage, limiter } = stored({ rate: '1/s' });
    await Promise.all([limiter.peek('a'), limiter.take('b', { cost: 0 }), limiter.take('c', { cost: 2 })]);
    expect(storage.size).toBe(0);
  });
});

describe('a full storage', () => {
  it.each([1, 10, '2000'])('stays at maxKeys %p, knows the newest key, and warns once', async (maxKeys) => {
    const { storage, limiter, flood } = stored({ rate: '1/h' }, maxKeys);
    flood(5000);
    expect(storage.size).toBe(Number(maxKeys));
    expect(await limiter.tryAcquire('visitor 4999')).toBe(false);
    expect(warn.mock.calls).toEqual([[expect.stringContaining('raise maxKeys')]]);
  });

  it('forgets an idle key before a live one, without a warning', async () => {
    const { limiter, clock, flood } = stored({ rate: '100/s' }, 10);
    await limiter.take('live', { cost: 100 });
    flood(9);
    await clock.advance(10);
    flood(5);
    expect((await limiter.peek('live')).remaining).toBe(1);
    expect(warn).not.toHaveBeenCalled();
  });

  it.each([10, 100, 2000])(
    'of %d keys keeps one that is in use, and forgets one that is not',
    async (maxKeys) => {
      const { limiter, flood } = stored({ rate: '100/h' }, maxKeys);
      await limiter.take('idle');
      for (let round = 0; round < 50; round++) {
        await limiter.take('regular');
        flood(maxKeys / 5);
      }
      expect([(await limiter.peek('regular')).remaining, (await limiter.peek('idle')).remaining]).toEqual([
        50, 100,
      ]);
    },
  );

  it('keeps refused and blocked clients through a flood of others', async () => {
    const { limiter, clock, flood } = stored({ rate: '1/min' }, 1000);
    const clients = Array.from({ length: 300 }, (_, i) => `client ${i}`);
    const admitted = async (keys) =>
      (await Promise.all(keys.map((key) => limiter.tryAcquire(key)))).filter(Boolean);
    await limiter.block('blocked', '1h');
    await admitted([...clients, ...clients]);
    await clock.advance('30s');
    flood(20_000);
    expect(await admitted([...clients, 'blocked'])).toEqual([]);
  });

  it('keeps a refused client whose latest call got through', async () => {
    const { limiter, clock, flood } = stored({ rate: '1/min', burst: 5 }, 100);
    for (let i = 0; i < 6; i++) await limiter.take('client');
    await clock.advance('1 min');
    expect(await limiter.tryAcquire('client')).toBe(true);
    flood(2000);
    expect(await limiter.tryAcquire('client')).toBe(false);
  });

  it('makes the limit that grows pay, and lifts no block of another', async () => {
    const { registry, flood, storage } = stored({ rate: '1/h' }, 2000);
    registry.add('login', { rate: '5/h' });
    const login = registry.get('login');
    const keys = Array.from({ length: 1000 }, (_, i) => `guesser ${i}`);
    for (const key of keys) await login.block(key, '1h');
    await login.take('customer', { cost: 3 });

    flood(50_000);

    expect(storage.size).toBe(2000);
    expect(await Promise.all(keys.map((key) => login.tryAcquire(key)))).not.toContain(true);
    expect((await login.peek('customer')).remaining).toBe(2);
  });

  it("lets a limit's own blocks go last, even in a flood of refused keys", async () => {
    const { limiter } = stored({ rate: '1/h' }, 500);
    const keys = Array.from({ length: 450 }, (_, i) => `guesser ${i}`);
    for (const key of keys) await limiter.block(key, '1h');
    for (let i = 0; i < 10_000; i++) void limiter.take(`visitor ${i >> 1}`);
    expect(await Promise.all(keys.map((key) => limiter.tryAcquire(key)))).not.toContain(true);
  });

  it('stays bounded when every client is refused', async () => {
    const { storage, limiter } = stored({ rate: '1/h' }, 100);
    for (let i = 0; i < 1000; i++) await limiter.block(i, '1h');
    expect(storage.size).toBe(100);
  });

  it('charges each limit of a request while its keys push others out', async () => {
    const { limiter, registry } = stored({ rate: '100/h' }, 10);
    const other = registry.add('other', { rate: '1/h' });
    for (let i = 0; i < 60; i++) {
      const claims = [await limiter.limit.claim('take', 'all', 1), await other.claim('take', `${i}`, 1)];
      await registry.admission.admit(i % 2 ? claims : claims.reverse(), {});
    }
    expect((await limiter.peek('all')).remaining).toBe(40);
  });

  it.each([0, -1, 1.5, 'lots'])('cannot have maxKeys %p', (maxKeys) => {
    expect(() => new MemoryStorage({ maxKeys })).toThrow(
      /MemoryStorage.maxKeys is .*: expected a whole number/,
    );
  });
});

describe('keys', () => {
  const long = 'x'.repeat(200);

  it('have an allowance each, whatever their text', async () => {
    const awkward = [
      '__proto__',
      'constructor',
      ' ',
      '\0',
      '\ud800',
      '\ud801',
      '\ufffd',
      'é',
      'e\u0301',
      '#',
    ];
    const hashed = [long, `${long}y`, `${long}\ud800`, `${long}\ud801`, storedKey(long), storedKey('#')];
    const random = fc.sample(fc.string({ unit: 'binary', minLength: 1, size: 'medium' }), {
      seed: 1,
      numRuns: 300,
    });
    const keys = [...new Set([...awkward, ...hashed, ...random])];
    const { limiter } = stored({ rate: '1/h' });
    const answers = () => Promise.all(keys.map((key) => limiter.tryAcquire(key)));
    expect(await answers()).not.toContain(false);
    expect(await answers()).not.toContain(true);
  });

  it('never meet those of another limit', async () => {
    const { registry } = stored({ rate: '1/h' });
    for (const name of ['a', 'a:b', 'a%3Ab', '\ud800']) {
      registry.add(name, { rate: '1/h' });
      for (const key of ['c', 'b:c']) expect(await registry.get(name).tryAcquire(key)).toBe(true);
    }
  });

  it('above 128 bytes are stored as their SHA-256, and reported whole', async () => {
    expect(storedKey('é'.repeat(64))).toBe('é'.repeat(64));
    expect(storedKey(`${'é'.repeat(64)}x`)).toMatch(/^#[0-9a-f]{64}$/);
    expect((await stored({ rate: '1/h' }).limiter.take(long)).key).toBe(long);
  });
});
