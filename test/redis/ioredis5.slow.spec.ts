import { jest } from '@jest/globals';
import * as ioredis5 from 'ioredis5';

// The library gets the real ioredis 5 in place of 6, which the other specs use.
jest.unstable_mockModule('ioredis', () => ioredis5);

await import('./connecting.spec.js');
await import('./sentinel.spec.js');
const { startCluster, startRedis } = await import('../support/redis.js');
const { forThisTest, passes, startApp } = await import('./apps.js');

const LIMITS = { limit: { rate: '2/day' } };

test('the library runs on ioredis 5 here', async () => {
  const connect = jest.spyOn(ioredis5.Redis.prototype, 'connect');
  const redis = await forThisTest(startRedis());

  await startApp(redis.url, LIMITS);

  expect(connect).toHaveBeenCalled();
});

test('a Cluster decides exactly, and what is asked of a killed master is not sent when it is back', async () => {
  const cluster = await forThisTest(startCluster());
  const app = await startApp(new ioredis5.Cluster(cluster.nodes, { lazyConnect: true }), LIMITS);
  expect(await passes(300, (i) => app.take(`${i % 100}`))).toBe(200);

  await cluster.masters[0].kill();
  await passes(100, (i) => app.take(`new ${i}`));
  await cluster.masters[0].restart();

  await app.until('down', 'up');
  expect(await cluster.masters[0].call('KEYS', '*:t:*')).toEqual([]);
});
