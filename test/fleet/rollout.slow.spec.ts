// Two replicas of version 1.1 and two of this one, each in a process of its own, on one Redis.
import { copyFileSync } from 'node:fs';
import { type App, watch } from '../operating/apps.js';
import { eventually } from '../support/eventually.js';
import { LEAST_ACL } from '../support/redis.js';
import { askAll, callsToOpen, CHILD, rush, startProcesses, untilAll } from './processes.js';
import { buildReleased } from './released.js';
import { named, namespace, recordIn, settle, skipAhead, useRedis, userWith } from './replicas.js';

const HOUR = 3_600_000;
const rate = '150/100d';
const limits = {
  'token-bucket': { rate },
  'leaky-bucket': { rate, algorithm: 'leaky-bucket', burst: 150, maxWait: 1 },
  'fixed-window': { rate, algorithm: 'fixed-window' },
  'sliding-window': { rate, algorithm: 'sliding-window' },
  'calendar-window': { rate: '150/year', anchor: new Date(Date.now() - 24 * HOUR).toISOString() },
  slots: { maxConcurrent: 150, lease: '1h' },
};
const payments = { minimumCalls: 8, window: '1h', openFor: '1h', timeout: '1h' };

const redis = useRedis();
const versions: Record<string, any[]> = {};
let all: any[] = [];

beforeAll(async () => {
  const child = `${buildReleased()}/child.js`;
  copyFileSync(CHILD, child);
  [versions.old, versions.new] = await Promise.all([startProcesses(2, child), startProcesses(2)]);
  all = [versions.old[0], versions.new[0], versions.old[1], versions.new[1]];
  await askAll(all, 'now');
}, 240_000);
afterAll(() => Promise.all(all.map((child) => child.end())));

async function start(fields = {}) {
  const url = await userWith(redis, 'least', LEAST_ACL);
  await askAll(all, 'start', url, namespace, { ...payments, ...fields }, { limits });
  await eventually(async () => (await askAll(all, 'isConnected')).every(Boolean));
}

const sum = (counts: number[]) => counts.reduce((total, count) => total + count);
const limitsOn = async (replicas) =>
  (await askAll(replicas, 'onLimiter', 'token-bucket', 'peek', 'ann')).map(({ limit }) => limit);
const allHaveLimit = (limit: number) =>
  eventually(async () => expect(await limitsOn(all)).toEqual(all.map(() => limit)));
const expectNoWarnings = async () => expect((await askAll(all, 'warnings')).flat()).toEqual([]);

it('runs two versions', async () => {
  expect(await versions.old[0].ask('loadedFrom')).toContain('/build/released-');
  expect(await versions.new[0].ask('loadedFrom')).not.toContain('/build/released-');
});

describe('limits', () => {
  it.each(Object.keys(limits))('stay exact with %s, whatever the key', async (name) => {
    await start();
    for (const key of ['ann', '{a}:100%', '#1', 'x'.repeat(200)]) {
      // Each version has a share before they race for the rest.
      for (const { ask } of all) expect(await ask('take', name, key, 10)).toBe(10);
      expect(sum(await askAll(all, 'take', name, key, 100))).toBe(110);
    }
    await expectNoWarnings();
  });
});

