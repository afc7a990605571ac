import { StorageUnavailableException } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import {
  allBecome,
  allReach,
  counterOf,
  keyIn,
  named,
  openTogether,
  type Replica,
  settle,
  startReplica,
  startSharingKeys,
  statesOf,
  useRedis,
  warnings,
} from './replicas.js';

const HOUR = 3_600_000;
const redis = useRedis();

const onHost = (replicas: Replica[], host = 'dead.example') => replicas.map(({ forKey }) => forKey(host));
const deadHost = () => keyIn(redis, 'dead.example');
const allList = (replicas: Replica[], keys: string[]) =>
  eventually(async () => {
    for (const { breaker } of replicas) expect((await breaker.openKeys()).sort()).toEqual(keys.toSorted());
  });

describe('a dead host', () => {
  it('takes five calls from eight replicas in all, and then one probe at a time', async () => {
    const replicas = await startSharingKeys(8, redis, { minimumCalls: 5 });
    const callers = onHost(replicas);
    for (const { fail } of callers.slice(0, 5)) expect(await fail()).toBe('failed');
    await allList(replicas, ['dead.example']);
    for (const { events } of replicas) expect(events).toEqual(['open failure-rate fleet']);
    expect([await replicas[0].succeed(), await replicas[0].forKey('other').succeed()]).toEqual(['ok', 'ok']);

    await deadHost().age(HOUR);
    const probe = await callers[7].hold();
    for (const { succeed } of callers) expect(await succeed()).toBe('CIRCUIT_OPEN');
    await probe.succeed();
    await allList(replicas, []);
  });

  it('is found by two replicas of eight, if the others have no calls for it', async () => {
    const replicas = await startSharingKeys(8, redis);
    await openTogether(onHost(replicas));
  });

  it('is refused by a replica that starts later', async () => {
    await openTogether(onHost(await startSharingKeys(2, redis)));
    const late = await startReplica(redis.url, { sharedKeys: true });
    await allList([late], ['dead.example']);
    expect(await late.forKey('dead.example').retryAfterMs()).toBeGreaterThan(HOUR - 60_000);
  });

  it('is probed by the next replica after one has failed', async () => {
    const [sick, healthy] = onHost(await startSharingKeys(2, redis));
    await openTogether([sick, healthy]);
    expect(await healthy.succeed()).toBe('CIRCUIT_OPEN');
    await settle([healthy]);
    await deadHost().age(HOUR);
    await (await sick.hold()).fail();
    await settle([sick]);
    await deadHost().age(HOUR);
    await settle([sick, healthy]);
    expect([await sick.succeed(), await healthy.succeed()]).toEqual(['CIRCUIT_OPEN', 'ok']);
  });

  it('is forgotten when nobody has probed it for an hour', async () => {
    const replicas = await startSharingKeys(2, redis);
    await openTogether(onHost(replicas));
    // A replica that is too slow to read the aged record takes it for lost and writes it again.
    await eventually(async () => {
      const record = await deadHost().record();
      const remainingMs = record ? record.expiresAt - Date.now() : 0;
      if (remainingMs > 60_000) await deadHost().age(remainingMs - 500);
      expect([record, ...statesOf(onHost(replicas))]).toEqual([null, 'closed', 'closed']);
    });
  });

  it('stays open when Redis comes back empty, and closes together after', async () => {
    const replicas = await startSharingKeys(3, redis);
    await openTogether(onHost(replicas));
    await redis.restart();
    await eventually(async () => (await deadHost().record()).state === 'open');
    await allReach(replicas);
    await deadHost().age(HOUR);
    await (await onHost(replicas)[2].hold()).succeed();
    await allList(replicas, []);
  });
});

describe('a host that fails only for some replicas', () => {
  it('stays closed for the others, whether they have calls for it or not', async () => {
    const replicas = await startSharingKeys(3, redis);
    const [sick, healthy, idle] = onHost(replicas);
    await healthy.succeed();
    await sick.fail(3);
    await eventually(async () => expect(await sick.breaker.fleetStats()).toMatchObject({ calls: 4 }));
    expect(statesOf([sick, healthy, idle])).toEqual(['open', 'closed', 'closed']);
    expect(await Promise.all(replicas.map(({ breaker }) => breaker.openKeys()))).toEqual([
      ['dead.example'],
      [],
      [],
    ]);
  });

  it('draws reports from the replicas with recent calls, so that two sick ones are no majority', async () => {
    const callers = onHost(await startSharingKeys(5, redis));
    for (const { succeed } of callers.slice(2)) await succeed();
    await callers[0].fail();
    await eventually(async () =>
      expect(await callers[0].breaker.fleetStats()).toMatchObject({ replicas: 4 }),
    );
    for (const { fail } of callers.slice(0, 2)) await fail(3);
    await settle(callers);
    expect(statesOf(callers)).toEqual(['open', 'open', 'closed', 'closed', 'closed']);
  });
});

