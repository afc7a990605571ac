import { eventually } from '../support/eventually.js';
import {
  allBecome,
  named,
  openTogether,
  post,
  recordIn,
  settle,
  skipAhead,
  startReplica,
  startReplicas,
  statesOf,
  useRedis,
} from './replicas.js';

const HOUR = 3_600_000;
const redis = useRedis();

async function dueForProbe(count: number, settings = {}) {
  const replicas = await startReplicas(count, redis.url, settings);
  await openTogether(replicas);
  await skipAhead(redis, replicas, HOUR);
  return replicas;
}

const hoursToWait = async (replica) => Math.round((await replica.retryAfterMs()) / HOUR);

describe('a probe', () => {
  it('holds all others back, and closes every replica with one event for each step', async () => {
    const replicas = await dueForProbe(3);
    const probe = await replicas[2].hold();
    await allBecome(replicas, 'half-open');
    for (const { succeed } of replicas) expect(await succeed()).toBe('CIRCUIT_OPEN');

    await probe.succeed();
    await allBecome(replicas, 'closed');
    for (const { events } of replicas) {
      expect(events).toEqual([
        'open failure-rate fleet',
        'half-open probing fleet',
        'closed probe-succeeded fleet',
      ]);
    }
  });

  it('tells the callers that it holds back to come again in a second, even before it is granted', async () => {
    const [a, b] = await dueForProbe(2);
    const [probe, meanwhile] = await Promise.all([a.hold(), a.retryAfterMs()]);
    await allBecome([b], 'half-open');
    expect([meanwhile, await a.retryAfterMs(), await b.retryAfterMs()]).toEqual([1000, 1000, 1000]);
    await probe.succeed();
  });

  it('empties every window when it closes the circuit', async () => {
    const replicas = await dueForProbe(2);
    await replicas[0].succeed();
    await allBecome(replicas, 'closed');
    await replicas[1].fail();
    await settle(replicas);
    expect(await replicas[0].breaker.fleetStats()).toMatchObject({ calls: 1, failures: 1 });
    expect(statesOf(replicas)).toEqual(['closed', 'closed']);
  });

  it('lets the very next call of its replica through', async () => {
    const [replica] = await dueForProbe(2);
    expect([await replica.succeed(), await replica.succeed()]).toEqual(['ok', 'ok']);
  });

  it('is not decided by a call that began before the circuit opened', async () => {
    const replicas = await startReplicas(3, redis.url);
    const straggler = await replicas[2].hold();
    await openTogether(replicas);
    await skipAhead(redis, replicas, HOUR);
    await replicas[0].hold();
    await allBecome(replicas, 'half-open');
    await straggler.succeed();
    await settle(replicas);
    expect(statesOf(replicas)).toEqual(['half-open', 'half-open', 'half-open']);
  });

  it('gives its slot to another replica when its error says nothing of the dependency', async () => {
    const [a, b] = await dueForProbe(2);
    await (await a.hold()).fail({ status: 404 });
    await settle([a, b]);
    expect(b.breaker.state).toBe('half-open');
    expect(await b.succeed()).toBe('ok');
    await allBecome([a, b], 'closed');
  });

  it('gives its slot to another replica when its own is shut down', async () => {
    const [leaving, staying] = await dueForProbe(2, { timeout: '1h' });
    await leaving.hold();
    await leaving.close();
    await settle([staying]);
    expect(await staying.succeed()).toBe('ok');
  });

  it('that outlasts its lease still decides, if no other has taken its slot', async () => {
    const replicas = await dueForProbe(2, { timeout: false });
    const probe = await replicas[0].hold();
    const record = await recordIn(redis);
    const [lease] = Object.keys(record.leases);
    await post(redis, 'circuit:payments', { ...record, probeAt: record.at, leases: { [lease]: record.at } });
    await probe.succeed();
    await allBecome(replicas, 'closed');
  });

  it('closes a replica that had opened for itself as well', async () => {
    const [sick, other] = await startReplicas(2, redis.url);
    await sick.fail(3);
    await other.fail();
    await allBecome([sick, other], 'open');
    await skipAhead(redis, [sick, other], HOUR);
    await other.succeed();
    await allBecome([sick, other], 'closed');
    expect(sick.events).toEqual([
      'open failure-rate instance',
      'half-open probing fleet',
      'closed probe-succeeded fleet',
    ]);
  });

  it('is due at once if the time of Redis steps back', async () => {
    const replicas = await startReplicas(2, redis.url);
    await openTogether(replicas);
    const record = await recordIn(redis);
    await post(redis, 'circuit:payments', {
      ...record,
      at: record.at + HOUR,
      probeAt: record.probeAt + HOUR,
    });
    await settle(replicas);
    expect(await replicas[0].succeed()).toBe('ok');
    await allBecome(replicas, 'closed');
  });
});

