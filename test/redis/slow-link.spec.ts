import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { startRedis } from '../support/redis.js';
import { forThisTest, isImmediate, passes, startApp } from './apps.js';

test('a signal ends the wait behind a slow link at once, and the call costs nothing in the end', async () => {
  const redis = await forThisTest(startRedis());
  const proxy = await forThisTest(startProxy(redis));
  const app = await startApp(proxy.url, { limit: { rate: '30/day' } });
  await app.take('warm');
  proxy.throttle(20_000);
  const backlog = passes(60, (index) => app.take(`${index} `.padEnd(100, '.')));
  const leaving = new AbortController();
  const call = app.take('key', { signal: leaving.signal });
  await eventually(() => proxy.takeSent().includes(':limit:key'), { interval: 1 });

  leaving.abort('gone');

  expect(await isImmediate(call)).toBe(true);
  await expect(call).rejects.toBe('gone');
  expect(await backlog).toBe(60);
  await eventually(async () => expect(await app.limiter().peek('key')).toMatchObject({ remaining: 30 }));
  expect(app.events).toEqual([]);
});
