import { setTimeout as sleep } from 'node:timers/promises';
import { inspect } from 'node:util';
import { Cluster } from 'ioredis';
import { createClient, createCluster } from '@redis/client';
import { ManualClock } from 'nestjs-limit/testing';
import { startTwemproxy } from '../../harness/twemproxy.js';
import { eventually } from '../support/eventually.js';
import { freePort, LEAST_ACL, startRedis, startSlotEnforcer } from '../support/redis.js';
import { forThisTest, logged, passes, range, startApp } from './apps.js';

const RATE = { limit: { rate: '5/day' } };
const QUOTA = { limit: { rate: '5000/month' } };
const EVICTING = 'maxmemory 100mb\nmaxmemory-policy volatile-lru';
const complaints = () => logged.filter((line) => !line.startsWith('log'));

let redis, cluster;
beforeAll(async () => void ([redis, cluster] = await Promise.all([startRedis(), startSlotEnforcer()])));
afterAll(() => Promise.all([redis.stop(), cluster.stop()]));

async function userWith(rules: string, server = redis) {
  await server.call('ACL', 'SETUSER', 'app', 'reset', 'on', '>hunter2', ...rules.split(' '));
  return `redis://app:hunter2@${server.host}:${server.port}`;
}

describe('a missing permission', () => {
  const needed = LEAST_ACL.split(' ').filter((rule) => /^[~&+]/.test(rule) && rule !== '+info');

  test.each(needed)('such as %s stops start-up, which leaves no socket open', async (rule) => {
    const url = await userWith(
      LEAST_ACL.split(' ')
        .filter((each) => each !== rule)
        .join(' '),
    );

    const error = await startApp(url, RATE).catch((thrown) => thrown);

    expect(error.message).toMatch(/^RedisStorage cannot work as it is set up.*(NOPERM|ACL|can't)/);
    expect(inspect([error, logged], { depth: null })).not.toContain('hunter2');
    await eventually(async () => expect(await redis.call('CLIENT', 'LIST')).not.toContain('user=app'));
  });

  test.each(['cluster', 'asking', 'set'])("such as a Cluster's %s stops start-up", async (command) => {
    const url = await userWith(`~* &* +@all -${command}`, cluster);

    await expect(startApp(new Cluster([url], { lazyConnect: true }), RATE)).rejects.toThrow(command);
  });
});

describe('eviction', () => {
  const clusterOf = ({ url }) => new Cluster([url], { lazyConnect: true });

  test('stops an app with a calendar window, unless it is allowed', async () => {
    const { url } = await forThisTest(startRedis({ config: EVICTING }));

    await expect(startApp(url, QUOTA)).rejects.toThrow(/'limit' can lose.*volatile-lru.*allowEviction: true/);
    await startApp(url, QUOTA, { allowEviction: true });
    await startApp(url, RATE);
    expect(complaints()).toEqual([]);
  });

  test('is found in a Cluster', async () => {
    const server = await forThisTest(
      startSlotEnforcer(({ config }) => startRedis({ config: `${config}\n${EVICTING}` })),
    );

    await expect(startApp(clusterOf(server), QUOTA)).rejects.toThrow('volatile-lru');
  });

  test.each(['maxmemory 100mb', 'maxmemory-policy allkeys-lru'])(
    'is not feared with only %s',
    async (config) => {
      await startApp((await forThisTest(startRedis({ config }))).url, QUOTA);

      expect(complaints()).toEqual([]);
    },
  );

  test('that cannot be seen gives one warning', async () => {
    const app = await startApp(await userWith('~* &* +@all -info'), { ...QUOTA, other: QUOTA.limit });

    expect(await app.take()).toMatchObject({ used: 1, degraded: false });
    expect(complaints()).toEqual([expect.stringMatching(/^warn: Redis does not show its eviction policy/)]);
  });

  test('on a Redis that was absent at start-up is logged once it is there', async () => {
    const port = await freePort();
    const app = await startApp(`127.0.0.1:${port}`, QUOTA);
    await forThisTest(startRedis({ port, config: EVICTING }));

    await app.until('down', 'up');
    await eventually(() => expect(logged.at(-1)).toMatch(/^error: The calendar window 'limit' can lose/));
  });
});

describe('a Redis that was absent at start-up', () => {
  test('has its refusal of the password logged, once', async () => {
    const [port, clock] = [await freePort(), new ManualClock()];
    const app = await startApp(`redis://app:hunter2@127.0.0.1:${port}`, RATE, { clock });
    await forThisTest(startRedis({ port }));
    await clock.advance('10s');
    await eventually(() => expect(logged.at(-1)).toMatch(/^error: .*still down.*WRONGPASS/), {
      timeout: 5000,
    });

    const lines = logged.length;
    await clock.advance('10s');
    await sleep(1000);
    expect([logged.length, app.statuses()]).toEqual([lines, ['down']]);
    expect(logged.join()).not.toContain('hunter2');
  });

  test('has a missing permission logged', async () => {
    const port = await freePort();
    const app = await startApp(`redis://app:hunter2@127.0.0.1:${port}`, RATE);
    await userWith(LEAST_ACL.replace('+publish', '+ping'), await forThisTest(startRedis({ port })));

    await app.until('down', 'up');
    await eventually(
      () => expect(logged.at(-1)).toMatch(/^error: RedisStorage cannot work as it is set up/),
      { timeout: 5000 },
    );
  });
});

describe('twemproxy', () => {
  async function startPool(configs: string[], settings = {}) {
    const servers = await Promise.all(configs.map((config) => forThisTest(startRedis({ config }))));
    return { servers, ...(await forThisTest(startTwemproxy(servers, settings))) };
  }

  test('over three servers keeps limits, quotas, slots and blocks exact, and says once what it lacks', async () => {
    const { url, servers } = await startPool(['', '', '']);
    const limits = { ...RATE, quota: { rate: '5/month' }, slots: { maxConcurrent: 5 } };
    const first = await startApp(url, limits);
    const apps = [first, await startApp(url, limits, { namespace: first.namespace })];
    const keys = range(12).map((index) => `${index}-customer`);

    for (const name of Object.keys(limits)) {
      await first.limiter(name).block('banned', '1h');
      let admitted = 0;
      // Each round's batch begins with another key, and with a new cost, as a refusal is remembered for its own.
      for (const round of range(keys.length)) {
        const limiter = apps[round % 2].limiter(name);
        const taking = passes(keys.length, (index) => limiter.take(keys[(round + index) % keys.length]));
        expect(await limiter.take('banned', { cost: 1 + round / 10 })).toMatchObject({ allowed: false });
        admitted += await taking;
      }
      expect(admitted).toBe(5 * keys.length);
    }
    expect(await first.get('limit?and=quota&key=stacked', 6)).toEqual([200, 200, 200, 200, 200, 429]);
    await first.limiter().override({ burst: 50 }, '1min');

    await eventually(async () => expect(await apps[1].limiter().peek('key')).toMatchObject({ limit: 50 }));
    for (const server of servers) expect(await server.call('KEYS', '*customer')).not.toEqual([]);
    const warning = expect.stringMatching(/^warn: Redis takes no subscriptions.*refresh\(\)/);
    await eventually(() => expect(complaints()).toEqual([warning, warning]));
    expect(apps.flatMap(({ events }) => events)).toEqual([]);
  });

  test('does not hide that one of its servers evicts', async () => {
    await expect(startApp((await startPool(['', EVICTING])).url, QUOTA)).rejects.toThrow('volatile-lru');
  });
});

describe('a Cluster that is given by name', () => {
  const dnsLookup = (name, done) =>
    name === 'node.invalid' ? done(null, cluster.host) : done(new Error(`no address for ${name}`));
  const resolveSrv = (_name, done) =>
    done(null, [
      { name: 'gone.invalid', port: cluster.port, priority: 0, weight: 0 },
      { name: 'node.invalid', port: cluster.port, priority: 1, weight: 0 },
    ]);

  test.each([
    ['dnsLookup', () => ({ host: 'node.invalid', port: cluster.port }), { dnsLookup }],
    ['useSRVRecords', () => ({ host: 'cluster.invalid' }), { dnsLookup, resolveSrv, useSRVRecords: true }],
  ])('is found by %s, for pub/sub too', async (_, node, options) => {
    const app = await startApp(new Cluster([node()], { lazyConnect: true, ...options }), RATE);

    expect(await app.take()).toMatchObject({ remaining: 4, degraded: false });
    expect(await cluster.call('PUBSUB', 'CHANNELS', `*${app.namespace}*`)).not.toEqual([]);
    expect([app.events, complaints()]).toEqual([[], []]);
  });

  test('is looked up again after a failure', async () => {
    let lookups = 0;
    const failing = (name, done) => dnsLookup(++lookups < 3 ? 'gone.invalid' : name, done);
    const nodes = [{ host: 'node.invalid', port: cluster.port }];
    const app = await startApp(new Cluster(nodes, { lazyConnect: true, dnsLookup: failing }), RATE);

    await eventually(async () => expect(await app.take()).toMatchObject({ degraded: false }));
  });
});

describe('another client', () => {
  test.each([
    ['a client', () => createClient({ url: redis.url })],
    ['a client of a socket', () => createClient({ socket: { host: redis.host, port: redis.port } })],
    ['a cluster', () => createCluster({ rootNodes: [{ url: cluster.url }] })],
    ['the options', () => ({ url: redis.url })],
  ])('such as %s of node-redis is told what to pass', async (_, connection) => {
    await expect(startApp(connection(), RATE)).rejects.toThrow(/node-redis.*ioredis.*URL/);
  });
});
