import { inspect } from 'node:util';
import { Cluster, Redis } from 'ioredis';
import { RedisStorage } from 'nestjs-limit/redis';
import { eventually } from '../support/eventually.js';
import { freePort, LEAST_ACL, startRedis, startSlotEnforcer, startTlsRedis } from '../support/redis.js';
import { forThisTest, logged, startApp } from './apps.js';

const LIMITS = { limit: { rate: '5/day' } };
const PASSWORD = 'hunter2/?#@%';
const ENCODED = encodeURIComponent(PASSWORD);
const port = await freePort();
const everything = (value) => inspect(value, { depth: null, showHidden: true });

let redis;
beforeAll(async () => void (redis = await startRedis({ config: 'unixsocket redis.sock' })));
afterAll(() => redis.stop());

async function expectToWork(connection, server = redis, pattern = 'limit:*') {
  const app = await startApp(connection, LIMITS);
  await app.take();
  expect(app.events).toEqual([]);
  expect(await server.call('KEYS', `${pattern}${app.namespace}*:key`)).toHaveLength(1);
  return app;
}

async function addUser(name, rules) {
  await redis.call('ACL', 'SETUSER', name, 'on', `>${PASSWORD}`, ...rules.split(' '));
  return `redis://${name}:${ENCODED}@${redis.host}:${redis.port}`;
}

describe('the connection', () => {
  test.each([
    ['a URL', () => redis.url],
    ['a URL among spaces', () => ` ${redis.url}/\n`],
    ['a host and a port', () => `${redis.host}:${redis.port}`],
    ['options, with the port as text', () => ({ host: redis.host, port: `${redis.port}` })],
    ["a socket's path", async () => `${(await redis.call('CONFIG', 'GET', 'dir'))[1]}/redis.sock`],
  ])('can be %s', async (_, connection) => {
    await expectToWork(await connection());
  });

  test('can name a database', async () => {
    await (await startApp(`${redis.url}/3`, LIMITS)).take();

    expect(await redis.call('INFO', 'keyspace')).toMatch(/db3:keys=1/);
  });

  test("can be the user's client, which lends its settings and is otherwise left alone", async () => {
    const client = new Redis(redis.url, {
      keyPrefix: 'shop:',
      enableAutoPipelining: true,
      stringNumbers: true,
    });
    try {
      const app = await expectToWork(client, redis, 'shop:limit:*');
      await app.close();

      expect(await client.ping()).toBe('PONG');
      await eventually(async () => expect((await client.client('LIST')).trim().split('\n')).toHaveLength(1));
      expect(await client.client('INFO')).not.toMatch(/eval/);
    } finally {
      client.disconnect();
    }
  });

  test('can use TLS with a private authority', async () => {
    const secure = await forThisTest(startTlsRedis());

    await expectToWork({ host: secure.host, port: secure.tlsPort, tls: { ca: secure.ca } }, secure);
  });

  test('can be a Cluster from rediss:// URLs, which keeps its TLS options and alone means TLS', async () => {
    const tlsOnly = 'tls-cluster yes\ntls-ca-cert-file tls.pem\ncluster-announce-ip 127.0.0.1';
    const start = ({ config }) => startTlsRedis({ config: `${config}\n${tlsOnly}`, names: 'DNS:cache.test' });
    const secure = await forThisTest(startSlotEnforcer(start));
    const clusterWith = (redisOptions) => new Cluster([secure.tlsUrl], { lazyConnect: true, redisOptions });

    await expectToWork(clusterWith({ tls: { ca: secure.ca, servername: 'cache.test' } }), secure);

    await expect(startApp(clusterWith({}), LIMITS)).rejects.toThrow(/self.signed certificate/);
  });

  test.each(['Redis', 'Cluster', 'options'])(
    'takes the present password of its %s for each socket',
    async (kind) => {
      const server = await forThisTest(kind === 'Cluster' ? startSlotEnforcer() : startRedis());
      const setPassword = (password) =>
        server.call('ACL', 'SETUSER', 'app', 'reset', 'on', `>${password}`, '~*', '&*', '+@all');
      await setPassword('first');
      const options = { host: server.host, port: server.port, username: 'app', password: 'first' };
      const lent: any = {
        Redis: new Redis({ ...options, lazyConnect: true }),
        Cluster: new Cluster([server.url], { lazyConnect: true, redisOptions: { ...options } }),
        options,
      }[kind];
      const app = await startApp(lent, LIMITS, { onStorageError: 'deny' });
      await app.take();

      await setPassword('second');
      (lent.options?.redisOptions ?? lent.options ?? lent).password = 'second';
      await server.call('CLIENT', 'KILL', 'USER', 'app');

      await eventually(async () => expect(await app.limiter().peek('key')).toMatchObject({ remaining: 4 }));
      await eventually(async () =>
        expect(await server.call('CLIENT', 'LIST')).toMatch(/ sub=[1-9].* user=app/),
      );
    },
  );

  test('needs no more than the ACL in the manual', async () => {
    const app = await expectToWork(await addUser('least', LEAST_ACL));

    await app.limiter().peek('key');
    await app.limiter().reset('key');
    await app.limiter().override({ burst: 9 }, '1min');
    await app.limiter().restore();

    expect([app.events, logged.slice(1)]).toEqual([[], []]);
  });

  test('needs no more than that for quotas and slots either', async () => {
    const limits = {
      limit: { rate: '5/month', lookup: () => undefined },
      slots: { maxConcurrent: 1, maxWait: '20s' },
    };
    const url = await addUser('least', LEAST_ACL);
    const app = await startApp(url, limits, { onStorageError: 'deny' });
    const other = await startApp(url, limits, { onStorageError: 'deny', namespace: app.namespace });

    await app.take();
    await app.limiter().refresh('key');
    const held = await app.limiter('slots').take('key');
    const waiting = other.limiter('slots').take('key');
    expect(await other.take()).toMatchObject({ used: 2 });
    await held.release();

    expect(await waiting).toMatchObject({ allowed: true });
    expect(await redis.call('ACL', 'LOG')).toEqual([]);
    expect([app.events, other.events]).toEqual([[], []]);
  });

  test('is not made, or even read, by an app that is disabled', async () => {
    const accepted = async () =>
      Number(/total_connections_received:(\d+)/.exec(await redis.call('INFO'))![1]);
    const before = await accepted();

    await (await startApp(redis.url, LIMITS, { enabled: false })).take();
    await (await startApp(undefined, LIMITS, { enabled: false })).take();

    expect(await accepted()).toBe(before + 1);
  });
});

