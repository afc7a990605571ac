import { ManualClock } from 'nestjs-limit/testing';
import { jest } from '@jest/globals';
import { eventually } from '../support/eventually.js';
import { allBecome, openTogether, type Replica, startReplica, startReplicas, useRedis } from './replicas.js';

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

const scriptsRun = async () =>
  Number(/evalsha:calls=(\d+)/.exec(await redis.call('INFO', 'commandstats'))![1]);

describe('the traffic to Redis', () => {
  it('is one report for each quarter of a second, however many calls succeed', async () => {
    const { succeed, clock, sent, breaker } = await startStill();
    await succeed();
    for (const [index, calls] of [1, 100, 10_000].entries()) {
      await succeed(calls);
      expect(await sent()).toBe(index + 1);
      await clock.advance(250);
    }
    expect(await breaker.fleetStats()).toMatchObject({ calls: 10_102 });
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
    expect(await sent()).toBe(22);
  });

  it('is one message for all the calls that an open circuit refuses in half a window', async () => {
    const replicas = await startReplicas(3, redis.url, { window: '1h' });
    await openTogether(replicas);
    const sent = spyOnMessages(replicas[2]);
    expect(await replicas[2].succeed(1000)).toBe('CIRCUIT_OPEN');
    expect(await sent()).toBe(1);
  });

  it('is about one script a second for five hundred idle breakers', async () => {
    const breakers = Object.fromEntries(Array.from({ length: 500 }, (_, index) => [`b${index}`, {}]));
    const [before, startedAt] = [await scriptsRun(), performance.now()];
    await startReplica(redis.url, {}, { breakers });
    const started = await scriptsRun();
    await eventually(async () => (await scriptsRun()) > started);
    expect((await scriptsRun()) - before).toBeLessThan(8 + (2 * (performance.now() - startedAt)) / 1000);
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
