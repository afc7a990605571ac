import { createHash } from 'node:crypto';
import { Redis } from 'ioredis';
import { eventually } from '../support/eventually.js';
import { startRedis } from '../support/redis.js';
import { logged, startApp } from './apps.js';

const HOUR = 3_600_000;
const LIMITS = { limit: { rate: '1/hour', burst: 5 } };

let redis;
let client: Redis;
beforeAll(async () => {
  redis = await startRedis();
  client = new Redis(redis.url);
});
beforeEach(() => client.flushall());
afterAll(() => (client.disconnect(), redis.stop()));

const start = (limits: object = LIMITS, namespace = 'shop') => startApp(redis.url, limits, { namespace });
const keys = async () => (await client.keys('*')).sort();
const doubles = (...numbers) => Buffer.from(Float64Array.from(numbers).buffer);

async function expectExpiry(key, expectedMs) {
  const leftMs = await client.pttl(key);
  expect(leftMs).toBeLessThanOrEqual(expectedMs + 2);
  expect(leftMs).toBeGreaterThan(expectedMs - 60_000);
}

test('every key has the namespace, the format, the algorithm, the name and an expiry', async () => {
  const limits = {
    token: { rate: '5/day' },
    leaky: { rate: '5/day', algorithm: 'leaky-bucket', queue: 1 },
    fixed: { rate: '5/3650d', algorithm: 'fixed-window' },
    'a:b': { rate: '5/day', algorithm: 'sliding-window' },
  };
  const app = await start(limits);
  const long = 'x'.repeat(129);

  for (const name of Object.keys(limits)) await app.limiter(name).take('k');
  for (const key of ['{50%}', long]) await app.limiter('token').take(key);

  expect(await keys()).toEqual([
    'limit:shop:1:f315360000000:fixed:k',
    'limit:shop:1:l:leaky:k',
    'limit:shop:1:s86400000:a%3Ab:k',
    `limit:shop:1:t:token:#${createHash('sha256').update(long).digest('hex')}`,
    'limit:shop:1:t:token:%7B50%25%7D',
    'limit:shop:1:t:token:k',
  ]);
  for (const key of await keys()) expect(await client.pttl(key)).toBeGreaterThan(0);
});

test("a value is four doubles, with Redis's time", async () => {
  const app = await start();

  await app.take('key', { cost: 1.5 });

  const value = (await client.getBuffer('limit:shop:1:t:limit:key'))!;
  const at = value.readDoubleLE(16);
  expect(value).toEqual(doubles(1.5, 0, at, 0));
  expect(Math.abs(at - Date.now())).toBeLessThan(60_000);
});

test('a key expires when it would be fully refilled, or when its block ends', async () => {
  const app = await start();
  const key = 'limit:shop:1:t:limit:key';

  const decision = await app.take('key', { cost: 3 });
  await expectExpiry(key, 3 * HOUR);
  await decision.settle(1);
  await expectExpiry(key, HOUR);
  await app.limiter().block('key', '36500d');
  await expectExpiry(key, 36_500 * 24 * HOUR);
  expect(await app.take()).toMatchObject({ allowed: false });
});

test('a refusal at a lowered rate puts off the expiry', async () => {
  const [before, after] = [await start(), await start({ limit: { rate: '1/10h', burst: 5 } })];
  await before.take('key', { cost: 5 });

  expect(await after.take()).toMatchObject({ allowed: false });

  await expectExpiry('limit:shop:1:t:limit:key', 50 * HOUR);
});

test('an idle key is not stored', async () => {
  const app = await start({ ...LIMITS, quick: { rate: '50/s' } });

  await app.limiter().peek('peeked');
  await app.take('free', { cost: 0 });
  await app.take('too costly', { cost: 6 });
  await (await app.take('refunded')).settle(0);
  await app.take('reset');
  await app.limiter().reset('reset');
  await app.limiter('quick').take('key');

  await eventually(async () => expect(await keys()).toEqual([]));
});

test('apps share a limit only if they share a namespace', async () => {
  const apps = await Promise.all(['a', 'a', 'A', 'a:1', '{a}'].map((namespace) => start(LIMITS, namespace)));
  const remaining: number[] = [];

  for (const app of apps) remaining.push((await app.take()).remaining);

  expect(remaining).toEqual([4, 3, 4, 4, 4]);
});

test.each([
  ['a list', (key) => client.rpush(key, 'x')],
  ['a hash', (key) => client.hset(key, 'a', 'b')],
  ['text', (key) => client.set(key, 'hello')],
  ['nothing but a name', (key) => client.set(key, '')],
  ['not a number', (key) => client.set(key, doubles(NaN, 0, 0, 0))],
  ['an endless debt', (key) => client.set(key, doubles(Infinity, 0, Date.now(), 0))],
  ['a credit', (key) => client.set(key, doubles(-100, 0, Date.now(), 0))],
])('a key that holds %s starts afresh, and the rest of its batch is untroubled', async (_, spoil) => {
  const app = await start();
  await app.take('good');
  await spoil('limit:shop:1:t:limit:bad');

  const decisions = await Promise.all(['good', 'bad', 'bad', 'good'].map((key) => app.take(key)));

  expect(decisions.map(({ remaining }) => remaining)).toEqual([3, 4, 3, 2]);
  expect(await app.take('bad')).toMatchObject({ remaining: 2 });
  await expectExpiry('limit:shop:1:t:limit:bad', 3 * HOUR);
  expect(app.events).toEqual([]);
  expect(logged.slice(1)).toEqual([expect.stringMatching(/^warn: .*limit:shop:1:t:limit:.*foreign value/)]);
});
