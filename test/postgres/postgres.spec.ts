import { inspect } from 'node:util';
import { CircuitBreakers } from 'nestjs-limit';
import { PostgresStorage } from 'nestjs-limit/postgres';
import pg from 'pg';
import { startPgBouncer } from '../../harness/postgres-server.js';
import { forThisTest, logged, passes } from '../redis/apps.js';
import { eventually } from '../support/eventually.js';
import { blocksOf } from '../support/markdown.js';
import { poolOf, startReplica, startReplicas, usePostgres } from './apps.js';

const LIMITS = { limit: { rate: '5/day' }, quota: { rate: '50/year' }, slots: { maxConcurrent: 5 } };
const MIGRATION = blocksOf('docs/postgres.md').find(({ language }) => language === 'sql')!.code;
const server = usePostgres({ deadlock_timeout: '10ms' });
const complaints = () => logged.filter((line) => !line.startsWith('log'));

/** Each replica asks for all keys at once, in an order of its own. */
async function expectExactness(apps) {
  for (const [name, allowance] of Object.entries({ limit: 5, quota: 50, slots: 5 })) {
    const rush = (app, shift) =>
      passes(300, (index) => app.limiter(name).take(`${(index * (2 * shift + 1)) % 4}`));
    const counts = await Promise.all(apps.map(rush));
    expect(counts.reduce((sum, count) => sum + count)).toBe(4 * allowance);
  }
  expect([apps.flatMap(({ events }) => events), complaints()]).toEqual([[], []]);
}

