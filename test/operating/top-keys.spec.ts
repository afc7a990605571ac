import { Controller, Get } from '@nestjs/common';
import { RateLimit } from 'nestjs-limit';
import { allReach, type Replica, startReplica, startReplicas, useRedis } from '../fleet/replicas.js';
import { GLOBAL_GUARD, serve } from '../guard/rig.js';
import { startRedis } from '../support/redis.js';

const redis = useRedis();
const tracked = (login: object = {}) => ({ limits: { login: { rate: '5/h', trackKeys: true, ...login } } });
const loginOf = ({ limiters }: Replica) => limiters.get('login');
const take = (replica: Replica, key: string, times: number) =>
  Promise.all(Array.from({ length: times }, () => loginOf(replica).take(key)));

describe('top() on several replicas', () => {
  it('gives each the calls of all, up to the moment that it is asked', async () => {
    const replicas = await startReplicas(3, redis.url, {}, tracked());
    for (const replica of replicas) await take(replica, '<b>mallory</b>', 10);
    await take(replicas[1], 'bob', 6);
    await take(replicas[2], 'alice', 4);

    const refused = [
      { key: '<b>mallory</b>', calls: 30, refused: 25 },
      { key: 'bob', calls: 6, refused: 1 },
    ];
    for (const replica of replicas) expect(await loginOf(replica).top()).toEqual(refused);

    // This replica has heard bob refused, and need not ask Redis again.
    await take(replicas[1], 'bob', 40);
    expect(await loginOf(replicas[0]).top({ by: 'calls', count: 3 })).toEqual([
      { key: 'bob', calls: 46, refused: 41 },
      refused[0],
      { key: 'alice', calls: 4, refused: 0 },
    ]);
  });

  it("counts a dry run's would-be refusals", async () => {
    const replicas = await startReplicas(2, redis.url, {}, tracked({ dryRun: true }));
    for (const replica of replicas) await take(replica, 'alice', 4);
    expect(await loginOf(replicas[0]).top()).toEqual([{ key: 'alice', calls: 8, refused: 3 }]);
  });

  it('passes over a replica that does not track keys, and tells that one why it has none', async () => {
    const tracking = await startReplica(redis.url, {}, tracked());
    const other = await startReplica(redis.url, {}, tracked({ trackKeys: false }));
    await take(other, 'alice', 5);
    await take(tracking, 'alice', 2);
    expect(await loginOf(tracking).top()).toEqual([{ key: 'alice', calls: 2, refused: 2 }]);
    await expect(loginOf(other).top()).rejects.toThrow('trackKeys');
  });

  it("gives this replica's keys during an outage", async () => {
    const doomed = await startRedis();
    const replicas = await startReplicas(2, doomed.url, {}, tracked());
    await take(replicas[1], 'bob', 7);
    await doomed.stop();
    await allReach(replicas, false);
    await take(replicas[0], 'alice', 7);
    expect(await loginOf(replicas[0]).top()).toEqual([{ key: 'alice', calls: 7, refused: 2 }]);
  });
});

describe('top()', () => {
  it.each([
    ['a window', { algorithm: 'sliding-window' }],
    ['a calendar window', { rate: '5/month' }],
    ['a lookup', { rate: '1/h', lookup: async () => ({ rate: '5/h' }) }],
    ['slots', { rate: undefined, maxConcurrent: 5 }],
  ])('counts each decision once, and no peek, under %s', async (_, fields) => {
    const replica = await startReplica(redis.url, {}, tracked(fields));
    await take(replica, 'alice', 8);
    await loginOf(replica).peek('alice');
    expect(await loginOf(replica).top()).toEqual([{ key: 'alice', calls: 8, refused: 3 }]);
  });

  it('blames only the limit that refused a request, and lists keys that reset() takes', async () => {
    @Controller()
    class Shop {
      @Get() @RateLimit('login') @RateLimit('site') index() {}
    }
    const limits = { login: { rate: '2/h', trackKeys: true }, site: { rate: '100/h', trackKeys: true } };
    const app = await serve({ limits }, { controllers: [Shop], providers: [GLOBAL_GUARD] });
    expect(await app.statuses(3)).toEqual([200, 200, 429]);

    const top = await app.limiter('login').top();
    expect(top).toEqual([{ key: '127.0.0.1', calls: 3, refused: 1 }]);
    expect(await app.limiter('site').top()).toEqual([]);
    await app.limiter('login').reset(top[0].key);
    expect(await app.statuses(1)).toEqual([200]);
  });
});
