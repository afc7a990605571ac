import { randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { startChild } from '../../harness/child.js';
import { startTlsRedis } from '../support/redis.js';

const SKEW_MS = 600_000;
const limits = {
  hourly: { rate: '1/hour', burst: 500 },
  five: { rate: '1/min', burst: 5 },
  paced: { algorithm: 'leaky-bucket', rate: '20/s', queue: 100 },
  slow: { algorithm: 'leaky-bucket', rate: '1/hour', queue: 10 },
};

let redis;
let replicas;

async function startReplica(settings, env = {}) {
  const script = fileURLToPath(new URL('replica.js', import.meta.url));
  const child = await startChild(process.execPath, [script, JSON.stringify({ limits, ...settings })], {
    stdio: ['ignore', 'inherit', 'inherit', 'ipc'],
    env: { ...process.env, ...env },
  });
  const exit = once(child, 'exit');
  const answer = async () => (await Promise.race([once(child, 'message'), exit]))[0];
  expect(await answer()).toBe('ready');
  return { child, exit, ask: (...command) => (child.send(command), answer()) };
}

// One replica's clock is wrong, and one reaches the server by a rediss:// URL.
beforeAll(async () => {
  redis = await startTlsRedis();
  const authority = join((await redis.call('CONFIG', 'GET', 'dir'))[1], 'ca.pem');
  writeFileSync(authority, redis.ca);
  const namespace = randomUUID();
  replicas = await Promise.all([
    startReplica({ namespace, url: redis.url }),
    startReplica({ namespace, url: redis.url, skewMs: SKEW_MS }),
    startReplica({ namespace, url: redis.tlsUrl }, { NODE_EXTRA_CA_CERTS: authority }),
  ]);
}, 90_000);

afterAll(async () => {
  await Promise.all(replicas.map(({ child }) => child.end()));
  await redis.stop();
});

const askAll = (...command) => Promise.all<any>(replicas.map(({ ask }) => ask(...command)));
const sum = (numbers) => numbers.reduce((a, b) => a + b);

test('three processes that make a thousand calls each at once pass exactly the burst between them', async () => {
  expect(sum(await askAll('passes', 'hourly', 1000))).toBe(500);
});

test('two processes whose clocks are ten minutes apart share one limit exactly', async () => {
  const [right, wrong] = await askAll('now');
  expect(wrong - right).toBeGreaterThan(SKEW_MS * 0.9);
  const passed: number[] = [];

  for (let call = 0; call < 20; call++) passed.push(await replicas[call % 2].ask('passes', 'five', 1));

  expect(sum(passed)).toBe(5);
});

test('three processes that pace one limit at 20 a second go 50 ms apart', async () => {
  const runs = await askAll('pace', 'paced', 10);

  // A busy machine can make a call late, but never earlier than its turn.
  const startedAt = Math.min(...runs.map(({ askedAt }) => askedAt));
  const departures = runs.flatMap(({ wentAt }) => wentAt).sort((a, b) => a - b);
  expect(departures).toHaveLength(30);
  departures.forEach((wentAt, ahead) => expect(wentAt - startedAt).toBeGreaterThan(ahead * 50 - 2));
  // No turn is wasted: no more is reserved than the calls need.
  for (const { reservedMs } of runs) expect(reservedMs).toBeLessThanOrEqual(30 * 50);
});

test("closing an app rejects its waiters, hands back their turns, spares the user's client and ends the process", async () => {
  const { ask, child, exit } = replicas[2];

  expect(await ask('closeWhileBusy', 'slow')).toEqual({
    state: 'open',
    waiters: [503, 503, 503],
    pong: 'PONG',
  });

  child.disconnect();
  expect(await exit).toEqual([0, null]);
  const [key] = await redis.call('KEYS', '*:slow:key');
  expect(await redis.call('PTTL', key)).toBeLessThanOrEqual(3_600_002);
});
