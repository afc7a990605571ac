import { setTimeout as sleep } from 'node:timers/promises';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import {
  allBecome,
  allReach,
  named,
  openTogether,
  recordIn,
  settle,
  startReplica,
  startReplicas,
  statesOf,
  useRedis,
} from './replicas.js';

const redis = useRedis();

/** Each text is one replica's calls, in order: `x` fails and `.` succeeds. Successes are all heard first. */
async function play(settings, calls: string[]) {
  const replicas = await startReplicas(calls.length, redis.url, { window: '1h', ...settings });
  const order = [...calls.keys()].sort((a, b) => +calls[b].includes('.') - +calls[a].includes('.'));
  for (const index of order) {
    for (const call of calls[index])
      await (call === 'x' ? replicas[index].fail() : replicas[index].succeed());
    await settle([replicas[index]]);
  }
  await settle(replicas);
  return replicas;
}

describe('the rule for opening the circuit of the fleet', () => {
  const six = { minimumCalls: 6 };

  it.each([
    ['failures that only add up to the minimum', six, ['xx', 'xx', 'xx']],
    ['exactly the rate', six, ['.x', '.x', '.x']],
    ['two replicas of three', six, ['xx', 'xx', '..']],
    ['two replicas, while the others are idle', six, ['xxx', 'xxx', '', '', '']],
    ['one replica, with a quorum of 1', { ...six, quorum: 1 }, ['xxxx', '.', '.']],
    ['two replicas of four, with a quorum of 2', { ...six, quorum: 2 }, ['xx', 'xx', '.', '.']],
  ])('is met by %s', async (_, settings, calls) => {
    const replicas = await play(settings, calls);
    for (const { events } of replicas) expect(events).toEqual(['open failure-rate fleet']);
  });

  it.each([
    ['one call too few', six, ['xx', 'xx', 'x']],
    ['a majority that fails, when the sum is below the rate', six, ['xx', 'xx', '.....']],
    ['half of the replicas', six, ['xx', 'xx', '.', '.']],
    ['one replica, when the others fail now and then', six, ['xxxxx', '..x', '..x']],
    ['two replicas, with a quorum of 3', { ...six, quorum: 3 }, ['xxx', 'xxx']],
    ['breakers that are not shared', { ...six, shared: false }, ['xx', 'xx', 'xx']],
  ])('is not met by %s', async (_, settings, calls) => {
    expect(statesOf(await play(settings, calls))).toEqual(calls.map(() => 'closed'));
  });

  it.each([
    ['succeed', '..'],
    ['are idle', ''],
  ])(
    'leaves a broken replica to open alone, though it makes most calls, while the others %s',
    async (_, calls) => {
      const replicas = await play({ minimumCalls: 20 }, ['x'.repeat(20), calls, calls]);
      expect(replicas.map(({ events }) => events)).toEqual([['open failure-rate instance'], [], []]);
    },
  );

  it('leaves a replica with no peers to decide alone', async () => {
    const [replica] = await play({}, ['xxx']);
    expect(replica.events).toEqual(['open failure-rate instance']);
    expect(await recordIn(redis)).toBeNull();
  });

  it('hears of a healthy replica at its first call, before two broken ones can pass for a majority', async () => {
    const replicas = await startReplicas(4, redis.url);
    await replicas[2].succeed();
    await replicas[3].succeed();
    await redis.call('PING');
    await replicas[0].fail(2);
    await replicas[1].fail(2);
    await settle(replicas);
    expect(statesOf(replicas)).toEqual(['closed', 'closed', 'closed', 'closed']);
  });

  it('counts slow calls', async () => {
    const replicas = await startReplicas(3, redis.url, { slowCall: 1 });
    await Promise.all(replicas.map(({ call }) => call(() => sleep(10))));
    await allBecome(replicas, 'open');
    expect(replicas[0].events).toEqual(['open slow-call-rate fleet']);
  });

  it('leaves keyed circuits out', async () => {
    const replicas = await startReplicas(3, redis.url);
    for (const { breakers } of replicas) {
      await expect(breakers.get('payments', 'eu').execute(() => Promise.reject('down'))).rejects.toBe('down');
    }
    expect(await replicas[0].breaker.fleetStats()).toMatchObject({ calls: 0 });
  });
});

describe('failures in a row', () => {
  const four = { minimumCalls: 100, consecutiveFailures: 4 };

  it.each([
    ['add up over the replicas', ['xx', 'x', 'x'], ['open', 'open', 'open']],
    ['open all once most have opened alone', ['.....xxxx', '.....xxxx', '.....x'], ['open', 'open', 'open']],
    ['do not add up while one replica succeeds', ['xx', 'xx', 'x.'], ['closed', 'closed', 'closed']],
    ['on one replica need more than a stray failure on another', ['xxxx', '..x'], ['open', 'closed']],
  ])('%s', async (_, calls, states) => {
    expect(statesOf(await play(four, calls))).toEqual(states);
  });

  it('add up to the minimum of calls when traffic is too thin to fill the window', async () => {
    const clock = new ManualClock();
    const replicas = await startReplicas(3, redis.url, { minimumCalls: 6, window: '1h' }, { clock });
    const [a, b, idle] = replicas;
    await Promise.all([a.fail(2), b.fail(2)]);
    await clock.advance('2h');
    await settle(replicas);
    expect(await idle.breaker.fleetStats()).toMatchObject({ calls: 0 });
    await Promise.all([a.fail(), b.fail()]);
    await allBecome(replicas, 'open');
    expect(idle.events).toEqual(['open consecutive-failures fleet']);
  });
});

