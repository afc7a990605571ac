import { setTimeout as sleep } from 'node:timers/promises';
import keySlot from 'cluster-key-slot';
import { Cluster } from 'ioredis';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { freePort, startCluster, startRedis } from '../support/redis.js';
import { forThisTest, isImmediate, logged, passes, range, startApp } from './apps.js';

const rate = '2/day';
const LIMITS = {
  limit: { rate },
  allow: { rate, onStorageError: 'allow' },
  deny: { rate, onStorageError: 'deny' },
};
const timeout = '1s';

const OUTAGES = {
  frozen: { begin: (redis) => redis.freeze(), end: (redis) => redis.thaw(), cause: 'no answer for 1000 ms' },
  killed: { begin: (redis) => redis.kill(), end: (redis) => redis.restart(), cause: /closed|ECONN|EPIPE/ },
  full: {
    begin: (redis) => redis.call('CONFIG', 'SET', 'maxmemory', 1),
    end: (redis) => redis.call('CONFIG', 'SET', 'maxmemory', 0),
    cause: 'OOM',
  },
  'demoted to a replica': {
    begin: async (redis) => redis.call('REPLICAOF', redis.host, await freePort()),
    end: (redis) => redis.call('REPLICAOF', 'NO', 'ONE'),
    cause: 'READONLY',
  },
  'paused for a failover': {
    begin: (redis) => redis.call('CLIENT', 'PAUSE', 600_000, 'WRITE'),
    end: (redis) => redis.call('CLIENT', 'UNPAUSE'),
    cause: 'no answer for 1000 ms',
  },
};

test.each(Object.entries(OUTAGES))(
  'while Redis is %s each limit follows its policy, and afterwards nothing is replayed',
  async (_, { begin, end, cause }) => {
    const redis = await forThisTest(startRedis());
    const app = await startApp(redis.url, LIMITS, { timeout });
    expect(await app.get('limit', 2)).toEqual([200, 200]);

    await begin(redis);
    expect(await app.get('limit?key=first')).toEqual([200]);

    expect(app.statuses()).toEqual(['down']);
    expect(app.events[0].error.message).toMatch(cause);
    expect(await isImmediate(app.take('other'))).toBe(true);
    expect(await app.get('limit')).toEqual([429]);
    expect(await app.get('limit?key=fresh', 3)).toEqual([200, 200, 429]);
    expect(await app.get('allow', 3)).toEqual([200, 200, 200]);
    expect(await app.get('deny')).toEqual([503]);

    await end(redis);
    await app.until('down', 'up');

    expect(await app.get('deny', 3)).toEqual([200, 200, 429]);
    expect(await app.get('allow', 3)).toEqual([200, 200, 429]);
    expect(await app.limiter().peek('other')).toMatchObject({ remaining: 2 });
    expect(logged.slice(1)).toEqual([
      expect.stringMatching(new RegExp(`^error: The storage is down.*Redis at 127.0.0.1:${redis.port}: `)),
      'log: The storage is up again',
    ]);
  },
);

test('ten seconds frozen or killed are one outage, in which no call waits and none is charged later', async () => {
  async function endure({ begin, end }) {
    const redis = await forThisTest(startRedis());
    const app = await startApp(redis.url, { limit: { rate: '1000/day' } }, { timeout });
    await begin(redis);
    const over = performance.now() + 10_000;
    await app.take('first');
    while (performance.now() < over) {
      expect(await isImmediate(app.take())).toBe(true);
      await sleep(50);
    }
    await end(redis);
    await app.until('down', 'up');
    expect(await app.take()).toMatchObject({ remaining: 999 });
  }
  async function loseSilently() {
    const redis = await forThisTest(startRedis());
    const app = await startApp(redis.url, LIMITS, { timeout });
    redis.freeze();
    await app.until('down');
  }

  // Meanwhile, an app with no traffic finds its outage by its heartbeat.
  await Promise.all([endure(OUTAGES.frozen), endure(OUTAGES.killed), loseSilently()]);
}, 60_000);