describe('a mistake', () => {
  test.each([
    ['no connection', undefined, 'is missing'],
    ['an empty variable', '', 'is its environment variable set'],
    ['options with no host', { port, password: PASSWORD }, 'names no server'],
    ['a port in words', { host: '127.0.0.1', port: 'x', password: PASSWORD }, 'has a bad port'],
    [
      'sentinels with no name',
      { sentinels: [{ host: '127.0.0.1', port }], password: PASSWORD },
      "master's name",
    ],
    ['an HTTP URL', `http://:${ENCODED}@127.0.0.1:${port}`, 'neither redis:// nor rediss://'],
    ['bare signs in a password', `redis://:${PASSWORD}@127.0.0.1:${port}`, 'malformed URL'],
    ['a stray percent sign', `redis://:hunter2%@127.0.0.1:${port}`, 'malformed URL'],
    ['a URL with a bad port', 'redis://:hunter2@127.0.0.1:port', 'malformed URL'],
    ['a password in place of a URL', PASSWORD, 'malformed URL'],
  ])('such as %s stops start-up, and does not show the password', async (_, connection, cause) => {
    const error = await startApp(connection, LIMITS).catch((thrown) => thrown);

    expect(error.message).toContain(cause);
    expect(everything([error, logged])).not.toContain('hunter2');
  });

  test.each([
    ['no options', undefined, 'RedisStorage.namespace is missing'],
    ['a blank namespace', { namespace: ' ' }, 'RedisStorage.namespace'],
    ['a vague timeout', { namespace: 'a', timeout: 'soon' }, "RedisStorage.timeout is 'soon'"],
    ['a vague heartbeat', { namespace: 'a', heartbeat: '5s' }, "RedisStorage.heartbeat is '5s'"],
    ['a password among the options', { namespace: 'a', password: PASSWORD }, 'no such field'],
    ['a URL in place of the options', `redis://:${ENCODED}@127.0.0.1:${port}`, 'expected an object'],
  ])('such as %s throws at once, and does not show the password', (_, options: any, cause) => {
    const make = () => new RedisStorage(redis.url, options);

    expect(make).toThrow(cause);
    expect(make).not.toThrow('hunter2');
  });

  test('of giving one object for both arguments is told where the options go', () => {
    const make = () => new (RedisStorage as any)({ url: `redis://:${ENCODED}@127.0.0.1`, namespace: 'a' });

    expect(make).toThrow("(url, { namespace: 'orders' })");
    expect(make).not.toThrow('hunter2');
  });

  test('that only the server can find stops start-up, and names its cause but never the password', async () => {
    const [secure, locked] = await Promise.all(
      [startTlsRedis(), startRedis({ config: 'requirepass other' })].map(forThisTest),
    );
    const cases = [
      [`redis://:${ENCODED}@${locked.host}:${locked.port}`, /WRONGPASS/],
      [locked.url, /NOAUTH/],
      [await addUser('unscripted', '~* &* +@all -@scripting'), /NOPERM.*evalsha/],
      [await addUser('timeless', '~* &* +@all -time'), /can't run this command|'time' command/],
      [await addUser('elsewhere', '~other:* &* +@all'), /NOPERM.*key/],
      [`${await addUser('anyone', '~* &* +@all')}/99`, /DB index/],
      [secure.tlsUrl, /self.signed certificate/],
      [new Cluster([redis.url], { lazyConnect: true }), /cluster support disabled/],
    ] as const;

    for (const [connection, cause] of cases) {
      const error = await startApp(connection, LIMITS).catch((thrown) => thrown);
      expect(error.message).toMatch(cause);
      expect(everything([error, logged])).not.toContain('hunter2');
    }
  });
});

test('a Redis that is there but not ready does not stop start-up, and its outage names the cause', async () => {
  const unformed = await forThisTest(startRedis({ config: 'cluster-enabled yes' }));

  const app = await startApp(unformed.url, LIMITS);

  expect(app.events).toMatchObject([
    { status: 'down', error: { message: expect.stringMatching('CLUSTERDOWN') } },
  ]);
  expect(await app.get('limit')).toEqual([200]);
});
