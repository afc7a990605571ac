import { describe, expect, it } from '@jest/globals';
import { breakerRig } from '../../../../../test/breakers/rig.js';
import { RequestContext } from '../../context/request-context.js';

/** A pool of five connections whose queries take 50 ms, so 100 a second. It does the work of callers who have left, too. */
function poolRig(fields: object) {
  const { clock, registry, runtime } = breakerRig('promise', { timeout: false, ...fields });
  const freeAt = [0, 0, 0, 0, 0];
  const query = () => {
    const doneAt = Math.max(clock.now(), freeAt.shift()!) + 50;
    freeAt.push(doneAt);
    return new Promise<void>((resolve) => clock.setTimer(doneAt, resolve));
  };

  /** Counts how the calls that end in these seconds do. One is in time if it takes under a second. */
  let counts: Record<string, number>;
  async function offer(perSecond: number, seconds: number, { key, work = query }: any = {}) {
    counts = { inTime: 0, late: 0, BULKHEAD_FULL: 0 };
    for (let made = 0; made < perSecond * seconds; made++) {
      const startedAt = clock.now();
      registry
        .get('api', key)
        .execute(work)
        .then(
          () => counts[clock.now() - startedAt < 1000 ? 'inTime' : 'late']++,
          ({ code }) => counts[code]++,
        );
      await clock.advance(1000 / perSecond);
    }
    return { ...counts };
  }

  /** Requests that each make some queries in turn, one in ten of them critical. Gives the shares that get through. */
  async function serve(perSecond: number, seconds: number, queries: number) {
    const served = { critical: 0, normal: 0 };
    for (let made = 0; made < perSecond * seconds; made++) {
      const request = new RequestContext(clock);
      const priority = (request.priority = made % 10 === 0 ? 'critical' : 'normal');
      const handle = async () => {
        for (let asked = 0; asked < queries; asked++) {
          await registry.get('api').execute(query);
          await new Promise<void>((resolve) => clock.setTimer(clock.now() + 7, resolve));
        }
        served[priority]++;
      };
      runtime.requests.run(request, handle).catch(() => {});
      await clock.advance(1000 / perSecond);
    }
    await clock.advance('1s');
    const useful = ((served.critical + served.normal) * queries) / (100 * seconds);
    return { useful, critical: served.critical / ((perSecond * seconds) / 10) };
  }

  return {
    clock,
    offer,
    serve,
    breaker: registry.get('api'),
    limit: () => registry.snapshots()[0].adaptiveLimit,
  };
}

describe("maxConcurrent: 'auto'", () => {
  it('keeps a dependency useful at three times its capacity, and stops refusing with the load', async () => {
    const { offer, limit } = poolRig({ maxConcurrent: ' Auto' });
    expect([await offer(50, 5), limit()]).toMatchObject([{ BULKHEAD_FULL: 0 }, undefined]);
    await offer(250, 3);
    const { inTime, late } = await offer(300, 5);
    expect([late, inTime > 0.9 * 500, limit()! < 50]).toEqual([0, true, true]);
    await offer(50, 2);
    expect(await offer(50, 2)).toMatchObject({ BULKHEAD_FULL: 0, late: 0 });
  });

  it('is what makes that difference', async () => {
    const { offer } = poolRig({});
    await offer(250, 2);
    expect(await offer(250, 1)).toMatchObject({ inTime: 0 });
  });

  it('refuses nothing for a dependency that is slow at any concurrency', async () => {
    const { offer, clock } = poolRig({ maxConcurrent: 'auto' });
    const work = () => new Promise<void>((resolve) => clock.setTimer(clock.now() + 800, resolve));
    expect(await offer(50, 5, { work })).toMatchObject({ BULKHEAD_FULL: 0 });
    expect(await offer(200, 3, { work })).toMatchObject({ BULKHEAD_FULL: 0 });
  });

  it('queues up to maxQueued, and lets them all in when an override lifts the limit', async () => {
    const { offer, breaker, clock } = poolRig({ maxConcurrent: 'auto', maxQueued: 8 });
    await offer(50, 5);
    expect((await offer(250, 3)).BULKHEAD_FULL).toBeGreaterThan(0);
    for (let made = 0; made < 8; made++) breaker.execute(() => {}).catch(() => {});
    expect(breaker.stats().queued).toBe(8);
    await breaker.override({ maxConcurrent: false }, '1 min');
    expect(breaker.stats().queued).toBe(0);
    await clock.advance('1 min');
    expect([breaker.stats().inFlight, clock.pendingTimers]).toEqual([0, 0]);
  });

  it.each([0, 5])(
    "serves critical requests, and a request's later calls, first (maxQueued %i)",
    async (maxQueued) => {
      const { offer, serve } = poolRig({ maxConcurrent: 'auto', maxQueued });
      await offer(50, 5);
      await serve(100, 3, 3);
      const { useful, critical } = await serve(100, 8, 3);
      expect(useful).toBeGreaterThan(0.9);
      expect(critical).toBeGreaterThanOrEqual(0.99);
    },
  );

  it('finds a limit for each key', async () => {
    const { offer } = poolRig({ maxConcurrent: 'auto' });
    await offer(50, 5, { key: 'busy' });
    expect((await offer(250, 3, { key: 'busy' })).BULKHEAD_FULL).toBeGreaterThan(0);
    expect(await offer(1000, 0.1, { key: 'other', work: () => {} })).toMatchObject({ BULKHEAD_FULL: 0 });
  });
});
