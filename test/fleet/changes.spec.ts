import { StorageUnavailableException } from 'nestjs-limit';
import { ManualClock } from 'nestjs-limit/testing';
import { eventually } from '../support/eventually.js';
import {
  allBecome,
  allReach,
  named,
  openTogether,
  post,
  type Replica,
  settle,
  startReplica,
  startReplicas,
  statesOf,
  useRedis,
  userWith,
  warnings,
} from './replicas.js';

const redis = useRedis();
const options = { limits: { api: { rate: '5/h' } } };

const start = (url = redis.url) => startReplica(url, {}, options);
const api = (replica: Replica) => replica.limiters.get('api');
const limitOn = async (replica: Replica) => (await api(replica).peek('key')).limit;
const allHaveLimit = (replicas: Replica[], limit: number) =>
  eventually(async () => expect(await Promise.all(replicas.map(limitOn))).toEqual(replicas.map(() => limit)));
const stored = (id: string) => redis.call('HGET', named('{board}'), `change:${id}`);

describe('an override', () => {
  it('holds at once where it was made, reaches the others, and keeps what a key has spent', async () => {
    const [a, b] = [await start(), await start()];
    await api(b).take('key', { cost: 5 });
    await api(a).override({ rate: '8/h' }, '1h');
    expect(await api(a).peek('key')).toMatchObject({ limit: 8, remaining: 3 });
    await allHaveLimit([b], 8);
  });

  it('outlives every replica, until any replica restores', async () => {
    const first = await start();
    await api(first).override({ rate: '8/h' }, '1h');
    await first.close();
    const [a, b] = [await start(), await start()];
    expect(await limitOn(a)).toBe(8);

    await api(b).restore();
    await allHaveLimit([a, b], 5);
    expect(await limitOn(await start())).toBe(5);
  });

  it('ends on every replica after its duration, though Redis is unavailable, and leaves nothing behind', async () => {
    const replicas = [await start(), await start(await userWith(redis, 'cut'))];
    await replicas[1].breaker.override({ minimumCalls: 1_000_000 }, '700ms');
    await redis.call('ACL', 'DELUSER', 'cut');
    await eventually(async () => (await stored('breaker:payments')) === null);
    for (const { fail } of replicas) await eventually(async () => (await fail(4)) === 'CIRCUIT_OPEN');
  });

  it('of a breaker changes the rule of the fleet', async () => {
    const replicas = await startReplicas(2, redis.url, { minimumCalls: 100 });
    await replicas[1].breaker.override({ minimumCalls: 3, consecutiveFailures: false }, '1h');
    await eventually(() => replicas[0].storage.changes.inForce$.value.size === 1);
    await openTogether(replicas);
  });

  it('keeps its numbers whole on the way', async () => {
    const writer = await start();
    await api(writer).override({ burst: 2 ** 53 - 1, maxWait: Infinity }, '36500d');
    expect(await limitOn(await start())).toBe(2 ** 53 - 1);
    expect(warnings).toEqual([]);
  });

  it('that is bad names the field, and changes nothing', async () => {
    const replica = await start();
    await expect(api(replica).override({ rate: '9/h', burst: -1 }, '1h')).rejects.toThrow('burst');
    await expect(replica.breaker.override({ failureRate: 0.5 }, '1h')).rejects.toThrow('failureRate');
    await expect(api(replica).override({ rate: '9/h' }, undefined!)).rejects.toThrow('duration');
    expect(await limitOn(replica)).toBe(5);
    expect(await redis.call('EXISTS', named('{board}'))).toBe(0);
  });

  const envelope = { stamp: 'a', at: 1, endsAt: 4e12, expiresAt: 4e12 };

  it.each([
    ['a field of a later version', { ...envelope, value: { rate: '9/h', colour: 'red' } }, 'colour'],
    ['no value', envelope, 'limit:api'],
    ['no JSON', '{"stamp":', 'limit:api'],
  ])('that is stored with %s is ignored with one warning, and can be replaced', async (_, entry, words) => {
    await post(redis, 'change:limit:api', entry);
    const replica = await start();
    await replica.breaker.override({ probes: 2 }, '1h');
    expect(await limitOn(replica)).toBe(5);
    expect(warnings).toEqual([expect.stringContaining(words)]);

    await api(replica).override({ rate: '8/h' }, '1h');
    expect(await limitOn(replica)).toBe(8);
  });
});

