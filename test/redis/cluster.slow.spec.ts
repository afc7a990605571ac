import keySlot from 'cluster-key-slot';
import { Cluster } from 'ioredis';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { LEAST_ACL, startCluster, startRedis } from '../support/redis.js';
import { forThisTest, isImmediate, logged, passes, range, startApp } from './apps.js';

const LIMITS = { limit: { rate: '2/day' }, daily: { rate: '10/day' } };
const clientOf = (nodes, options = {}) => new Cluster(nodes, { lazyConnect: true, ...options });
const storedAs = (app, key) => `limit:${app.namespace}:1:t:limit:${key}`;

/** A key that the master of this number owns, while each has its first third of the slots. */
const keyOn = (app, master) =>
  `${range(1000).find((key) => Math.floor((keySlot(storedAs(app, key)) * 3) / 16_384) === master)}`;

describe('in a healthy Cluster', () => {
  let cluster;
  beforeAll(async () => void (cluster = await startCluster()));
  afterAll(() => cluster.stop());

  const keysOnEach = (app) =>
    Promise.all(cluster.masters.map((master) => master.call('KEYS', `*${app.namespace}:1:t:*`)));

  test('keys spread over every master, whatever braces they have, and two limits share a request', async () => {
    const app = await startApp(clientOf([cluster.nodes[0]]), LIMITS, { onStorageError: 'deny' });
    const keys = range(1000).map((i) => [`${i}`, `{same}${i}`, `{}${i}`, `}${i}{`][i % 4]);

    for (let from = 0; from < keys.length; from += 50) {
      const ask = (key) => app.get(`limit?and=daily&key=${encodeURIComponent(key)}`);
      expect(new Set((await Promise.all(keys.slice(from, from + 50).map(ask))).flat())).toEqual(
        new Set([200]),
      );
    }

    const stored = await keysOnEach(app);
    expect(stored.flat()).toHaveLength(2000);
    for (const each of stored) expect(each.filter((key) => key.includes('same')).length).toBeGreaterThan(100);
    expect(logged.slice(1)).toEqual([]);
  }, 90_000);

  test('a refusal by one limit refunds the other', async () => {
    const app = await startApp(clientOf(cluster.nodes), LIMITS);

    expect(await app.get('daily?and=limit', 5)).toEqual([200, 200, 429, 429, 429]);

    expect(await app.limiter('daily').peek('key')).toMatchObject({ remaining: 8 });
  });

  test("the user's keyPrefix and natMap hold", async () => {
    const proxy = await forThisTest(startProxy(cluster.masters[1]));
    const natMap = { [`127.0.0.1:${cluster.masters[1].port}`]: { host: proxy.host, port: proxy.port } };
    const app = await startApp(clientOf([cluster.masters[0].url], { keyPrefix: 'shop:', natMap }), LIMITS);

    await passes(100, (key) => app.take(key));

    for (const keys of await keysOnEach(app)) expect(keys[0]).toMatch(/^shop:limit:/);
    proxy.cut();
    await app.until('down');
    proxy.restore();
    await app.until('down', 'up');
  });

  test('a natMap that throws is an outage that says so, until it answers', async () => {
    let isKnown = false;
    function natMap() {
      if (!isKnown) throw new Error('No such node');
      return null;
    }
    const app = await startApp(clientOf(cluster.nodes, { natMap }), LIMITS);

    expect(app.events[0].error.message).toMatch(/^Redis at .*: No such node$/);
    isKnown = true;
    await app.until('down', 'up');
  });

  test('a hash tag in keyPrefix puts every key on one master', async () => {
    const app = await startApp(clientOf(cluster.nodes, { keyPrefix: '{shop}' }), LIMITS);

    await passes(100, (key) => app.take(key));

    expect((await keysOnEach(app)).map(({ length }) => length).filter(Boolean)).toEqual([100]);
    expect(logged.slice(1)).toEqual([]);
  });

  test("a node given as a plain URL is told how a Cluster must be given, whether or not it owns the probe's key", async () => {
    for (const { url } of cluster.masters) {
      await expect(startApp(url, LIMITS, { namespace: 'plain' })).rejects.toThrow(
        /MOVED.*must be given as an ioredis Cluster/,
      );
    }
  });

  test('a key keeps its count while its slot moves and after, with no more than the ACL in the manual', async () => {
    const user = ['least', 'on', '>secret', ...LEAST_ACL.split(' '), '+cluster|slots', '+asking'];
    for (const master of cluster.masters) await master.call('ACL', 'SETUSER', ...user);
    const redisOptions = { username: 'least', password: 'secret' };
    const app = await startApp(
      clientOf(cluster.nodes, { redisOptions }),
      { limit: { rate: '9/day' } },
      { onStorageError: 'deny' },
    );
    const key = keyOn(app, 0);
    const slot = keySlot(storedAs(app, key));
    const [from, to] = cluster.masters;
    const [fromId, toId] = await Promise.all([from, to].map((node) => node.call('CLUSTER', 'MYID')));
    const remaining = async () => (await app.take(key)).remaining;
    expect(await remaining()).toBe(8);

    await to.call('CLUSTER', 'SETSLOT', slot, 'IMPORTING', fromId);
    await from.call('CLUSTER', 'SETSLOT', slot, 'MIGRATING', toId);
    expect(await remaining()).toBe(7);
    const keys = await from.call('CLUSTER', 'GETKEYSINSLOT', slot, 100);
    await from.call('MIGRATE', to.host, to.port, '', 0, 10_000, 'KEYS', ...keys);
    expect(await remaining()).toBe(6);
    await to.call('SCRIPT', 'FLUSH');
    expect(await remaining()).toBe(5);
    for (const node of [to, from]) await node.call('CLUSTER', 'SETSLOT', slot, 'NODE', toId);

    expect([await remaining(), await remaining()]).toEqual([4, 3]);
    expect([app.events, logged.slice(1)]).toEqual([[], []]);
  });
});

