import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { startChild } from '../../harness/child.js';
import { eventually } from '../support/eventually.js';
import { LEAST_ACL, startRedis } from '../support/redis.js';
import { range, startApp } from './apps.js';

const limits = {
  shared: { maxConcurrent: 4, maxWait: '1 min' },
  leased: { maxConcurrent: 1, lease: '3s' },
  long: { maxConcurrent: 1, lease: '1h' },
};
const namespace = 'orders';
let redis;
let replicas;

async function startReplica(url) {
  const script = fileURLToPath(new URL('slot-replica.js', import.meta.url));
  const child = await startChild(process.execPath, [script, JSON.stringify({ url, namespace, limits })], {
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
  });
  const answer = async () => (await once(child, 'message'))[0];
  await answer();
  return { child, ask: (...command) => (child.send(command), answer()) };
}

beforeAll(async () => {
  redis = await startRedis();
  const password = randomUUID();
  await redis.call('ACL', 'SETUSER', 'app', 'on', `>${password}`, ...LEAST_ACL.split(' '));
  replicas = await Promise.all(
    range(3).map(() => startReplica(redis.url.replace('//', `//app:${password}@`))),
  );
}, 120_000);

afterAll(async () => {
  await Promise.all(replicas.map(({ child }) => child.end()));
  await redis.stop();
});

const scriptsRun = async () =>
  Number(/cmdstat_evalsha:calls=(\d+)/.exec(await redis.call('INFO', 'commandstats'))![1]);

test('three replicas share four slots in order, and none starves or polls hard', async () => {
  const before = await scriptsRun();
  const byReplica = await Promise.all(replicas.map(({ ask }) => ask('work', 'shared', 40, 50)));

  const calls = byReplica.flat().sort((a, b) => a.from - b.from);
  expect(calls.filter(({ allowed }) => allowed)).toHaveLength(120);
  const heldAt = (time) => calls.filter(({ from, until }) => from <= time && time < until).length;
  expect(Math.max(...calls.map(({ from }) => heldAt(from)))).toBe(4);
  for (const own of byReplica) {
    expect(own).toEqual(own.toSorted((a, b) => a.from - b.from));
    expect(calls.slice(0, 60).filter((call) => own.includes(call)).length).toBeGreaterThan(10);
  }
  expect((await scriptsRun()) - before).toBeLessThan(120 * 8);
});

test('a live holder keeps its slots past the lease in a few commands, and a killed one loses them', async () => {
  const app = await startApp(redis.url, limits, { namespace });
  const [holder] = replicas;
  expect(await holder.ask('hold', 'leased', range(200))).not.toContain(false);
  await redis.call('CONFIG', 'RESETSTAT');

  await sleep(4000);

  expect(await app.limiter('leased').take(199)).toMatchObject({ allowed: false });
  expect(await scriptsRun()).toBeLessThan(60);
  await holder.child.end();
  await sleep(3000);
  expect(await app.limiter('leased').take(199)).toMatchObject({ allowed: true });
});

test('a replica that shuts down hands its slots back', async () => {
  const app = await startApp(redis.url, limits, { namespace });
  await replicas[1].ask('hold', 'long', ['key']);
  const waiting = app.limiter('long').take('key', { maxWait: '20s' });
  await eventually(
    async () => (await redis.call('STRLEN', `limit:${namespace}:1:n:long:key`)) === 32 + 2 * 48,
  );

  await replicas[1].ask('close');

  expect(await waiting).toMatchObject({ allowed: true });
});