describe.each([
  ['old', 'new'],
  ['new', 'old'],
])('what the %s version does, the %s one follows:', (actor, follower) => {
  const act = (...request) => versions[actor][0].ask(...request);

  it('a block', async () => {
    await start();
    await act('onLimiter', 'token-bucket', 'block', 'ann', '1h');
    expect(await askAll(all, 'take', 'token-bucket', 'ann', 1)).toEqual([0, 0, 0, 0]);
  });

  it("a quota's usage, and its reset", async () => {
    await start();
    const usage = async () =>
      (await askAll(all, 'onLimiter', 'calendar-window', 'peek', 'ann')).map(({ used }) => used);
    await act('take', 'calendar-window', 'ann', 30);
    await versions[follower][0].ask('take', 'calendar-window', 'ann', 12);
    expect(await usage()).toEqual([42, 42, 42, 42]);
    await act('onLimiter', 'calendar-window', 'reset', 'ann');
    await versions[follower][0].ask('take', 'calendar-window', 'ann', 5);
    expect(await usage()).toEqual([5, 5, 5, 5]);
    await expectNoWarnings();
  });

  it('slots that are held, and then freed', async () => {
    await start();
    const take = (calls) => versions[follower][0].ask('take', 'slots', 'ann', calls);
    expect(await act('take', 'slots', 'ann', 140)).toBe(140);
    expect(await take(10)).toBe(10);
    expect(await take(1)).toBe(0);
    await act('release');
    await eventually(async () => (await take(1)) === 1);
    expect(await take(150)).toBe(139);
    await expectNoWarnings();
  });

  it('a pause, which a probe ends', async () => {
    await start({ maxRetryAfter: '1h' });
    await act('fail', { status: 429, headers: { 'retry-after': '600' } });
    await untilAll(all, 'open');
    await skipAhead(redis, all, 600_000);
    expect(await rush(versions[follower])).toBe(1);
    await askAll(all, 'answer', true);
    await untilAll(all, 'closed');
    await expectNoWarnings();
  });

  it('the opening of a shared key', async () => {
    await start({ sharedKeys: true, minimumCalls: 2 });
    await askAll(versions[actor], 'callKeys', 'dead', 1, false);
    await eventually(async () =>
      expect(await askAll(all, 'onBreaker', 'openKeys')).toEqual(all.map(() => ['dead-0.example'])),
    );
    await expectNoWarnings();
  });

  it('an opening, a failed probe and a good one', async () => {
    await start();
    const inTurn = [0, 1].flatMap((index) => [versions[follower][index], versions[actor][index]]);
    expect(await callsToOpen(inTurn, () => settle(inTurn))).toBe(payments.minimumCalls);

    for (const [index, isGood] of [false, true].entries()) {
      await skipAhead(redis, all, HOUR);
      expect(await versions[actor][index].ask('hold', 1)).toBe(1);
      await untilAll(all, 'half-open');
      expect(await rush(all)).toBe(0);
      await askAll(all, 'answer', isGood);
      await untilAll(all, isGood ? 'closed' : 'open');
      if (!isGood) await eventually(async () => (await recordIn(redis)).hasVolunteer === true);
    }
    expect(await rush(all)).toBe(50);
    await expectNoWarnings();
  });

  it('an override of a limit, and its end', async () => {
    await start();
    await act('onLimiter', 'token-bucket', 'override', { rate: '8/100d' }, '1h');
    await allHaveLimit(8);
    expect(sum(await askAll(all, 'take', 'token-bucket', 'bob', 10))).toBe(8);
    await versions[follower][0].ask('onLimiter', 'token-bucket', 'restore');
    await allHaveLimit(150);
    await expectNoWarnings();
  });

  it('an override of a breaker, a force and a reset', async () => {
    await start();
    await act('onBreaker', 'override', { maxConcurrent: 1 }, '1h');
    await act('force', 'open');
    await untilAll(all, 'open');
    await act('onBreaker', 'reset');
    await untilAll(all, 'closed');
    expect(await askAll(all, 'hold', 3)).toEqual([1, 1, 1, 1]);
    await expectNoWarnings();
  });
});

describe('the shared state', () => {
  it('is followed by both through a long run of writes from either', async () => {
    await start();
    for (let limit = 1; limit <= 80; limit++) {
      const [writer] = versions[limit % 20 === 0 ? 'old' : 'new'];
      await writer.ask('onLimiter', 'token-bucket', 'override', { rate: `${limit}/100d` }, '1h');
      if (limit % 3 === 0) await allHaveLimit(limit);
    }
  });

  it('is written again when Redis loses it, and all close together after', async () => {
    await start();
    await versions.new[0].ask('onLimiter', 'token-bucket', 'override', { rate: '8/100d' }, '1h');
    await callsToOpen(all, () => settle(all));
    await allHaveLimit(8);
    await redis.call('FLUSHALL');
    await eventually(async () => (await recordIn(redis)).state === 'open');
    await eventually(
      async () => (await redis.call('HEXISTS', named('{board}'), 'change:limit:token-bucket')) === 1,
    );
    await skipAhead(redis, all, HOUR);
    expect(await rush(all)).toBe(1);
    await askAll(all, 'answer', true);
    await untilAll(all, 'closed');
    await allHaveLimit(8);
  });
});

it('shows the replicas of both versions on the dashboard of either', async () => {
  const urls = await askAll(all, 'serveDashboard', redis.url, namespace);
  const viewers = await Promise.all(urls.slice(0, 2).map((url) => watch({ url } as App)));
  await askAll(all, 'hold', 1);
  for (const { views } of viewers)
    await eventually(() => expect(views.at(-1)).toMatchObject({ replicas: 4, breakers: [{ inFlight: 4 }] }));
  await askAll(all, 'answer', true);
  await expectNoWarnings();
  for (const { response } of viewers) response.destroy();
});
