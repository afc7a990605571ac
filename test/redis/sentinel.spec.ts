import { Redis } from 'ioredis';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { freePort, startSentinel } from '../support/redis.js';
import { forThisTest, startApp } from './apps.js';

const LIMITS = { limit: { rate: '10/day' } };

test('a frozen master means local decisions until its replica is promoted, which has the counts', async () => {
  const { options, master, replica, promoted } = await forThisTest(startSentinel());
  const app = await startApp(new Redis({ ...options, lazyConnect: true }), LIMITS, { timeout: '1s' });
  // Another replica of the app finds the master though its first Sentinel is down.
  const sentinels = [{ host: '127.0.0.1', port: await freePort() }, ...options.sentinels];
  const other = await startApp({ ...options, sentinels }, LIMITS, { namespace: app.namespace });
  await other.take('key', { cost: 6 });
  await other.close();
  await eventually(async () => (await replica.call('KEYS', '*:key')).length === 1);

  master.freeze();
  expect(await app.take()).toMatchObject({ allowed: true, remaining: 9 });
  expect(app.events[0].error.message).toContain("the master 'main' of Sentinel: no answer");

  await promoted();
  await app.until('down', 'up');
  expect(await app.take()).toMatchObject({ allowed: true, remaining: 3 });
}, 60_000);

test('a planned failover is followed before the old master is demoted, and costs no outage', async () => {
  const { options, master, replica, sentinel } = await forThisTest(startSentinel({ downAfterMs: 20_000 }));
  const app = await startApp(options, LIMITS, { onStorageError: 'deny' });
  await app.take('key', { cost: 3 });
  await eventually(async () => (await replica.call('KEYS', '*:key')).length === 1);
  await eventually(async () => (await sentinel.call('CLIENT', 'LIST')).includes('cmd=subscribe'));

  await eventually(() => sentinel.call('SENTINEL', 'FAILOVER', options.name));
  await eventually(async () => (await replica.call('CLIENT', 'LIST')).includes('cmd=eval'));

  expect(await master.call('INFO', 'replication')).toContain('role:master');
  expect(await app.take()).toMatchObject({ remaining: 6 });
  const other = await startApp(replica.url, LIMITS, { namespace: app.namespace });
  expect(await other.take()).toMatchObject({ remaining: 5 });
  expect(app.events).toEqual([]);
});

test('a connection that the promotion kills is made again, and costs no outage', async () => {
  const { options, replica, sentinel } = await forThisTest(startSentinel({ downAfterMs: 20_000 }));
  const proxy = await forThisTest(startProxy(replica));
  const natMap = { [`${replica.host}:${replica.port}`]: { host: proxy.host, port: proxy.port } };
  const app = await startApp({ ...options, natMap }, LIMITS, { onStorageError: 'deny' });
  await eventually(async () => (await sentinel.call('CLIENT', 'LIST')).includes('cmd=subscribe'));

  const killed = proxy.dropReply();
  await eventually(() => sentinel.call('SENTINEL', 'FAILOVER', options.name));
  await killed;

  expect(await app.take()).toMatchObject({ allowed: true, degraded: false });
  expect(app.events).toEqual([]);
});

test('Sentinels that were discovered are still asked once the listed one is gone', async () => {
  const { options, master, sentinel, addSentinel } = await forThisTest(
    startSentinel({ downAfterMs: 20_000 }),
  );
  const app = await startApp(options, LIMITS);
  await app.take();
  const successor = await addSentinel();
  await eventually(async () => (await successor.call('CLIENT', 'LIST')).includes('cmd=subscribe'));

  await sentinel.kill();
  await master.kill();
  await app.until('down');
  await master.restart();

  await app.until('down', 'up');
});

test("Sentinel's password and natMap hold, and a name that it does not know is an outage that says so", async () => {
  const { options, master, sentinel } = await forThisTest(startSentinel({ downAfterMs: 20_000 }));
  const proxy = await forThisTest(startProxy(master));
  await sentinel.call('ACL', 'SETUSER', 'default', 'resetpass', '>secret');
  const natMap = { [`${master.host}:${master.port}`]: { host: proxy.host, port: proxy.port } };
  const given = { ...options, natMap, sentinelPassword: 'secret' };

  const [app, lost] = await Promise.all(
    [given, { ...given, name: 'other' }].map((each) => startApp(each, LIMITS)),
  );

  expect(await app.take()).toMatchObject({ remaining: 9 });
  expect(proxy.takeSent()).toContain(':limit:key');
  expect(lost.events[0].error.message).toMatch(/the master 'other' of Sentinel: .*No such master/);
  await expect(startApp({ ...given, sentinelPassword: 'wrong' }, LIMITS)).rejects.toThrow('WRONGPASS');
});