describe('when a master fails', () => {
  let cluster;
  beforeAll(async () => void (cluster = await startCluster({ args: ['--repl-diskless-sync-delay', '0'] })));
  afterAll(() => cluster.stop());

  test('only its keys fall back, until it is back', async () => {
    const app = await startApp(clientOf(cluster.nodes), LIMITS);
    const keys = range(3).map((master) => keyOn(app, master));
    const takeEach = () => Promise.all(keys.map(async (key) => (await app.take(key)).degraded));
    expect(await takeEach()).toEqual([false, false, false]);

    await cluster.masters[1].kill();

    expect(await takeEach()).toEqual([false, true, false]);
    expect(await isImmediate(app.take(keys[1]))).toBe(true);
    expect(app.events).toMatchObject([{ status: 'down' }]);
    expect(app.events[0].error.message).toContain(`:${cluster.masters[1].port}`);

    await cluster.masters[1].restart();
    await app.until('down', 'up');
    expect(await app.take(keys[1])).toMatchObject({ allowed: true, remaining: 1 });
    expect(await app.take(keys[0])).toMatchObject({ allowed: false });
  });

  test('by freezing, its replica carries on with its counts, though it was the only node given', async () => {
    const [master] = cluster.masters;
    const replica = await forThisTest(
      startRedis({ config: 'cluster-enabled yes\ncluster-require-full-coverage no' }),
    );
    const masterId = await master.call('CLUSTER', 'MYID');
    for (const { host, port } of cluster.masters) await replica.call('CLUSTER', 'MEET', host, port);
    await eventually(() => replica.call('CLUSTER', 'REPLICATE', masterId));
    const app = await startApp(clientOf([cluster.nodes[0]]), { limit: { rate: '9/day' } }, { timeout: '1s' });
    const key = keyOn(app, 0);
    await app.take(key, { cost: 5 });
    await eventually(async () => (await replica.call('KEYS', storedAs(app, key))).length === 1);

    master.freeze();
    expect(await app.take(key)).toMatchObject({ remaining: 3, degraded: true });
    await replica.call('CLUSTER', 'FAILOVER', 'TAKEOVER');

    await app.until('down', 'up');
    expect(await app.take(key)).toMatchObject({ remaining: 3, degraded: false });
  });
});
