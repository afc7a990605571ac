import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join, resolve } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { build } from 'esbuild';
import { startChild } from '../../harness/child.js';
import { eventually } from '../support/eventually.js';
import { startProxy } from '../support/proxy.js';
import { freePort, startRedis } from '../support/redis.js';
import { forThisTest, logged, startApp } from './apps.js';

const FUNCTION = resolve('test/redis/function.js');
const LIMITS = { limit: { rate: '100/day' } };

let redis;
beforeAll(async () => void (redis = await startRedis()));
afterAll(() => redis.stop());

async function startFunction(options, file = FUNCTION) {
  const child = await startChild(
    process.execPath,
    [file, JSON.stringify({ namespace: randomUUID(), ...options })],
    {
      stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
      env: { ...process.env, NODE_PATH: resolve('node_modules') },
    },
  );
  await forThisTest({ stop: () => child.end() });
  await once(child, 'message');
  const request = async () => {
    child.send('key');
    return (await once(child, 'message'))[0];
  };

  return {
    request,
    /** Freezes the process, lets `meanwhile` happen, and wakes it with a request. */
    async wake(meanwhile) {
      child.kill('SIGSTOP');
      await sleep(700);
      await meanwhile();
      const answer = request();
      child.kill('SIGCONT');
      return answer;
    },
  };
}

/** Freezes this process. */
const stall = (ms: number) => Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, ms);

describe('a process that is frozen between requests', () => {
  test.each([true, false])(
    'is exact however its sockets were lost, with heartbeat: %s',
    async (heartbeat) => {
      const proxy = await forThisTest(startProxy(redis));
      const app = await startFunction({ url: proxy.url, timeout: '2s', heartbeat });
      const losses = [proxy.disconnect, () => proxy.forget('reset'), () => proxy.forget('silence'), () => {}];
      const answers = [await app.request()];

      for (const lose of losses) answers.push(await app.wake(lose));

      expect(answers).toEqual([99, 98, 97, 96, 95].map((remaining) => ({ remaining, events: [] })));
    },
  );

  test('does not count that time against a call that must be sent again', async () => {
    const own = await forThisTest(startRedis());
    const app = await startApp(own.url, LIMITS, { timeout: '500ms', onStorageError: 'deny' });
    await eventually(() => app.limiter().peek('key'));
    // Its script is new to this Redis, which asks for the source.
    const call = app.take();
    await new Promise(setImmediate);

    stall(8 * 500);

    expect(await call).toMatchObject({ remaining: 99 });
  });

  test('bills a call that was lost with the old socket, though a later one is ready for the new socket first', async () => {
    const proxy = await forThisTest(startProxy(redis));
    const limit = { rate: '100/year', anchor: new Date(Date.now() + 180 * 86_400_000) };
    const app = await startApp(proxy.url, { limit }, { timeout: '3s' });
    await app.take();
    proxy.forget('silence');
    const lost = app.take('key', { cost: 10 });
    await new Promise(setImmediate);

    stall(700);

    expect(await Promise.all([lost, app.take()])).toMatchObject([{ degraded: true }, { degraded: false }]);
    expect(await app.limiter().peek('key')).toMatchObject({ used: 12, degraded: false });
  });

  test('finds the new master behind the same address, though its socket to the old one is still open', async () => {
    const old = await forThisTest(startRedis());
    const target = { port: old.port };
    const proxy = await forThisTest(startProxy(target));
    const app = await startApp(proxy.url, LIMITS, { onStorageError: 'deny', heartbeat: false });
    await app.take();
    await sleep(1200);
    await old.call('REPLICAOF', old.host, await freePort());
    target.port = redis.port;

    stall(700);

    expect(await app.take()).toMatchObject({ remaining: 99 });
    expect(app.events).toEqual([]);
  });

  test('waits no longer than its timeout for a Redis that has gone silent, and is not charged later', async () => {
    const own = await forThisTest(startRedis());
    const app = await startFunction({ url: own.url, timeout: '500ms' });
    await eventually(async () => (await app.request()).remaining !== undefined);
    const [key] = await own.call('KEYS', '*:key');
    await own.call('DEL', key);

    expect(await app.wake(own.freeze)).toMatchObject({ code: 'STORAGE_UNAVAILABLE' });

    own.thaw();
    expect(await eventually(async () => (await app.request()).remaining ?? false)).toBe(99);
  });
});

test('a socket that the server closes for being idle is replaced, with no outage', async () => {
  const proxy = await forThisTest(startProxy(redis));
  const app = await startApp(proxy.url, LIMITS, { heartbeat: false });
  await app.take();
  await sleep(1000);

  proxy.disconnect();
  await eventually(() => proxy.takeSent().includes('subscribe'));

  expect(await app.take()).toMatchObject({ remaining: 98 });
  expect([app.events, logged.slice(1)]).toEqual([[], []]);
});

test('without a heartbeat an idle replica sends nothing, and hears of live changes all the same', async () => {
  const own = await forThisTest(startRedis({ config: 'timeout 2' }));
  const proxy = await forThisTest(startProxy(own));
  const app = await startApp(proxy.url, LIMITS, { heartbeat: false });
  await app.take();
  await sleep(1200);
  proxy.takeSent();

  // Longer than a heartbeat, and than Redis keeps an idle socket.
  await sleep(5500);

  expect(proxy.takeSent()).toBe('');
  const other = await startApp(own.url, LIMITS, { namespace: app.namespace });
  await other.limiter().override({ burst: 50 }, '1min');
  await eventually(() => proxy.takeSent() !== '');
  await eventually(async () => expect(await app.limiter().peek('key')).toMatchObject({ limit: 50 }));
  expect(await app.take()).toMatchObject({ remaining: 48 });
  expect(app.events).toEqual([]);
});

test('a minified bundle reaches Redis on ioredis 5', async () => {
  const folder = mkdtempSync(join(tmpdir(), 'nestjs-limit-bundle-'));
  await forThisTest({ stop: () => rmSync(folder, { recursive: true }) });
  const outfile = join(folder, 'function.cjs');
  await build({
    entryPoints: [FUNCTION],
    outfile,
    bundle: true,
    minify: true,
    platform: 'node',
    // The built package, and not the source that tsconfig.json points to.
    tsconfigRaw: {},
    alias: { ioredis: 'ioredis5' },
    external: ['@nestjs/*', 'rxjs', 'zod'],
  });
  await redis.call('SCRIPT', 'FLUSH');

  const app = await startFunction({ url: redis.url, timeout: '20s' }, outfile);

  expect(await app.request()).toEqual({ remaining: 99, events: [] });
});
