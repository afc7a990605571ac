import { LimitHealth } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';
import { forThisTest, logged, range, startApp } from './apps.js';

const LIMITS = { limit: { rate: '9/day' }, barred: { rate: '9/day', onStorageError: 'deny' } };

test('decisions that Redis rejects while the test write passes are one outage, which ends with no traffic', async () => {
  const redis = await forThisTest(startRedis());
  const allowed = ['~*:probe:*', '~*{board}*', '~*:t:limit:*'];
  await redis.call('ACL', 'SETUSER', 'app', 'on', '>secret', '&*', '+@all', ...allowed);
  const app = await startApp(`redis://app:secret@${redis.host}:${redis.port}`, LIMITS);
  const health = async () => (await app.inject(LimitHealth).check()).limit;
  expect(await health()).toMatchObject({ status: 'up', storage: 'up' });

  for (const remaining of [8, 7, 6]) {
    expect(await app.get('barred')).toEqual([503]);
    expect(await app.take()).toMatchObject({ remaining });
    expect(await health()).toMatchObject({ status: 'down', storage: 'down' });
  }
  expect(await redis.call('KEYS', '*:limit:key')).toHaveLength(1);
  expect(logged.slice(1)).toEqual([expect.stringMatching(/^error: The storage is down.*NOPERM/)]);

  await redis.call('CONFIG', 'RESETSTAT');
  await eventually(async () => (await redis.call('INFO', 'errorstats')).includes('NOPERM'));
  expect(app.statuses()).toEqual(['down']);

  await redis.call('ACL', 'SETUSER', 'app', 'allkeys');
  await app.until('down', 'up');
  expect(await health()).toMatchObject({ status: 'up', storage: 'up' });
  expect(await app.get('barred')).toEqual([200]);
});

test.each([1, 5])(
  'the usage of a calendar window that Redis keeps rejecting, from %i callers, travels as a sum and is added once',
  async (callers) => {
    const redis = await forThisTest(startRedis());
    const proxy = await forThisTest(startProxy(redis));
    await redis.call('ACL', 'SETUSER', 'app', 'on', '>secret', '&*', '+@all', '~*:probe:*', '~*{board}*');
    const limit = { rate: '1000/year', anchor: new Date(Date.now() + 180 * 86_400_000) };
    const app = await startApp(proxy.url.replace('//', '//app:secret@'), { limit });
    await Promise.all(
      range(callers).map(async (caller) => {
        for (const _ of range(caller)) await new Promise(setImmediate);
        for (const _ of range(200 / callers)) await app.take();
      }),
    );

    proxy.takeSent();
    await app.take();
    expect(proxy.takeSent().length).toBeLessThan(2000);

    await redis.call('ACL', 'SETUSER', 'app', 'allkeys');
    expect(await app.limiter().peek('key')).toMatchObject({ used: 201, degraded: false });
  },
);