describe('a failed probe', () => {
  it('doubles the open time for all, up to the maximum', async () => {
    const replicas = await dueForProbe(3, { maxOpenFor: '3h' });
    for (const [turn, hours] of [2, 3, 3].entries()) {
      expect(await replicas[turn % 2].fail()).toBe('failed');
      await eventually(async () => (await recordIn(redis)).hasVolunteer === true);
      await settle(replicas);
      expect(await hoursToWait(replicas[2])).toBe(hours);
      await skipAhead(redis, replicas, hours * HOUR);
    }
  });

  it('makes its replica let the others go first, so that a broken one cannot keep the circuit open', async () => {
    const [sick, healthy] = await dueForProbe(2);
    await sick.fail();
    await eventually(async () => (await hoursToWait(sick)) === 2);
    await skipAhead(redis, [sick, healthy], HOUR);
    expect(await sick.fail()).toBe('CIRCUIT_OPEN');
    expect(await healthy.succeed()).toBe('ok');
    await allBecome([sick, healthy], 'closed');
  });

  it('is followed by another from the same replica if the others leave their turn unused', async () => {
    const [busy, idle] = await dueForProbe(2);
    await busy.fail();
    await eventually(async () => (await hoursToWait(busy)) === 2);
    await skipAhead(redis, [busy, idle], 2 * HOUR);
    expect(await busy.succeed()).toBe('ok');
  });

  it('does not slow a replica that is left alone', async () => {
    const [last, gone] = await dueForProbe(2);
    await gone.close();
    await last.fail();
    await settle([last]);
    expect(await hoursToWait(last)).toBe(1);
  });
});

describe('two busy replicas of eight that still fail once the dependency is back', () => {
  it('make the others refuse less than a tenth of their calls over forty open times', async () => {
    const replicas = await startReplicas(8, redis.url, { minimumCalls: 8, window: '1h' });
    const [sick, healthy] = [replicas.slice(0, 2), replicas.slice(2)];
    for (const { fail } of replicas) await fail();
    await allBecome(replicas, 'open');

    // In each open time the sick ones call first, and so are the first to claim a probe and to report.
    const outcomes: string[] = [];
    for (let openTimes = 0; openTimes < 40; openTimes++) {
      for (const { fail } of sick) await fail(10);
      await settle(sick);
      for (const replica of healthy) {
        outcomes.push(await replica.succeed());
        if (outcomes.at(-1) !== 'ok' || !healthy.some(({ breaker }) => breaker.state !== 'closed')) continue;
        await allBecome(replicas, 'closed');
        for (const { fail } of sick) await fail(10);
        await settle(sick);
      }
      if (statesOf(healthy).includes('open')) await skipAhead(redis, replicas, HOUR);
    }
    expect(outcomes.filter((outcome) => outcome !== 'ok').length).toBeLessThan(outcomes.length / 10);
    expect(statesOf(replicas)).toEqual([...sick.map(() => 'open'), ...healthy.map(() => 'closed')]);
  });
});

describe('several probes', () => {
  it('are shared out among the replicas, and must all succeed', async () => {
    const replicas = await dueForProbe(3, { probes: 2 });
    const probes = [await replicas[0].hold(), await replicas[1].hold()];
    await probes[0].succeed();
    await settle(replicas);
    expect(await replicas[2].succeed()).toBe('CIRCUIT_OPEN');
    await probes[1].succeed();
    await allBecome(replicas, 'closed');
  });

  it('reopen at the first failure, whatever the others then find', async () => {
    const replicas = await dueForProbe(2, { probes: 2 });
    const probes = [await replicas[0].hold(), await replicas[1].hold()];
    await probes[0].fail();
    await allBecome(replicas, 'open');
    await probes[1].succeed();
    await settle(replicas);
    expect(statesOf(replicas)).toEqual(['open', 'open']);
  });

  it('number what the first replica to probe asks for, during a rollout', async () => {
    const [old] = await dueForProbe(2, { probes: 1 });
    const fresh = await startReplica(redis.url, { probes: 5 });
    const probe = await old.hold();
    expect(await fresh.succeed()).toBe('CIRCUIT_OPEN');
    await probe.succeed();
    await allBecome([old, fresh], 'closed');
  });
});

describe('the keys of a circuit', () => {
  it('all expire, and the counts go when it closes', async () => {
    const replicas = await dueForProbe(2);
    const keys = (await redis.call('KEYS', named('*'))).sort();
    expect(keys).toEqual([named('{board}'), named('{board}:counts:payments')]);
    for (const key of keys) expect(await redis.call('PTTL', key)).toBeGreaterThan(0);

    await replicas[0].succeed();
    await settle(replicas);
    expect((await redis.call('KEYS', named('*'))).sort()).toEqual([named('{board}'), named('{board}:log')]);
    expect(await redis.call('PTTL', named('{board}:log'))).toBeGreaterThan(0);
  });

  it('lose a record that has expired, and the fleet can open again', async () => {
    const replicas = await dueForProbe(2);
    await replicas[0].succeed();
    await allBecome(replicas, 'closed');
    await post(redis, 'circuit:payments', { ...(await recordIn(redis)), expiresAt: 1 });
    await eventually(async () => (await recordIn(redis)) === null);
    await openTogether(replicas);
  });
});
