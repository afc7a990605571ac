// format-1.json is a promise: every later version must read it. A change that needs it edited needs a new format.
import { readFileSync } from 'node:fs';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';
import { startReplica, useRedis, warnings } from './replicas.js';

/** Strings are given in hex, and the fields of hashes as the JSON that they hold. */
const sample = JSON.parse(readFileSync(new URL('format-1.json', import.meta.url), 'utf8'));
/** When the sample was written: half past the hour. What has to last in it ends in 2100. */
const WRITTEN_AT = Date.parse('2020-01-01T00:30:00Z');
const HOUR = 3_600_000;
const [ODD_KEY, LONG_KEY] = ['{a}:100%', 'x'.repeat(129)];

const redis = useRedis();
beforeEach(() => redis.call('FLUSHALL'));

const rate = '10/h';
const limits = {
  token: { rate },
  'plan:gold': { rate },
  leaky: { rate, algorithm: 'leaky-bucket', queue: 5, warmUp: '48min' },
  fixed: { rate, algorithm: 'fixed-window' },
  sliding: { rate, algorithm: 'sliding-window' },
  raised: { rate },
  restored: { rate },
  daily: { rate: '100/day', timeZone: 'Asia/Tokyo' },
  weekly: { rate: '100/week', algorithm: 'calendar-window' },
  monthly: { rate: '1000/month' },
  yearly: { rate: '1000/year', anchor: '2019-03-28' },
  exports: { maxConcurrent: 5, lease: '1h' },
};
const quick = { minimumCalls: 1, quorum: 1, openFor: 1, window: '1h' };
const breakers = {
  failing: quick,
  failed: quick,
  probing: { ...quick, probes: 3 },
  payments: quick,
  tuned: {},
  forced: {},
  spared: quick,
  webhooks: { ...quick, sharedKeys: true },
};

async function start(testClock: ManualClock) {
  const app = await startReplica(redis.url, {}, { namespace: 'orders', testClock, limits, breakers });
  const fail = (name, key?) =>
    app.breakers
      .get(name, key)
      .execute(() => Promise.reject(new Error('down')))
      .catch(() => {});
  return { ...app, limit: (name) => app.limiters.get(name), circuit: (name) => app.breakers.get(name), fail };
}

async function load() {
  for (const [key, hex] of Object.entries<string>(sample.strings)) {
    await redis.call('SET', key, Buffer.from(hex, 'hex'));
  }
  for (const [key, fields] of Object.entries<object>(sample.hashes)) {
    const texts = Object.entries(fields).map(([field, value]) => [
      field,
      field === 'version' ? value : JSON.stringify(value),
    ]);
    await redis.call('HSET', key, ...texts.flat());
  }
}

async function dump() {
  const toHex =
    "return (redis.call('GET', KEYS[1]):gsub('.', function(c) return ('%02x'):format(c:byte()) end))";
  const [strings, hashes] = [{}, {}];
  for (const key of await redis.call('KEYS', '*')) {
    if ((await redis.call('TYPE', key)) === 'string') {
      strings[key] = await redis.call('EVAL', toHex, 1, key);
      continue;
    }
    hashes[key] = {};
    for (const field of await redis.call('HKEYS', key)) {
      const text = await redis.call('HGET', key, field);
      hashes[key][field] = field === 'version' ? text : JSON.parse(text);
    }
  }
  return { strings, hashes };
}

/** Without what differs from run to run: times, counts, and the random names of records, replicas and leases. */
function shapeOf(value, name = '') {
  if (['state', 'reason', 'value'].includes(name)) return value;
  if (typeof value !== 'object') return typeof value;
  const entries = Object.entries(value).map(([field, inner]) => [field, shapeOf(inner, field)]);
  const isByRandomName = name === 'leases' || name.includes(':counts:');
  return isByRandomName ? entries[0][1] : Object.fromEntries(entries);
}

