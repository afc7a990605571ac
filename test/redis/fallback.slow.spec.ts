import { setTimeout as sleep } from 'node:timers/promises';
import { Cluster } from 'ioredis';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { startCluster, startRedis } from '../support/redis.js';
import { forThisTest, logged, passes, range, startApp } from './apps.js';

let redis;
beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis.stop());

/** An app whose link to Redis can be cut, and another replica whose link cannot. */
async function start(limits, options = {}) {
  const proxy = await forThisTest(startProxy(redis));
  const app = await startApp(proxy.url, limits, options);
  const other = await startApp(redis.url, limits, { ...options, namespace: app.namespace });
  const becomes = (status) =>
    eventually(() => (app.statuses().at(-1) ?? 'up') === status, { timeout: 25_000 });
  return {
    ...app,
    proxy,
    other,
    cut: () => (proxy.cut(), becomes('down')),
    restore: () => (proxy.restore(), becomes('up')),
    usedThere: async (key = 'key') => (await other.limiter().peek(key)).used,
  };
}

describe('during an outage', () => {
  it('a key goes on from what Redis last said, outage after outage', async () => {
    const app = await start({ limit: { rate: '5/day', blockFor: '1h' } });
    await passes(6, () => app.take('locked out'));
    expect(await app.take('honest', { cost: 2 })).toMatchObject({ degraded: false });

    const admitted: number[][] = [];
    for (const _ of range(2)) {
      await app.cut();
      admitted.push([
        await passes(9, () => app.take('locked out')),
        await passes(9, () => app.take('honest')),
      ]);
      expect(await app.limiter().peek('honest')).toMatchObject({ degraded: true });
      await app.restore();
      await app.limiter().peek('honest');
    }

    expect(admitted).toEqual([
      [0, 3],
      [0, 0],
    ]);
  });

  it('each replica enforces its localShare', async () => {
    const limits = {
      limit: { rate: '40/day', localShare: '25%' },
      slots: { maxConcurrent: 2, localShare: 10 },
    };
    const app = await start(limits);
    expect(await passes(50, () => app.take('with'))).toBe(40);
    await app.take('half', { cost: 20 });
    await app.cut();

    expect(await passes(50, () => app.take('without'))).toBe(10);
    expect(await passes(50, () => app.take('half'))).toBe(5);
    expect(await passes(2, () => app.take('costly', { cost: 30 }))).toBe(1);
    expect(await passes(5, () => app.limiter('slots').take('key'))).toBe(1);
  });

  it.each([
    ['local', { allowed: true, remaining: 1 }],
    ['allow', { allowed: true, degraded: true }],
    ['deny', { code: 'STORAGE_UNAVAILABLE' }],
  ])(
    'a block and a reset hold at once under %p, and reach Redis later',
    async (onStorageError, afterReset) => {
      const app = await start({ limit: { rate: '2/day', onStorageError } });
      await app.take('spent', { cost: 2 });
      await app.cut();

      await app.limiter().block('blocked', '1h');
      await app.limiter().block('spent', '1h');
      await app.limiter().reset('spent');

      expect(await app.take('blocked')).toMatchObject({ allowed: false, degraded: true });
      expect(await app.take('spent').catch((error) => error)).toMatchObject(afterReset);
      await app.restore();
      await eventually(async () => (await app.usedThere('spent')) === 0);
      expect((await app.other.take('blocked')).retryAfterMs).toBeGreaterThan(3_500_000);
      expect(await app.other.take('spent')).toMatchObject({ allowed: true });
    },
  );

  it('a refund of what Redis charged is given locally, at the size of the share', async () => {
    const app = await start({ limit: { rate: '40/day', localShare: '25%' } });
    const charged = await app.take('key', { cost: 20 });
    await app.cut();
    expect(await passes(3, () => app.take())).toBe(3);

    await charged.settle(4);

    expect(await passes(20, () => app.take())).toBe(10 - 1 - 3);
  });

  it('a lockout that blockFor begins reaches Redis, and refusals do not extend it', async () => {
    const app = await start({ limit: { rate: '2/day', blockFor: '1h' } });
    await passes(3, () => app.take('earlier'));
    await app.cut();
    await app.other.limiter().reset('earlier');
    expect(await passes(3, () => app.take())).toBe(2);
    await sleep(50);
    expect(await passes(2, (index) => app.take(['earlier', 'key'][index]))).toBe(0);

    await app.restore();

    expect(await app.take()).toMatchObject({ allowed: false, degraded: false });
    const { retryAfterMs } = await app.other.take();
    expect(retryAfterMs).toBeGreaterThan(3_500_000);
    expect(retryAfterMs).toBeLessThan(3_600_000 - 49);
    expect(await app.other.take('earlier')).toMatchObject({ allowed: true });
  });

  it('a lockout spares the callers who wait, and does so still when it reaches Redis', async () => {
    const app = await start({ limit: { rate: '1/h', maxWait: '90 min', blockFor: '1h' } });
    await app.cut();
    await app.take();
    const waiting = app.take().catch(() => {});
    expect(await app.take()).toMatchObject({ allowed: false });
    await sleep(700);
    app.proxy.throttle(20_000);

    await app.restore();
    await eventually(async () => !(await app.other.limiter().peek('key')).allowed);

    expect(await Promise.race([waiting, sleep(1200, 'still waiting')])).toBe('still waiting');
  });

  it('a flood of lockouts leaves room in the queue for a block', async () => {
    const app = await start({ limit: { rate: '1/day', blockFor: '1h' } });
    await app.cut();
    for (const key of range(10_002)) await passes(2, () => app.take(`${key}`));
    await app.limiter().block('banned', '1h');

    await app.restore();

    await eventually(async () => !(await app.other.limiter().peek('banned')).allowed);
    expect(await app.other.limiter().peek(9999)).toMatchObject({ allowed: false });
    expect(await app.other.limiter().peek(10_001)).toMatchObject({ allowed: true });
    expect(logged.filter((line) => line.startsWith('warn'))).toEqual([
      expect.stringContaining('Over 10000 keys were locked out'),
    ]);
  });

  it('a block that has run out is no loss when the app closes', async () => {
    const app = await start({ limit: { rate: '1/day' } });
    await app.cut();
    await app.limiter().block('key', 1);
    await sleep(5);
    await app.close();
    expect(logged.filter((line) => line.startsWith('warn'))).toEqual([]);
  });

  it('no more than 10,000 blocks are queued, with a warning', async () => {
    const app = await start({ limit: { rate: '2/day' } });
    await app.cut();
    for (const key of range(10_002)) await app.limiter().block(key, '1h');

    expect(await app.limiter().tryAcquire(10_001)).toBe(false);
    expect(logged.filter((line) => line.startsWith('warn: Over 10000 keys were blocked'))).toHaveLength(1);
    await app.restore();
    await eventually(async () => !(await app.other.limiter().peek(9999)).allowed);
  });
});