describe('a forced state', () => {
  it('holds on every replica, on a new one and on every key, until a reset', async () => {
    const replicas = await startReplicas(2, redis.url);
    await replicas[0].breaker.force('open', '1h');
    const late = await start();
    expect(await late.succeed()).toBe('CIRCUIT_OPEN');
    expect(late.breakers.get('payments', 'eu').state).toBe('open');

    await late.breaker.reset();
    expect(await late.succeed()).toBe('ok');
    await allBecome(replicas, 'closed');
    expect(replicas[1].events).toEqual(['open forced fleet', 'closed reset fleet']);
  });

  it('does not let calls through for a moment when an open circuit is forced open', async () => {
    const replicas = await startReplicas(3, redis.url);
    await openTogether(replicas);
    await replicas[0].breaker.force('open', '1h');
    await settle(replicas);
    for (const { events } of replicas) expect(events).toEqual(['open failure-rate fleet']);
  });

  it('closed outvotes any failures, and leaves none of them behind when it ends', async () => {
    const clock = new ManualClock();
    const replicas = await startReplicas(2, redis.url, { window: '1d' }, { clock });
    await openTogether(replicas);
    await replicas[0].breaker.force('closed', '1h');
    await allBecome(replicas, 'closed');
    for (const { fail } of replicas) expect(await fail(10)).toBe('failed');

    await clock.advance('61min');
    await settle(replicas);
    expect(await replicas[0].breaker.fleetStats()).toMatchObject({ calls: 0 });
    expect(statesOf(replicas)).toEqual(['closed', 'closed']);
    await openTogether(replicas);
  });

  it('of one key stays in its process', async () => {
    const replicas = await startReplicas(2, redis.url);
    await replicas[0].breakers.get('payments', 'eu').force('open', '1h');
    await settle(replicas);
    expect(replicas.map(({ breakers }) => breakers.get('payments', 'eu').state)).toEqual(['open', 'closed']);
  });
});

describe('a reset', () => {
  it('closes the fleet and a replica that opened alone, and empties every window', async () => {
    const replicas = await startReplicas(3, redis.url);
    await replicas[2].fail(3);
    await replicas[0].breaker.reset();
    await eventually(() => replicas.every(({ storage }) => storage.changes.inForce$.value.size === 1));
    await allBecome(replicas, 'closed');

    await openTogether(replicas);
    await replicas[2].breaker.reset();
    await allBecome(replicas, 'closed');
    await settle(replicas);
    expect(await replicas[0].breaker.fleetStats()).toMatchObject({ calls: 0 });
  });

  it('does not close a replica that starts after the circuit has opened again', async () => {
    const replicas = await startReplicas(2, redis.url);
    await replicas[1].breaker.reset();
    await eventually(() => replicas[0].storage.changes.inForce$.value.size === 1);
    await openTogether(replicas);
    expect(await (await start()).succeed()).toBe('CIRCUIT_OPEN');
  });
});

describe('when Redis fails', () => {
  it('every change rejects, and changes nothing', async () => {
    const replica = await start();
    const { breaker } = replica;
    await redis.kill();
    const changes = [
      () => api(replica).override({ rate: '8/h' }, '1h'),
      () => api(replica).restore(),
      () => breaker.override({ probes: 2 }, '1h'),
      () => breaker.force('open', '1h'),
      () => breaker.reset(),
    ];
    for (const change of changes) await expect(change()).rejects.toThrow(StorageUnavailableException);

    await redis.restart();
    await allReach([replica]);
    expect([await limitOn(replica), breaker.state]).toEqual([5, 'closed']);
  });

  it('the changes in force hold on, and are written again if it comes back empty', async () => {
    const replica = await start();
    await api(replica).override({ rate: '8/h' }, '1h');
    await replica.breaker.force('open', '1h');
    const before = await stored('force:payments');
    await redis.restart();
    await eventually(async () => (await stored('force:payments')) === before);
    await allHaveLimit([replica, await start()], 8);
    expect(replica.events).toEqual(['open forced fleet']);
  });

  it('a restore that it has lost is written again too', async () => {
    const replica = await start();
    await api(replica).override({ rate: '8/h' }, '1h');
    const override = await stored('limit:api');
    await api(replica).restore();
    await post(redis, 'change:limit:api', override);
    await eventually(async () => (await stored('limit:api')) !== override);
    await allHaveLimit([replica, await start()], 5);
  });

  it('a replica that missed a restore does not bring the override back', async () => {
    const cut = await start(await userWith(redis, 'cut'));
    await api(cut).override({ rate: '8/h' }, '1h');
    await redis.call('ACL', 'DELUSER', 'cut');
    const other = await start();
    await api(other).restore();
    await other.close();
    await start();

    await userWith(redis, 'cut');
    await allReach([cut]);
    await allHaveLimit([cut], 5);
  });
});
