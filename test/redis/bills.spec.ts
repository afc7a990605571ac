import { Cluster } from 'ioredis';
import { setTimeout as sleep } from 'node:timers/promises';
import { LimitEvents } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { startCluster, startRedis, startSlotEnforcer } from '../support/redis.js';
import { forThisTest, passes, range, startApp } from './apps.js';

// The period turns half a year from now, and so never during a test.
const limit = { rate: '1000/year', anchor: new Date(Date.now() + 180 * 86_400_000) };

describe('a quota', () => {
  let redis;
  beforeAll(async () => void (redis = await startRedis()));
  afterAll(() => redis.stop());

  it('is charged once by a proxy that forwards the script and then answers with an error', async () => {
    const proxy = await forThisTest(startProxy(redis));
    const app = await startApp(proxy.url, { limit });
    await app.limiter().peek('key');
    proxy.replaceReply(/:c366:/, '-ERR upstream timeout\r\n');

    const decisions = await Promise.all(range(10).map(() => app.take()));

    expect(decisions).toMatchObject(range(10).map(() => ({ allowed: true, degraded: true })));
    expect(await app.limiter().peek('key')).toMatchObject({ used: 10, degraded: false });
  });

  it('keeps later calls and a later block from a reset that the network held back', async () => {
    const proxy = await forThisTest(startProxy(redis));
    const other = await startApp(redis.url, { limit });
    await other.take('key', { cost: 100 });
    const app = await startApp(proxy.url, { limit }, { namespace: other.namespace, timeout: 250 });
    const isBack = () => eventually(async () => !(await app.limiter().peek('key')).degraded);
    await isBack();
    const held = proxy.holdRequest(/:c366:/);
    await app.limiter().reset('key');
    proxy.cut();
    await sleep(20);
    await other.take('key', { cost: 500 });
    await other.limiter().block('key', '1h');

    const deliver = await held;
    await deliver();
    proxy.restore();
    await isBack();

    expect(await other.limiter().peek('key')).toMatchObject({ used: 500, allowed: false });
  });

  it('gets all the usage of an outage from an app that closes as Redis comes back', async () => {
    const proxy = await forThisTest(startProxy(redis));
    const app = await startApp(proxy.url, { limit });
    const unsent: unknown[] = [];
    app.inject(LimitEvents).unsent$.subscribe((event) => unsent.push(event));
    proxy.cut();
    await app.until('down');
    await passes(5000, (key) => app.take(`${key}`));

    proxy.restore();
    await app.close();

    expect([(await redis.call('KEYS', `*${app.namespace}*:c366:*`)).length, unsent]).toEqual([5000, []]);
  });
});

describe.each([
  ['one address that enforces hash slots', startSlotEnforcer, ({ url }) => url],
  ['a Cluster', startCluster, ({ nodes }) => new Cluster(nodes, { lazyConnect: true })],
])('on %s, parallel logins', (_, startServer: any, connectionTo: any) => {
  let server;
  beforeAll(async () => void (server = await startServer()));
  afterAll(() => server.stop());
  const limits = { address: { rate: '10/h', blockFor: '15min' }, account: { rate: '5/h', blockFor: '1h' } };

  async function start() {
    const first = await startApp(connectionTo(server), limits);
    const apps = [first, await startApp(connectionTo(server), limits, { namespace: first.namespace })];
    const logIn = async (app, account) => app.pacer(['address', 'account']).take(['ip', account], [1, 1], {});
    const logIns = async (count, accountOf, replicas = 2) => {
      const results = await Promise.allSettled(
        range(count).map((i) => logIn(apps[i % replicas], accountOf(i))),
      );
      return results.filter(({ status }) => status === 'fulfilled').length;
    };
    return { logIns, account: first.limiter('account'), address: first.limiter('address') };
  }

  it.each([5, 4, 0])('to an account that has used %i block it, and not their address', async (used) => {
    const { logIns, account, address } = await start();
    await account.take('ann', { cost: used });

    expect(await logIns(25, () => 'ann')).toBe(5 - used);

    expect((await account.peek('ann')).retryAfterMs).toBeGreaterThan(3_500_000);
    await eventually(async () =>
      expect(await address.peek('ip')).toMatchObject({ allowed: true, remaining: 5 + used }),
    );
  });

  it('to many accounts block their address, and no account that has room', async () => {
    const { logIns, account, address } = await start();

    expect(await logIns(80, (i) => `account ${i % 8}`, 1)).toBe(10);

    expect((await address.peek('ip')).retryAfterMs).toBeGreaterThan(800_000);
    const peeks = await Promise.all(range(8).map((i) => account.peek(`account ${i}`)));
    expect(peeks.filter(({ allowed, used }) => !allowed && used < 4.5)).toEqual([]);
  });
});
