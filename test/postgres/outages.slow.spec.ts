import { LimitStorage } from 'nestjs-limit';
import { startPostgres } from '../../harness/postgres-server.js';
import { forThisTest, logged, passes, range } from '../redis/apps.js';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { freePort } from '../support/redis.js';
import { poolOf, startReplica, usePostgres } from './apps.js';

const anchor = new Date(Date.now() - 86_400_000);
const LIMITS = { limit: { rate: '1000/year', anchor }, strict: { rate: '9/day', onStorageError: 'deny' } };
const QUICK = { timeout: '1s' };
// The log is written only at a commit that waits for it.
const server = usePostgres({ synchronous_commit: 'off', wal_writer_delay: '10s' });
const through = ({ port }) => server.url.replace(`${server.port}`, port);
const expectUsed = (app, used: number) =>
  eventually(async () => expect(await app.limiter().peek('key')).toMatchObject({ used, degraded: false }));

/** Runs SQL in a transaction, and gives the way to end that. */
async function holding(sql: string) {
  const client = await (await poolOf(server.url)).connect();
  await client.query(`BEGIN; ${sql}`);
  return async () => (await client.query('ROLLBACK'), client.release());
}

/** Each begins a trouble, and gives the way to end it. */
const TROUBLES = {
  'a crash': async () => (await server.kill(), server.restart),
  'a frozen server': async () => (await server.freeze(), server.thaw),
  'a lock on the table': () => holding('LOCK TABLE nestjs_limit'),
  'a lock on the row': () => holding("SELECT FROM nestjs_limit WHERE key LIKE '%:limit:key' FOR UPDATE"),
  async 'a full pool'(pool) {
    const clients = await Promise.all(range(3).map(() => pool.connect()));
    return () => clients.forEach((client) => client.release());
  },
};

test.each(Object.keys(TROUBLES))(
  '%s is one outage, in which no call hangs and none goes uncounted',
  async (name) => {
    const pool = await poolOf(server.url, { max: 3 });
    const app = await startReplica(pool, LIMITS, QUICK);
    await passes(10, () => app.take());

    const end = await TROUBLES[name](pool);
    try {
      const decisions = await Promise.all(range(5).map(() => app.take()));
      expect(decisions.at(-1)).toMatchObject({ allowed: true, degraded: true, used: 15 });
      expect(await app.get('strict')).toEqual([503]);
      await expect(app.limiter('strict').override({ burst: 1 }, '1h')).rejects.toMatchObject({ status: 503 });
      expect(pool.waitingCount).toBeLessThanOrEqual(2);
    } finally {
      await end();
    }

    await app.until('down', 'up');
    await expectUsed(app, 15);
    expect(await app.get('strict')).toEqual([200]);
  },
);

test('retries do not pile up on the server behind a lock on the table', async () => {
  const app = await startReplica(server.url, LIMITS, { timeout: '100ms' });
  const end = await holding('LOCK TABLE nestjs_limit');
  try {
    await eventually(() => app.inject(LimitStorage).status.errors >= 8);

    const waiting = await server.query("SELECT FROM pg_stat_activity WHERE wait_event_type = 'Lock'");
    expect(waiting.length).toBeLessThanOrEqual(4);
  } finally {
    await end();
  }
});

test('a commit whose answer is lost is counted once', async () => {
  const proxy = await forThisTest(startProxy(server));
  const app = await startReplica(through(proxy), LIMITS);

  for (const round of range(5)) {
    const dropped = proxy.dropReply(/nestjs_limit_write.* WHERE |COMMIT\0/);
    expect(await passes(10, () => app.take())).toBe(10);
    await dropped;
    await expectUsed(app, 10 * (round + 1));
  }
});

test('a write that comes long after its read is void, and is made again under a lock', async () => {
  const proxy = await forThisTest(startProxy(server));
  const app = await startReplica(through(proxy), LIMITS);
  proxy.takeSent();
  proxy.delayReplies(600);

  const taking = app.take();
  await eventually(() => proxy.takeSent().includes('INSERT INTO nestjs_limit'));
  proxy.delayReplies(0);

  expect(await taking).toMatchObject({ used: 1, degraded: false });
  await expectUsed(app, 1);
});

test('a connection that died while idle is replaced, with no outage', async () => {
  const proxy = await forThisTest(startProxy(server));
  const app = await startReplica(through(proxy), LIMITS);
  await app.take();

  proxy.forget('reset');

  expect(await app.take()).toMatchObject({ used: 2, degraded: false });
  expect(app.events).toEqual([]);
});

test('a replica that is cut off with rows locked frees them before another gives up', async () => {
  const proxy = await forThisTest(startProxy(server));
  const options = { timeout: '3s' };
  const [cut, other] = [
    await startReplica(through(proxy), LIMITS, options),
    await startReplica(server.url, LIMITS, options),
  ];
  proxy.delayReplies(200);
  // A batch locks before it reads if it leaves a key unwritten.
  const taking = Promise.all([cut.take(), cut.limiter().peek('unused')]);
  const locking =
    "SELECT FROM pg_stat_activity WHERE state = 'idle in transaction' AND query LIKE '%INSERT%'";
  await eventually(async () => (await server.query(locking)).length > 0, { interval: 0 });
  proxy.forget('silence');
  proxy.delayReplies(0);

  expect(await other.take()).toMatchObject({ degraded: false });
  await taking;
  await expectUsed(other, 2);
  expect(other.events).toEqual([]);
});

test("a stall of the app's event loop, at any step of a transaction, is no outage", async () => {
  const app = await startReplica(server.url, LIMITS, QUICK);

  for (const turns of [1, 2, 4, 8]) {
    const taking = app.take();
    for (const _ of range(turns)) await new Promise(setImmediate);
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1200);
    expect(await taking).toMatchObject({ degraded: false });
  }
  await expectUsed(app, 4);
});

test('an absent server does not stop start-up, and gets its table and the usage when it comes', async () => {
  const port = await freePort();
  const app = await startReplica(through({ port }), LIMITS, QUICK);
  expect(await passes(3, () => app.take())).toBe(3);
  expect(logged).toContainEqual(expect.stringMatching(/^error: The storage is down.*postgres.*ECONNREFUSED/));

  await forThisTest(startPostgres({ port }));

  await expectUsed(app, 3);
});

test('a frozen server holds up neither start-up nor shutdown', async () => {
  await server.freeze();
  try {
    const app = await startReplica(server.url, LIMITS, QUICK);
    expect(app.statuses()).toEqual(['down']);
    await app.close();
  } finally {
    server.thaw();
  }
});

test('a refresh is sent by an app that closes at once, and thousands of them all arrive', async () => {
  const lookups: string[] = [];
  const limits = {
    limit: { rate: '9/day', lookupTtl: '1h', lookup: (key) => (lookups.push(key), { rate: '8/day' }) },
  };
  const [first, second] = [await startReplica(server.url, limits), await startReplica(server.url, limits)];
  const keys = range(3000).map((index) => `customer-${index}`);
  const peekAll = async () => {
    for (let from = 0; from < keys.length; from += 200)
      await Promise.all(keys.slice(from, from + 200).map((key) => second.limiter().peek(key)));
  };
  await peekAll();

  for (const key of keys) await first.limiter().refresh(key);
  await first.close();

  await eventually(async () => (await peekAll(), expect(lookups).toHaveLength(2 * keys.length)));
});