describe('what keys cost', () => {
  const hostsOf = (name: string, count: number) =>
    Array.from({ length: count }, (_, index) => `${name}-${index}`);

  it('is nothing in Redis while they are healthy', async () => {
    const [replica] = await startSharingKeys(1, redis, { maxKeys: 500 }, { heartbeat: false });
    const before = await counterOf(redis, 'total_net_input_bytes:');
    for (const host of hostsOf('healthy', 5000)) await replica.forKey(host).succeed();
    await replica.forKey('healthy-4999').breaker.fleetStats();
    expect(await redis.call('KEYS', named('*'))).toEqual([]);
    expect((await counterOf(redis, 'total_net_input_bytes:')) - before).toBeLessThan(2000);
  });

  it('goes with the open ones, which outlast a flood of others', async () => {
    const replicas = await startSharingKeys(2, redis, { minimumCalls: 2, maxKeys: 200 });
    const dead = hostsOf('dead', 100);
    for (const host of dead) for (const { fail } of onHost(replicas, host)) await fail();
    await allList(replicas, dead);
    for (const host of hostsOf('healthy', 2000)) await replicas[0].forKey(host).succeed();
    await allList(replicas, dead);
    expect(await redis.call('HLEN', named('{board}:keys'))).toBe(dead.length + ['version'].length);
    expect(await redis.call('EXISTS', named('{board}'))).toBe(0);
  });

  it('ends at maxKeys records, past which each replica decides alone, with one warning', async () => {
    const [replica] = await startSharingKeys(1, redis, { maxKeys: 5 });
    for (const host of hostsOf('flaky', 20)) {
      await replica.forKey(host).fail();
      await settle([replica.forKey(host)]);
    }
    expect(await replica.forKey('one more').fail(4)).toBe('CIRCUIT_OPEN');
    expect(await redis.call('HLEN', named('{board}:keys'))).toBe(5 + ['version'].length);
    expect(warnings).toEqual([expect.stringContaining('than its maxKeys')]);
  });

  it('is no wait for a call, though Redis is frozen', async () => {
    const replicas = await startSharingKeys(2, redis, {}, { timeout: '1h' });
    await openTogether(onHost(replicas));
    redis.freeze();
    const outcomes = Promise.all([replicas[0].forKey('new').fail(), onHost(replicas)[0].succeed()]);
    expect(await outcomes.finally(redis.thaw)).toEqual(['failed', 'CIRCUIT_OPEN']);
  });
});

describe('a command on one key', () => {
  it('forces it open on every replica, later ones too, until its time is up', async () => {
    const clock = new ManualClock();
    const replicas = await startSharingKeys(2, redis, {}, { clock });
    await onHost(replicas)[0].breaker.force('open', '1h');
    expect(onHost(replicas)[0].breaker.state).toBe('open');
    replicas.push(await startReplica(redis.url, { sharedKeys: true }, { clock }));
    await allList(replicas, ['dead.example']);
    await clock.advance('1h');
    expect(statesOf(onHost(replicas))).toEqual(['closed', 'closed', 'closed']);
    expect(replicas[1].events).toEqual(['open forced fleet', 'closed force-ended fleet']);
  });

  it('forces it closed, whatever fails', async () => {
    const callers = onHost(await startSharingKeys(2, redis));
    await openTogether(callers);
    await callers[0].breaker.force('closed', '1h');
    await allBecome(callers, 'closed');
    for (const { fail } of callers) expect(await fail(5)).toBe('failed');
  });

  it.each<[string, (callers: ReturnType<typeof onHost>) => Promise<unknown>]>([
    ['that the fleet opened', openTogether],
    ['that one replica opened alone', ([, sick]) => sick.fail(3).then(() => settle([sick]))],
    ['that is forced', ([, other]) => other.breaker.force('open', '1h')],
  ])('resets a circuit %s', async (_, open) => {
    const replicas = await startSharingKeys(3, redis);
    const callers = onHost(replicas);
    await open(callers);
    await allBecome([callers[1]], 'open');
    const heard: unknown[] = [];
    replicas[0].storage.fleet!.byKey.watch('payments', (record) => heard.push(record?.id && record.reason));
    await callers[2].breaker.reset();
    await allBecome(callers, 'closed');
    // The first was closed all along, and must hear of the reset before its failures can count.
    await eventually(() => heard.at(-1) === 'reset');
    await openTogether(callers);
  });

  it('outlives a Redis that comes back empty', async () => {
    const [caller] = onHost(await startSharingKeys(1, redis));
    await caller.breaker.force('open', '1h');
    await redis.call('FLUSHALL');
    await eventually(async () => (await deadHost().record()).force.state === 'open');
    expect(caller.breaker.state).toBe('open');
  });

  it('rejects while Redis is unavailable', async () => {
    const proxy = await startProxy(redis);
    const replica = await startReplica(proxy.url, { sharedKeys: true });
    await proxy.stop();
    await allReach([replica], false);
    const { breaker } = replica.forKey('eu');
    await expect(breaker.force('open', '1h')).rejects.toThrow(StorageUnavailableException);
    await expect(breaker.reset()).rejects.toThrow(StorageUnavailableException);
  });
});

describe('a command on the whole breaker', () => {
  it.each(['reset', 'force'] as const)(
    '%s closes its keys on every replica, forced ones too',
    async (command) => {
      const replicas = await startSharingKeys(2, redis);
      await openTogether(onHost(replicas));
      await replicas[0].forKey('forced').breaker.force('open', '1h');
      await allList(replicas, ['dead.example', 'forced']);
      await replicas[1].breaker[command]('closed', '1h');
      await allList(replicas, []);
      expect((await deadHost().record()).state).toBe('closed');
    },
  );
});