test("the module's policy holds for limits with none, and the local allowance lasts from one outage to the next", async () => {
  const redis = await forThisTest(startRedis());
  const limits = { limit: { rate }, local: { rate, onStorageError: 'local' } };
  const app = await startApp(redis.url, limits, { onStorageError: 'deny' });

  await redis.kill();
  expect(await app.get('local', 3)).toEqual([200, 200, 429]);
  await expect(app.take()).rejects.toMatchObject({ code: 'STORAGE_UNAVAILABLE', policy: 'limit' });
  await redis.restart();
  await app.until('down', 'up');
  await redis.kill();

  expect(await app.get('local?and=limit')).toEqual([503]);
  expect(await app.get('local')).toEqual([429]);
});

test('an app starts without Redis, and uses it once it comes', async () => {
  const port = await freePort();
  const app = await startApp(`redis://127.0.0.1:${port}`, LIMITS);
  expect(app.events).toMatchObject([
    { status: 'down', error: { message: expect.stringContaining('ECONNREFUSED') } },
  ]);
  expect(await app.get('limit', 3)).toEqual([200, 200, 429]);

  const redis = await forThisTest(startRedis({ port }));
  await app.until('down', 'up');

  expect(await app.get('limit')).toEqual([200]);
  expect(await redis.call('KEYS', '*:key')).toHaveLength(1);
});

test('an app closes while Redis is frozen, and calls on their way settle', async () => {
  const redis = await forThisTest(startRedis());
  const app = await startApp(redis.url, LIMITS, { timeout });
  redis.freeze();
  const pending = app.take();

  await app.close();

  expect(await pending).toMatchObject({ allowed: true });
});

test('a batch that is sent again key by key still waits no more than eight times the timeout', async () => {
  const { masters } = await forThisTest(startCluster());
  const [from, to] = masters;
  const proxy = await forThisTest(startProxy(from));
  const natMap = { [`${from.host}:${from.port}`]: { host: proxy.host, port: proxy.port } };
  const client = new Cluster([to.url], { lazyConnect: true, keyPrefix: '{orders}', natMap });
  const app = await startApp(client, { limit: { rate: '9999/day' } }, { timeout: '500ms' });
  const known = 'known'.padEnd(120, '.');
  await eventually(async () => (await passes(2, () => app.take(known))) && !(await app.take(known)).degraded);
  proxy.takeSent();
  await app.take(known);
  const callBytes = /\*\d+\r\n[^*]*known[^*]*/.exec(proxy.takeSent())![0].length;
  await to.call('CLUSTER', 'SETSLOT', keySlot('orders'), 'IMPORTING', await from.call('CLUSTER', 'MYID'));
  await from.call('CLUSTER', 'SETSLOT', keySlot('orders'), 'MIGRATING', await to.call('CLUSTER', 'MYID'));
  proxy.throttle(20_000);
  async function fillLink(seconds: number) {
    for (const _ of range(Math.floor((seconds * 20_000) / callBytes))) {
      void app.take(known);
      await new Promise(setImmediate);
    }
  }

  // Each of its two sendings has a backlog of under seven timeouts before it.
  await fillLink(2.4);
  const batch = Promise.all([app.take(known), app.take('new')]);
  const late = sleep(8 * 500).then(() => new Promise((resolve) => setImmediate(resolve, 'late')));
  await sleep(2000);
  await fillLink(2);

  expect(await Promise.race([batch, late])).not.toBe('late');
});

test("a Cluster master's outage does not make a replica renew its slots on the others any more often", async () => {
  const { nodes, masters } = await forThisTest(startCluster());
  const client = new Cluster(nodes, { lazyConnect: true });
  const app = await startApp(client, { limit: { maxConcurrent: 1, lease: '1h' } });
  await passes(300, (index) => app.take(`${index}`));
  await masters[0].call('CONFIG', 'RESETSTAT');

  await masters[1].kill();
  await app.until('down');
  await sleep(1500);

  const [, scripts = 0] = /evalsha:calls=(\d+)/.exec(await masters[0].call('INFO', 'commandstats')) ?? [];
  expect(Number(scripts)).toBeLessThan(50);
});