describe('replicas that opened alone, too far apart to add up,', () => {
  async function openApart() {
    const clock = new ManualClock();
    const replicas = await startReplicas(3, redis.url, { window: '1h', openFor: '2h' }, { clock });
    for (const { fail } of replicas.slice(0, 2)) {
      await fail(3);
      await clock.advance('2h');
      await settle(replicas);
    }
    expect(statesOf(replicas)).toEqual(['open', 'open', 'closed']);
    return replicas;
  }

  it('open the circuit of the fleet when their probes fail', async () => {
    const replicas = await openApart();
    await replicas[0].fail();
    await settle(replicas);
    expect(await recordIn(redis)).toBeNull();
    await replicas[1].fail();
    await allBecome(replicas, 'open');
  });

  it('leave it closed while another replica succeeds', async () => {
    const replicas = await openApart();
    await replicas[2].succeed(3);
    await settle(replicas);
    for (const { fail } of replicas.slice(0, 2)) expect(await fail()).toBe('failed');
    await settle(replicas);
    expect(await recordIn(redis)).toBeNull();
  });
});

describe('a replica that starts while the circuit is open', () => {
  it('refuses its first call, and knows when the probe is due', async () => {
    await openTogether(await startReplicas(2, redis.url));
    const late = await startReplica(redis.url, { openFor: '1s' });
    expect(late.breaker.state).toBe('open');
    expect(await late.retryAfterMs()).toBeGreaterThan(3_500_000);
  });

  it('is not affected from another namespace', async () => {
    await openTogether(await startReplicas(2, redis.url));
    const stranger = await startReplica(redis.url, {}, { namespace: 'another' });
    expect(await stranger.succeed()).toBe('ok');
  });
});

describe('during a rollout', () => {
  it('the replica that reports judges by its own settings, and all follow', async () => {
    const old = await startReplica(redis.url, { minimumCalls: 50, openFor: '1s' });
    const fresh = await startReplica(redis.url, { minimumCalls: 4, openFor: '1h' });
    await old.fail(3);
    await settle([old]);
    await fresh.fail();
    await allBecome([old, fresh], 'open');
    expect(await old.retryAfterMs()).toBeGreaterThan(3_500_000);
  });

  it('each report lasts for the window of its own replica', async () => {
    const long = await startReplica(redis.url, { window: '1h' });
    const short = await startReplica(redis.url, { window: '200ms' }, { clock: new ManualClock() });
    await long.succeed(2);
    await settle([long]);
    await short.succeed();
    await settle([short]);
    await short.close();
    expect(await redis.call('PTTL', named('{board}:counts:payments'))).toBeGreaterThan(3_500_000);
    await eventually(async () => expect(await long.breaker.fleetStats()).toMatchObject({ calls: 2 }));
  });
});

describe('fleetStats', () => {
  it('sums the windows, and counts the replicas that have calls and the one that asks', async () => {
    const [a, b, idle] = await startReplicas(3, redis.url, { minimumCalls: 100 });
    await a.succeed(5);
    await b.succeed(2);
    await b.fail();
    const totals = { calls: 8, failures: 1, slowCalls: 0 };
    await eventually(async () => expect(await idle.breaker.fleetStats()).toEqual({ ...totals, replicas: 3 }));
    expect(await a.breaker.fleetStats()).toEqual({ ...totals, replicas: 2 });
  });

  it('forgets fifty replicas that made a call and were cut off, a window later', async () => {
    const counts = named('{board}:counts:payments');
    const survivor = await startReplica(redis.url, { window: '1h' });
    await survivor.succeed();
    const proxy = await startProxy(redis);
    const passing = await startReplicas(50, proxy.url, { window: '1h' }, { clock: new ManualClock() });
    // An app waits two seconds for Redis at start-up, which fifty at once can outlast.
    await allReach(passing);
    await Promise.all(passing.map(({ succeed }) => succeed()));
    await eventually(async () => expect(await survivor.breaker.fleetStats()).toMatchObject({ replicas: 51 }));
    await proxy.stop();

    // In place of an hour's wait. The survivor writes its own report again as it asks.
    for (const replica of await redis.call('HKEYS', counts)) {
      const report = JSON.parse(await redis.call('HGET', counts, replica));
      const aged = { ...report, at: report.at - 3_600_000, expiresAt: report.expiresAt - 3_600_000 };
      await redis.call('HSET', counts, replica, JSON.stringify(aged));
    }
    expect(await survivor.breaker.fleetStats()).toMatchObject({ calls: 1, replicas: 1 });
    expect(await redis.call('HLEN', counts)).toBe(1);
  });
});
