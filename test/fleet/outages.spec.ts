import { jest } from '@jest/globals';
import { SingleConnection } from '../../libs/limit/src/redis/connection/single-connection.js';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import {
  allBecome,
  allReach,
  openTogether,
  recordIn,
  settle,
  skipAhead,
  startReplica,
  startReplicas,
  statesOf,
  useRedis,
  userWith,
} from './replicas.js';

const HOUR = 3_600_000;
const redis = useRedis();

describe('while Redis is unavailable', () => {
  afterEach(() => redis.restart());

  it('each replica carries on from the last state, and no storage error reaches a caller', async () => {
    const [a, b] = await startReplicas(2, redis.url, { openFor: '50ms' });
    await openTogether([a, b]);
    await redis.kill();
    await allReach([a, b], false);

    await (await a.hold()).succeed();
    expect(statesOf([a, b])).toEqual(['closed', 'open']);
    expect(await a.fail(3)).toBe('failed');
    expect(a.events.slice(1)).toEqual([
      'half-open probing instance',
      'closed probe-succeeded instance',
      'open failure-rate instance',
    ]);
    expect(await a.breaker.fleetStats()).toEqual({ calls: 3, failures: 3, slowCalls: 0, replicas: 1 });
  });

  it('a claim that gets no answer becomes a probe of the replica alone', async () => {
    const replicas = await startReplicas(2, redis.url, {}, { timeout: '500ms' });
    await openTogether(replicas);
    await skipAhead(redis, replicas, HOUR);
    redis.freeze();
    expect(await replicas[0].succeed()).toBe('ok');
    expect(statesOf(replicas)).toEqual(['closed', 'open']);
  });

  it('failures are counted, and pooled when it is back', async () => {
    const replicas = await startReplicas(3, redis.url, { window: '1h' });
    await redis.kill();
    for (const { fail } of replicas) await fail();
    expect(statesOf(replicas)).toEqual(['closed', 'closed', 'closed']);
    await redis.restart();
    await allBecome(replicas, 'open');
  });
});

describe('when Redis comes back empty', () => {
  it('one good probe still closes all, and a later outage opens them together', async () => {
    const replicas = await startReplicas(3, redis.url, { openFor: '50ms' });
    await openTogether(replicas);
    await redis.restart();
    await eventually(async () => (await recordIn(redis)).state === 'open');
    await allReach(replicas);
    await settle(replicas);

    await (await replicas[0].hold()).succeed();
    await allBecome(replicas, 'closed');
    await openTogether(replicas);
    expect(replicas[2].events).toEqual([
      'open failure-rate fleet',
      'half-open probing fleet',
      'closed probe-succeeded fleet',
      'open failure-rate fleet',
    ]);
  });

  it('a replica whose own probes went on failing does not make the others wait', async () => {
    const [sick, peer] = await startReplicas(2, redis.url, { openFor: '50ms' });
    await openTogether([sick, peer]);
    await sick.breaker.override({ openFor: '1h' }, '1h');
    await redis.kill();
    await allReach([sick, peer], false);
    await (await sick.hold()).fail();
    await (await peer.hold()).succeed();

    await redis.restart();
    await eventually(async () => (await recordIn(redis)).state === 'open');
    await allReach([sick, peer]);
    await settle([sick, peer]);
    expect(await peer.succeed()).toBe('ok');
    await allBecome([sick, peer], 'closed');
  });

  it('after a flush, the record is written again with its time, and no replica sees a change', async () => {
    const replicas = await startReplicas(3, redis.url);
    await openTogether(replicas);
    await skipAhead(redis, replicas, HOUR);
    await replicas[0].fail();
    await eventually(async () => (await recordIn(redis)).hasVolunteer === true);
    await settle(replicas);
    await redis.call('FLUSHALL');
    await redis.call('SCRIPT', 'FLUSH');
    await eventually(async () => (await recordIn(redis)).state === 'open');

    const late = await startReplica(redis.url);
    expect(await late.retryAfterMs()).toBeGreaterThan(HOUR - 60_000);
    await settle(replicas);
    for (const { events } of replicas) expect(events).toHaveLength(3);
  });
});

describe('when a reply is overtaken by a later one', () => {
  it('its old news is not taken in', async () => {
    const [a, b] = await startReplicas(2, redis.url);
    await openTogether([a, b]);
    await settle([a, b]);
    let release;
    const slow = jest.spyOn(SingleConnection.prototype, 'run');
    slow.mockImplementationOnce(async function (this: SingleConnection, call) {
      slow.mockRestore();
      const reply = await this.run(call);
      await new Promise((resolve) => (release = resolve));
      return reply;
    });
    const overtaken = a.breaker.fleetStats();
    await eventually(() => release !== undefined);
    await b.breaker.reset();
    await allBecome([a], 'closed');
    release();
    await overtaken;
    expect(a.events).toEqual(['open failure-rate fleet', 'closed reset fleet']);
  });

  it('its grant makes no second probe in a later round', async () => {
    const [a, b] = await startReplicas(2, redis.url);
    await openTogether([a, b]);
    await skipAhead(redis, [a, b], HOUR);
    let release;
    const send = a.storage.fleet!.send.bind(a.storage.fleet);
    jest.spyOn(a.storage.fleet!, 'send').mockImplementationOnce(async (sender, message) => {
      const reply = await send(sender, message);
      await new Promise((resolve) => (release = resolve));
      return reply;
    });
    const overtaken = a.succeed();
    await eventually(() => release !== undefined);
    await allBecome([a, b], 'half-open');
    await redis.call('FLUSHALL');
    const probe = await b.hold();
    await settle([a]);

    release();

    expect(await overtaken).toBe('CIRCUIT_OPEN');
    await probe.succeed();
  });
});

describe('a replica that is cut off from Redis', () => {
  it('takes the state of the fleet when it is back', async () => {
    const others = await startReplicas(2, redis.url);
    const cut = await startReplica(await userWith(redis, 'cut'));
    await redis.call('ACL', 'DELUSER', 'cut');
    await allReach([cut], false);
    await openTogether(others);
    expect(await cut.succeed()).toBe('ok');

    await userWith(redis, 'cut');
    await allBecome([cut], 'open');
  });

  it('hands in the result of its probe when it is back, so that the fleet need not wait out the lease', async () => {
    const others = await startReplicas(2, redis.url);
    const cut = await startReplica(await userWith(redis, 'cut'), { timeout: '1h' });
    await openTogether(others);
    await skipAhead(redis, [cut], HOUR);
    const probe = await cut.hold();
    await redis.call('ACL', 'DELUSER', 'cut');
    await probe.succeed();
    await allBecome([cut], 'closed');
    await allBecome(others, 'half-open');

    await userWith(redis, 'cut');
    await allBecome([cut, ...others], 'closed');
  });

  it('gives back a lease whose grant it never heard', async () => {
    const proxy = await startProxy(redis);
    const others = await startReplicas(2, redis.url);
    const cut = await startReplica(proxy.url, { timeout: '1h' });
    await openTogether(others);
    await skipAhead(redis, [cut], HOUR);
    await Promise.all([proxy.dropReply(/"claim"/), cut.fail()]);

    await (await others[0].hold()).succeed();
    await allBecome([cut, ...others], 'closed');
    await proxy.stop();
  });
});