test('replicas that start at once make one table, and share every kind of limit exactly', async () => {
  await server.query('DROP TABLE IF EXISTS nestjs_limit');

  await expectExactness(await startReplicas(5, server.url, LIMITS));

  expect(await server.query('SELECT DISTINCT format FROM nestjs_limit')).toEqual([{ format: 1 }]);
  expect(logged).toContainEqual(
    expect.stringMatching(/Circuits, top keys and the dashboard's figures are each/),
  );
});

test('so they do behind PgBouncer in transaction mode', async () => {
  const { url } = await forThisTest(startPgBouncer(server));

  await expectExactness(await startReplicas(3, url, LIMITS));
});

test("so they do on an app's pool that asks for binary results", async () => {
  const pools = await Promise.all([1, 2].map(() => poolOf(server.url, { binary: true })));

  await expectExactness(await Promise.all(pools.map((pool) => startReplica(pool, LIMITS))));
});

test('stacked limits are charged all or none, whatever their order', async () => {
  const [first, second] = await startReplicas(2, server.url, LIMITS);

  const statuses = await Promise.all([first.get('limit?and=quota', 5), second.get('quota?and=limit', 5)]);

  expect(statuses.flat().filter((status) => status === 200)).toHaveLength(5);
  expect(await first.limiter('quota').peek('key')).toMatchObject({ used: 5 });
});

test('any text is a key of its own', async () => {
  const app = await startReplica(server.url, LIMITS);
  const keys = [
    'a',
    'A',
    'a\0',
    'a\0b',
    '%00',
    "'); --",
    '{a,"b"}',
    '\\',
    'NULL',
    '\ud800',
    '😀'.repeat(30),
    'x'.repeat(9000),
  ];

  expect(await passes(6 * keys.length, (index) => app.take(keys[index % keys.length]))).toBe(5 * keys.length);
  expect(app.events).toEqual([]);
});

test("the app's pool lends two connections at most, keeps its parsers to itself, and stays open", async () => {
  const types = { getTypeParser: () => () => 'mangled' };
  const pool = await poolOf(server.url, { types, options: '-c default_transaction_isolation=serializable' });
  const apps = [await startReplica(pool, LIMITS), await startReplica(server.url, LIMITS)];

  await expectExactness(apps);
  expect(pool.totalCount).toBeLessThanOrEqual(2);
  await apps[0].close();

  expect([pool.idleCount, pool.listenerCount('error')]).toEqual([pool.totalCount, 0]);
  expect((await pool.query('SELECT 1')).rowCount).toBe(1);
});

test('overrides, forces, refreshes and blocks reach another replica, and one that starts later', async () => {
  let rate = '1/day';
  const limits = {
    ...LIMITS,
    plan: { rate, lookup: () => ({ rate }), lookupTtl: '1h' },
    paced: { rate: '1/h', maxWait: '2h', blockFor: '3h' },
  };
  const options = { breakers: { payments: {} } };
  const [first, second] = await startReplicas(2, server.url, limits, options);
  const stateOn = (app) => app.inject(CircuitBreakers).get('payments').state;
  expect(await second.limiter('plan').peek('ann')).toMatchObject({ limit: 1 });
  await second.limiter('paced').take('ann');
  const waiting = second.limiter('paced').take('ann');
  await second.limiter('paced').peek('ann');

  rate = '9/day';
  await first.limiter('plan').refresh('ann');
  await first.limiter('paced').block('ann', '1h');
  await first.limiter().override({ rate: '7/day', maxWait: Infinity }, '1h');
  await first.inject(CircuitBreakers).get('payments').force('open', '1h');

  expect([(await first.limiter().peek('ann')).limit, stateOn(first)]).toEqual([7, 'open']);
  expect(await waiting).toMatchObject({ allowed: false });
  await eventually(async () => expect(await second.limiter('plan').peek('ann')).toMatchObject({ limit: 9 }));
  await eventually(() => stateOn(second) === 'open');
  const late = await startReplica(server.url, limits, options);
  expect([(await late.limiter().peek('ann')).limit, stateOn(late)]).toEqual([7, 'open']);
  await late.limiter().restore();
  await eventually(async () => expect(await second.limiter().peek('ann')).toMatchObject({ limit: 5 }));
});

test('expired rows are deleted, and no others', async () => {
  const first = await startReplica(server.url, LIMITS);
  await first.take();
  await server.query("UPDATE nestjs_limit SET sweep_at = now() - interval '1s'");
  await server.query(
    "INSERT INTO nestjs_limit SELECT 'old ' || n, 1, 1, '', now() - interval '1s' FROM generate_series(1, 1700) AS n",
  );
  await startReplica(server.url, LIMITS);

  await eventually(async () =>
    expect(await server.query("SELECT FROM nestjs_limit WHERE key LIKE 'old %'")).toEqual([]),
  );
  expect(await first.take()).toMatchObject({ remaining: 3 });
  expect(await server.query("SELECT FROM nestjs_limit WHERE key LIKE '%:key' AND sweep_at < now()")).toEqual(
    [],
  );
});

test('a write stores none of its rows if one has changed since it was read', async () => {
  await startReplica(server.url, LIMITS);
  const write = (keys, revisions) =>
    server.query("SELECT nestjs_limit_write($1, $2, '{01,01}', '{4000000000,4000000000}', '1s') AS ok", [
      keys,
      revisions,
    ]);

  expect(await write(['x', 'z'], [1, 1])).toEqual([{ ok: true }]);
  expect(await write(['x', 'z'], [2, 1])).toEqual([{ ok: false }]);

  expect(await server.query("SELECT nestjs_limit_read('{z,y,x}') AS rows")).toEqual([{ rows: '1 01,,1 01' }]);
});

describe('start-up', () => {
  const urlOf = (password = 'hunter2', database = 'postgres') =>
    `postgres://orders:${password}@${server.host}:${server.port}/${database}`;
  beforeAll(() =>
    server.query("CREATE ROLE orders LOGIN PASSWORD 'hunter2'; REVOKE CREATE ON SCHEMA public FROM PUBLIC"),
  );
  const DROP =
    'DROP TABLE IF EXISTS nestjs_limit; DROP FUNCTION IF EXISTS nestjs_limit_read, nestjs_limit_write';
  beforeEach(() => server.query(`${DROP}; ${MIGRATION}`));

  test("needs no more than the manual's migration, which makes the storage's own table", async () => {
    const shape = () =>
      server.query(`
        SELECT concat_ws(' ', column_name, data_type, is_nullable, collation_name) FROM information_schema.columns
        WHERE table_name = 'nestjs_limit' UNION SELECT indexdef FROM pg_indexes WHERE tablename = 'nestjs_limit'
        UNION SELECT regexp_replace(pg_get_functiondef(oid), '\\s+', ' ', 'g') FROM pg_proc WHERE proname LIKE 'nestjs%'
        ORDER BY 1`);
    const migrated = await shape();
    const app = await startReplica(urlOf(), LIMITS, { createTable: false });
    expect(await app.take()).toMatchObject({ remaining: 4, degraded: false });
    await app.close();

    await server.query(DROP);
    await startReplica(server.url, LIMITS);
    expect(await shape()).toEqual(migrated);
  });

  const after = (sql: string) => async () => (await server.query(sql), urlOf());
  test.each<[string, () => unknown, string, object?]>([
    ['a wrong password', () => urlOf('hunter2x'), 'password authentication failed'],
    ['no password', () => urlOf(''), 'password must be'],
    ['no such database', () => urlOf('hunter2', 'other'), 'database "other" does not exist'],
    ...['SELECT', 'INSERT', 'UPDATE', 'DELETE'].map((right): [string, () => unknown, string] => [
      `no right to ${right}`,
      after(`REVOKE ${right} ON nestjs_limit FROM orders`),
      'permission denied for table',
    ]),
    [
      'no right to run a function',
      after('REVOKE EXECUTE ON FUNCTION nestjs_limit_write FROM PUBLIC'),
      'permission denied for function',
    ],
    ['no right to make the table', after(DROP), 'permission denied for schema'],
    ['no table', after('DROP TABLE nestjs_limit'), '"nestjs_limit" does not exist', { createTable: false }],
    ['no migration', after(DROP), 'does not exist', { createTable: false }],
    ['no connection', () => undefined, 'is its environment variable set'],
    ["another server's URL", () => 'redis://:hunter2@127.0.0.1', 'does not begin with postgres://'],
    ['a bare sign in the password', () => urlOf('12/hunter2'), 'malformed URL'],
    ['a Client', () => new pg.Client(urlOf()), 'no pool'],
    ['shared keys', urlOf, "'hooks' has sharedKeys", { breakers: { hooks: { sharedKeys: true } } }],
  ])(
    'stops at %s, shows no password and leaves no connection',
    async (_, connection, cause, ...[options]) => {
      const error = await startReplica(await connection(), LIMITS, options).catch((thrown) => thrown);

      expect(error.message).toContain(cause);
      expect(inspect([error, logged], { depth: null })).not.toContain('hunter2');
      await eventually(async () =>
        expect(await server.query("SELECT FROM pg_stat_activity WHERE usename = 'orders'")).toEqual([]),
      );
    },
  );

  test('is not needed to find a slip in the options, and the storage shows no password', () => {
    const make = (options) => () => new PostgresStorage(urlOf(), options);

    expect(make(undefined)).toThrow('PostgresStorage.namespace is missing');
    expect(make({ namespace: 'a', createTables: false })).toThrow('no such field');
    expect(make({ namespace: 'é'.repeat(40) })).toThrow('a shorter name');
    expect(inspect(make({ namespace: 'a' })(), { depth: null, showHidden: true })).not.toContain('hunter2');
  });
});