describe('the usage of a calendar window', () => {
  // The period turns half a year from now, and so never during a test.
  const anchor = new Date(Date.now() + 180 * 86_400_000);
  const limit = { rate: '1000/year', anchor };

  it.each(['local', 'allow'])(
    'that was admitted under %p is added to Redis, with its corrections',
    async (onStorageError) => {
      const app = await start({ limit: { ...limit, onStorageError } });
      const before = await app.take('key', { cost: 10 });
      await app.cut();
      await before.settle(4);
      await passes(5, () => app.take());
      const during = await app.take('key', { cost: 100 });
      await app.other.take();

      await app.restore();
      await during.settle(50);

      expect(await app.usedThere()).toBe(4 + 5 + 1 + 50);
    },
  );

  it('is added once, though replies are lost and the link drops again and again', async () => {
    const app = await start({ limit });
    let admitted = await passes(1, () => app.take());
    for (const _ of range(3)) {
      // Redis runs the script, and the app does not hear of it.
      const lost = app.proxy.dropReply(/:c366:/).then(app.proxy.cut);
      admitted += await passes(3, () => app.take());
      await lost;
      await app.cut();
      admitted += await passes(7, () => app.take());
      const lostAgain = app.proxy.dropReply(/:c366:/);
      app.proxy.restore();
      await lostAgain;
      await eventually(async () => !(await app.limiter().peek('key')).degraded);
    }

    expect([admitted, await app.usedThere()]).toEqual([31, 31]);
  });

  it('is not wiped out by an earlier reset that is sent again, as their reply was lost', async () => {
    const app = await start({ limit });
    await app.take('key', { cost: 10 });
    void app.proxy.dropReply(/:c366:/);

    const limiter = app.limiter();
    await Promise.all([limiter.reset('key'), app.take('key', { cost: 3 }), limiter.block('key', '1h')]);

    await eventually(async () => !(await app.limiter().peek('key')).degraded);
    await app.limiter().peek('key');
    expect(await app.usedThere()).toBe(3);
  });

  it('is added once, though a frozen Redis runs the abandoned script when it thaws', async () => {
    const own = await forThisTest(startRedis());
    const app = await startApp(own.url, { limit }, { timeout: '500ms' });
    await eventually(async () => !(await app.limiter().peek('key')).degraded);
    own.freeze();
    expect(await app.take()).toMatchObject({ allowed: true, degraded: true });
    await app.take();
    own.thaw();

    await eventually(async () => !(await app.limiter().peek('key')).degraded);
    expect(await app.limiter().peek('key')).toMatchObject({ used: 2 });
  });

  it("of an earlier outage does not outlive another replica's reset", async () => {
    const app = await start({ limit });
    await app.cut();
    await app.take('key', { cost: 1000 });
    await app.restore();
    await eventually(async () => (await app.usedThere()) === 1000);
    await app.other.limiter().reset('key');
    await app.take();
    await app.cut();
    expect(await app.take()).toMatchObject({ allowed: true, used: 2 });
  });

  it('that Redis never gets is in the log when the app closes', async () => {
    const app = await start({ limit });
    await app.other.take();
    await app.other.close();
    await app.cut();
    await app.take('key', { cost: 4 });
    await app.close();
    expect(logged.filter((line) => line.includes('The app closed'))).toEqual([
      expect.stringContaining('up to 4 permits'),
    ]);
  });

  it('expires after the period that follows its own', async () => {
    const app = await start({ limit });
    await app.take();
    const [key] = await redis.call('KEYS', `*${app.namespace}*:c366:*`);
    expect(Math.round((await redis.call('PTTL', key)) / 86_400_000)).toBe(180 + 366);
  });
});