/** Without the random number of each replica that a calendar window or slots name, and the numbers of its batches. */
function withoutWriters(strings: Record<string, string>) {
  const blanked = Object.entries(strings).map(([key, hex]) => {
    const [start, size, differing] = key.includes(':1:n:') ? [32, 48, 8] : [48, 32, 24];
    const bytes = Buffer.from(hex, 'hex');
    for (let at = start; at < bytes.length; at += size) bytes.fill(0, at, at + differing);
    return [key, bytes.toString('hex')];
  });
  return Object.fromEntries(blanked);
}

describe('the sample of format 1', () => {
  it('gives every bucket its balance, and the block its time', async () => {
    await load();
    const { limit } = await start(new ManualClock(WRITTEN_AT));
    const peek = (name, key) => limit(name).peek(key);
    expect(await peek('token', '203.0.113.1')).toMatchObject({ remaining: 7, resetAfterMs: 0.3 * HOUR });
    expect(await peek('token', ODD_KEY)).toMatchObject({ remaining: 9 });
    expect(await peek('token', LONG_KEY)).toMatchObject({ remaining: 8 });
    expect(await peek('token', 'blocked')).toMatchObject({ allowed: false, retryAfterMs: 900_000 });
    expect(await peek('plan:gold', 'ann')).toMatchObject({ remaining: 6 });
    expect(await peek('leaky', 'global')).toMatchObject({ resetAfterMs: 0.375 * HOUR });
    expect(await peek('fixed', 'ann')).toMatchObject({ remaining: 3, resetAfterMs: HOUR / 2 });
    expect(await peek('sliding', 'ann')).toMatchObject({ remaining: 5 });
    expect(warnings).toEqual([]);
  });

  it('gives every calendar window its usage, its period and the period before, and goes on counting', async () => {
    await load();
    const { limit } = await start(new ManualClock(WRITTEN_AT));
    const until = (time: string) => Date.parse(time) - WRITTEN_AT;
    const peek = (name, key = 'ann') => limit(name).peek(key);
    expect(await peek('daily')).toMatchObject({ used: 11, resetAfterMs: until('2020-01-01T15:00Z') });
    expect(await peek('weekly')).toMatchObject({ used: 12, resetAfterMs: until('2020-01-06') });
    expect(await peek('yearly')).toMatchObject({ used: 13, resetAfterMs: until('2020-03-28') });
    expect(await peek('monthly')).toMatchObject({ used: 50, resetAfterMs: until('2020-02-01') });
    expect(await peek('monthly', 'blocked')).toMatchObject({ allowed: false, used: 3, retryAfterMs: HOUR });
    expect(await limit('monthly').take('ann')).toMatchObject({ used: 51 });
    expect(await limit('monthly').peek('ann', { period: 'previous' })).toMatchObject({ used: 700 });
    expect(warnings).toEqual([]);
  });

  it('keeps the slots of every replica taken until their lease ends', async () => {
    await load();
    const clock = new ManualClock(WRITTEN_AT);
    const { limit } = await start(clock);
    expect(await limit('exports').peek('ann')).toMatchObject({ remaining: 2 });
    expect(await limit('exports').take('ann', { cost: 3 })).toMatchObject({ allowed: false });
    await clock.advance(HOUR + 1);
    expect(await limit('exports').peek('ann')).toMatchObject({ remaining: 5 });
    expect(warnings).toEqual([]);
  });

  it('opens the circuit of a shared key, and of no other', async () => {
    await load();
    const { breakers: circuits } = await start(new ManualClock());
    const call = (key) => circuits.get('webhooks', key).execute(() => 'fine');
    await eventually(async () => expect(await circuits.get('webhooks').openKeys()).toEqual(['dead.example']));
    await expect(call('dead.example')).rejects.toMatchObject({ code: 'CIRCUIT_OPEN' });
    expect(await call('other.example')).toBe('fine');
    expect(warnings).toEqual([]);
  });

  it('gives every circuit its state, its counts and its probes', async () => {
    await load();
    const { circuit } = await start(new ManualClock());
    const states = ['failing', 'failed', 'probing', 'payments'].map((name) => circuit(name).state);
    expect(states).toEqual(['open', 'open', 'half-open', 'closed']);
    await expect(circuit('failed').execute(() => 0)).rejects.toMatchObject({ code: 'CIRCUIT_OPEN' });
    expect(await circuit('payments').fleetStats()).toEqual({
      calls: 15,
      failures: 3,
      slowCalls: 1,
      replicas: 3,
    });

    // Of three slots, one has passed and one is leased.
    await circuit('probing').execute(() => 0);
    await expect(circuit('probing').execute(() => 0)).rejects.toMatchObject({ code: 'CIRCUIT_OPEN' });
    expect(warnings).toEqual([]);
  });

  it('puts every live change in force', async () => {
    await load();
    const { limit, circuit, fail } = await start(new ManualClock());
    expect([(await limit('raised').peek('a')).limit, (await limit('restored').peek('a')).limit]).toEqual([
      8, 10,
    ]);
    await Promise.all([fail('tuned'), fail('spared')]);
    expect(['tuned', 'forced', 'spared'].map((name) => circuit(name).state)).toEqual([
      'open',
      'open',
      'closed',
    ]);
    expect(warnings).toEqual([]);
  });

  it('is what this version writes', async () => {
    const clock = new ManualClock(WRITTEN_AT - HOUR);
    const { limit, circuit, fail } = await start(clock);
    const other = await start(clock);
    await limit('sliding').take('ann', { cost: 6 });
    await limit('monthly').take('ann', { cost: 700 });
    await clock.advance(HOUR);
    await limit('sliding').take('ann', { cost: 2 });
    await limit('token').take('203.0.113.1', { cost: 3 });
    await limit('token').take(ODD_KEY);
    await limit('token').take(LONG_KEY, { cost: 2 });
    await limit('token').block('blocked', '15min');
    await limit('plan:gold').take('ann', { cost: 4 });
    await limit('leaky').take('global');
    await limit('fixed').take('ann', { cost: 7 });
    await limit('daily').take('ann', { cost: 11 });
    await limit('weekly').take('ann', { cost: 12 });
    await limit('yearly').take('ann', { cost: 13 });
    await limit('monthly').take('ann', { cost: 20 });
    await other.limit('monthly').take('ann', { cost: 30 });
    await limit('monthly').take('blocked', { cost: 3 });
    await limit('monthly').block('blocked', '1h');
    await limit('exports').take('ann', { cost: 2 });
    await other.limit('exports').take('ann');

    await limit('raised').override({ rate: '8/h', maxWait: Infinity }, '1h');
    await limit('restored').override({ rate: '8/h' }, '1h');
    await limit('restored').restore();
    await circuit('tuned').override({ minimumCalls: 1 }, '1h');
    await circuit('forced').force('open', '1h');
    await circuit('spared').force('closed', '1h');
    await circuit('payments').reset();

    const probe = (name, work) =>
      eventually(
        () =>
          new Promise((decided) => {
            circuit(name)
              .execute(() => (decided(true), work()))
              .catch(() => decided(false));
          }),
      );
    for (const name of ['failing', 'failed', 'probing', 'payments']) {
      await fail(name);
      await circuit(name).fleetStats();
    }
    await probe('failed', () => Promise.reject(new Error('down')));
    await probe('probing', () => new Promise(() => {}));
    await probe('payments', () => 'fine');
    await circuit('payments').execute(() => 'fine');
    await fail('webhooks', 'dead.example');

    await eventually(async () => {
      const { strings, hashes } = await dump();
      expect(withoutWriters(strings)).toEqual(withoutWriters(sample.strings));
      expect(shapeOf(hashes)).toEqual(shapeOf(sample.hashes));
    });
  });
});