describe('with Redis running', () => {
  let redis;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis.stop());

  test('a flushed script cache is no error, and charges nothing twice', async () => {
    const app = await startApp(redis.url, { limit: { rate: '1/hour', burst: 5 } });
    await app.take('key', { cost: 2 });

    await redis.call('SCRIPT', 'FLUSH');

    expect(await passes(10, () => app.take())).toBe(3);
    expect([app.events, logged.slice(1), app.storage.status.errors]).toEqual([[], [], 0]);
  });

  test('a decision whose reply is lost is not sent again', async () => {
    const proxy = await forThisTest(startProxy(redis));
    const app = await startApp(proxy.url, { limit: { rate: '1/hour', burst: 5 } });
    await app.take('warm');
    const dropped = proxy.dropReply(/:limit:key/);

    expect(await app.take()).toMatchObject({ allowed: true });

    await dropped;
    await app.until('down', 'up');
    expect(await app.limiter().peek('key')).toMatchObject({ remaining: 4 });
  });

  test('a connection that fails whenever it is used is tried less and less often', async () => {
    const proxy = await forThisTest(startProxy(redis));
    const app = await startApp(proxy.url, LIMITS);

    for (const round of range(6)) {
      void proxy.dropReply(/:limit:key/);
      await app.take();
      await eventually(() => app.events.length === 2 * round + 2, { interval: 1 });
    }

    // Each outage brings a fresh local allowance, so they must not follow each other quickly.
    const [down, up] = app.events.slice(-2);
    expect(up.at - down.at).toBeGreaterThan(240);
  });

  test("a stall of the app's own event loop is no outage", async () => {
    const app = await startApp(redis.url, LIMITS, { timeout });
    await app.take();
    const pending = app.take();
    await new Promise(setImmediate);

    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1200);

    expect(await pending).toMatchObject({ allowed: true, remaining: 0 });
    expect(app.events).toEqual([]);
  });

  test('a backlog that Redis goes on answering is no outage, however long it lasts', async () => {
    const proxy = await forThisTest(startProxy(redis));
    const app = await startApp(proxy.url, { limit: { rate: '30/day' } }, { timeout });
    await app.take('warm');
    proxy.delayReplies(150);
    const pending: Promise<any>[] = [];

    for (const _ of range(30)) {
      pending.push(app.take());
      await sleep(50);
    }

    expect((await Promise.all(pending)).at(-1)).toMatchObject({ remaining: 0 });
    expect(app.events).toEqual([]);
  });

  test('on a link that is too slow for the traffic, no call waits over eight times the timeout', async () => {
    const proxy = await forThisTest(startProxy(redis));
    const app = await startApp(proxy.url, { limit: { rate: '30/day' } }, { timeout: '500ms' });
    await eventually(
      async () => (await app.take('warm')) && (await redis.call('KEYS', `*${app.namespace}*`)).length > 0,
    );
    proxy.throttle(20_000);
    const pending: Promise<unknown>[] = [];

    // Twenty seconds of that link, in pieces that are each answered well within the timeout.
    for (const round of range(400)) {
      pending.push(passes(6, (index) => app.take(`${round} ${index} `.padEnd(100, '.'))));
      await new Promise(setImmediate);
    }
    const late = sleep(8 * 500).then(() => new Promise((resolve) => setImmediate(resolve, 'late')));

    expect(await Promise.race([Promise.all(pending), late])).not.toBe('late');
    expect(app.events.findLast(({ error }) => error).error.message).toContain(
      'answers are over 3500 ms behind',
    );
  });

  test('an answer that comes after middleware has ended the response troubles nobody', async () => {
    const proxy = await forThisTest(startProxy(redis));
    const middleware = (_, response, next) => {
      setTimeout(() => response.headersSent || response.status(408).end(), 50);
      next();
    };
    const app = await startApp(proxy.url, LIMITS, { middleware });
    await app.take('warm');
    proxy.delayReplies(200);

    expect(await app.get('limit', 3)).toEqual([408, 408, 408]);

    await eventually(async () => expect(await app.limiter().peek('key')).toMatchObject({ remaining: 0 }));
    expect(logged.slice(1)).toEqual([]);
  });
});