describe('slots', () => {
  it('that were held, taken and released through an outage are right in Redis after it', async () => {
    const app = await start({ limit: { maxConcurrent: 3, lease: '1h' } });
    const [kept, released] = [await app.take(), await app.take()];
    await app.cut();
    await released.release();
    const local = await Promise.all(range(3).map(() => app.take()));
    expect(local.map(({ allowed }) => allowed)).toEqual([true, true, false]);
    await redis.call('DEL', ...(await redis.call('KEYS', `*${app.namespace}*:n:*`)));

    await app.restore();

    await eventually(async () => (await app.usedThere()) === 3);
    for (const { release } of [kept, ...local]) await release();
    expect(await app.usedThere()).toBe(0);
  });

  it('are not leaked by a take whose reply is lost', async () => {
    const app = await start({ limit: { maxConcurrent: 3, lease: '1h', onStorageError: 'deny' } });
    await app.limiter().peek('key');
    void app.proxy.dropReply(/:n:/);
    await expect(app.take()).rejects.toMatchObject({ code: 'STORAGE_UNAVAILABLE' });
    await eventually(async () => (await app.usedThere()) === 0);
  });
});

describe('another replica', () => {
  it.each([
    ['an hour', '1h', false],
    ['the length of blockFor', '1h', '1h'],
    ['a moment', '5ms', false],
  ])('refuses its waiting callers within a second of a block for %s', async (_, duration, blockFor) => {
    const app = await start({ limit: { rate: '1/h', maxWait: '1 day', blockFor } });
    await app.take();
    const waiting = app.take();
    await eventually(async () => (await app.usedThere()) > 1.5);
    await app.limiter().peek('key');
    await app.other.limiter().block('key', duration);
    expect(await Promise.race([waiting, sleep(5000, {}, { ref: false })])).toMatchObject({ allowed: false });
  });

  it('refuses its waiting callers for a block that nobody announced', async () => {
    const app = await start({ limit: { rate: '1/h', maxWait: '1 day' } });
    await app.other.take();
    const waiting = app.other.take();
    await app.cut();
    await app.limiter().block('key', '1h');
    await sleep(50);
    await app.restore();
    expect(await waiting).toMatchObject({ allowed: false });
  });

  it('looks a key up again after a refresh', async () => {
    let rate = '5/month';
    const app = await start({ limit: { rate: '1/month', lookupTtl: '1h', lookup: async () => ({ rate }) } });
    expect((await app.take()).limit).toBe(5);
    rate = '9/month';
    await app.other.limiter().refresh('key');
    await eventually(async () => (await app.limiter().peek('key')).limit === 9);

    expect((await app.other.take()).limit).toBe(9);
    await app.cut();
    rate = '7/month';
    await app.limiter().refresh('key');
    await app.restore();
    await eventually(async () => (await app.other.limiter().peek('key')).limit === 7);
  });
});

test.each([
  { rate: '100/day' },
  { rate: '100/day', burst: 10 },
  { rate: '100/day', burst: 100, algorithm: 'leaky-bucket' },
])('in a Cluster, requests that another limit refuses cost %j nothing', async (shared) => {
  const { nodes } = await forThisTest(startCluster());
  const client = new Cluster(nodes, { lazyConnect: true });
  const limits = { shared: { ...shared, key: 'global', maxWait: '1 day' }, limit: { rate: '1/day' } };
  const app = await startApp(client, limits);

  const statuses = await Promise.all(range(25).map(() => app.get('shared?and=limit', 8)));

  expect(statuses.flat().filter((status) => status === 200)).toHaveLength(1);
  await eventually(async () => (await app.limiter('shared').peek('global')).used <= 1);
});
