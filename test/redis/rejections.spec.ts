import { LimitHealth } from 'nestjs-limit';
import { eventually } from '../support/eventually.js';
import { startRedis } from '../support/redis.js';
import { forThisTest, logged, startApp } from './apps.js';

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
