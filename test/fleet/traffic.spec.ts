import { setTimeout as sleep } from 'node:timers/promises';
import { ManualClock } from 'nestjs-limit/testing';
import { jest } from '@jest/globals';
import { eventually } from '../support/eventually.js';
import {
  allBecome,
  allReach,
  askingFor,
  counterOf,
  named,
  openTogether,
  type Replica,
  startReplica,
  startReplicas,
  useRedis,
} from './replicas.js';

const redis = useRedis();

/** A replica whose time stands still, so that it sends only what its calls make it send. */
async function startStill(payments = {}) {
  const clock = new ManualClock();
  const replica = await startReplica(redis.url, payments, { clock });
  return { ...replica, clock, sent: spyOnMessages(replica) };
}

function spyOnMessages({ storage }: Replica) {
  const send = jest.spyOn(storage.fleet!, 'send');
  return async () => {
    for (const { value } of send.mock.results) await value;
    return send.mock.calls.length;
  };
}

const scriptsRun = () => counterOf(redis, 'evalsha:calls=');
const breakersOf = (count: number) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`b${index}`, {}]));

describe('the traffic to Redis', () => {
  it('is at most one report for each quarter of a second, however many calls succeed', async () => {
    const { succeed, clock, sent, breaker } = await startStill();
    await succeed();
    for (const [index, calls] of [1, 100, 10_000].entries()) {
      await succeed(calls);
      expect(await sent()).toBe(index + 1);
      await clock.advance(250);
    }
    expect(await breaker.fleetStats()).toMatchObject({ calls: 10_102 });
  });

  it('is one report in two seconds while calls succeed at a steady pace', async () => {
    const { succeed, clock, sent } = await startStill();
    const callFor = async (seconds: number) => {
      for (let quarter = 0; quarter < 4 * seconds; quarter++) {
        await succeed(5);
        await clock.advance(250);
        await sent();
      }
      return sent();
    };
    const before = await callFor(10);
    expect((await callFor(10)) - before).toBe(5);
  });

  it('is one script for the healthy counts of two hundred breakers', async () => {
    const options = { breakers: breakersOf(200), clock: new ManualClock(), heartbeat: false };
    const { breakers } = await startReplica(redis.url, {}, options);
    const before = await scriptsRun();
    await Promise.all(Object.keys(options.breakers).map((name) => breakers.get(name).execute(() => 0)));
    await eventually(async () => (await redis.call('KEYS', named('{board}:counts:*'))).length === 200);
    // The others are reads of the shared state.
    expect((await scriptsRun()) - before).toBeLessThanOrEqual(4);
  });

  it('is what has changed, and not all of the shared state, after a write', async () => {
    const options = { breakers: breakersOf(200) };
    const [writer, ...readers] = await startReplicas(4, redis.url, {}, options);
    await Promise.all(
      Object.keys(options.breakers).map((name) => writer.breakers.get(name).force('open', '1h')),
    );
    await eventually(() =>
      readers.every(({ breakers }) => breakers.list().filter(({ state }) => state === 'open').length === 200),
    );
    const wholeBytes = JSON.stringify(await redis.call('HGETALL', named('{board}'))).length;

    const before = await counterOf(redis, 'total_net_output_bytes:');
    for (const state of ['open', 'closed', 'open'] as const) {
      await writer.breaker.force(state, '1h');
      await allBecome(readers, state);
    }
    expect((await counterOf(redis, 'total_net_output_bytes:')) - before).toBeLessThan(wholeBytes);
  });

  it('is two messages for a hundred calls that all come back with a delay', async () => {
    const { call, storage } = await startStill({ maxRetryAfter: '1h' });
    const send = jest.spyOn(storage.fleet!, 'send');
    await Promise.all(
      Array.from({ length: 100 }, (_, index) => call(() => Promise.reject(askingFor(60 + index)))),
    );
    const pauses = () => send.mock.calls.map(([, message]) => message).filter(({ type }) => type === 'pause');
    await eventually(() =>
      expect(pauses()).toEqual([60_000, 159_000].map((delayMs) => ({ type: 'pause', delayMs }))),
    );
  });

  it('stops when the window has emptied', async () => {
    const { succeed, clock, sent } = await startStill();
    await succeed();
    await sent();
    await clock.advance('365d');
    expect(await sent()).toBe(2);
  });

  it('is a report for each failure, but has a bound when failures are many', async () => {
    const { fail, clock, sent } = await startStill({ minimumCalls: 1000 });
    for (let failures = 1; failures <= 100; failures++) {
      await fail();
      expect(await sent()).toBe(Math.min(failures, 20));
    }
    await clock.advance(250);
    await fail();
    // It goes after the reply to the report of the tick, which may still be under way.
    await eventually(async () => expect(await sent()).toBe(22));
  });

  it('is one message for all the calls that an open circuit refuses in half a window', async () => {
    const replicas = await startReplicas(3, redis.url, { window: '1h' });
    await openTogether(replicas);
    const sent = spyOnMessages(replicas[2]);
    expect(await replicas[2].succeed(1000)).toBe('CIRCUIT_OPEN');
    expect(await sent()).toBe(1);
  });

  it('is about one script a second for five hundred idle breakers', async () => {
    const breakers = breakersOf(500);
    const [before, startedAt] = [await scriptsRun(), performance.now()];
    await startReplica(redis.url, {}, { breakers });
    const started = await scriptsRun();
    await eventually(async () => (await scriptsRun()) > started);
    expect((await scriptsRun()) - before).toBeLessThan(8 + (2 * (performance.now() - startedAt)) / 1000);
  });
});

describe('without a heartbeat', () => {
  it('replicas fall silent after their calls, and still open and close together', async () => {
    const replicas = await startReplicas(
      3,
      redis.url,
      { sharedKeys: true, window: '400ms', quorum: 2 },
      { heartbeat: false },
    );
    await allReach(replicas);
    for (const replica of replicas) await Promise.all([replica.succeed(), replica.forKey('eu').fail()]);
    // Longer than the time between two polls.
    await eventually(async () => {
      const before = await scriptsRun();
      await sleep(1100);
      return (await scriptsRun()) === before;
    });

    await replicas[0].breaker.override({ window: '1h' }, '1h');
    await eventually(() => replicas.every(({ storage }) => storage.changes.inForce$.value.size === 1));
    await openTogether(replicas);
    await replicas[0].breaker.reset();
    await allBecome(replicas, 'closed');
  });
});

describe('a call', () => {
  afterEach(() => redis.thaw());

  it('through a closed or an open circuit does not wait for Redis', async () => {
    const replicas = await startReplicas(2, redis.url, {}, { timeout: '1h' });
    redis.freeze();
    expect(await replicas[0].succeed()).toBe('ok');
    expect(await replicas[0].fail(2)).toBe('failed');
    expect(await replicas[1].fail()).toBe('failed');
    redis.thaw();
    await allBecome(replicas, 'open');
    redis.freeze();
    expect(await replicas[1].succeed()).toBe('CIRCUIT_OPEN');
  });
});
